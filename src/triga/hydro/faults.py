"""What can go wrong in a step, and where it first did.

Kernels do not raise, since ranks must fail together. They note each fault by row, so that several
devices can each take some rows, and the host reads the notes after a batch of steps.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

import triga as tg

Array: TypeAlias = Any  # a tg.Array outside a kernel, and as good as NumPy's inside

NONE = np.iinfo(np.int64).max
KINDS = range(8)
# Within a step, a cause comes before its effects.
BAD_INFLOW, SUDDEN_INFLOW, BAD_SOURCE, DRAINED, STIFF, SUDDEN_SOURCE, NOT_FINITE, NEGATIVE = KINDS
NO_GAS = (
    "gave no gas {}: its numbers must be finite in the run's dtype, its pressure not negative, "
    "and its density positive and above the floor smallr"
)
OF_FUNCTIONS = {
    BAD_INFLOW: f"an inflow {NO_GAS}",
    SUDDEN_INFLOW: "an inflow sped up too briefly to be foreseen {}: set dtmax to resolve it",
    BAD_SOURCE: "the source was NaN or infinite {}",
    DRAINED: "the source took all the mass or heat that there was, or became singular, {}: "
    "let it vanish below some density or temperature",
    STIFF: "the source became too stiff for the time step {}: set dtmax to shorten that",
    SUDDEN_SOURCE: "the source sped the gas up too suddenly for the time step {}: set dtmax to "
    "shorten that",
}


class Log(NamedTuple):
    codes: Array  # [row, kind]: the first fault of each kind, as step · nx + its column
    step: Array  # of shape ()
    first_column: int  # of this rank's block in the whole grid, which is `nx` cells wide
    nx: int


def note(log: Log, kind: int, row: int, column: int) -> None:
    """Of a cell in this rank's block."""
    tg.atomic.min(log.codes, (row, kind), log.step[()] * log.nx + (log.first_column + column))


class Fault(NamedTuple):
    step: int
    j: int
    i: int

    def __str__(self) -> str:
        return f"in step {self.step}, at cell (i, j) = ({self.i}, {self.j})"


def first_of_each_kind(codes: tg.Array, first_row: int, nx: int, comm: Any) -> dict[int, Fault]:
    """On any rank."""
    own = {}
    for kind, by_row in enumerate(codes.numpy().T):
        if len(rows := np.flatnonzero(by_row != NONE)):
            steps, columns = np.divmod(by_row[rows], nx)
            places = steps.tolist(), (first_row + rows).tolist(), columns.tolist()
            own[kind] = min(map(Fault, *places))
    found = comm.allgather(own)
    kinds = {kind for faults in found for kind in faults}
    return {kind: min(faults[kind] for faults in found if kind in faults) for kind in sorted(kinds)}
