"""A light jet at Mach 6 bores into gas that cools, and leaves snapshots for yt and ParaView."""

import math

from triga import hydro

GAMMA = 5 / 3
AMBIENT = (1.0, 0.0, 0.0, 1 / GAMMA)  # density, x and y velocity, pressure: sound's speed is 1
DENSITY, MACH, RADIUS = 0.1, 6.0, 0.05
SPEED = MACH / math.sqrt(DENSITY)


def nozzle(x, y, t):
    """The jet wobbles a little. Its last number is the tracer's. Elsewhere the side is a wall."""
    if abs(y - 0.5) < RADIUS:
        return DENSITY, SPEED, 0.01 * SPEED * math.sin(60 * t), AMBIENT[3], 1.0
    return None


def cooling(x, y, t, gas):
    """Bremsstrahlung, down to the ambient temperature: the rates of mass, momenta and energy."""
    excess = max(gas.pressure / gas.density - AMBIENT[3], 0.0)
    return 0, 0, 0, -10 * gas.density**2 * excess / math.sqrt(AMBIENT[3] + excess)


def launch(ny):
    return hydro.Simulation(
        AMBIENT,
        nx=2 * ny,
        ny=ny,
        dx=1 / ny,
        gamma=GAMMA,
        inflow_left=nozzle,
        boundary_right="outflow",
        boundary_down="outflow",
        boundary_up="outflow",
        source=cooling,
        tracers={"jet": 0.0},
    )


if __name__ == "__main__":
    gas = launch(200)
    for frame in range(1, 7):
        gas.advance(until=0.05 * frame)
        gas.snapshot("jet", overwrite=True)  # yt.load("jet/Hydro_*.gdf") opens the series
    gas.plot("density", "jet.png")
    gas.plot("jet", "jet_tracer.png")
