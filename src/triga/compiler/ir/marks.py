"""How the front end asks for derivatives. `compiler.derivatives` takes all of this out again.

Three operations have the number of a *level* as their last operand:

    primal(x)     x, as a constant to that level
    tangent(x)    in forward mode the tangent of x; in reverse mode a zero whose derivative is x's
    dual(y, t)    y, with t for its tangent. A `seed` is the same, and is where a level starts

Reverse mode also has two *marks*, each a loop of one turn with a `Routine`. They pair temporaries
with the *shadows* that hold their cotangents, and their bodies run in the reverse sweep.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder

LEVELLED = ("primal", "tangent", "dual", "seed")
# Reverse the block from where the inputs are made. The body fills the shadows of the outputs.
REVERSE = "reverse"
# The outputs were made from the inputs. The body fills the inputs' shadows, from the outputs'.
RULE = "rule"


class Mark(NamedTuple):
    name: str
    level: int
    inputs: Mapping[ir.Buffer, ir.Buffer]
    outputs: Mapping[ir.Buffer, ir.Buffer]
    memory: int | None = None  # the most bytes for all temporaries


def emit_mark(build: Builder, mark: Mark, body: ir.Block) -> None:
    arrays = tuple(each for pair in (*mark.inputs.items(), *mark.outputs.items()) for each in pair)
    settings = mark.level, len(mark.inputs), mark.memory
    build.marked(ir.Routine(mark.name, arrays, (), settings=settings), body)


def mark_of(s: ir.Statement) -> Mark | None:
    if not (isinstance(s, ir.Loop) and s.routine and s.routine.name in (REVERSE, RULE)):
        return None
    (level, count, memory), arrays = s.routine.settings, s.routine.arrays
    pairs = list(zip(arrays[::2], arrays[1::2], strict=True))
    return Mark(s.routine.name, level, dict(pairs[:count]), dict(pairs[count:]), memory)


def level_of(s: ir.Statement) -> int | None:
    if isinstance(s, ir.Op) and s.name in LEVELLED and isinstance(s.args[-1], ir.Constant):
        return int(s.args[-1].value)
    return mark.level if (mark := mark_of(s)) else None


def levels_in(block: ir.Block) -> list[int]:
    """Inner ones come first."""
    return sorted({level for s in ir.walk(block) if (level := level_of(s))}, reverse=True)
