"""Checks that need several ranks, which work in a group of each size in turn.

python on_ranks.py FOLDER DEVICES {some,all} SIZE...
"""

import functools
import sys
import tracemalloc
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import triga as tg
from triga import mpi
from triga.hydro import Simulation, block, checkpoint, kernels, output, pictures
from triga.hydro.problems import sides

HLLC = {"riemann": "hllc", "slope_type": 2}
TORUS = sides("periodic", "periodic")
WIND = {"boundary_left": "inflow", "inflow_left": (2, 3, 0.5, 1), "boundary_right": "outflow"}
CASES = {
    "torus": {"nx": 23, "ny": 19, **TORUS},
    "tiny box": {"nx": 4, "ny": 7},
    "long rows": {"nx": 3200, "ny": 3, **sides("periodic", "wall")},
    "tiny torus": {"nx": 6, "ny": 4, **TORUS},
    "one row": {"nx": 13, "ny": 1, **TORUS},
    "one column": {"nx": 1, "ny": 12, **sides("wall", "outflow")},
    "wind": {"nx": 14, "ny": 17, "gravity_y": -0.3, **WIND, **HLLC},
}


def noise(nx, ny):
    rho, u, v, p = np.random.default_rng(nx).uniform(0.5, 1.5, (4, ny, nx))
    return rho, u - 1, v - 1, p


def contents(gas):
    return gas.t, gas.nstep, gas._solver.finish().u.tobytes()


@functools.cache
def alone():
    return mpi.world().Split(mpi.world().rank)


def run_case(name, comm):
    gas = Simulation(noise(CASES[name]["nx"], CASES[name]["ny"]), comm=comm, **CASES[name])
    gas.advance(steps=3)
    gas.advance(until=2.5)
    return contents(gas)


def check_same_bits(comm, names):
    ends = [(name, run_case(name, comm)) for name in names]
    for name, end in ends[comm.rank :: comm.size]:
        assert end == run_case(name, alone()), f"{name} on {comm.size} ranks"


def check_symmetry(comm, tolerance, **choices):
    gas = Simulation("sedov", nx=26, ny=22, comm=comm, **sides("wall", "wall"), **choices)
    gas.advance(steps=100)
    density = gas.gather()
    for image in (density[::-1], density[:, ::-1]):
        assert abs(density - image).max() <= tolerance * density.max()


def check_restart(comm, path):
    """Goes on from where a group of another size left off, at an odd step."""
    settings = {"nx": 17, "ny": 12, **HLLC}
    gas = Simulation.load(path, comm=comm) if path.exists() else None
    gas = gas or Simulation("rayleigh_taylor", comm=comm, **settings)
    gas.advance(steps=3)
    gas.save(path)
    unbroken = Simulation("rayleigh_taylor", comm=alone(), **settings)
    unbroken.advance(steps=gas.nstep)
    assert contents(gas) == contents(unbroken)


def check_faults(comm):
    messages = []
    for group in (comm, alone()):
        gas = Simulation((1, 0, 0, 1), comm=group)
        solver = gas._solver
        if 15 in solver.block.rows and 16 in solver.block.columns:
            j, i = solver.block.rows.index(15), solver.block.columns.index(16)
            solver.u[0, j : j + 1, i : i + 1] = -1
        with pytest.raises(FloatingPointError, match=r"step 1, .* \(16, 15\)") as caught:
            gas.advance(steps=9)
        messages.append(str(caught.value))
    assert messages[0] == messages[1]
    with pytest.raises(ValueError, match=r"density is not positive at .* \(19, 19\)"):
        Simulation(lambda x, y: (39 - x - y, 0, 0, 1), comm=comm)
    with pytest.raises(FileNotFoundError, match="absent"):
        Simulation((1, 0, 0, 1), comm=comm).save("absent/folder.h5")
    with pytest.raises(ValueError, match="3 × 3 cells cannot be cut"):
        Simulation((1, 0, 0, 1), nx=3, ny=3, comm=comm)


def check_overlap(comm):
    """Along each axis, the cells that need no halo are swept while it travels."""
    for name, nx, ny in [("sweep_x", 6400, 6), ("sweep_y", 24, 1600)]:
        sweep, said = getattr(kernels, name), []

        def explained(*arguments, sweep=sweep, said=said):
            said.append(sweep.explain(*arguments))
            sweep(*arguments)

        with mock.patch.object(kernels, name, explained):
            shared, whole = (
                Simulation(noise(nx, ny), comm=c, nx=nx, ny=ny) for c in (comm, alone())
            )
        assert "its interior runs while messages travel" in said[0], said[0]
        for gas in (shared, whole):
            gas.advance(steps=2)
        assert contents(shared) == contents(whole)


def check_no_rank_holds_the_grid(comm, folder):
    nx, ny = 1200, 1200
    block.BAND, pictures.MOST_PIXELS = 40_000, 100
    gas = Simulation("wave", nx=nx, ny=ny, comm=comm)
    solver = gas._solver
    gas.save(folder / "large.h5")  # the first time, it imports HDF5
    tracemalloc.start()
    gas.save(folder / "large.h5")
    output.save_state(folder / "large.npz", solver)
    pictures.coarsened(gas._field("pressure"), solver.block)
    checkpoint.Checkpoint.open(folder / "large.h5", comm)._fill(solver.u, solver.block, solver.deck)
    assert tracemalloc.get_traced_memory()[1] < 4 * nx * ny  # half of one field
    tracemalloc.stop()


def main(folder, devices, extent, *sizes):
    world = mpi.world()
    alone()
    with tg.on(devices, shares=[1] * len(devices.split("+"))):
        for size in map(int, sizes):
            comm = world.Split(int(world.rank < size))
            with mpi.together(world):  # where idle ranks leave the cores to the others
                if world.rank < size:
                    check_same_bits(comm, CASES if extent == "all" else ["torus", "long rows"])
                if world.rank < size and extent == "all":
                    check_symmetry(comm, 1e-13)
                    check_symmetry(comm, 0, **HLLC)
                    check_restart(comm, Path(folder, "relay.h5"))
                    check_faults(comm)
        if devices == "cpu":
            check_no_rank_holds_the_grid(world, Path(folder))
        if devices == "cpu" and extent == "all":
            check_overlap(world)
    if world.rank == 0:
        print("checked")


if __name__ == "__main__":
    main(*sys.argv[1:])
