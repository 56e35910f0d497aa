"""Checkpoints of every format version open, and go on as the runs that wrote them would have.

The files in `stored` are never written again. A new version of a format adds one beside them.
"""

from pathlib import Path

import numpy as np
import pytest

from triga import hydro, lattice

STORED = Path(__file__).with_name("stored")


SHEAR = {"state": "kelvin_helmholtz", "nx": 12, "ny": 10, "gravity_y": -0.1}
SHOCKS = {"state": "quadrants", "nx": 8, "dtype": "float32"}
FIRST_METHOD = {"safeguards": False, "courant_factor": 0.5, "slope_type": 1, "smallr": 1e-10}
DYED = {"tracers": {"dye": lambda x, y: x}}


def heater(x, y, t):
    return 0, 0, 0, x + t


@pytest.mark.parametrize(
    ("name", "settings", "tolerance"),
    [
        ("hydro-1.h5", SHEAR | FIRST_METHOD | {"riemann": "hllc", "smallc": 1e-10}, 1e-12),
        (
            "hydro-1-float32.h5",
            SHOCKS | FIRST_METHOD | {"riemann": "iterative", "smallc": 1e-6},
            1e-5,
        ),
        ("hydro-2.h5", SHEAR, 1e-12),
        pytest.param(
            "hydro-3.h5", SHEAR | {"source": heater} | DYED, 1e-12, marks=pytest.mark.slow
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_hydro_checkpoint(name, settings, tolerance):
    unbroken = hydro.Simulation(**settings)
    resumed = hydro.Simulation.load(STORED / name, source=settings.get("source"))
    assert resumed.nstep == 3
    unbroken.advance(steps=6)
    resumed.advance(steps=3)
    assert resumed.t == pytest.approx(unbroken.t, rel=tolerance)
    for field in ("density", "velocity_x", "velocity_y", "pressure", *unbroken.tracers):
        found, expected = resumed.gather(field), unbroken.gather(field)
        np.testing.assert_allclose(found, expected, atol=tolerance)


@pytest.mark.parametrize("name", ["langevin-1.lime"])
def test_a_langevin_checkpoint(name):
    unbroken = lattice.Langevin(lattice.Gauge.random((2, 2, 2, 2), spread=0), beta=5.9, seed=7)
    resumed = lattice.Langevin.load(STORED / name)
    unbroken.advance(5)
    resumed.advance(2)
    np.testing.assert_allclose(resumed.links, unbroken.links, atol=1e-12)
    np.testing.assert_allclose(resumed.history["plaquette"], unbroken.history["plaquette"], 1e-12)
