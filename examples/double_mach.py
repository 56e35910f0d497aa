"""A shock at Mach 10 meets a ramp at 30°, and reflects (Woodward and Colella 1984).

The box is turned so that the ramp is its floor, which is a wall only from x = 1/6 on.
"""

import math

import numpy as np

from triga import hydro

STILL = (1.4, 0.0, 0.0, 1.0)  # density, x and y velocity, pressure
SHOCKED = (8.0, 8.25 * math.cos(math.pi / 6), -8.25 * math.sin(math.pi / 6), 116.5)
RAMP = 1 / 6


def is_behind_the_shock(x, y, t):
    return x < RAMP + (y + 20 * t) / math.sqrt(3)


def start(x, y):
    return [
        np.where(is_behind_the_shock(x, y, 0), *each) for each in zip(SHOCKED, STILL, strict=True)
    ]


def floor(x, y, t):
    return SHOCKED if x < RAMP else None  # None leaves the side as it is: a wall


def ceiling(x, y, t):
    return SHOCKED if is_behind_the_shock(x, y, t) else STILL


def reflect(ny):
    gas = hydro.Simulation(
        start,
        nx=13 * ny // 4,
        ny=ny,
        dx=1 / ny,
        boundary_left="inflow",
        inflow_left=SHOCKED,
        boundary_right="outflow",
        inflow_down=floor,
        inflow_up=ceiling,
    )
    gas.advance(until=0.2)
    return gas


if __name__ == "__main__":
    reflect(240).plot("density", "double_mach.png")
