"""The parameters of a run, which a checkpoint keeps."""

import math
import numbers
from dataclasses import dataclass, fields

from triga.lattice.dirac import Quark

STABLE_COOLING_RATE = 1 / 16  # above it, cooling amplifies the shortest waves


@dataclass(frozen=True)
class Settings:
    beta: float
    kappa: float = 0.0  # with 0 there are no quarks
    mu: float = 0.0
    flavours: float = 2
    boundary: tuple[float, ...] = (1, 1, 1, -1)
    step: float = 1e-3
    drift_limit: float = 50.0  # a larger drift on any link shortens the step in proportion
    cooling: int = 2  # gauge transformations after each step
    cooling_rate: float = 0.03
    tol: float = 1e-8
    discard: int = 0  # steps at the start that no average or histogram counts
    seed: int = 0

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            plain = (
                tuple(real("boundary", phase) for phase in value)
                if field.name == "boundary"
                else (count if field.type is int else real)(field.name, value)
            )
            object.__setattr__(self, field.name, plain)
        for name in ("step", "drift_limit", "flavours", "tol", "cooling_rate"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be positive, not {getattr(self, name)}")
        if self.cooling_rate > STABLE_COOLING_RATE:
            raise ValueError(f"cooling_rate is unstable above {STABLE_COOLING_RATE}")
        if self.cooling > 1000:
            raise ValueError(f"cooling counts transformations in each step: not {self.cooling:,}")
        if self.mu and not self.kappa:
            raise ValueError("a chemical potential needs quarks to act on: give kappa too")
        self.quark()

    def quark(self) -> Quark:
        return Quark(self.kappa, self.boundary, self.mu)


def real(name: str, value: object) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ValueError(f"{name} must be a real number, not {value!r}")
    return float(value)


def count(name: str, value: object) -> int:
    if not isinstance(value, numbers.Integral) or not 0 <= int(value) < 2**63:
        raise ValueError(f"{name} must be a whole number from 0 to 2⁶³ − 1, not {value!r}")
    return int(value)
