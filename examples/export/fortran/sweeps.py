"""Hydro's own sweeps, for blast.f90. `triga export sweeps.py` makes a library of them.

Fortran has the state as `u(i, j, field)`, so Hydro's `u[field, j, i]` is its transpose.
"""

from pathlib import Path

import numpy as np

import triga as tg
from triga.hydro import faults, kernels
from triga.hydro.deck import read_deck
from triga.hydro.patch import GHOSTS, Ends, Patch
from triga.hydro.units import Units

# The scheme, its limiter and the gas are compiled in. The grid and the time step are Fortran's.
METHOD = read_deck(Path(__file__).parents[2] / "blast.nml", {}).method(Units())
GROUP_SIZE, ROWS = 128, 16


def patch_of(out, u, ratio, low, high, walls):
    codes = np.full((u.shape[1], 2), faults.NONE)
    log = faults.Log(codes, step=np.array(0), first_column=0, nx=u.shape[0] - 2 * GHOSTS)
    ends = Ends(low, high, walls, inflows=(None, None))
    return Patch(out.T, u.T, 0, ends, pull=None, log=log, ratio=np.array(ratio), units=None)


@tg.kernel
def along_x(out, u, ratio):
    """Sweeps between two walls by `ratio` = Δt/Δx, and returns the fastest signal's speed."""
    nx = u.shape[0] - 2 * GHOSTS
    patch = patch_of(out, u, ratio, GHOSTS, GHOSTS + nx, (True, True))
    speeds = np.zeros((u.shape[1], kernels.count_stretches(nx, GROUP_SIZE)))
    kernels.sweep_x(patch, speeds, True, METHOD, GROUP_SIZE)
    assert patch.log.codes.min() == faults.NONE, "the gas has become unphysical"
    return speeds.max()


@tg.kernel
def along_y(out, u, ratio, wall_below, wall_above):
    """Where there is no wall, the ghost rows of `u` hold the next rank's cells."""
    low, high = GHOSTS * wall_below, u.shape[1] - GHOSTS * wall_above
    patch = patch_of(out, u, ratio, low, high, (wall_below, wall_above))
    kernels.sweep_y(patch, METHOD, ROWS)
    assert patch.log.codes.min() == faults.NONE, "the gas has become unphysical"


state = np.zeros((244, 124, 4), order="F")
EXPORTS = {
    along_x: (state.copy(), state, 0.1),
    along_y: (state.copy(), state, 0.1, True, True),
}
