"""Checks that every rank runs: `python -m tests.lattice.on_ranks FOLDER CHECK...`."""

import contextlib
import os
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import triga as tg
from tests.full_disk import full_disk
from tests.lattice import oracle
from tests.lattice.published import check_published_values
from triga import lattice, linalg, mpi
from triga.lattice import Gauge, Langevin, Wilson, hopping

# Two ranks cut z into odd lengths, four cut time too, and five cut only time.
DIMS, KAPPA, BOUNDARY = (2, 2, 6, 20), 0.13, (1, -1, -1, -1)
LINKS, PSI = oracle.links(DIMS), oracle.spinors(DIMS)
LANGEVIN = {"beta": 5.7, "kappa": 0.12, "mu": 0.3, "tol": 1e-12, "drift_limit": 10}
SMALL = 2, 2, 4, 6  # three ranks have two slices of time each
world = mpi.world()


def files(folder):
    counted, preadv = [], os.preadv
    os.preadv = lambda *arguments: counted.append(preadv(*arguments)) or counted[-1]
    for name in ("nersc", "ildg"):
        Gauge(LINKS).save(folder / name, name)
        counted.clear()
        field = lattice.load(folder / name)
        assert sum(counted) == LINKS.nbytes // world.size
        assert (field.links == LINKS[:, *field.slices]).all()
    assert (folder / "nersc").read_bytes().endswith(oracle.stored(LINKS, ">f8"))
    assert field.plaquette() == pytest.approx(oracle.plaquette(LINKS).real, rel=1e-13)

    damaged = oracle.milc(LINKS)[:-1] + b"!"  # in the last rank's part alone
    if world.rank == 0:
        (folder / "milc").write_bytes(damaged)
    world.barrier()
    with pytest.raises(ValueError, match="checksum"):
        lattice.load(folder / "milc")
    with pytest.raises(ValueError, match="different links"):
        Gauge(LINKS + world.rank)


def unshared(folder):
    """Each rank works in a folder of its own, as on nodes with their own disks."""
    (own := folder / f"node{world.rank}").mkdir()
    first = folder / "node0"
    with contextlib.chdir(own):
        Gauge(LINKS).save("field")
        Langevin(Gauge(LINKS), 5.7).save("run")
        assert (lattice.load(first / "field").links == Gauge(LINKS).links).all()
        assert (Langevin.load(first / "run").links == Gauge(LINKS).links).all()
        assert sorted(path.name for path in own.iterdir()) == ["field", "run"] * (own == first)

        with pytest.raises(ValueError, match="ranks 0 and 1 do not see the same file"):
            Langevin.load("run")
        Path("text").write_bytes(oracle.bridge(LINKS.conj() if world.rank else LINKS))
        with pytest.raises(ValueError, match="ranks 0 and 1 do not see the same file"):
            lattice.load("text", DIMS)
        Path("text").write_bytes(oracle.bridge(LINKS))
        assert np.allclose(lattice.load("text", DIMS).links, Gauge(LINKS).links)
        Path("long").write_bytes(bytes(2**20) + bytes([world.rank]))
        with pytest.raises(ValueError, match="ranks 0 and 1 do not see the same file"):
            lattice.load("long", DIMS)

        with pytest.raises(FileNotFoundError, match="absent/field"):
            Gauge(LINKS).save("absent/field")
        with pytest.raises(OSError, match="too large"), full_disk(5000):
            Gauge(LINKS.conj()).save("field")
        assert (first / "field").read_bytes().endswith(oracle.stored(LINKS, ">f8"))


def wilson(_):
    field = Gauge(LINKS)
    assert field.polyakov_loop() == pytest.approx(oracle.polyakov_loop(LINKS), rel=1e-12)
    operator = Wilson(field, KAPPA, BOUNDARY, mu=0.2)
    expected = oracle.dirac(LINKS, PSI, KAPPA, BOUNDARY, mu=0.2)
    np.testing.assert_allclose(operator.apply(PSI), expected, atol=1e-13)
    part = operator.solve(expected[field.slices], 1e-13)
    np.testing.assert_allclose(part, PSI[field.slices], atol=1e-10)


def same_as_alone(_):
    """The operator has the same bits, and the pion the same value, however the lattice is cut."""
    cut, whole = (
        Wilson(Gauge(LINKS, comm=comm), KAPPA, BOUNDARY, mu=0.2 + 0.1j)
        for comm in (world, world.Split(world.rank))
    )
    assert (cut.apply(PSI, adjoint=True) == whole.apply(PSI, adjoint=True)).all()
    with pytest.warns(UserWarning, match="too small"):
        pions = [lattice.pion(each, 1e-6, method="bicgstab", mixed=True) for each in (cut, whole)]
    np.testing.assert_allclose(*pions, rtol=1e-3, atol=1e-9)


def overlap(_):
    """On a lattice that is large enough for it, the interior's hops go first."""
    dims = 8, 8, 24, 8
    cut, whole = (
        Wilson(Gauge.random(dims, comm=comm), KAPPA) for comm in (world, world.Split(world.rank))
    )
    psi, dirac = oracle.spinors(dims), cut._dirac
    assert (cut.apply(psi) == whole.apply(psi)).all()
    (out, _), (source, odd) = (dirac.board.spinors(dirac.real) for _ in range(2))
    arguments = out, 1.0, source, 1.0, odd, dirac._stencils[0][0], dirac.layout, dirac.board.grid
    assert "its interior runs while messages travel" in hopping.hop.explain(*arguments)


@tg.kernel
def screened_laplacian(out, x):
    for i in tg.parallel(range(1, len(x) - 1)):
        out[i] = 2.5 * x[i] - x[i - 1] - x[i + 1]


def krylov(_):
    grid, b = mpi.Grid(41, halo=1, periodic=True), np.cos(np.arange(41.0) ** 2)
    shift = np.roll(np.eye(41), 1, axis=0)
    exact = np.linalg.solve(2.5 * np.eye(41) - shift - shift.T, b)

    def apply(out, x):
        grid.exchange(x)
        screened_laplacian(out, x)

    def waiting(out, x):
        """On one rank only, which must not put the ranks out of step."""
        apply(out, x)
        if world.rank == 0:
            out.numpy()

    for method in (linalg.cg, linalg.bicgstab):
        for operator in (apply, waiting):
            x = method(operator, grid.scatter(b), grid=grid, tol=1e-12).numpy()
            np.testing.assert_allclose(x[grid.interior], exact[grid.slices], atol=1e-10)
        with mock.patch.object(tg.Recording, "replay", None):  # only the kernel's loop replays it
            method(apply, grid.scatter(b), grid=grid)


def published(_):
    check_published_values(Path(os.environ["TRIGA_SHARED"]))


def langevin(folder):
    """Goes on from one rank's checkpoint, and leaves its own."""
    run = Langevin.load(folder / "start")
    run.advance(3)
    run.save(folder / "end")
    hot = Gauge.random(SMALL, seed=5)
    np.testing.assert_allclose(hot.links, np.load(folder / "hot.npy")[:, *hot.slices], atol=1e-13)


if __name__ == "__main__":
    for check in sys.argv[2:]:
        globals()[check](Path(sys.argv[1]))
    print("passed")
