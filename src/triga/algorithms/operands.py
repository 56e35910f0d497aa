"""Checks what the caller passed, and lets the kernels see only `tg.Array`s."""

import contextlib
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

import triga as tg

Operand: TypeAlias = NDArray[Any] | tg.Array
Dtype: TypeAlias = np.dtype[Any]
#: An array as a kernel sees it.
Data: TypeAlias = NDArray[Any]

NUMBERS, REALS = "biufc", "biuf"
_WIDENED = {"b": np.int64, "i": np.int64, "u": np.uint64}


def as_array(name: str, value: Any, kinds: str) -> Operand:
    """Check that an argument is an array whose dtype is of one of these kinds."""
    if isinstance(value, tg.Array):
        as_dtype(f"`{name}`", value.dtype, kinds)
        return value
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise TypeError(f"`{name}` is a masked array: pass its `.compressed()` or `.filled(value)`")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray | np.generic):
        raise TypeError(f"`{name}` is another library's array: pass `tg.from_dlpack({name})`")
    array = np.asarray(value)
    as_dtype(f"`{name}`", array.dtype, kinds)
    return array


@functools.cache
def as_dtype(what: str, dtype: Dtype, kinds: str) -> Dtype:
    """The same type in this machine's byte order."""
    if dtype.kind not in kinds or dtype.char in "gG":
        others = ", complex64 or complex128" * ("c" in kinds)
        raise TypeError(
            f"{what} is of type {dtype}, and must be of bools, integers,"
            f" floats of up to 64 bits{others}"
        )
    return np.dtype(f"{dtype.kind}{dtype.itemsize}")


def total_type(dtype: Dtype) -> Dtype:
    """As in NumPy, float16 adds up in float32, and only the result is rounded."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


def as_vector(name: str, value: Any, kinds: str) -> Operand:
    """The same as `as_array`, flattened in C order."""
    array = as_array(name, value, kinds)
    if array.ndim == 1:
        return array
    try:
        return array.reshape(-1)
    except ValueError:  # a tg.Array with gaps
        return array.copy().reshape(-1)


def as_integer(name: str, value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"`{name}` must be an integer, not {value!r}") from None


def sum_type(given: Dtype, dtype: DTypeLike | None) -> Dtype:
    """As in NumPy, bools and short integers add up in 64 bits unless told otherwise."""
    usual = _WIDENED.get(given.kind, given)
    return _combined_in(given, np.dtype(usual if dtype is None else dtype))


@functools.cache
def _combined_in(given: Dtype, wanted: Dtype) -> Dtype:
    wanted = as_dtype("the result", wanted, NUMBERS)
    if not np.can_cast(given, wanted, "same_kind") and {given.kind, wanted.kind} != {"i", "u"}:
        raise TypeError(f"elements of {given} cannot be combined in {wanted}")
    return wanted


def computed(
    fill: Callable[..., object], shape: int | tuple[int, ...], dtype: DTypeLike, *inputs: Operand
) -> Operand:
    """What `fill(out, *inputs)` writes. It is a `tg.Array` if any input is one."""
    stay = [isinstance(a, tg.Array) for a in inputs]
    out: Operand = tg.empty(shape, dtype) if any(stay) else np.empty(shape, dtype)
    if all(stay) and out.size:
        fill(out, *inputs)
    elif out.size:
        with contextlib.ExitStack() as stack:
            fill(*[_opened(a, stack) for a in (out, *map(_read_only, inputs))])
    return out


def _read_only(a: Operand) -> Operand:
    return a if isinstance(a, tg.Array) else np.broadcast_to(a, a.shape)


def _opened(a: Operand, stack: contextlib.ExitStack) -> tg.Array:
    return a if isinstance(a, tg.Array) else stack.enter_context(tg.borrow(a))
