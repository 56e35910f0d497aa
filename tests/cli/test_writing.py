"""Every command on a full disk, and on ranks that share no file system."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.full_disk import full_disk
from tests.lattice import oracle
from triga import hydro

LANGEVIN = "lattice langevin --beta 5.7 --dims 2,2,2,4 --steps 3"
HYDRO = "hydro deck.nml --output out"
ON_ITS_OWN_DISK = """if True:
    import os, triga.cli, triga.mpi
    os.chdir(f"node{triga.mpi.world().rank}")
    triga.cli.main()"""


@pytest.fixture(autouse=True)
def inputs(triga):
    Path("field").write_bytes(oracle.nersc(oracle.links((2, 2, 2, 8))))
    Path("deck.nml").write_text("nx=24, ny=16, dx=0.05, nstepmax=4")
    Path("star.toml").write_text("[grid]\nzones = 12\ngroups = 4\nangles = 4\n[time]\nend = 1e-6")


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("lattice convert field new.nersc", "new.nersc"),
        ("lattice convert field new.ildg", "new.ildg"),
        ("lattice pion field --kappa 0.1 --plot pion.pdf", "pion.pdf"),
        (f"{LANGEVIN} --checkpoint run.lime", "run.lime"),
        (f"{LANGEVIN} --save last", "last"),
        *[(f"lattice info field --trace t.{end}", f"t.{end}") for end in ("json", "png", "dot")],
        ("transport star.toml --output star.h5", "star.h5"),
        ("animate out", "out/density.gif"),
        ("bench split --size 64 --seconds 0 --points 2 --chart chart.svg", "chart.svg"),
    ],
)
def test_a_full_disk_gives_one_line_and_leaves_the_old_file(triga, command, name):
    if command.startswith("animate"):
        triga(*HYDRO.split(), "--set", "noutput=2")
    triga(*command.split())
    before = everything()
    for room in (0, len(before[Path(name)]) // 2):
        with full_disk(room):
            result = triga(*command.split(), "--overwrite", status=1)
        errors = [line for line in result.stderr.splitlines() if not line.startswith("warning")]
        assert errors == [f"error: {name}: File too large"]
        assert everything() == before


@pytest.mark.slow(but={"room": [100]})
@pytest.mark.parametrize("room", [0, 100])
@pytest.mark.parametrize("command", ["hydro deck.nml", "transport star.toml"])
def test_a_full_disk_leaves_no_empty_file(triga, command, room):
    triga(*command.split())
    before = everything()
    with full_disk(room):
        assert triga(*command.split(), status=1).stderr.endswith(": File too large\n")
    assert everything() == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_standard_output_gives_one_line(unbuffered):
    with Path("/dev/full").open("wb") as full:
        done = subprocess.run(
            [sys.executable, "-m", "triga", "cache", "--json"],
            env=os.environ | {"PYTHONUNBUFFERED": unbuffered},
            stdout=full,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert done.returncode == 1
    assert done.stderr == "error: standard output: No space left on device\n"


@pytest.mark.parametrize(
    "command",
    [
        f"{LANGEVIN} --checkpoint a.json --trace a.json",
        "lattice pion field --kappa 0.1 --plot a.png --trace a.png",
        "lattice convert field a.dot --trace a.dot",
        "bench --chart a.png --trace a.png",
    ],
)
def test_two_flags_cannot_name_one_file(triga, command):
    assert "both name a." in triga(*command.split(), status=2).stderr


@pytest.mark.parametrize("folder", ["out", pytest.param("new", marks=pytest.mark.slow)])
def test_hydro_on_ranks_with_their_own_disks(mpiexec, folder):
    def run(*flags):
        return mpiexec(2, "-c", ON_ITS_OWN_DISK, "hydro", "../deck.nml", *flags)

    for rank in range(2):
        Path(f"node{rank}/out").mkdir(parents=True)
    refused = run("--output", folder, "--set", "noutput=2")
    assert refused.returncode == 2
    assert refused.stderr.count(f"rank 1 does not see the folder {folder} of rank 0") == 1

    done = run("--output", "out", "--overwrite", "--set", "chkpt=1")
    assert done.returncode == 0, done.stderr
    saved = hydro.Simulation.load("node0/out/checkpoint.h5")
    np.testing.assert_array_equal(saved.density, hydro.run("deck.nml").u[0])
    resumed = run("--restart", "out/checkpoint.h5", "--output", "out", "--set", "nstepmax=8")
    assert resumed.returncode == 2
    assert resumed.stderr.count("out/checkpoint.h5") == 1
