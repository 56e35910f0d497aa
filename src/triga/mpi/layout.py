"""How a grid is cut into blocks, one for each rank."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Axis(NamedTuple):
    cells: int
    halo: int
    periodic: bool
    ranks: int = 0  # 0 until it is chosen

    def block(self, place: int) -> slice:
        """The cells of one rank. Where they do not divide, the first ranks get one more."""
        size, extra = divmod(self.cells, self.ranks)
        return slice(*(n * size + min(n, extra) for n in (place, place + 1)))

    @property
    def most_ranks(self) -> int:
        """A halo must lie within the next block."""
        return max(self.cells // max(self.halo, 1), 1)


def cut(axes: Sequence[Axis], size: int) -> tuple[Axis, ...]:
    """Choose the ranks along each open axis, so that the busiest has least to compute and send."""
    best = min(_cuts(axes, size), key=_burden, default=None)
    if best is None:
        cells, most, fixed = (
            " × ".join(str(getattr(axis, name) or "any") for axis in axes)
            for name in ("cells", "most_ranks", "ranks")
        )
        arrangement = f" as {fixed}" if any(axis.ranks for axis in axes) else ""
        raise ValueError(
            f"a grid of {cells} cells cannot be cut among {size} ranks{arrangement}: "
            f"no block may be narrower than its halo, so it takes at most {most} ranks"
        )
    return best


def _cuts(axes: Sequence[Axis], size: int) -> Iterator[tuple[Axis, ...]]:
    """Every way, with most ranks on the first axes first: their halos are contiguous."""
    if not axes:
        if size == 1:
            yield ()
        return
    first, *rest = axes
    for ranks in range(min(size, first.most_ranks), 0, -1):
        if size % ranks == 0 and first.ranks in (0, ranks):
            for others in _cuts(rest, size // ranks):
                yield first._replace(ranks=ranks), *others


def _burden(axes: Sequence[Axis]) -> int:
    lengths = [axis.block(0).stop for axis in axes]
    cells = math.prod(lengths)
    return cells + sum(
        cells // length * axis.halo * (2 if axis.periodic else min(axis.ranks - 1, 2))
        for axis, length in zip(axes, lengths, strict=True)
        if axis.ranks > 1
    )
