"""The routines on the CPU, from the BLAS and LAPACK that SciPy ships.

They are reached through the function pointers that SciPy exports for Cython. Its Python wrappers
would hold the GIL, and would work on a copy of any tile that is part of a larger matrix.
"""

import contextlib
import ctypes
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from triga.linalg.blas import PREFIXES, Address, Blas, address_of, by_columns, lower_triangle
from triga.linalg.portable import Tile

CACHED_BYTES = 1 << 19  # a temporary array of this size stays in a core's cache
FEW_COLUMNS, MANY_ROWS = 16, 256  # of right sides that are worth a copy in another order


class Host(Blas):
    def call(self, name: str, dtype: np.dtype[Any], *arguments: str | int | np.generic) -> None:
        routine = _routine(PREFIXES[dtype.char] + name)
        with _one_thread:
            routine(*map(_by_reference, arguments))

    def gemm(
        self,
        c: Tile,
        a: Tile,
        b: Tile,
        alpha: float,
        conjugate_a: bool = False,
        conjugate_b: bool = False,
    ) -> None:
        with _stored_like(a, c, conjugate_a or conjugate_b) as sides:
            super().gemm(sides, a, b, alpha, conjugate_a, conjugate_b)

    def trsm(
        self, b: Tile, t: Tile, *, lower: bool, unit: bool = False, conjugate: bool = False
    ) -> None:
        with _stored_like(t, b, conjugate) as sides:
            super().trsm(sides, t, lower=lower, unit=unit, conjugate=conjugate)

    def potrf(self, a: Tile, info: Tile) -> None:
        triangle, stored = lower_triangle(a)
        self.call("potrf", a.dtype, triangle, len(a), *stored, address_of(info))
        pivots = a.diagonal()[: info[0] or None].real
        if (unfinite := np.flatnonzero(~np.isfinite(pivots))).size:  # LAPACK may not notice
            info[0] = -(unfinite[0] + 1)
        np.copyto(a, 0, where=~np.tri(len(a), dtype=bool))

    def getrf(self, panel: Tile, swaps: Tile) -> None:
        packed, info = np.asfortranarray(panel), np.zeros(1, np.int32)
        stored = address_of(packed), len(packed)
        self.call("getrf", panel.dtype, *panel.shape, *stored, address_of(swaps), address_of(info))
        panel[...] = packed

    def swap_rows(self, a: Tile, swaps: Tile) -> None:
        origins: dict[int, int] = {}
        for i, other in enumerate((swaps - 1).tolist()):
            if i < other < len(a):
                origins[i], origins[other] = origins.get(other, other), origins.get(i, i)
        a[list(origins)] = a[list(origins.values())]

    def read_diagonal(self, diagonal: Tile, a: Tile) -> None:
        diagonal[...] = a.diagonal()

    def flag_nonfinite(self, flags: Tile, a: Tile, low: int, high: int) -> None:
        if not (finite := np.isfinite(a)).all():
            flags |= np.triu(np.tril(~finite, -low), -high).any(axis=0)

    @np.errstate(over="ignore", invalid="ignore")
    def add_magnitudes(self, by_row: Tile, by_column: Tile, a: Tile, lower: bool) -> None:
        step, ones = max(CACHED_BYTES // a[0].nbytes, 1), np.ones(max(a.shape), by_row.dtype)
        above = ~np.tri(min(step, len(a)) if lower else 0, dtype=bool)
        with _one_thread:  # a product with ones is faster than `sum`
            for top in range(0, len(a), step):
                magnitudes = np.abs(a[top : top + step, : top + step if lower else None])
                height, width = magnitudes.shape
                if lower:
                    np.copyto(magnitudes[:, top:], 0, where=above[:height, :height])
                by_row[top : top + step] += magnitudes @ ones[:width]
                by_column[:width] += ones[:height] @ magnitudes
        if not np.isfinite(by_column).all():
            rows, columns = np.nonzero(~np.isfinite(np.tril(a) if lower else a))
            by_row[rows] = by_column[columns] = np.nan

    @np.errstate(over="ignore", invalid="ignore")
    def add_column_norms(self, norms: Tile, a: Tile) -> None:
        norms += np.einsum("ij->j", np.abs(a))  # `sum` is slow over short rows
        if not np.isfinite(norms).all():
            norms[~np.isfinite(a).all(axis=0)] = np.nan

    def add_roots(self, roots: Tile, a: Tile) -> None:
        found = np.sqrt(np.abs(a.diagonal().real.astype(np.float64)))
        roots[...] = roots[0] + found.sum(), max(roots[1], found.max())

    def draw_uniform(self, a: Tile, seed: int) -> None:
        a[...] = np.random.default_rng(seed).uniform(-1, 1, a.shape)


@contextlib.contextmanager
def _stored_like(matrix: Tile, sides: Tile, conjugate: bool) -> Iterator[Tile]:
    """A few right sides, stored by columns for a while if their matrix is.

    Otherwise BLAS transposes the matrix as it packs it, and that takes longer than the arithmetic.
    A conjugated matrix must stay the transpose of one that is stored as the sides are.
    """
    is_thin = 1 < sides.shape[1] <= FEW_COLUMNS and len(sides) >= MANY_ROWS
    if is_thin and by_columns(matrix) and not (conjugate and matrix.dtype.kind == "c"):
        packed = np.asfortranarray(sides)
        yield packed
        sides[...] = packed
    else:
        yield sides


def _by_reference(argument: str | int | np.generic) -> object:
    if isinstance(argument, str):
        return argument.encode()
    if isinstance(argument, np.generic):
        return argument.tobytes()
    if isinstance(argument, Address):
        return ctypes.c_void_p(argument)
    return ctypes.byref(ctypes.c_int(argument))


@functools.cache
def _routine(name: str) -> Callable[..., None]:
    from scipy.linalg import cython_blas, cython_lapack

    capsule = cython_blas.__pyx_capi__.get(name) or cython_lapack.__pyx_capi__[name]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    pointer = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)
    return ctypes.CFUNCTYPE(None)(pointer)


class _OneThread:
    """Keeps BLAS to one thread while any task is in it, since there is a task on every core.

    In most builds the setting belongs to the process, so the last task out restores it. In some it
    belongs to the thread, so each thread sets it too. It does that once, since every call to the
    library lets go of the GIL, and the other tasks would queue up behind the lock meanwhile.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._before: list[int] = []
        self._limited: set[int] = set()  # threads, since the first task came in

    @functools.cached_property
    def _libraries(self) -> Any:
        from threadpoolctl import ThreadpoolController

        _routine("dgemm")  # NumPy's BLAS may be the first to be used, and SciPy's must be found too
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._before = [library.num_threads for library in self._libraries]
                self._limited.clear()
            if threading.get_ident() not in self._limited:
                self._limited.add(threading.get_ident())
                for library in self._libraries:
                    if library.num_threads != 1:
                        _set_threads(library, 1)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                for library, count in zip(self._libraries, self._before, strict=True):
                    _set_threads(library, count)


def _set_threads(library: Any, count: int) -> None:
    # Recent threadpoolctl lets only one thread set OpenBLAS's count, and ignores all the others.
    # Any worker may be first in or last out, and none may keep that right from the program.
    release = getattr(library, "clear_controlling_thread", lambda force: None)
    release(force=True)
    library.set_num_threads(count)
    release(force=True)


_one_thread = _OneThread()
HOST = Host()
