"""The named problems: classic tests of gas dynamics, each with the settings that define it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from triga.hydro.deck import Deck

Places: TypeAlias = NDArray[np.float64]
State: TypeAlias = tuple[ArrayLike, ArrayLike, ArrayLike, ArrayLike]  # ρ, u, v, p


class Problem(NamedTuple):
    state: Callable[[Places, Places, Deck], State]
    cells: tuple[int, int]  # along x and y, unless the deck says otherwise
    length: float  # of the axis that has more of those
    settings: Mapping[str, Any]

    def defaults(self, nx: int | None, ny: int | None) -> dict[str, Any]:
        """Its settings on a grid of this size. One count alone keeps the box's proportions."""
        wide, tall = self.cells
        nx = nx or (max(1, round(ny * wide / tall)) if ny else wide)
        ny = ny or max(1, round(nx * tall / wide))
        dx = self.length / (nx if wide >= tall else ny)
        return {"nx": nx, "ny": ny, "dx": dx, "exact_times": True, **self.settings}


def sod_x(x: Places, y: Places, box: Deck) -> State:
    behind = x < 0.5 * box.width
    return np.where(behind, 1, 0.125), 0, 0, np.where(behind, 1, 0.1)


def sod_y(x: Places, y: Places, box: Deck) -> State:
    behind = y < 0.5 * box.height
    return np.where(behind, 1, 0.125), 0, 0, np.where(behind, 1, 0.1)


def sedov(x: Places, y: Places, box: Deck) -> State:
    """A unit of energy, shared by the few cells around the centre."""
    radius = 3.3 * box.dx  # no cell's centre is at this distance, so rounding decides nothing

    def is_hot(x: Places, y: Places) -> NDArray[np.bool_]:
        return np.hypot(x - 0.5 * box.width, y - 0.5 * box.height) < radius

    near = (np.arange(max(n // 2 - 4, 0), min(n // 2 + 5, n)) + 0.5 for n in (box.nx, box.ny))
    area = is_hot(*np.meshgrid(*(box.dx * centres for centres in near))).sum() * box.dx**2
    return 1, 0, 0, np.where(is_hot(x, y), (box.gamma - 1) / area, 1e-5)


def kelvin_helmholtz(x: Places, y: Places, box: Deck) -> State:
    """A dense band that slides through thinner gas. Its edges are smooth, so it can converge."""
    band = 0.5 * (1 + np.tanh((0.25 - abs(y / box.height - 0.5)) / 0.02))
    return 1 + band, 0.5 - band, 0.01 * np.sin(4 * np.pi * x / box.width), 2.5


def rayleigh_taylor(x: Places, y: Places, box: Deck) -> State:
    """Heavy gas at rest on light gas, with a nudge at the middle."""
    # Counted in half cells, or rounding would seed the instability differently on the two sides.
    across = np.round(2 * x / box.dx - box.nx) / (2 * box.nx)
    up = y / box.height - 0.5
    density = np.where(up > 0, 2, 1)
    nudge = 0.01 * (np.cos(np.pi * across) * np.cos(np.pi * up)) ** 2
    return density, 0, nudge, 2.5 + density * box.gravity_y * up * box.height


def quadrants(x: Places, y: Places, box: Deck) -> State:
    """Four states, with a shock between each two."""
    left, below = x < 0.8 * box.width, y < 0.8 * box.height
    shocks = left.astype(int) + below  # that lie between a place and the upper right
    density, pressure = np.array([[1.5, 0.5323, 0.138], [1.5, 0.3, 0.029]])[:, shocks]
    return density, 1.206 * left, 1.206 * below, pressure


def implosion(x: Places, y: Places, box: Deck) -> State:
    """A corner of thin gas, whose collapse drives a jet along the diagonal."""
    inside = x + y < 0.5 * box.width + 0.25 * box.dx  # clear of the centres that are on the line
    return np.where(inside, 0.125, 1), 0, 0, np.where(inside, 0.14, 1)


def wave(x: Places, y: Places, box: Deck) -> State:
    """A ripple of density that drifts along the diagonal, and is back after a unit of time."""
    return 1 + 0.2 * np.sin(2 * np.pi * (x / box.width + y / box.height)), box.width, box.height, 1


def sides(along_x: str, along_y: str) -> dict[str, str]:
    kinds = {"left": along_x, "right": along_x, "down": along_y, "up": along_y}
    return {f"boundary_{side}": kind for side, kind in kinds.items()}


OPEN, TORUS = sides("outflow", "outflow"), sides("periodic", "periodic")
PROBLEMS = {
    problem.state.__name__: problem
    for problem in [
        Problem(sod_x, (400, 4), 1.0, {"tend": 0.2, **sides("outflow", "wall")}),
        Problem(sod_y, (4, 400), 1.0, {"tend": 0.2, **sides("wall", "outflow")}),
        Problem(sedov, (256, 256), 1.0, {"tend": 0.15, **OPEN}),
        Problem(kelvin_helmholtz, (256, 256), 1.0, {"tend": 2.0, **TORUS}),
        Problem(
            rayleigh_taylor,
            (128, 384),
            1.5,
            {"tend": 8.5, "gravity_y": -0.1, **sides("periodic", "wall")},
        ),
        Problem(quadrants, (256, 256), 1.0, {"tend": 0.8, **OPEN}),
        Problem(implosion, (256, 256), 0.3, {"tend": 2.5}),
        Problem(wave, (128, 128), 1.0, {"tend": 1.0, **TORUS}),
    ]
}
