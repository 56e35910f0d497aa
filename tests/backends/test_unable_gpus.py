"""GPUs that this NVRTC or driver cannot serve, through the real bindings and a mock driver."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from triga.backends.cpu import toolchain

CHOOSE = """
import json, triga as tg
from triga.runtime.memory import nodes

nodes._GPU_FILES = ()  # keeps a real GPU from being found through OpenCL
def choose(spec):
    try:
        return "+".join(device.spec for device in tg.devices(spec))
    except tg.DeviceError as error:
        return str(error)
print(json.dumps({spec: choose(spec) for spec in ["auto", "all", "cuda", "cuda:0"]}))
"""
WITHOUT = "import sys; sys.modules['{}'] = None\n"
WHEELS = "from triga.vendor import toolkit; toolkit.major = lambda: {}\n"
NEEDS_12 = "CUDA 12.4, and the installed wheels are for CUDA 13: run `pip install 'triga[cuda12]'`"
NEWEST = 99_000


@pytest.fixture(scope="module")
def python(nvrtc, tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source = Path(__file__).with_name("mock_libcuda.c").read_text()
    library = toolchain.current().build(source, ["-Wl,-soname,libcuda.so.1"])
    (folder / "libcuda.so.1").write_bytes(library.data)
    search = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))

    def run(*arguments, gpus, version=NEWEST, status=0, **variables):
        mock = {"MOCK_GPUS": gpus, "MOCK_VERSION": str(version), "MOCK_STATUS": str(status)}
        job = subprocess.run(
            [sys.executable, "-W", "always::RuntimeWarning", *arguments],
            env=os.environ | mock | variables | {"LD_LIBRARY_PATH": search},
            capture_output=True,
            text=True,
            check=False,
        )
        assert job.returncode == 0, job.stderr
        return json.loads(job.stdout), job.stderr

    return run


@pytest.mark.parametrize(
    ("prelude", "machine", "cause"),
    [
        ("", {"gpus": "60"}, "compute capability 6.0"),
        (WHEELS.format(13), {"gpus": "90", "version": 12040}, NEEDS_12),
        (WITHOUT.format("cuda.bindings"), {"gpus": "90", "version": 12020}, "'triga[cuda12]'"),
        ("", {"gpus": "90", "version": 11080}, "CUDA 11.8, and Triga needs 12.0 or later"),
        ("", {"gpus": "90", "status": 803}, "SYSTEM_DRIVER_MISMATCH"),
        (WITHOUT.format("cuda.bindings.nvrtc"), {"gpus": "90"}, "NVRTC, which compiles"),
    ],
    ids=["old GPU", "newer wheels", "no bindings", "old driver", "broken driver", "no NVRTC"],
)
def test_an_unable_gpu_is_passed_over_with_one_word(python, prelude, machine, cause):
    chosen, warned = python("-c", prelude + CHOOSE, **machine)
    assert chosen["auto"] == chosen["all"] == "cpu"
    assert cause in chosen["cuda"]
    assert cause in chosen["cuda:0"]
    assert warned.count(cause) == 1


@pytest.mark.parametrize("prelude", ["", WITHOUT.format("cuda.bindings")], ids=["", "no bindings"])
def test_a_driver_without_a_gpu_is_not_worth_a_word(python, prelude):
    chosen, warned = python("-c", prelude + CHOOSE, gpus="")
    assert (chosen["auto"], warned) == ("cpu", "")


def test_only_a_gpu_that_is_newer_than_nvrtc_needs_a_driver_as_new_as_nvrtc(python):
    prelude = "from triga.backends.cuda import nvrtc; nvrtc.version = lambda: (13, 2)\n"
    chosen, _ = python("-c", prelude + CHOOSE, gpus="990 90", version=13010)
    assert chosen["all"] == "cpu+cuda:1"
    assert "driver is for CUDA 13.1, and the installed NVRTC needs 13.2" in chosen["cuda:0"]
    chosen, warned = python("-c", prelude + CHOOSE, gpus="990 90", version=13020)
    assert (chosen["all"], warned) == ("cpu+cuda:0+cuda:1", "")


def test_an_able_gpu_beside_an_unable_one_is_chosen(python):
    chosen, warned = python("-c", CHOOSE, gpus="60 80 90")
    assert chosen.pop("cuda:0").startswith("cuda:0 (Mock 60) cannot run kernels")
    assert chosen == {"auto": "cuda:1", "all": "cpu+cuda:1+cuda:2", "cuda": "cuda:1"}
    assert warned.count("cuda:0 (Mock 60)") == 1


@pytest.mark.parametrize(("rank", "spec"), [(0, "cuda:1"), (1, "cuda:3"), (2, "cuda:1")])
def test_ranks_are_dealt_the_able_gpus_and_the_first_speaks(python, rank, spec):
    place = {"MPI_LOCALRANKID": str(rank), "MPI_LOCALNRANKS": "3"}
    chosen, warned = python("-c", CHOOSE, gpus="60 90 60 90", **place)
    assert (chosen["auto"], chosen["cuda"], chosen["all"]) == (spec, spec, f"cpu+{spec}")
    assert warned.count("cannot run kernels") == (2 if rank == 0 else 0)


def test_the_list_of_devices_gives_the_cause(python):
    found, warned = python("-m", "triga", "devices", "--json", gpus="60 90", OCL_ICD_VENDORS="none")
    assert [device["spec"] for device in found["devices"] if device["kind"] == "cuda"] == ["cuda:1"]
    assert "compute capability 6.0" in found["absent"]["cuda:0"]
    assert (found["auto"], warned) == ("cuda:1", "")
