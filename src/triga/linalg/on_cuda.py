"""The routines on CUDA, from cuBLAS and cuSOLVER."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

import triga as tg
from triga.linalg import few_sides
from triga.linalg.blas import Blas, address_of, by_columns
from triga.linalg.portable import Tile
from triga.vendor import Stored, cuda, toolkit

if not (cuda.bindings("cublas") and cuda.bindings("cusolver")):
    raise tg.DeviceError(
        "linear algebra on CUDA needs nvmath-python, cuBLAS and cuSOLVER: "
        f"pip install 'triga[cuda{toolkit.major()}]'"
    )

TRSM_BLOCK, WIDE_PANEL = 128, 8192  # for a narrower panel, the extra calls cost more than they save
FEW_SIDES, SMALL_TRIANGLE = range(2, 49), 1024  # up to that size, compiling is not worth the gain


class Cuda(Blas):
    def __init__(self, stream: int) -> None:
        self._handles = cuda.Handles(stream)
        self.workspace = self._handles.workspace

    def call(self, name: str, dtype: np.dtype[Any], *arguments: str | int | np.generic) -> None:
        self._handles.blas(name, dtype, *arguments)

    def trsm(
        self, b: Tile, t: Tile, *, lower: bool, unit: bool = False, conjugate: bool = False
    ) -> None:
        """cuBLAS is slow at a few sides, and at a wide panel stored by columns."""
        if b.shape[1] in FEW_SIDES and len(t) > SMALL_TRIANGLE:
            few_sides.substitute(b, t, lower=lower, unit=unit, conjugate=conjugate)
        elif lower and len(t) > TRSM_BLOCK and b.shape[1] >= WIDE_PANEL and by_columns(b):
            self._trsm_by_halves(b, t, TRSM_BLOCK, lower, unit, conjugate)
        else:
            super().trsm(b, t, lower=lower, unit=unit, conjugate=conjugate)

    def getrf(self, panel: Tile, swaps: Tile) -> None:
        with self._by_columns(panel) as stored:
            self._handles.getrf(panel.dtype, panel.shape, stored, swaps.pointer)

    def _cholesky(self, a: Tile, info: Tile) -> None:
        self._handles.potrf(a.dtype, len(a), Stored(address_of(a), _leading(a)), info.pointer)

    @contextlib.contextmanager
    def _by_columns(self, a: Tile) -> Iterator[Stored]:
        """The tile itself, or a copy that is stored by columns and is written back afterwards."""
        if stored := by_columns(a):
            yield stored
            return
        original = Stored(address_of(a), _leading(a.T))
        with self.workspace.borrow("copy", a.size * a.dtype.itemsize) as address:
            copy = Stored(address, len(a))
            self._transpose(copy, original, a.shape, a.dtype)
            yield copy
            self._transpose(original, copy, a.shape[::-1], a.dtype)

    def _transpose(
        self, target: Stored, source: Stored, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        one, zero = dtype.type(1), dtype.type(0)
        self.call("geam", dtype, "T", "N", *shape, one, *source, zero, *target, *target)


def _leading(a: Tile) -> int:
    """Of a tile that is stored by columns."""
    return int(max(a.strides[1] // a.dtype.itemsize, len(a)))


_by_stream: dict[int, Cuda] = {}


def for_stream(stream: int) -> Cuda:
    if stream not in _by_stream:
        _by_stream[stream] = Cuda(int(stream))
    return _by_stream[stream]


def trim_workspaces() -> None:
    for routines in list(_by_stream.values()):
        routines.workspace.trim()
