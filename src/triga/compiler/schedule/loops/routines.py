"""Hands the body of a marked loop to a library, or to other ranks, or takes the mark away."""

from __future__ import annotations

from collections.abc import Collection

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.positions import product
from triga.compiler.ir.requests import (
    Leg,
    Operand,
    Replay,
    emit_leg,
    emit_replay,
    emit_request,
    strides_of,
)
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.transform.prune import prune


def without_marks(body: ir.Block, called: Collection[ir.RegionId], ndims: list[int]) -> ir.Block:
    """Messages, replays and the loops that are `called`, become requests.

    `ndims` are those of the arguments.
    """

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not (isinstance(s, ir.Loop) and s.routine):
            return None
        if s.routine.recording is not None:
            emit_replay(copy.build, Replay(s.routine.recording, s.routine.arrays))
            return ()
        if s.id not in called and not s.routine.route:
            return copy.inline(s.body)
        shapes = s.routine.lengths() if s.routine.route else s.routine.shapes
        operands = [
            _operand(copy.build, array, ndims[array.number], copy.values(shape))
            for array, shape in zip(s.routine.arrays, shapes, strict=True)
        ]
        if route := s.routine.route:
            emit_leg(copy.build, sending := Leg(route, tuple(operands)))
            emit_leg(copy.build, Leg(route, sending.parcels, sending))
        else:
            emit_request(copy.build, s.id, s.routine.name, operands)
        return ()

    return prune(Rewriter(rule=rule).run(body))


def _operand(build: Builder, array: ir.Buffer, ndim: int, shape: Values) -> Operand:
    """A temporary keeps its axes, or else lies packed along a single one."""
    strides = strides_of(array, ndim)
    if ndim < len(shape):
        strides = [product(build, [*shape[axis + 1 :], *strides]) for axis in range(len(shape))]
    return Operand(array, (), shape, strides)
