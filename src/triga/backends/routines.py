"""Carries out a kernel's requests, by the libraries of the CPU or of CUDA.

To BLAS and LAPACK a matrix is stored by columns. A product's operands are `[matrix, row, column]`
with any strides that BLAS can take. Those of the other routines are `[matrix, column, row]`.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from triga.compiler.ir.requests import REQUEST, Request, Stack, read_request
from triga.vendor import Address, Stored, host

if TYPE_CHECKING:
    from triga.vendor.cuda import Handles

_PIVOT = np.dtype(np.int32)
_STRIP = _THIN = 64


def _read(address: int) -> Request:
    return read_request(ctypes.string_at(address, 8 * REQUEST.size))


def _columns(stack: Stack, dtype: np.dtype[Any]) -> Iterator[Stored]:
    """Each matrix of a work array. The stride of an axis of length 1 means nothing."""
    (count, columns, rows), (onward, leading, _) = stack.shape, stack.strides
    for n in range(count):
        address = Address(stack.address + n * onward * dtype.itemsize)
        yield Stored(address, leading if columns > 1 else rows)


def _transposed(stack: Stack) -> Stack:
    (count, rows, columns), (onward, down, across) = stack.shape, stack.strides
    return Stack(stack.address, (count, columns, rows), (onward, across, down))


def _as_factor(stack: Stack) -> tuple[str, int]:
    """The flag and the leading dimension that together mean these matrices."""
    (_, rows, _), (_, down, across) = stack.shape, stack.strides
    return ("N", across) if down == 1 and across >= rows else ("T", down)


def _product(request: Request) -> tuple[list[Any], list[tuple[Stack, int]]]:
    """gemm's arguments up to alpha, and then a, b and c, each with its leading dimension."""
    c, a, b = request.operands
    if _as_factor(c)[0] == "T":  # cᵀ = bᵀ aᵀ
        c, a, b = map(_transposed, (c, b, a))
    alpha = request.dtype.type(request.alpha if request.dtype.kind == "c" else request.alpha.real)
    first = [_as_factor(a)[0], _as_factor(b)[0], *c.shape[1:], a.shape[2], alpha]
    return first, [(each, _as_factor(each)[1]) for each in (a, b, c)]


def run_on_host(address: int, threads: int) -> None:
    request = _read(address)
    name, dtype, (w, second, third) = request.name, request.dtype, request.operands
    if 0 in w.shape:
        return
    if name == "fft":
        _fft_on_host(_view(w, dtype), threads)
        return
    n, info = w.shape[2], np.zeros(1, np.int32)
    unread = Address(info.ctypes.data)  # a zero on the diagonal tells as much
    with host.threads.at_most(threads):
        if name == "gemm":
            _gemm_on_host(request)
            return
        sides = _columns(third, dtype)
        for a, (own, _) in zip(_columns(w, dtype), _columns(second, _PIVOT), strict=True):
            if name == "potrf":
                host.call("potrf", dtype, "L", n, *a, own)
            elif name == "getrf":
                host.call("getrf", dtype, n, n, *a, own, unread)
            else:
                host.call("gesv", dtype, n, third.shape[1], *a, own, *next(sides), unread)


def _gemm_on_host(request: Request) -> None:
    """NumPy's BLAS spins for long after a call, so it gets only thin products.

    SciPy's, in OpenBLAS 0.3.30, takes twice as long over those.
    """
    if min(request.operands[0].shape[1:]) < _THIN and request.alpha == 1 and not request.adds:
        out, left, right = (_view(each, request.dtype) for each in request.operands)
        with np.errstate(all="ignore"):
            np.matmul(left, right, out=out)
        return
    first, operands = _product(request)
    dtype, beta = request.dtype, request.dtype.type(request.adds)
    for n in range(request.operands[0].shape[0]):
        a, b, c = (
            Stored(Address(each.address + n * each.strides[0] * dtype.itemsize), leading)
            for each, leading in operands
        )
        flag, other_flag, rows, columns, depth, alpha = first
        if a != b or flag == other_flag or rows != columns or request.adds:
            host.call("gemm", dtype, *first, *a, *b, beta, *c)
        else:  # A matrix times its own transpose takes half the work.
            host.call("syrk", dtype, "L", flag, rows, depth, alpha, *a, beta, *c)
            _mirror(_view(Stack(c.address, (rows, rows), (1, c.leading)), dtype))


def _mirror(c: np.ndarray[Any, Any]) -> None:
    """Copy the lower triangle to the upper, in strips that stay in the cache."""
    above = ~np.tri(_STRIP, dtype=bool)
    for start in range(0, len(c), _STRIP):
        strip = slice(start, start + _STRIP)
        c[:start, strip], corner = c[strip, :start].T, c[strip, strip]
        np.copyto(corner, corner.T, where=above[: len(corner), : len(corner)])


def _view(stack: Stack, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    strides = [stride * dtype.itemsize for stride in stack.strides]
    last = sum(max(n - 1, 0) * stride for n, stride in zip(stack.shape, strides, strict=True))
    memory = (ctypes.c_char * (last + dtype.itemsize)).from_address(stack.address)
    return np.ndarray(stack.shape, dtype, memoryview(memory), strides=strides)


def _fft_on_host(x: np.ndarray[Any, Any], threads: int) -> None:
    import scipy.fft

    result = scipy.fft.fft(x, overwrite_x=True, workers=threads)
    if result.ctypes.data != x.ctypes.data:
        x[...] = result


def run_on_cuda(address: int, handles: Handles) -> None:
    request = _read(address)
    name, dtype, (w, second, third) = request.name, request.dtype, request.operands
    if 0 in w.shape:
        return
    n = w.shape[2]
    if name == "gemm":
        first, operands = _product(request)
        is_stack, beta = w.shape[0] > 1, dtype.type(request.adds)
        a, b, c = ((s.address, leading, *s.strides[:is_stack]) for s, leading in operands)
        name += "_strided_batched" * is_stack
        handles.blas(name, dtype, *first, *a, *b, beta, *c, *w.shape[:is_stack])
    elif name == "fft":
        for columns in _columns(w, dtype):
            handles.fft(dtype, n, w.shape[1], columns)
    else:
        sides = _columns(third, dtype)
        for matrix, (own, _) in zip(_columns(w, dtype), _columns(second, _PIVOT), strict=True):
            if name == "potrf":
                handles.potrf(dtype, n, matrix, own)
            else:
                handles.getrf(dtype, (n, n), matrix, own)
            if name == "gesv" and third.shape[1]:
                handles.getrs(dtype, (n, third.shape[1]), matrix, own, next(sides))
