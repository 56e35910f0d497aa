"""Carries out a kernel's requests, by the libraries of the CPU or of CUDA.

To BLAS and LAPACK a matrix is stored by columns. A product's operands are `[matrix, row, column]`
with any strides that BLAS can take. A factorisation's are `[matrix, column, row]`. Those of Fourier
transforms are as `language/arrays/fft_routines.py` says.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import numpy as np

from triga.backends.host.threads import copy
from triga.compiler.ir.requests import DECOMPOSITIONS, REQUEST, Request, Strided, read_request
from triga.vendor import Address, Stored, host
from triga.vendor.cuda import Handles, Layout

_STRIP = _THIN = 64
_FEWEST_FOR_THREADS = 2**15  # elements of a Fourier transform


def _read(address: int) -> Request:
    return read_request(ctypes.string_at(address, 8 * REQUEST.size))


def _matrix(stack: Strided, number: int, dtype: np.dtype[Any]) -> Stored:
    """Of a work array. The stride of an axis of length 1 means nothing."""
    address = Address(stack.address + number * stack.strides[0] * dtype.itemsize)
    return Stored(address, stack.strides[1] if stack.shape[1] > 1 else stack.shape[-1])


def _transposed(stack: Strided) -> Strided:
    (count, rows, columns), (onward, down, across) = stack.shape, stack.strides
    return Strided(stack.address, (count, columns, rows), (onward, across, down))


def _as_factor(stack: Strided) -> tuple[str, int]:
    """The flag and the leading dimension that together mean these matrices."""
    (_, rows, _), (_, down, across) = stack.shape, stack.strides
    return ("N", across) if down == 1 and across >= rows else ("T", down)


def _product(request: Request) -> tuple[list[Any], list[tuple[Strided, int]]]:
    """gemm's arguments up to alpha, and then a, b and c, each with its leading dimension."""
    c, a, b = request.operands
    if _as_factor(c)[0] == "T":  # cᵀ = bᵀ aᵀ
        c, a, b = map(_transposed, (c, b, a))
    alpha = request.dtype.type(request.alpha if request.dtype.kind == "c" else request.alpha.real)
    first = [_as_factor(a)[0], _as_factor(b)[0], *c.shape[1:], a.shape[2], alpha]
    return first, [(each, _as_factor(each)[1]) for each in (a, b, c)]


def run_on_host(address: int, threads: int) -> None:
    request = _read(address)
    if 0 in request.operands[0].shape:
        return
    if request.name.endswith("fft"):
        _transform_on_host(request, threads)
    elif request.name == "sort":
        _view(request.operands[0], request.dtype).sort()
    elif request.name == "argsort":
        keys, origins = map(_view, request.operands, (request.dtype, np.dtype(np.intp)))
        origins[...] = keys.argsort()
    else:
        others = _decompose_on_host if request.name in DECOMPOSITIONS else _factorise_on_host
        with host.threads.at_most(threads):
            (_gemm_on_host if request.name == "gemm" else others)(request)


def run_on_cuda(address: int, handles: Handles) -> None:
    request = _read(address)
    if 0 in request.operands[0].shape:
        return
    if request.name.endswith("fft"):
        _transform_on_cuda(request, handles)
    else:
        (_gemm_on_cuda if request.name == "gemm" else _factorise_on_cuda)(request, handles)


def _systems(request: Request) -> Iterator[tuple[Stored, Address, Stored]]:
    """Each matrix, with its pivots or its flag, and any right-hand sides."""
    w, integers, *_ = request.operands
    for s in range(w.shape[0]):
        a, b = (_matrix(each, s, request.dtype) for each in (w, request.operands[-1]))
        yield a, Address(integers.address + 4 * s * integers.strides[0]), b


def _factorise_on_host(request: Request) -> None:
    name, dtype, n = request.name, request.dtype, request.operands[0].shape[2]
    info = np.zeros(1, np.int32)
    unread = Address(info.ctypes.data)  # a zero on the diagonal tells as much
    for a, own, b in _systems(request):
        if name == "potrf":
            host.call(name, dtype, "L", n, *a, own)
        elif name == "getrf":
            host.call(name, dtype, n, n, *a, own, unread)
        else:
            host.call(name, dtype, n, request.operands[2].shape[1], *a, own, *b, unread)


def _decompose_on_host(request: Request) -> None:
    """As `language/arrays/linalg_jacobi.py` does. Vectors that are not wanted have no room."""
    a, *vectors = (_view(each, request.dtype) for each in request.operands)
    left = vectors[0]
    if request.name == "qr":
        rows = left.shape[2] or min(a.shape[1:])
        if left.size:
            left[...], a[:, :rows] = np.linalg.qr(a, "complete" if rows > a.shape[2] else "reduced")
        else:
            a[:, :rows] = np.linalg.qr(a, "r")
        return
    if not left.size:
        values = np.linalg.eigvalsh(a) if request.name == "eigh" else np.linalg.svdvals(a)
    elif request.name == "eigh":
        values, left[...] = np.linalg.eigh(a)
    else:
        is_full = left.shape[2] != vectors[1].shape[1]
        left[...], values, vectors[1][...] = np.linalg.svd(a, is_full)
    diagonal = np.arange(values.shape[1])
    a[:, diagonal, diagonal] = values


def _factorise_on_cuda(request: Request, handles: Handles) -> None:
    name, dtype, n = request.name, request.dtype, request.operands[0].shape[2]
    for a, own, b in _systems(request):
        if name == "potrf":
            handles.potrf(dtype, n, a, own)
        else:
            handles.getrf(dtype, (n, n), a, own)
        if name == "gesv" and (sides := request.operands[2].shape[1]):
            handles.getrs(dtype, (n, sides), a, own, b)


def _gemm_on_cuda(request: Request, handles: Handles) -> None:
    (first, operands), count = _product(request), request.operands[0].shape[0]
    a, b, c = ((each.address, leading, *each.strides[: count > 1]) for each, leading in operands)
    arguments = *first, *a, *b, request.dtype.type(request.adds), *c
    if count > 1:
        handles.blas("gemm_strided_batched", request.dtype, *arguments, count)
    else:
        handles.blas("gemm", request.dtype, *arguments)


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
            _mirror(_view(Strided(c.address, (rows, rows), (1, c.leading)), dtype))


def _mirror(c: np.ndarray[Any, Any]) -> None:
    """Copy the lower triangle to the upper, in strips that stay in the cache."""
    above = ~np.tri(_STRIP, dtype=bool)
    for start in range(0, len(c), _STRIP):
        strip = slice(start, start + _STRIP)
        c[:start, strip], corner = c[strip, :start].T, c[strip, strip]
        np.copyto(corner, corner.T, where=above[: len(corner), : len(corner)])


def _view(stack: Strided, dtype: np.dtype[Any]) -> np.ndarray[Any, Any]:
    strides = [stride * dtype.itemsize for stride in stack.strides]
    last = sum(max(n - 1, 0) * stride for n, stride in zip(stack.shape, strides, strict=True))
    memory = (ctypes.c_char * (last + dtype.itemsize)).from_address(stack.address)
    return np.ndarray(stack.shape, dtype, memoryview(memory), strides=strides)


def _transform_on_host(request: Request, threads: int) -> None:
    """NumPy's transforms start sooner, and write where they are told to. SciPy's have threads."""
    name, x = request.name, _view(request.operands[0], request.dtype)
    how: dict[str, Any] = {"norm": "forward" if name.startswith("i") else None}
    if name in ("fft", "ifft"):
        name, source, target, how["axes"] = f"{name}n", x, x, range(1, x.ndim - 1)
    else:
        signal = _view(request.operands[1], x.real.dtype)
        source, target = (signal, x) if name == "rfft" else (x, signal)
        how["n"] = signal.shape[1]
    if x.size < _FEWEST_FOR_THREADS:
        with np.errstate(all="ignore"):
            getattr(np.fft, name)(source, out=target, **how)
        return
    import scipy.fft

    result = getattr(scipy.fft, name)(source, overwrite_x=True, workers=threads, **how)
    if result.ctypes.data != target.ctypes.data:
        copy(target, result)


def _transform_on_cuda(request: Request, handles: Handles) -> None:
    name, x = request.name, request.operands[0]
    complex_, real = ("c", "r") if request.dtype == np.complex64 else ("z", "d")
    if name in ("rfft", "irfft"):
        signal, is_forward = request.operands[1], name == "rfft"
        source, target = (signal, x) if is_forward else (x, signal)
        layout = Layout(signal.shape[1:], 1, (source.shape[1], target.shape[1]), x.shape[0])
        kind = f"{real}2{complex_}" if is_forward else f"{complex_}2{real}"
        handles.fft(kind, layout, source.address, target.address)
        return
    # A plan has one axis of transforms, so the shorter of the two takes a call for each index.
    (calls, step), (batch, distance) = sorted([(x.shape[-1], 1), (x.shape[0], x.strides[0])])
    layout = Layout(x.shape[1:-1], x.shape[-1], (distance, distance), batch)
    for n in range(calls):
        start = x.address + n * step * request.dtype.itemsize
        handles.fft(f"{complex_}2{complex_}", layout, start, start, is_inverse=name == "ifft")
