"""`BlockTridiagonal`: takes the caller's arrays, and hands back the same kind."""

from __future__ import annotations

import operator
from typing import Any, Literal

import numpy as np
from numpy.linalg import LinAlgError
from numpy.typing import NDArray

import triga as tg
from triga.linalg import condition, operands
from triga.linalg.iterative import ConvergenceError
from triga.linalg.operands import Matrix
from triga.linalg.tridiagonal import kernels
from triga.linalg.tridiagonal.elimination import Elimination
from triga.linalg.tridiagonal.inversion import invert_blocks
from triga.linalg.tridiagonal.jacobi import SWEEPS, Jacobi
from triga.linalg.tridiagonal.system import Method, System


class BlockTridiagonal:
    """A block-tridiagonal matrix, whose row i of blocks is `lower[i - 1]`, `diag[i]`, `upper[i]`.

    `diag` is `[zones, n, n]`. Each of the others is `[zones - 1, n, n]`, or `[zones - 1, n]` if its
    blocks are diagonal. They are copied. `matrix @ x` is the product with a vector.

    With `comm`, an MPI communicator, each rank keeps only its own zones: all ranks pass the same
    whole arrays, make the same calls and get whole results.
    """

    __module__ = "triga.linalg"
    __array_ufunc__ = None

    def __init__(self, lower: Any, diag: Any, upper: Any, *, comm: Any = None) -> None:
        lower, diag, upper = three_bands(lower, diag, upper)
        zones, n, _ = diag.shape
        dtype = operands.common_type(*(a for a in (lower, diag, upper) if a.size))
        self._system = System(zones, n, dtype, comm, (lower.ndim == 3, upper.ndim == 3))
        self._shapes = lower.shape, diag.shape, upper.shape
        self._method: tuple[object, Method] | None = None
        self._condition = 1.0  # a lower bound, from the last set-up
        self.update(lower, diag, upper)

        self.shape = zones * n, zones * n  #: the rows and columns of the whole matrix
        self.dtype = dtype  #: float32 or float64
        self.iterations = 0  #: the number that the last solve took
        self.residual = np.nan  #: ‖b − M x‖ / ‖b‖ after it
        self.weight = np.nan  #: the ω of its sweeps

    @classmethod
    def from_sparse(cls, matrix: Any, n: int, *, comm: Any = None) -> BlockTridiagonal:
        """Cuts a SciPy sparse matrix into blocks of n × n, and finds which are diagonal."""
        return cls(*blocks_of(matrix, operator.index(n)), comm=comm)

    def __repr__(self) -> str:
        return f"BlockTridiagonal(zones={self._system.zones}, n={self._system.n}, {self.dtype})"

    def update(self, lower: Any, diag: Any, upper: Any) -> None:
        """Takes new blocks of the same shapes. The next solve reuses its memory and recordings."""
        lower, diag, upper = three_bands(lower, diag, upper)
        if (shapes := (lower.shape, diag.shape, upper.shape)) != self._shapes:
            raise ValueError(f"the blocks have shapes {shapes}, but this matrix has {self._shapes}")
        self._is_set_up = False
        first, stop, rows = self._system.own.start, self._system.own.stop, self._system.rows
        store(rows.diag, diag[first:stop])
        store(rows.lower[int(first == 0) :], lower[max(first - 1, 0) : stop - 1])
        store(rows.upper[: len(upper) - first], upper[first:stop])

    def __matmul__(self, x: Any) -> Matrix:
        """The product with `x`, which is `[zones, n]` or flat."""
        x, y = self._check("x", x), self._system.vector()
        self._system.multiply(y, self._vector(x))
        return self._like(x, y)

    def solve(
        self,
        b: Any,
        tol: float | None = None,
        *,
        method: Literal["bicgstab", "direct"] = "bicgstab",
        x0: Any = None,
        maxiter: int | None = None,
        sweeps: int = SWEEPS,
        weight: float | None = None,
    ) -> Matrix:
        """The x with ‖b − M x‖ ≤ `tol` ‖b‖, in the shape of `b`: `[zones, n]` or flat.

        "bicgstab" is preconditioned by `sweeps` block-Jacobi sweeps, whose `weight` comes from
        Arnoldi's estimates unless it is given. "direct" is block elimination. Either set-up is kept
        for the next solve. Raises `LinAlgError` for a singular block, and its subclass
        `ConvergenceError` for a solve that falls short. "direct" gives a
        `scipy.linalg.LinAlgWarning` if it finds the matrix singular to working precision.
        """
        b = self._check("b", b)
        x = self._system.vector() if x0 is None else self._vector(self._check("x0", x0))
        source, solver = self._vector(b), self._set_up(method, operator.index(sweeps), weight)
        self.weight = solver.weight if isinstance(solver, Jacobi) else np.nan
        try:
            end = solver.solve(x, source, tol, maxiter, from_zero=x0 is None)
        except ConvergenceError as error:
            self.iterations, self.residual = error.iterations, error.residual
            error.x = self._like(b, x)
            raise
        self.iterations, self.residual = end
        condition.warn_if_singular(self._condition, self.dtype, stacklevel=2)
        return self._like(b, x)

    def invert_blocks(self) -> NDArray[Any]:
        """The inverse of each diagonal block, found with partial pivoting, as `[zones, n, n]`."""
        system = self._system
        invert_blocks(columns := tg.empty(system.rows.diag.shape, self.dtype), system.rows.diag)
        inverses = system.joined(columns).transpose(0, 2, 1)
        # Rounding seldom leaves a pivot of zero, but 1 - Q⁻¹ Q keeps any null vector of Q.
        once, twice, spare = system.vector(), system.vector(), system.vector()
        system.miss(once, columns, system.probe, spare)
        system.miss(twice, columns, once, spare)
        first, second = system.largest_by_zone(once), system.largest_by_zone(twice)
        is_sound = np.isfinite(second) & (second <= np.maximum(first / 4, 1e-6))
        for zone in np.flatnonzero(~is_sound)[:1]:
            system.check_finite()
            raise LinAlgError(f"the diagonal block of zone {zone} is singular")
        return inverses

    def _set_up(self, name: str, sweeps: int, weight: float | None) -> Method:
        if name not in ("bicgstab", "direct"):
            raise ValueError(f'method must be "bicgstab" or "direct", not {name!r}')
        if sweeps < 1:
            raise ValueError(f"there must be at least one sweep, not {sweeps}")
        if weight is not None and not 0 < weight < 2:
            raise ValueError(f"the weight must be between 0 and 2, not {weight}")
        key = name, sweeps, weight, [device.spec for device in tg.hardware()]
        if self._method is None or self._method[0] != key:
            self._method, self._is_set_up, system = None, False, self._system
            method = Elimination(system) if name == "direct" else Jacobi(system, sweeps, weight)
            self._method = key, method
        if not self._is_set_up:
            solver = self._method[1]
            solver.set_up()
            self._condition = solver.estimate_condition() if isinstance(solver, Elimination) else 1
            self._is_set_up = True
        return self._method[1]

    def _check(self, name: str, value: Any) -> Matrix:
        array, shape = real_array(name, value, 1, 2), (self._system.zones, self._system.n)
        if array.shape not in (shape, self.shape[:1]):
            raise ValueError(f"`{name}` must be {shape} or {self.shape[:1]}, but is {array.shape}")
        return array

    def _vector(self, whole: Matrix) -> tg.Array:
        if whole.ndim == 1:
            whole = whole.copy().reshape((self._system.zones, self._system.n))
        return self._system.vector(whole)

    def _like(self, model: Matrix, x: tg.Array) -> Matrix:
        if not isinstance(model, tg.Array):
            return self._system.joined(x[1:-1]).reshape(model.shape)
        whole = tg.array(self._system.joined(x[1:-1])) if self._system.grid else x[1:-1]
        return whole.reshape(model.shape)


def real_array(name: str, value: Any, *ranks: int) -> Matrix:
    if hasattr(value, "toarray"):
        raise TypeError(f"`{name}` is sparse: for a whole matrix, use BlockTridiagonal.from_sparse")
    array = operands.as_array(name, value, *ranks)
    if array.dtype.kind == "c":
        raise TypeError(f"`{name}` is complex, and BlockTridiagonal takes float32 and float64")
    return array


def three_bands(lower: Any, diag: Any, upper: Any) -> tuple[Matrix, Matrix, Matrix]:
    diag = real_array("diag", diag, 3)
    zones, n, columns = diag.shape
    if n != columns or 0 in diag.shape:
        raise ValueError(f"`diag` must be [zones, n, n] and not empty, but is {diag.shape}")
    return off_blocks("lower", lower, zones, n), diag, off_blocks("upper", upper, zones, n)


def off_blocks(name: str, value: Any, zones: int, n: int) -> Matrix:
    if zones == 1 and np.shape(value) == (0,):
        return np.zeros((0, n))
    blocks = real_array(name, value, 2, 3)
    if blocks.shape not in ((zones - 1, n, n), (zones - 1, n)):
        raise ValueError(
            f"`{name}` must be {(zones - 1, n, n)}, or {(zones - 1, n)} if its blocks are "
            f"diagonal, but is {blocks.shape}"
        )
    return blocks


def store(target: tg.Array, blocks: Matrix) -> None:
    if blocks.size and blocks.ndim == 3:
        kernels.transpose(target, blocks)
    elif blocks.size:
        target[...] = blocks


def blocks_of(matrix: Any, n: int) -> list[NDArray[Any]]:
    """A sparse matrix's lower, diagonal and upper blocks."""
    from scipy import sparse

    if not sparse.issparse(matrix):
        raise TypeError(f"`matrix` must be a SciPy sparse matrix, not a {type(matrix).__name__}")
    size = matrix.shape[0]
    if n < 1 or matrix.shape != (size, size) or size % n or not size:
        raise ValueError(f"a matrix of shape {matrix.shape} is no square of {n} × {n} blocks")
    entries = sparse.csr_array(matrix, copy=True)
    entries.sum_duplicates()
    entries.eliminate_zeros()
    entries = entries.tocoo()
    (zone, row), (other, column) = divmod(entries.row, n), divmod(entries.col, n)
    for k in np.flatnonzero(abs(zone - other) > 1)[:1]:
        raise ValueError(
            f"with blocks of {n} the matrix is not block-tridiagonal: the entry in row "
            f"{entries.row[k]} and column {entries.col[k]} joins zones {zone[k]} and {other[k]}"
        )

    def band(offset: int) -> NDArray[Any]:
        chosen = other - zone == offset
        index = [np.minimum(zone, other)[chosen], row[chosen], column[chosen]]
        if offset and (index[1] == index[2]).all():
            index.pop()
        blocks = np.zeros((size // n - abs(offset), *[n] * (len(index) - 1)), entries.dtype)
        blocks[tuple(index)] = entries.data[chosen]
        return blocks

    return [band(-1), band(0), band(1)]
