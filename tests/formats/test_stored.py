"""Checkpoints of every format version open, and go on as the runs that wrote them would have.

The files in `stored` are never written again. A new version of a format adds one beside them.
"""

from pathlib import Path

import numpy as np
import pytest

from triga import hydro, lattice

STORED = Path(__file__).with_name("stored")


@pytest.mark.parametrize("name", ["hydro-1.h5"])
def test_a_hydro_checkpoint(name):
    unbroken = hydro.Simulation("kelvin_helmholtz", nx=12, ny=10, riemann="hllc", gravity_y=-0.1)
    resumed = hydro.Simulation.load(STORED / name)
    assert resumed.nstep == 3
    unbroken.advance(steps=6)
    resumed.advance(steps=3)
    assert resumed.t == pytest.approx(unbroken.t, rel=1e-12)
    for field in ("density", "velocity_x", "velocity_y", "pressure"):
        np.testing.assert_allclose(getattr(resumed, field), getattr(unbroken, field), atol=1e-12)


@pytest.mark.parametrize("name", ["langevin-1.lime"])
def test_a_langevin_checkpoint(name):
    unbroken = lattice.Langevin(lattice.Gauge.random((2, 2, 2, 2), spread=0), beta=5.9, seed=7)
    resumed = lattice.Langevin.load(STORED / name)
    unbroken.advance(5)
    resumed.advance(2)
    np.testing.assert_allclose(resumed.links, unbroken.links, atol=1e-12)
    np.testing.assert_allclose(resumed.history["plaquette"], unbroken.history["plaquette"], 1e-12)
