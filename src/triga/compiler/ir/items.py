"""How the items of a group are numbered."""

from __future__ import annotations

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.signature import Triple

SUBGROUP = 32
LOCAL_IDS = tuple(ir.input_("local_id", d) for d in range(3))


def flat_id(build: Builder, size: Triple, ids: Values = LOCAL_IDS) -> ir.Value:
    """The item's number in its group, with dimension 0 fastest."""
    x, y, z = (id if length > 1 else ir.ZERO for id, length in zip(ids, size, strict=True))
    return build.multiply_add(build.multiply_add(z, size[1], y), size[0], x)


def group_for(team: ir.Team, wanted: int) -> int:
    """The size of a group that holds whole teams, as near to the wanted size as may be.

    Only neighbours within a subgroup can join their results whatever else the group holds.
    """
    if team.width > SUBGROUP or team.spacing > 1:
        return team.width * team.spacing
    return max(wanted - wanted % team.width, team.width)


def place_in(team: ir.Team, build: Builder, item: ir.Value) -> tuple[ir.Value, ir.Value, ir.Value]:
    """An item's team among those of its group, its lane in that, and the team's first item."""
    period = team.spacing if team.spacing > 1 else team.width
    high, low = build.op("shr", item, period.bit_length() - 1), build.op("and", item, period - 1)
    return (low, high, low) if team.spacing > 1 else (high, low, build.op("sub", item, low))


def with_local_ids(groups: ir.Groups) -> ir.Block:
    """The body of a group, in which the hardware tells the items apart."""
    copy = Rewriter(Builder(groups.at))
    copy.bind(groups.counters[3:], LOCAL_IDS)
    return copy.run(groups.body)
