"""`reduce`. Sums and extremes are the language's own reductions; other functions take a tree."""

import functools
from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike

import triga as tg
from triga.algorithms import hardware
from triga.algorithms.hardware import WIDEST_LOAD, Hardware, ceil_div
from triga.algorithms.operands import (
    NUMBERS,
    REALS,
    Data,
    Dtype,
    as_vector,
    computed,
    sum_type,
    total_type,
)

_BUILT_IN = {"sum": np.add, "min": np.minimum, "max": np.maximum}
_SERIAL_RUN, _PARALLEL_RUN = 1 << 14, 8  # elements that one item combines, on a CPU and on a GPU


def reduce(
    a: Any,
    op: Literal["sum", "min", "max"] | Callable[[Any, Any], Any] = "sum",
    *,
    dtype: DTypeLike | None = None,
) -> Any:
    """Combine all the elements of `a` by "sum", "min", "max" or a function of two values.

    The function must be associative, and need not be commutative. Elements are first converted to
    `dtype`, which by default is that of `np.sum` for "sum", `np.add` and `np.multiply`, and
    otherwise that of `a`. The result is a NumPy scalar, or a `tg.Array` of shape `()`.
    """
    if not callable(op) and not (isinstance(op, str) and op in _BUILT_IN):
        raise ValueError(f'`op` must be "sum", "min", "max" or a function, not {op!r}')
    values = as_vector("a", a, REALS if op in ("min", "max") else NUMBERS)
    if op != "sum" and values.size == 0:
        raise ValueError("`a` is empty, and only a sum has a value for no elements")
    wanted = None if dtype is None else np.dtype(dtype)
    if callable(op):
        widens = op in (np.add, np.multiply)
        kind = sum_type(values.dtype, values.dtype if wanted is None and not widens else wanted)
        result = computed(functools.partial(_by_tree, op), (), kind, values)
    else:
        kind, fold = _by_loop(op, values.dtype, wanted, hardware.current())
        result = computed(fold, (), kind, values)
    return result if isinstance(result, tg.Array) else result[()]


@functools.cache
def _by_loop(
    name: str, given: Dtype, wanted: Dtype | None, device: Hardware
) -> tuple[Dtype, Callable[..., None]]:
    """The result's type, and a kernel of the arrays alone: any other argument slows a call."""
    result = sum_type(given, given if wanted is None and name != "sum" else wanted)
    op, kind = _BUILT_IN[name], total_type(result).type
    if name == "sum" and result.char in "fF" and device.float64:
        kind = np.result_type(kind, np.float64).type  # as exact as NumPy's sum by pairs
    width = 1 if device.is_serial else WIDEST_LOAD // given.itemsize

    @tg.kernel
    def fold(out: Data, a: Data) -> None:
        """Each iteration takes `width` neighbours, which a GPU loads at once."""
        total = kind(0 if op is np.add else a[0])
        for row in tg.parallel(len(a) // width):
            for k in range(width):
                total = op(total, kind(a[row * width + k]))
        for i in range(len(a) // width * width, len(a)):
            total = op(total, kind(a[i]))
        out[()] = total

    return result, fold


def _by_tree(op: Any, out: tg.Array, a: tg.Array) -> None:
    device = hardware.current()
    run = _SERIAL_RUN if device.is_serial else _PARALLEL_RUN
    tile = run * device.group_size
    kind = total_type(out.dtype)
    totals = tg.empty(ceil_div(len(a), tile), kind), tg.empty(ceil_div(len(a), tile**2), kind)
    levels = ceil_div((len(a) - 1).bit_length(), tile.bit_length() - 1)
    fold_levels(out, a, totals, op, levels, run, device.group_size)


@tg.kernel(checked=False)
def fold_levels(
    out: Data,
    a: Data,
    totals: tuple[Data, Data],
    op: Any,
    levels: int,
    run: tg.Const[int],
    size: tg.Const[int],
) -> None:
    """The turns and the groups follow from the arguments, so that the call need not wait."""
    (partial, spare), bits = totals, (run * size).bit_length() - 1
    fold_tiles[len(partial), size](partial, a, op, run)
    for level in range(1, levels):
        length = (len(a) - 1 >> bits * level) + 1
        fold_tiles[len(totals[1]), size](spare, partial[:length], op, run)
        partial, spare = spare, partial
    out[()] = partial[0]


def generality(x: Any) -> int:
    """0 for a bool, 1 for an integer, 2 for a float and 3 for a complex number."""
    kind = np.asarray(x).dtype.kind
    return 0 if kind == "b" else 2 if kind == "f" else 3 if kind == "c" else 1


def combined(op: Any, x: Any, y: Any) -> Any:
    result = op(x, y)
    if generality(result) > generality(x):
        raise TypeError("`op` gives a kind of number that the result cannot hold: pass a `dtype`")
    return x.dtype.type(result)


@tg.kernel
def fold_tiles(partial: Data, a: Data, op: Any, run: tg.Const[int]) -> None:
    """Only neighbours are ever combined, left with right, so no identity is needed."""
    t, size, kind = tg.local_id(0), tg.local_size(0), partial.dtype.type
    totals = tg.local_array(size, kind)
    first = tg.global_id(0) * run
    if first < len(a):
        total = kind(a[first])
        for i in range(first + 1, min(first + run, len(a))):
            total = combined(op, total, kind(a[i]))
        totals[t] = total
    for level in range((size - 1).bit_length()):
        tg.barrier()
        step = 1 << level
        if t % (2 * step) == 0 and first + step * run < len(a):
            totals[t] = combined(op, totals[t], totals[t + step])
    if t == 0 and first < len(a):
        partial[tg.group_id(0)] = totals[0]
