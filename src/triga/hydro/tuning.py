"""Choices that change the solver's speed, and never its numbers."""

from typing import NamedTuple

from triga.hydro.patch import GHOSTS


class Tuning(NamedTuple):
    group_size: int  # of the sweep along x
    busy_items: int  # how many it takes to keep the device busy
    batch_cell_steps: int  # work to queue between looks at the clock: a fraction of a second's

    def rows(self, cells: int) -> int:
        """How far an item of the sweep along y marches. Each start costs it about a row extra."""
        if cells < self.busy_items // 2:  # the device is mostly idle, so the longest march decides
            return 1
        return next((rows for rows in (64, 16) if cells >= rows * self.busy_items), 4)


CPU = Tuning(group_size=256, busy_items=1, batch_cell_steps=20_000_000)
GPU = Tuning(group_size=128, busy_items=200_000, batch_cell_steps=2_000_000_000)

LONGEST_BATCH = 1024  # steps: on a small grid it is the launches that take the time
SOURCE_COST = 16  # of a step with a source, over one without: it may take many substeps
CACHE_LINE = 64  # bytes


def padding(nx: int, itemsize: int) -> tuple[int, int]:
    """Unused elements before and after a row, which start every row's interior on a cache line.

    Rows are an odd number of lines apart, so that a column spreads over all of a cache's sets.
    """
    line = CACHE_LINE // itemsize
    if nx < 32 * line:  # short rows gain no speed, and would grow the most
        return 0, 0
    lines = -(-(line + nx + GHOSTS) // line) | 1
    return line - GHOSTS, (lines - 1) * line - nx - GHOSTS
