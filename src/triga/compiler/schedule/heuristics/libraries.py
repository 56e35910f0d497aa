"""When a device's library is quicker than the kernel's own code, and can take its strides."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import form_of
from triga.compiler.ir.requests import DECOMPOSITIONS, ROUTINES, SORTS
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import Type, component
from triga.compiler.schedule.choices import Choices
from triga.compiler.schedule.loops.gemm import Gemm, product_in
from triga.compiler.schedule.loops.nest import LoopNest, Proposal, Remark
from triga.compiler.schedule.loops.products import Product
from triga.compiler.schedule.loops.sizes import Sizes
from triga.compiler.signature import Target, no_routines

LONGEST = 2**31 - 1  # BLAS counts in 32 bits
# Real multiply-adds in one call. A GPU's own tiles come closer to cuBLAS in single precision.
FEWEST_ON_A_CPU, FEWEST_ON_A_GPU = 2**26, {4: 2**28, 8: 2**27}
FEWEST_OFFERED = 2**18  # to `tg.tune`
SHORTEST_SIDE, SHORTEST_SUM_ON_A_CPU, SHORTEST_SUM_ON_A_GPU = 8, 32, 16
# A CPU's BLAS first copies both factors, which a thin product repays only beyond the cache.
SHORTEST_IN_THE_CACHE, CACHED_BYTES = 64, 2**23
SHORTEST_SORTED, FEWEST_SORTED = 32, 1024
SMALLEST_FACTORISED, FEWEST_TRANSFORMED = 32, 512


class _Axis(NamedTuple):
    """One counter, or several that count as one. Its strides are the target's and the factors'."""

    numbers: tuple[int, ...]
    most: int
    is_exact: bool
    strides: tuple[int, ...]


def calls(loop: ir.Loop, target: Target, sizes: Sizes, choices: Choices) -> bool:
    """For a marked loop."""
    assert loop.routine is not None
    if loop.routine.name not in ROUTINES:
        return False
    shape = [sizes.of(length) or 0 for length in loop.routine.shapes[0]]
    return is_worth_calling(loop, target, shape, choices) or not loop.routine.is_portable


def is_worth_calling(loop: ir.Loop, target: Target, shape: Sequence[int], choices: Choices) -> bool:
    """By the largest shape of its first array. A stack of matrices takes a call for each."""
    assert loop.routine is not None
    name, count, n = loop.routine.name, shape[0], shape[-1]
    if target.has_routine is no_routines or n > LONGEST:
        return False
    if name in SORTS + DECOMPOSITIONS:
        # Even a small matrix goes to LAPACK, so that its vectors have NumPy's signs.
        pays = name not in SORTS or (n >= SHORTEST_SORTED and math.prod(shape) >= FEWEST_SORTED)
        is_wanted = not target.has_groups and choices.whether(loop.at, "library", pays)
        return is_wanted and target.has_routine(name)
    if name.endswith("fft"):
        pays = FEWEST_TRANSFORMED <= math.prod(shape) <= LONGEST // 2
    elif target.has_groups:  # whose own code takes all the matrices at once
        pays = n >= SMALLEST_FACTORISED and 8 * count <= n
    else:
        pays = n >= SMALLEST_FACTORISED
    return choices.whether(loop.at, "library", pays) and target.has_routine(name)


def remark_on(loop: ir.Loop) -> Remark:
    assert loop.routine is not None
    return Remark(loop.at, f"done by the library's {loop.routine.name}", "its arrays are large")


def gemm(nest: LoopNest, sizes: Sizes, choices: Choices) -> Proposal | None:
    if not (found := product_in(nest)):
        return None
    type, target = found.store.buffer.type, nest.target
    lengths = list(_lengths(found, sizes))
    work = math.prod(lengths) * (4 if type.kind == "c" else 1)
    if work < FEWEST_OFFERED or not (axes := _axes(found, lengths, sizes)):
        return None
    outer = sorted(axes[: len(found.loop.counters)], key=lambda axis: abs(axis.strides[0]))
    if not (grouped := _grouped(outer, axes[len(outer) :])):
        return None
    stack, rows, columns, depth = grouped
    if found.needs_terms and not all(axis.is_exact for axis in axes[len(outer) :]):
        return None
    if not all(_is_aligned(nest, access.buffer.number, type) for access in found.accesses):
        return None
    pays = _pays(target, type, work, stack.most, rows.most, columns.most, depth.most)
    if not (choices.whether(nest.loop.at, "library", pays) and target.has_routine("gemm")):
        return None
    order = sorted(outer, key=lambda axis: (axis.most > 1, -axis.strides[0]))
    groups = stack.numbers, rows.numbers, columns.numbers, depth.numbers
    move = Gemm(*groups, tuple(each.numbers[0] for each in order))
    return Proposal(move, "it is a large product of matrices")


def _pays(target: Target, type: Type, work: int, count: int, m: int, n: int, k: int) -> bool:
    shortest_sum = SHORTEST_SUM_ON_A_GPU if target.has_groups else SHORTEST_SUM_ON_A_CPU
    if k < shortest_sum or min(m, n) < SHORTEST_SIDE:
        return False
    if target.has_groups:
        return work >= FEWEST_ON_A_GPU[component(type).itemsize]
    if min(m, n) < SHORTEST_IN_THE_CACHE:
        return max(m, n) * k * type.itemsize > CACHED_BYTES
    return work >= FEWEST_ON_A_CPU * count


def _is_aligned(nest: LoopNest, array: int, type: Type) -> bool:
    """CUDA's libraries load a complex number whole."""
    return not nest.target.has_groups or nest.variant.alignments[array] >= type.itemsize


def _lengths(found: Product, sizes: Sizes) -> Iterator[int]:
    """The most turns of each counter. No call is made unless all its indices are in range."""
    for counter, count in zip(found.counters, found.counts(Rewriter()), strict=True):
        if (exact := sizes.exact(count)) is not None:
            yield exact
            continue
        bounds = [
            sizes.extent(access.buffer, axis)
            for access in found.accesses
            for axis, index in enumerate(access.index)
            if (counter, 1) in form_of(index).terms
        ]
        most = sizes.of(count)  # if only the data tell, it may be short, and no move seems to pay
        yield 0 if most is None else min([most, *bounds])


def _axes(found: Product, lengths: Sequence[int], sizes: Sizes) -> list[_Axis] | None:
    copy, axes = Rewriter(), []
    type = found.store.buffer.type
    parts = type.itemsize // component(type).itemsize
    for n, (counter, count) in enumerate(zip(found.counters, found.counts(copy), strict=True)):
        strides = []
        for access in found.accesses:
            stride = sizes.exact(found.stride(copy, access, counter)) if lengths[n] > 1 else 0
            if stride is None or stride < 0 or stride % parts:
                return None
            strides.append(stride // parts)
        axes.append(_Axis((n,), lengths[n], sizes.exact(count) is not None, tuple(strides)))
    return axes


def _grouped(outer: Sequence[_Axis], inner: Sequence[_Axis]) -> tuple[_Axis, ...] | None:
    """The stack, the rows, the columns and the depth. `outer` is in the target's order."""
    long = [axis for axis in outer if axis.most > 1]
    pairs = itertools.pairwise(long)
    if any(not a.strides[0] or b.strides[0] < a.most * a.strides[0] for a, b in pairs):
        return None  # iterations would meet in the target
    rows, _ = _merged([axis for axis in long if axis.strides[1] and not axis.strides[2]])
    columns, _ = _merged([axis for axis in long if axis.strides[2] and not axis.strides[1]])
    taken = rows.numbers + columns.numbers
    others = [axis for axis in outer if axis.numbers[0] not in taken]
    stack, is_one_stack = _merged(others)
    depth, is_one_sum = _merged(sorted(inner, key=lambda axis: axis.strides[1]))
    matrices = (rows, columns), (rows, depth), (depth, columns)
    can_take = all(_suits_blas(n, *sides) for n, sides in enumerate(matrices))
    is_short = max(each.most for each in (stack, rows, columns, depth)) <= LONGEST
    is_fit = can_take and is_one_stack and is_one_sum and is_short
    return (stack, rows, columns, depth) if is_fit else None


def _merged(axes: Sequence[_Axis]) -> tuple[_Axis, bool]:
    """As many as go on where the one before them ends, and whether those are all."""
    whole = _Axis((), 1, True, (0, 0, 0))
    for axis in sorted(axes, key=lambda axis: axis.most <= 1):
        goes_on = whole.is_exact and axis.strides == tuple(whole.most * s for s in whole.strides)
        if whole.numbers and axis.most > 1 and not goes_on:
            return whole, False
        strides = whole.strides if whole.numbers else axis.strides
        whole = _Axis(axis.numbers + whole.numbers, whole.most * axis.most, axis.is_exact, strides)
    return whole, True


def _suits_blas(operand: int, *sides: _Axis) -> bool:
    """Its elements are adjacent along one side, and its lines along that do not overlap."""
    return any(
        near.strides[operand] == 1 and near.most <= far.strides[operand] <= LONGEST
        for near, far in (sides, sides[::-1])
    )
