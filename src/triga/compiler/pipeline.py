"""The passes, in order, with the reasons for that order.

A kernel is compiled in two halves. The first depends only on the types of its arguments. The
analysis of a launch then picks a variant, and the second half turns that into stages for one
target.

Every pass takes a block and gives one that behaves the same. The lists are plain data, so that
tests can run the IR after each pass and name the one that changed an answer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from typing import TypeAlias

from triga.compiler.analysis.launch import Variant
from triga.compiler.analysis.updates import Update
from triga.compiler.analysis.variance import check_barriers
from triga.compiler.frontend.translate import Translation
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.verifier import verify
from triga.compiler.lower.addresses import flatten_addresses
from triga.compiler.lower.complex_parts import split_complex
from triga.compiler.lower.expand import as_stored, expand
from triga.compiler.lower.halves import lower_halves
from triga.compiler.lower.marks import spell_out_marks
from triga.compiler.lower.multiply_adds import chain_products, fuse_multiply_adds, relax_arithmetic
from triga.compiler.lower.totals import gather_totals, widen_sums
from triga.compiler.lower.variant import apply_variant, fix_extents, narrow_scalars
from triga.compiler.signature import Options, Target
from triga.compiler.transform.checks import drop_masked_checks
from triga.compiler.transform.forwarding import forward_recurrences
from triga.compiler.transform.half_totals import widen_half_totals
from triga.compiler.transform.promote import promote
from triga.compiler.transform.prune import prune
from triga.compiler.transform.reductions import find_reductions
from triga.compiler.transform.serialise import serialise_inner_loops

Pass: TypeAlias = Callable[[ir.Block], ir.Block]


def preparing(kernel: Translation) -> list[Pass]:
    return [
        drop_masked_checks,  # before any constant is folded into its uses
        partial(fix_extents, extents=kernel.fixed_extents),  # which makes more indices constant
        prune,
        promote,  # so that the elements of small arrays can be reductions
        prune,  # so that a temporary which nobody reads afterwards is no dependence
        find_reductions,
        widen_half_totals,
        serialise_inner_loops,  # which by now have the names of their reductions
        check_barriers,
    ]


def specialising(
    variant: Variant, updates: Mapping[ir.Store, Update], target: Target
) -> list[Pass]:
    return [
        # While updates are still whole.
        partial(apply_variant, variant=variant, updates=updates, target=target),
        partial(gather_totals, summed=variant.summed, target=target),  # which are atomics by now
        prune,  # so that what only checks needed stands in the way of no move
    ]


def lowering(variant: Variant, options: Options, target: Target) -> list[Pass]:
    """After the loops are reshaped, which needs an index for each axis."""
    return [
        partial(forward_recurrences, aliased=variant.aliased),
        partial(flatten_addresses, strides=variant.strides),
        partial(widen_sums, widened=variant.widened, target=target),
        split_complex,  # which wants flat addresses
        *([relax_arithmetic] if options.fast_math else []),
        prune,  # so that fusion counts only the uses that are real
        *([chain_products, prune] if options.fast_math and target.fma else []),
        # Before scheduling copies any loop body.
        *([partial(fuse_multiply_adds, fast_math=options.fast_math)] if target.fma else []),
        *([] if target.float64 else [narrow_scalars]),
        prune,
    ]


def finishing() -> list[Pass]:
    """After scheduling, which divides and shifts too."""
    return [spell_out_marks, lower_halves, partial(expand, in_memory=cache(as_stored)), prune]


def run(passes: Iterable[Pass], block: ir.Block) -> ir.Block:
    for each in passes:
        before, block = block, each(block)
        if block is not before:
            verify(block)
    return block
