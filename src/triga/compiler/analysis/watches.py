"""Plans the search for conflicts as a loop runs, which `lower.marks` carries out.

Every watched access marks a *cell* that stands for its element. There is a cell for each element
in the reach of those accesses, unless they are so few that a hash table of them is much smaller.
Sizes are powers of two, so that launches of about one size share a variant.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from triga.compiler.analysis.meetings import Meetings
from triga.compiler.analysis.walk import Touch, Walk
from triga.compiler.diagnostics import source_line
from triga.compiler.ir import nodes as ir

_FEWEST_CELLS = 2**12
_MOST_BITS_SKIPPED = 3  # between two sizes of a hash table, which follow the loop's length

# Accesses of which one has been made, and its index if that is known.
Side: TypeAlias = tuple[Sequence[ir.Access], Sequence[int] | None]


class Role(NamedTuple):
    """What an access does to its element. `family` is the atomic, if it is part of an update."""

    writes: bool
    family: str = ""

    def clashes(self, other: Role) -> bool:
        """Whether two iterations conflict if they do these to one element."""
        is_alike = self.family == other.family and (bool(self.family) or self == other)
        return (self.writes or other.writes) and not is_alike


READS, STORES = Role(False), Role(True)


class Watch(NamedTuple):
    """Of the accesses that one loop makes to one memory."""

    kernel: str
    region: ir.RegionId
    roles: tuple[tuple[ir.Access, Role], ...]
    optional: tuple[
        tuple[ir.Access, ir.Load], ...
    ]  # stores that count only if they differ from these
    offsets: tuple[tuple[ir.Buffer, int], ...]  # of each array from the first, in bytes
    grain: int  # the bytes that a cell stands for
    reach: int  # no two of the accesses are so many grains apart
    entries: int  # of the hash table, if there is one. Each takes a key and a cell
    is_repeated: bool  # by a time loop
    # Where no sizes are known, the cells are this argument. The launch then gives each array's
    # `origin`: the bytes from the first cell's grain to its element (0, ..., 0).
    room: ir.Buffer | None = None

    @property
    def cells(self) -> int:
        return 2 * self.entries or self.reach

    @property
    def clearing(self) -> ir.RegionId:
        """The parallel loop that clears its cells."""
        return self.region, self.roles[0][0], "clear"


def plan_watch(
    kernel: str,
    loop: ir.Region,
    cast: Sequence[tuple[Touch, Role]],
    optional: Mapping[ir.Access, ir.Load],
    meetings: Meetings,
) -> Watch:
    layouts = {touch.access.buffer: meetings.layout(touch.access.buffer) for touch, _ in cast}
    origin = next(iter(layouts.values())).offset
    offsets = {array: layout.offset - origin for array, layout in layouts.items()}
    grain = math.gcd(*offsets.values(), *(array.type.itemsize for array in layouts))
    while any(stride % grain for layout in layouts.values() for stride in layout.strides):
        grain //= 2
    lows, highs = zip(*(meetings.bytes(touch) for touch, _ in cast), strict=True)
    reach = max(1 << ((max(highs) - min(lows)) // grain).bit_length(), _FEWEST_CELLS)
    marks = sum(
        _most_visits(touch, loop, meetings.walk) * (touch.access.buffer.type.itemsize // grain)
        for touch, _ in cast
    )
    entries = _FEWEST_CELLS  # of which at least half stay empty
    while 8 * entries <= reach and entries < 2 * marks:
        entries <<= _MOST_BITS_SKIPPED
    entries = entries if 8 * entries <= reach else 0
    roles = tuple((touch.access, role) for touch, role in cast)
    is_repeated = loop in meetings.walk.repeats
    keeping = tuple((access, optional[access]) for access, _ in roles if access in optional)
    return Watch(
        kernel, loop.id, roles, keeping, tuple(offsets.items()), grain, reach, entries, is_repeated
    )


def _most_visits(touch: Touch, loop: ir.Region, walk: Walk) -> int:
    owners = [owner for owner, _ in touch.around]
    inner = (owner for owner in owners[owners.index(loop) :] if isinstance(owner, ir.Loop))
    return math.prod([*walk.extents[loop].counts, *(walk.most_turns(each.span) for each in inner)])


def dependence_error(kernel: str, *sides: Side) -> ValueError:
    lines = [f"The iterations of a parallel loop in kernel `{kernel}` depend on each other."]
    for who, (accesses, index) in zip(("One", "Another"), sides, strict=True):
        said = []
        for access in accesses:
            verb, name = "reads" if isinstance(access, ir.Load) else "writes", access.buffer.name
            element = f"it through `{name}`"
            if index is not None:
                element = f"{name}[{', '.join(map(str, index)) or '()'}]"
            place = f'in file "{access.at.file}", line {access.at.line}'
            said.append(f"{verb} {element} {place}\n    {source_line(access.at).strip()}")
        lines.append(f"  {who} " + "\n  or ".join(dict.fromkeys(said)))
    names = dict.fromkeys(f"`{access.buffer.name}`" for accesses, _ in sides for access in accesses)
    if len(names) > 1:
        lines.append(f"The arguments {' and '.join(names)} overlap in memory.")
    return ValueError("\n".join([*lines, "Write to a separate array, or loop with `range`."]))
