"""The operators and methods of a `tg.Array` that only stand for one of NumPy's functions."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from triga.runtime.memory.section import HasSection


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: ArrayMethods, *args: Any, **kwargs: Any) -> Any:
        return function(self, *args, **kwargs)

    method.__name__ = function.__name__
    method.__doc__ = f"`np.{function.__name__}` of this array, on the current device."
    return method


def _operator(ufunc: np.ufunc) -> Callable[..., Any]:
    def operator(self: ArrayMethods, *other: Any) -> Any:
        return self.__array_ufunc__(ufunc, "__call__", self, *other)

    return operator


def _operators(ufunc: np.ufunc) -> tuple[Callable[..., Any], ...]:
    """The plain, the reflected and the in-place one."""

    def reflected(self: ArrayMethods, other: Any) -> Any:
        return self.__array_ufunc__(ufunc, "__call__", other, self)

    def in_place(self: ArrayMethods, other: Any) -> Any:
        if self._section.storage.is_element:  # which is replaced and not changed, as a number is
            return NotImplemented
        return self.__array_ufunc__(ufunc, "__call__", self, other, out=(self,))

    return _operator(ufunc), reflected, in_place


class ArrayMethods(HasSection):
    # These launch kernels, and kernels take arrays. So `operations.py` fills them in, from above.
    __array_ufunc__: ClassVar[Callable[..., Any]]
    __array_function__: ClassVar[Callable[..., Any]]

    __add__, __radd__, __iadd__ = _operators(np.add)
    __sub__, __rsub__, __isub__ = _operators(np.subtract)
    __mul__, __rmul__, __imul__ = _operators(np.multiply)
    __matmul__, __rmatmul__, __imatmul__ = _operators(np.matmul)
    __truediv__, __rtruediv__, __itruediv__ = _operators(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _operators(np.floor_divide)
    __mod__, __rmod__, __imod__ = _operators(np.remainder)
    __divmod__, __rdivmod__ = _operators(np.divmod)[:2]
    __rpow__, __ipow__ = _operators(np.power)[1:]
    __lshift__, __rlshift__, __ilshift__ = _operators(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _operators(np.right_shift)
    __and__, __rand__, __iand__ = _operators(np.bitwise_and)
    __or__, __ror__, __ior__ = _operators(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _operators(np.bitwise_xor)
    __lt__, __le__ = _operator(np.less), _operator(np.less_equal)
    __gt__, __ge__ = _operator(np.greater), _operator(np.greater_equal)
    __eq__, __ne__ = _operator(np.equal), _operator(np.not_equal)
    __neg__, __pos__ = _operator(np.negative), _operator(np.positive)
    __abs__, __invert__ = _operator(np.absolute), _operator(np.invert)
    __hash__ = object.__hash__

    all = _method(np.all)
    any = _method(np.any)
    argmax = _method(np.argmax)
    argmin = _method(np.argmin)
    argsort = _method(np.argsort)
    conj = conjugate = _method(np.conjugate)
    cumprod = _method(np.cumprod)
    cumsum = _method(np.cumsum)
    diagonal = _method(np.diagonal)
    dot = _method(np.dot)
    max = _method(np.max)
    mean = _method(np.mean)
    min = _method(np.min)
    nonzero = _method(np.nonzero)
    prod = _method(np.prod)
    ravel = _method(np.ravel)
    repeat = _method(np.repeat)
    round = _method(np.round)
    searchsorted = _method(np.searchsorted)
    squeeze = _method(np.squeeze)
    std = _method(np.std)
    sum = _method(np.sum)
    swapaxes = _method(np.swapaxes)
    take = _method(np.take)
    trace = _method(np.trace)
    var = _method(np.var)

    def __pow__(self: Any, other: Any) -> Any:
        if type(other) is int and other == 2 and self.dtype == bool and self.ndim:
            return np.square(self)  # as NumPy does, which gives int8
        return self.__array_ufunc__(np.power, "__call__", self, other)

    def clip(self: Any, min: Any = None, max: Any = None, out: Any = None) -> Any:
        """`np.clip` of this array, on the current device."""
        return np.clip(self, min, max) if out is None else np.clip(self, min, max, out)

    def transpose(self: Any, *axes: Any) -> Any:
        """A view with the axes in this order, or reversed."""
        is_one = len(axes) == 1 and not isinstance(axes[0], int)
        return np.transpose(self, axes[0] if is_one else axes or None)

    def astype(self: Any, dtype: Any, *, copy: bool = True) -> Any:
        """A copy with another dtype, made on the current device without waiting."""
        if not copy and self.dtype == dtype:
            return self
        result = np.empty_like(self, dtype)
        result[...] = self
        return result

    def flatten(self: Any) -> Any:
        """A copy with one axis, in C order."""
        return self.copy().reshape(self.size)

    def fill(self: Any, value: Any) -> None:
        """Set every element to one value."""
        self[...] = value

    def sort(self: Any, axis: int = -1, **options: Any) -> None:
        """Sort in place."""
        self[...] = np.sort(self, axis=int(axis), **options)

    def tolist(self: Any) -> Any:
        """Wait for the contents, and return them as nested lists."""
        return self.numpy().tolist()
