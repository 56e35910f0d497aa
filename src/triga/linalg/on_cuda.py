"""The routines on CUDA, from cuBLAS and cuSOLVER.

Tasks run on several streams at once, and a library's handle has a workspace that they must not
share. So each stream has handles of its own. Nothing here waits for the GPU, except to replace a
workspace by a larger one.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

import triga as tg
from triga.linalg import few_sides
from triga.linalg.blas import PREFIXES, Blas, Stored, address_of, by_columns
from triga.linalg.portable import Tile

try:
    from cuda.pathfinder import load_nvidia_dynamic_lib
    from nvmath.bindings import cublas, cusolverDn

    from triga.linalg.workspace import Workspace

    load_nvidia_dynamic_lib("cublas")
    load_nvidia_dynamic_lib("cusolver")
except (ImportError, RuntimeError) as error:
    raise tg.DeviceError(
        "linear algebra on CUDA needs nvmath-python, cuBLAS and cuSOLVER: pip install 'triga[cuda]'"
    ) from error

# cuBLAS's four enums agree wherever BLAS uses one letter for two things.
FLAGS = {"N": 0, "T": 1, "C": 2, "L": 0, "R": 1, "U": 1}
TRSM_BLOCK, WIDE_PANEL = 128, 8192  # for a narrower panel, the extra calls cost more than they save
FEW_SIDES, SMALL_TRIANGLE = range(2, 49), 1024  # up to that size, compiling is not worth the gain


class Cuda(Blas):
    def __init__(self, stream: int) -> None:
        self._stream = stream
        self.workspace = Workspace(stream)
        self._blas = cublas.create()
        cublas.set_stream(self._blas, stream)

    def call(self, name: str, dtype: np.dtype[Any], *arguments: str | int | np.generic) -> None:
        # Scalars go by address, and cuBLAS has read them by the time that it returns.
        held = [np.array(a) if isinstance(a, np.generic) else a for a in arguments]
        getattr(cublas, PREFIXES[dtype.char] + name)(self._blas, *map(_by_value, held))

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
        getrf, measure = _lapack("getrf", panel.dtype)
        with self._by_columns(panel) as stored:
            nbytes = measure(self._solver, *panel.shape, *stored) * panel.dtype.itemsize
            with (
                self.workspace.borrow("work", nbytes) as work,
                self.workspace.borrow("info", 4) as info,
            ):
                getrf(self._solver, *panel.shape, *stored, work, swaps.pointer, info)

    def _cholesky(self, a: Tile, info: Tile) -> None:
        potrf, measure = _lapack("potrf", a.dtype)
        with self._by_columns(a) as stored:
            length = measure(self._solver, FLAGS["L"], len(a), *stored)
            with self.workspace.borrow("work", length * a.dtype.itemsize) as work:
                potrf(self._solver, FLAGS["L"], len(a), *stored, work, length, info.pointer)

    @contextlib.contextmanager
    def _by_columns(self, a: Tile) -> Iterator[Stored]:
        """The tile itself, or a copy that is stored by columns and is written back afterwards."""
        if stored := by_columns(a):
            yield stored
            return
        original = Stored(address_of(a), a.strides[0] // a.dtype.itemsize)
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

    @functools.cached_property
    def _solver(self) -> int:
        handle: int = cusolverDn.create()
        cusolverDn.set_stream(handle, self._stream)
        return handle


_by_stream: dict[int, Cuda] = {}


def for_stream(stream: int) -> Cuda:
    if stream not in _by_stream:
        _by_stream[stream] = Cuda(int(stream))
    return _by_stream[stream]


def trim_workspaces() -> None:
    for routines in list(_by_stream.values()):
        routines.workspace.trim()


def _lapack(name: str, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """A routine of cuSOLVER, and the function that says how many elements of workspace it needs."""
    name = PREFIXES[dtype.char] + name
    return getattr(cusolverDn, name), getattr(cusolverDn, f"{name}_buffer_size")


def _by_value(argument: Any) -> int:
    if isinstance(argument, str):
        return FLAGS[argument]
    return int(argument.ctypes.data if isinstance(argument, np.ndarray) else argument)
