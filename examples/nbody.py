"""A cluster of stars under its own gravity: every pair summed directly, with leapfrog steps."""

import numpy as np

import triga as tg

SOFTENING = 0.05


@tg.kernel
def kick(velocity, position, mass, dt):
    for i in tg.parallel(len(mass)):
        pull = np.zeros(3)
        for j in range(len(mass)):
            d = position[j] - position[i]
            pull += mass[j] * d / (d @ d + SOFTENING**2) ** 1.5
        velocity[i] += dt * pull


@tg.kernel
def drift(position, velocity, dt):
    for i in tg.parallel(len(position)):
        position[i] += dt * velocity[i]


@tg.kernel
def energy(position, velocity, mass):
    total = 0.0
    for i in tg.parallel(len(mass)):
        total += mass[i] * velocity[i] @ velocity[i] / 2
        for j in range(i):
            d = position[j] - position[i]
            total -= mass[i] * mass[j] / np.sqrt(d @ d + SOFTENING**2)
    return total


def energy_drift(stars, steps, dt=0.01):
    rng = np.random.default_rng(0)
    position, velocity = (tg.array(rng.normal(0, spread, (stars, 3))) for spread in (1, 0.3))
    mass = tg.full(stars, 1 / stars)
    before = energy(position, velocity, mass)
    for _ in range(steps):
        drift(position, velocity, dt / 2)
        kick(velocity, position, mass, dt)
        drift(position, velocity, dt / 2)
    return energy(position, velocity, mass) / before - 1


if __name__ == "__main__":
    print(f"the energy changed by {energy_drift(4096, 100):.1e} of itself")
