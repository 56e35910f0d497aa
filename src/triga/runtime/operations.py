"""NumPy's ufuncs, functions and index arrays on a `tg.Array`. Each is one launch of a small kernel.

A kernel that returns a value makes its caller wait. So where the shape of a result is plain from
those of the operands, it is made here and the kernel stores into it. Its dtype, and any error,
then come from NumPy itself, by the same call on stand-ins of no size to speak of.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from triga.runtime import array_views, index_arrays
from triga.runtime.array import Array, as_element, empty, full
from triga.runtime.kernel import Kernel
from triga.runtime.launch.arguments import SCALARS, ConstValue
from triga.runtime.one_liners import call, caller, run

_OPERANDS = (Array, np.ndarray, np.generic, int, float, complex, list, tuple, range)
_SIMPLE_POWERS = {2, 3, 4, -1, -2, 0.5}  # which are worth a kernel each, as they need no logarithm


def apply_ufunc(_: Array, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    if method == "at":
        return index_arrays.update(ufunc, *inputs)
    operands = list(inputs)
    for position, operand in enumerate(inputs):
        if type(operand) is not Array and type(operand) not in SCALARS:
            if not isinstance(operand, _OPERANDS):
                return NotImplemented
            operands[position] = np.asanyarray(operand)
    outs = options.pop("out", None) or (None,) * ufunc.nout
    if method == "__call__" and ufunc.signature is None:
        return _elementwise(ufunc, operands, outs, options)
    suffix = "" if method == "__call__" else f".{method}"
    if outs[0] is not None:
        call(ufunc, suffix, operands, options | {"out": outs[0]})
        return outs[0]
    if method == "reduce":
        return _reduction(ufunc, suffix, operands, {"axis": 0} | options)
    if ufunc is np.matmul and not options:
        return _product(ufunc, *operands)
    return call(ufunc, suffix, operands, options)


def _elementwise(
    ufunc: np.ufunc, operands: list[Any], outs: Sequence[Any], options: dict[str, Any]
) -> Any:
    if (where := options.pop("where", True)) is not True:
        options["where"] = where = where if type(where) is Array else np.asarray(where)
    kinds: list[Any] = [
        type(x) if x is None or type(x) in SCALARS else (x.dtype, x.shape)
        for x in (*operands, *outs, where)
    ]
    in_place = outs[0] is operands[0] and len(outs) == 1
    dtype, casting = options.get("dtype"), options.get("casting", "same_kind")
    kernel, shape, dtypes = _planned(ufunc, tuple(options), in_place, dtype, casting, *kinds)
    if ufunc is np.power and type(operands[1]) in (int, float) and operands[1] in _SIMPLE_POWERS:
        operands[1] = ConstValue(operands[1])
    if in_place:
        run(kernel, *operands, *options.values())
        return outs[0]
    results = [empty(shape, dtypes[n]) if out is None else out for n, out in enumerate(outs)]
    run(kernel, *operands, *options.values(), results[0] if len(outs) == 1 else tuple(results))
    if not shape:
        results = [as_element(results[n]) if out is None else out for n, out in enumerate(outs)]
    return results[0] if len(outs) == 1 else tuple(results)


@functools.lru_cache(4096, typed=True)
def _planned(
    ufunc: np.ufunc,
    keywords: tuple[str, ...],
    in_place: bool,
    dtype: Any,
    casting: Any,
    *kinds: Any,
) -> tuple[Kernel, tuple[int, ...], list[Any]]:
    """The kernel, and the shape and dtypes of the results.

    There is a kind for each input, each output and `where`: an array's dtype and shape, or a type.
    """
    shape = np.broadcast_shapes(*[kind[1] for kind in kinds if type(kind) is tuple])
    for kind in kinds[ufunc.nin : -1]:
        if type(kind) is tuple and kind[1] != shape:
            raise ValueError(f"the output has shape {kind[1]}, but the result has {shape}")
    samples = [np.empty(0, kind[0]) if type(kind) is tuple else kind() for kind in kinds[:-1]]
    inputs, outs = samples[: ufunc.nin], tuple(samples[ufunc.nin :])
    found = ufunc(*inputs, out=outs, dtype=dtype, casting=casting)
    if ufunc.nout == 2 and "where" not in keywords:  # a kernel's `out=` takes one array
        form = "{last}[0][...], {last}[1][...] = {function}({given})"
    else:  # Under its own name, the first operand is known to meet the output only in step.
        form = "{function}({given}, out=x0)" if in_place else "{function}({given}, out={last})"
    dtypes = [each.dtype for each in (found if ufunc.nout > 1 else [found])]
    return caller(ufunc, "", ufunc.nin, keywords, form), shape, dtypes


def apply_function(
    _: Array, function: Any, types: Any, args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    if not all(issubclass(kind, Array | np.ndarray) for kind in types):
        return NotImplemented
    if own := _WITH_NO_CALL.get(function):
        return own(*args, **kwargs)
    if (out := kwargs.get("out")) is not None:
        call(function, "", args, kwargs)
        return out
    kwargs = {key: value for key, value in kwargs.items() if key != "out"}
    if function in _REDUCTIONS and len(args) in (1, 2) and isinstance(args[0], Array):
        return _reduction(
            function, "", args[:1], dict(zip(["axis"], args[1:], strict=False)) | kwargs
        )
    if not kwargs and all(type(x) in (Array, np.ndarray) or type(x) in SCALARS for x in args):
        if function is np.dot and len(args) == 2 and all(np.ndim(x) in (1, 2) for x in args):
            return _product(function, *args)
        if function in (np.where, np.clip) and len(args) == 3:
            shape = np.broadcast_shapes(*map(np.shape, args))
            return _stored(function, "", args, {}, shape, function(*map(_sample, args)).dtype)
    return call(function, "", args, kwargs)


def _sample(value: Any) -> Any:
    """Of an array, with the same dtype and axes, and with one element unless it has none."""
    if not isinstance(value, Array | np.ndarray):
        return value
    return np.ones([min(length, 1) for length in value.shape], value.dtype)


def _stored(
    function: Any, method: str, args: Sequence[Any], kwargs: dict[str, Any], shape: Any, dtype: Any
) -> Array:
    result = empty(shape, dtype)
    call(function, method, args, kwargs, into=result)
    return result if shape else as_element(result)


def _reduction(function: Any, method: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    (a,), axis = args, kwargs.get("axis")
    # `ddof` would make NumPy warn of too few elements.
    options = {key: _sample(value) for key, value in kwargs.items() if key not in _FREEDOMS}
    found = (function.reduce if method else function)(_sample(a), **options)
    axes = range(a.ndim) if axis is None or not a.ndim else normalize_axis_tuple(axis, a.ndim)
    if kwargs.get("keepdims"):
        shape = [1 if k in axes else length for k, length in enumerate(a.shape)]
    else:
        shape = [length for k, length in enumerate(a.shape) if k not in axes]
    return _stored(function, method, args, kwargs, tuple(shape), found.dtype)


def _product(function: Any, a: Any, b: Any) -> Array:
    dtype, left, right = function(_sample(a), _sample(b)).dtype, a.shape, b.shape
    if left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ValueError(f"arrays of shapes {left} and {right} have no matrix product")
    shape = (*np.broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:])
    return _stored(function, "", (a, b), {}, shape, dtype)


def _empty_like(prototype: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    return empty(
        prototype.shape if shape is None else shape, prototype.dtype if dtype is None else dtype
    )


def _full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    shape, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
    if not isinstance(fill_value, Array) and np.ndim(fill_value) == 0:
        return full(shape, fill_value, dtype)
    result = empty(shape, dtype)
    result[...] = fill_value
    return result


def _given(convert: Callable[[Array], Any], function: Any) -> Callable[..., Any]:
    """NumPy's own function, with something else in place of each `tg.Array`."""

    def plain(value: Any) -> Any:
        return convert(value) if isinstance(value, Array) else value

    return lambda *args, **kwargs: function(
        *map(plain, args), **{key: plain(value) for key, value in kwargs.items()}
    )


_REDUCTIONS = {np.sum, np.prod, np.min, np.max, np.amin, np.amax, np.all, np.any}
_REDUCTIONS |= {np.mean, np.std, np.var, np.argmin, np.argmax}
_FREEDOMS = ("ddof", "correction")
_READ_NO_ELEMENTS = np.shape, np.ndim, np.size, np.result_type, np.iscomplexobj, np.isrealobj
_WRITE_FILES = np.save, np.savez, np.savez_compressed, np.savetxt

_WITH_NO_CALL: dict[Any, Callable[..., Any]] = {
    **array_views.FUNCTIONS,
    **{function: _given(array_views.blank, function) for function in _READ_NO_ELEMENTS},
    **{function: _given(Array.numpy, function) for function in _WRITE_FILES},
    operator.getitem: index_arrays.gather,
    operator.setitem: index_arrays.scatter,
    np.astype: Array.astype,
    np.copy: Array.copy,
    np.empty_like: _empty_like,
    np.full_like: _full_like,
    np.zeros_like: lambda a, *args, **kwargs: _full_like(a, 0, *args, **kwargs),
    np.ones_like: lambda a, *args, **kwargs: _full_like(a, 1, *args, **kwargs),
}

Array.__array_ufunc__ = apply_ufunc
Array.__array_function__ = apply_function
