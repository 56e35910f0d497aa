"""The hybrid equation of state: two cold polytropes, and an ideal gas for the heat of shocks."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from triga.supernova.eos import Thermal

NUCLEAR_DENSITY = 2e14  # the core bounces when its centre passes this
ELECTRON_GAS = 1.2435e15 * 0.5 ** (4 / 3)  # P / ρ^(4/3) of relativistic electrons, at Yₑ = 1/2


class Hybrid(NamedTuple):
    """The cold pressure is `constant` ρ^`gamma1` up to `transition`, and stiffens beyond it."""

    gamma1: float
    gamma2: float
    gamma_thermal: float
    constant: float = ELECTRON_GAS
    transition: float = NUCLEAR_DENSITY

    def cold(self, density: Any) -> tuple[Any, Any, Any]:
        """The pressure, specific energy and adiabatic index. The first two are continuous."""
        gamma = np.where(density < self.transition, self.gamma1, self.gamma2)
        at_transition = self.constant * self.transition ** (self.gamma1 - 1)  # P / ρ
        ratio = at_transition * (density / self.transition) ** (gamma - 1)
        energy = (ratio - at_transition) / (gamma - 1) + at_transition / (self.gamma1 - 1)
        return density * ratio, energy, gamma

    def at_energy(self, density: float, energy: float, ye: float, guess: float) -> Thermal:
        """As a table's. There is no temperature, and Yₑ has no effect."""
        pressure, cold_energy, gamma = self.cold(density)
        heat = (self.gamma_thermal - 1) * density * max(energy - cold_energy, 0.0)
        sound_squared = (gamma * pressure + self.gamma_thermal * heat) / density
        return Thermal(pressure + heat, sound_squared, 0.0, True)
