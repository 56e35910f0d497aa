"""A run with everything: inflows that are functions, a source, tracers, gravity and a change."""

import math

import numpy as np

from triga.hydro import Simulation


def nozzle(x, y, t):
    if 0.3 < y < 0.6:
        return 0.5, 3 + math.sin(20 * t), 0, 1, 1, 0.5


def rain(x, y, t):
    return (2, 0.1, -1, 1.5) if x < 0.4 + t else None


def star(x, y, t, gas):
    pull = -0.05 * gas.density / ((x - 0.7) ** 2 + (y - 0.4) ** 2 + 0.02) ** 1.5
    fx, fy = pull * (x - 0.7), pull * (y - 0.4)
    cooling = 30 * gas.jet * gas.density * (gas.pressure - gas.density)
    return 0, fx, fy, fx * gas.velocity_x + fy * gas.velocity_y - cooling


FUNCTIONS = {"inflow_left": nozzle, "inflow_up": rain, "source": star}


def begin(**settings):
    box = {"nx": 37, "ny": 33, "dx": 1 / 32, "boundary_right": "outflow", "gravity_y": -0.5}
    tracers = {"jet": 0, "dye": lambda x, y: np.where(x > y, 1, 0.25)}
    return Simulation((1, 0, 0, 1), tracers=tracers, **box | FUNCTIONS | settings)


def go_on(gas):
    gas.advance(steps=5)
    gas.pressure = gas.pressure * (1 + np.add.outer(gas.y, gas.x))
    gas.advance(until=0.1)
    return gas


def contents(gas):
    whole = [gas.gather(name) for name in ("density", "velocity_x", "pressure", "jet", "dye")]
    return gas.t, gas.nstep, np.array(whole)
