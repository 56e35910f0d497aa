"""A shock at Mach 3 crushes a bubble of light gas. It runs as it stands under `mpiexec` too."""

import numpy as np

from triga import hydro


def bubble(x, y):
    inside = np.hypot(x - 0.4, y - 0.5) < 0.2
    return np.where(inside, 0.1, 1.0), 0, 0, 1.0  # density, x and y velocity, pressure


gas = hydro.Simulation(
    bubble,
    nx=400,
    ny=200,
    dx=0.005,
    boundary_left="inflow",
    inflow_left=(3.857, 2.629, 0, 10.333),  # the gas behind the shock
    boundary_right="outflow",
)
gas.advance(until=0.4)
gas.plot("density", "shock_bubble.png")
