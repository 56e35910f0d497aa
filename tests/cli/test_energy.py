"""Energy to solution, from made-up powercap files and a mock of NVML, and from a real GPU."""

import dataclasses
import itertools
import json
import sys
import threading

import numpy as np
import pytest

import triga as tg
from triga.backends.sim import BACKEND as SIM
from triga.cli import energy
from triga.cli.energy import Meter, counters, meter
from triga.lattice import Gauge

RANGE = 262_143_328_850
ZONES = {
    "intel-rapl:0": "package-0",
    "intel-rapl:0:0": "core",
    "intel-rapl:0:1": "uncore",
    "intel-rapl:0:2": "dram",
    "intel-rapl:1": "package-1",
    "intel-rapl:1:0": "dram",
    "intel-rapl:2": "psys",
    "intel-rapl-mmio:0": "package-0",
    "intel-rapl-mmio:0:0": "dram",
}


class Powercap:
    def __init__(self, folder):
        self.folder = folder
        (folder / "intel-rapl").mkdir(parents=True)
        for zone, name in ZONES.items():
            (folder / zone).mkdir()
            (folder / zone / "name").write_text(f"{name}\n")
            (folder / zone / "max_energy_range_uj").write_text(f"{RANGE}\n")
        self.set(5)

    def set(self, joules):
        for zone in ZONES:
            (draft := self.folder / zone / "draft").write_text(f"{joules * 10**6 % RANGE}\n")
            draft.replace(draft.with_name("energy_uj"))


@pytest.fixture
def powercap(tmp_path, monkeypatch):
    monkeypatch.setattr(counters, "POWERCAP", tmp_path / "powercap")
    monkeypatch.setattr(counters, "SHORTEST_ON_CPU", 0)
    return Powercap(counters.POWERCAP)


@pytest.fixture
def no_powercap(tmp_path, monkeypatch):
    monkeypatch.setattr(counters, "POWERCAP", tmp_path / "absent")


@pytest.fixture
def gpus(monkeypatch):
    """The millijoules of three GPUs. Work goes to the last, named twice, and to the first."""
    nvml = pytest.importorskip("pynvml")
    readings = {"0000:1b:00.0": 7000, "0000:3b:00.0": 8000, "0001:9a:00.0": 9000}

    def read(address):
        if readings[address] is None:
            raise nvml.NVMLError(nvml.NVML_ERROR_NOT_SUPPORTED)
        return readings[address]

    monkeypatch.setattr(counters, "_nvml", lambda: nvml)
    monkeypatch.setattr(counters, "SHORTEST_ON_GPU", 0)
    monkeypatch.setattr(nvml, "nvmlDeviceGetHandleByPciBusId", str)
    monkeypatch.setattr(nvml, "nvmlDeviceGetTotalEnergyConsumption", read)
    monkeypatch.setattr(SIM, "pci_address", property(lambda sim: [*readings][2 - 2 * sim.index]))
    first, second = (dataclasses.replace(each, is_gpu=True) for each in tg.devices("sim+sim"))
    monkeypatch.setattr(tg, "hardware", lambda: (first, first, second))
    return readings


def measured(work=lambda: None):
    with Meter() as running:
        work()
    summary = running.summary(120, "steps")
    return summary, " / ".join(energy.lines(summary).values())


def test_packages_and_their_memory_count_once_each(powercap):
    summary, said = measured(lambda: powercap.set(15))
    names = [part["name"] for part in summary["parts"]]
    assert names == ["package-0", "package-0 dram", "package-1", "package-1 dram"]
    assert (summary["joules"], summary["work_per_joule"], summary["unit"]) == (40, 3, "steps/J")
    assert said.startswith("40.0 J in ")
    assert said.endswith("by 2 CPU packages and 2 DRAM zones: 3.00 steps/J")


def test_a_counter_may_wrap_many_times(powercap, monkeypatch):
    update, updated = meter.Tally.update, threading.Semaphore(0)
    monkeypatch.setattr(meter, "SECONDS_BETWEEN_READINGS", 0.001)
    monkeypatch.setattr(meter.Tally, "update", lambda tally: (update(tally), updated.release()))

    def work():
        for turn in range(1, 6):
            powercap.set(5 + 200_000 * turn)
            while updated.acquire(blocking=False):
                pass
            assert all(updated.acquire(timeout=60) for _ in range(5))  # so each of four has read it

    assert measured(work)[0]["joules"] == pytest.approx(4 * 1e6, abs=1e-3)


@pytest.mark.parametrize(
    ("module", "name", "value", "cause"),
    [
        (counters, "SHORTEST_ON_CPU", 3600, "needs a run of 3600 s or more"),
        (meter, "LONGEST_GAP", 0, "may have wrapped"),
    ],
)
def test_a_run_may_be_too_short_or_suspended(powercap, monkeypatch, module, name, value, cause):
    monkeypatch.setattr(module, name, value)
    summary, said = measured(lambda: powercap.set(15))
    assert summary["joules"] is summary["work_per_joule"] is None
    assert said.startswith("not measured. CPU: ")
    assert cause in said


def test_a_counter_that_stands_still_is_no_reading(powercap):
    assert measured()[1] == "not measured. CPU: its counter stands still"


@pytest.mark.parametrize("file", ["energy_uj", "max_energy_range_uj"])
@pytest.mark.parametrize("is_missing", [True, False])
def test_an_unreadable_zone_is_named_and_spoils_the_rate(powercap, file, is_missing):
    broken = powercap.folder / "intel-rapl:1" / file
    broken.unlink() if is_missing else broken.write_bytes(b"\xff\n")
    summary, said = measured(lambda: powercap.set(15))
    assert (summary["joules"], summary["work_per_joule"]) == (30, None)
    assert "by 1 CPU package and 2 DRAM zones / CPU, 1 of 4 counters: " in said
    assert str(broken) in said


def use(gpus):
    gpus.update({address: 11 * before for address, before in gpus.items() if before})


def test_only_the_gpus_in_use_count_and_each_once(gpus, powercap):
    summary, said = measured(lambda: (use(gpus), powercap.set(15)))
    assert [part["joules"] for part in summary["parts"]] == [90, 70, 10, 10, 10, 10]
    assert said.endswith("by 2 CPU packages, 2 DRAM zones and 2 GPUs: 0.600 steps/J")


def test_a_total_without_the_host_says_so(gpus, no_powercap):
    said = measured(lambda: use(gpus))[1]
    assert said.endswith(f"2 GPUs: 0.750 steps/J / CPU: {counters.POWERCAP} has no counter for it")


def test_a_gpu_without_a_counter_spoils_the_rate(gpus, no_powercap):
    gpus["0000:1b:00.0"] = None
    summary, said = measured(lambda: use(gpus))
    assert (summary["joules"], summary["work_per_joule"]) == (90, None)
    assert "GPU, 1 of 2 counters: NVML does not report its energy (Not Supported)" in said


def test_a_gpus_counter_may_be_reset(gpus, no_powercap):
    assert "GPU: its counter was reset" in measured(lambda: gpus.update(dict.fromkeys(gpus, 0)))[1]


def test_another_makers_gpu_has_no_counter(gpus, no_powercap, monkeypatch):
    monkeypatch.setattr(SIM, "pci_address", None)
    assert measured()[1].startswith("not measured. GPU: Triga reads no counter of ")


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    with pytest.raises(counters.UnreadableError, match="pip install nvidia-ml-py"):
        counters._nvml.__wrapped__()


ON_RANKS = """
import json, sys, pathlib
from triga import mpi
from triga.cli.energy import counters, meter

rank = mpi.world().rank
counters.POWERCAP, counters.SHORTEST_ON_CPU = pathlib.Path(sys.argv[1]), 0
meter.machine = lambda: "one" if rank < 2 else "another"
with meter.Meter() as running:
    mpi.world().barrier()
    for file in counters.POWERCAP.glob("*/energy_uj") if rank == 0 else []:
        file.write_text("15000000")
    mpi.world().barrier()
summary = running.summary(160, "steps")
if rank == 0:
    print(json.dumps(summary))
"""


def test_ranks_on_one_machine_count_it_once(powercap, mpiexec):
    done = mpiexec(3, "-c", ON_RANKS, powercap.folder)
    assert done.returncode == 0, done.stderr
    summary = json.loads(done.stdout)
    assert (summary["joules"], summary["work_per_joule"]) == (80, 2)
    assert [part["machine"] for part in summary["parts"]] == [0] * 4 + [1] * 4


@pytest.fixture
def two_joules(monkeypatch):
    """A CPU on which anything takes 2 J."""
    counter = counters.Counter("CPU", "package-0", itertools.count(0, 2).__next__, 1e-9)
    monkeypatch.setattr(counters, "of_cpu", lambda: [counter])


HYDRO = "hydro --set problem=sedov --set nx=20 --set ny=10 --set nstepmax=3"
LANGEVIN = "lattice langevin --beta 5 --dims 2,2,2,8 --steps 3"
TRANSPORT = "transport {}/star.toml --set grid.zones=12 --set grid.groups=4 --set grid.angles=4"
COMMANDS = {
    HYDRO: ("Mcell-steps/J", lambda facts: 20 * 10 * 3 / 1e6),
    "solve a.npy": ("GFlop/J", lambda facts: facts["gflops"] * facts["seconds"]),
    "lattice info field": ("sites/J", lambda facts: 64),
    "lattice convert field other --overwrite": ("sites/J", lambda facts: 64),
    "lattice pion field --kappa 0.1": ("site-iterations/J", lambda facts: 64 * facts["iterations"]),
    LANGEVIN: ("site-steps/J", lambda facts: 64 * 3),
    TRANSPORT: ("zone-steps/J", lambda facts: 12 * facts["steps"]),
}


@pytest.mark.slow(but={"command": [HYDRO, "solve a.npy"]})
@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_gives_its_work_for_each_joule(triga, two_joules, pytestconfig, command):
    np.save("a.npy", np.eye(5) + 1)
    if " field" in command:
        Gauge.random((2, 2, 2, 8), 0.3, 1).save("field")
    words = [word.format(pytestconfig.rootpath / "examples") for word in command.split()]
    facts, (unit, work) = json.loads(triga(*words, "--json").stdout), COMMANDS[command]
    assert (facts["energy"]["joules"], facts["energy"]["unit"]) == (2, unit)
    assert facts["energy"]["work_per_joule"] == pytest.approx(work(facts) / 2)
    assert f" {unit}\n" in triga(*words).stdout


def test_with_no_counter_a_command_says_so(triga, no_powercap):
    np.save("a.npy", np.eye(5) + 1)
    assert "Energy    not measured. CPU: " in triga("solve", "a.npy").stdout
    assert json.loads(triga("solve", "a.npy", "--json").stdout)["energy"]["joules"] is None


def test_bench_gives_each_rows_energy(triga, two_joules):
    arguments = "bench", "--size", 64, "--seconds", 0, "--only", "jacobi"
    jacobi = json.loads(triga(*arguments, "--json").stdout)["workloads"]["jacobi"]
    assert jacobi["joules"] == 2
    assert jacobi["energy"]["work_per_joule"] == pytest.approx(2 * 16 * 62**2 / 1e9 / 2)
    table = " ".join(triga(*arguments).stdout.split())
    assert table.endswith("2.00 J 0.0000615 GB/J Joules are for one step, by 1 CPU package")


@pytest.mark.gpu
@pytest.mark.parametrize("compiled_device", ["cuda", "opencl-gpu"], indirect=True)
def test_a_real_gpu_draws_a_likely_power(compiled_device):
    x = tg.zeros(1 << 22)
    with Meter() as running:
        while running.seconds < counters.SHORTEST_ON_GPU:
            x += 1
            tg.wait()
    gpu = running.summary(1, "runs")["parts"][0]
    assert (gpu["kind"], gpu["problem"]) == ("GPU", None)
    assert 5 < gpu["joules"] / running.seconds < 2000
