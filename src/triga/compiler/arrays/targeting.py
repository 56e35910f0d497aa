"""What is decided before memory is set aside, for a launch that is sure to run on one device.

The front end writes code that suits any device. Where that takes work arrays which this device has
no use for, it is replaced here, so that they are never made.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.positions import product
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import I64
from triga.compiler.transform.prune import prune


def on_cpu(block: ir.Block, is_on_cpu: bool) -> ir.Block:
    """With the one side of each branch on `ir.ON_CPU`."""
    if ir.ON_CPU not in ir.uses(block):
        return block
    copy = Rewriter()
    copy.mapping[ir.ON_CPU] = ir.TRUE if is_on_cpu else ir.FALSE
    return prune(copy.run(block))


def left_to_libraries(block: ir.Block, called: Collection[ir.RegionId]) -> ir.Block:
    """These marked loops lose their portable code, and must then be done by their routines.

    In its place each changes all of its arrays, which tells the analyses what the routine may do.
    """
    ndims = {s.buffer: len(s.lengths) for s in ir.find(block, ir.Allocate)}

    def rule(copy: Rewriter, s: ir.Statement) -> Values | None:
        if not (isinstance(s, ir.Loop) and s.routine and s.id in called):
            return None
        build = Builder(s.at)
        for array, shape in zip(s.routine.arrays, s.routine.shapes, strict=True):
            _change_all(
                build, array, shape if ndims[array] == len(shape) else (product(build, shape),)
            )
        routine = s.routine._replace(is_portable=False)
        return copy.rewrite(replace(s, body=build.draft.close(), routine=routine))

    return prune(Rewriter(rule=rule).run(block))


def _change_all(build: Builder, array: ir.Buffer, shape: tuple[ir.Value, ...]) -> None:
    index = tuple(ir.Variable(I64) for _ in shape)
    with build.inside(Draft(repeats=True)) as body:
        change = "not" if array.type.kind == "b" else "neg"
        build.store(array, index, build.op(change, build.load(array, *index)))
    build.emit(ir.Parallel(index, shape, (), (), body.close(), (), at=build.at, is_implicit=True))
