"""The built-in star: an iron core and its mantle, at rest, with a little too much weight.

The entropy and the electron fraction rise with the enclosed mass, roughly as in an evolved star of
15 solar masses. The pressure is that of the built-in table.
"""

import math
from typing import Any

import numpy as np

from triga.supernova.constants import GRAVITY, SOLAR_MASS
from triga.supernova.eos import builtin_table
from triga.supernova.problem import Star

SUPPORT = 0.95  # the part of each shell's weight that the pressure bears
CORE_MASS = 1.35 * SOLAR_MASS
MANTLE_ENTROPY, MANTLE_YE = 5.0, 0.5
SURFACE_PRESSURE, ROWS = 1e21, 400


def iron_core(star: Star) -> Any:
    """The radius, density, temperature, velocity and electron fraction, as `[quantity, row]`."""
    from scipy import integrate, optimize

    table = builtin_table()

    def make_up(mass: float) -> tuple[float, float]:
        x = mass / CORE_MASS
        entropy = star.entropy + (MANTLE_ENTROPY - star.entropy) * x**6 / (1 + x**6)
        return entropy, star.ye + (MANTLE_YE - star.ye) * math.tanh(x**2)

    def on_adiabat(density: float, entropy: float, ye: float) -> float:
        def excess(temperature: float) -> float:
            return table.at_temperature(density, temperature, ye).entropy - entropy

        return float(optimize.brentq(excess, table.lowest_temperature, 10.0))

    central_temperature = on_adiabat(star.density, star.entropy, star.ye)
    latest = np.log([star.density, central_temperature])

    def matter(log_pressure: float, mass: float) -> tuple[float, float, float]:
        entropy, ye = make_up(mass)

        def misfit(logs: Any) -> tuple[float, float]:
            found = table.at_temperature(math.exp(logs[0]), math.exp(logs[1]), ye)
            return math.log(found.pressure) - log_pressure, found.entropy - entropy

        solution = optimize.root(misfit, latest, tol=1e-8, options={"factor": 0.1})
        if np.abs(solution.fun).max() > 1e-4:
            raise ValueError("no built-in star has this star.density, star.entropy and star.ye")
        latest[:] = solution.x
        return math.exp(latest[0]), math.exp(latest[1]), ye

    # Near the centre the pressure falls as r², so the steps are even in the root of its drop.
    central = math.log(table.at_temperature(star.density, central_temperature, star.ye).pressure)
    depths = np.linspace(0, math.sqrt(central - math.log(SURFACE_PRESSURE)), ROWS)[1:]
    weight = SUPPORT * GRAVITY

    def outwards(depth: float, shell: Any) -> tuple[float, float]:
        (radius, mass), log_pressure = shell, central - depth**2
        density = matter(log_pressure, mass)[0]
        spread = 2 * depth * math.exp(log_pressure) * radius**2 / (weight * mass * density)
        return spread, 4 * math.pi * radius**2 * density * spread

    first = depths[0] * math.sqrt(1.5 * math.exp(central) / (math.pi * weight)) / star.density
    start, inner = (first, 4 / 3 * math.pi * first**3 * star.density), latest.copy()
    radius, mass = integrate.solve_ivp(
        outwards,
        depths[[0, -1]],
        start,
        t_eval=depths,
        rtol=1e-5,
        max_step=0.1,
        first_step=depths[0],
    ).y
    latest[:] = inner
    density, temperature, ye = np.transpose(list(map(matter, central - depths**2, mass)))
    return np.array([radius, density, temperature, np.zeros_like(radius), ye])
