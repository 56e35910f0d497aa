"""Passive tracers, each of which is a fraction of the mass and crosses a face with that mass.

Within a cell, the fraction is taken to be linear in the mass on one side of a point, with a slope
that keeps it between the neighbours'. The gas that leaves through a face is a slab of that
profile, and so is the gas that stays. So the new fraction is a mean of old ones, and makes no new
extreme, provided that no more mass leaves a cell than it had. The safeguards see to that.
"""

from triga.hydro.patch import Patch, load_or_ghost, shifted
from triga.hydro.tracing import limited_slope

STEEPEST = 2.0  # the limiter's θ at which a face's value can just reach the neighbour's


def leaving(behind: float, own: float, ahead: float, share: float) -> float:
    """The mean fraction in that `share` of a cell's mass which lies nearest to the cell `ahead`."""
    return own + 0.5 * max(1 - share, 0.0) * limited_slope(behind, own, ahead, STEEPEST)


def crossing(moved: float, fractions: list[float], masses: list[float]) -> float:
    """The fraction in the mass that is `moved` through the face amid four cells."""
    if moved > 0:
        return leaving(fractions[0], fractions[1], fractions[2], moved / masses[1])
    return leaving(fractions[3], fractions[2], fractions[1], -moved / masses[2])


def carry(
    patch: Patch, axis: int, j: int, i: int, moved: tuple[float, float], new_mass: float
) -> None:
    """Writes a cell's tracers, once these masses have `moved` through its low and high faces."""
    places = [shifted(axis, j, i, by) for by in range(-2, 3)]
    cells = [load_or_ghost(patch, axis, *place, patch.tracers) for place in places]
    masses = [cell[0] for cell in cells]
    for field in range(4, 4 + patch.tracers):
        fractions = [cell[field] / cell[0] for cell in cells]
        low = crossing(moved[0], fractions[:4], masses[:4])
        high = crossing(moved[1], fractions[1:], masses[1:])
        tracer = cells[2][field] + (moved[0] * low - moved[1] * high)
        # Only rounding, or a floor on the density, can take it beyond these.
        least, most = min(fractions[1:4]) * new_mass, max(fractions[1:4]) * new_mass
        tracer = max(min(tracer, most), least)
        patch.out[field, j, i] = tracer if patch.ratio[()] > 0 else cells[2][field]
