"""`cg` and `bicgstab`, for any operator that can be applied to a vector.

Both work in rounds. A round measures the true residual b − A x, has the Krylov method solve for a
correction, and adds that to x. Usually one round is enough. The same loop restarts a method whose
running residual has drifted from the truth, or which has broken down, and lets the iterations run
in float32 while the answer is good to float64.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

import triga as tg
from triga.linalg import operands, vectors
from triga.linalg.iterations import (
    BiCGStab,
    ConjugateGradient,
    Iteration,
    Operator,
    Space,
    Vector,
)
from triga.linalg.operands import Matrix

if TYPE_CHECKING:
    from triga.mpi import Grid

DEFAULT_TOLERANCE = {4: 1e-5, 8: 1e-10}  # by the bytes in a real number
MOST_ITERATIONS = 100_000  # unless the caller says otherwise
SINGLE_GAIN = 1e-5  # the most that a round in float32 is asked to take off the residual
PATIENCE = 3  # rounds in a row that may fail to halve the residual


class Convergence(NamedTuple):
    """How a solve ended. `residual` is ‖b − A x‖ / ‖b‖, computed afresh from x."""

    iterations: int
    residual: float


class ConvergenceError(np.linalg.LinAlgError):
    """A solve fell short. It has `iterations`, `residual`, and the last approximation, `x`."""

    iterations: int
    residual: float
    x: Matrix


Report: TypeAlias = Callable[[Convergence], object]


def cg(
    apply: Operator,
    b: Any,
    *,
    x0: Any = None,
    tol: float | None = None,
    maxiter: int | None = None,
    precondition: Operator | None = None,
    grid: Grid | None = None,
    single: Operator | None = None,
    report: Report | None = None,
) -> Matrix:
    """Solve A x = b by conjugate gradients, for a Hermitian, positive definite A.

    `apply(out, x)` must set `out` to A x, and `precondition(out, r)` to something near A⁻¹ r. Both
    get `tg.Array`s of the shape and type of `b`. The result has ‖b − A x‖ ≤ `tol` ‖b‖, or else
    `ConvergenceError` is raised. `report` is called with the iterations and the true residual.

    With `grid`, an `mpi.Grid`, each rank passes its part. With `single`, which is A for vectors in
    single precision, the iterations use that, and `apply` corrects them.
    """
    return solve(ConjugateGradient, apply, b, x0, tol, maxiter, precondition, grid, single, report)


def bicgstab(
    apply: Operator,
    b: Any,
    *,
    x0: Any = None,
    tol: float | None = None,
    maxiter: int | None = None,
    precondition: Operator | None = None,
    grid: Grid | None = None,
    single: Operator | None = None,
    report: Report | None = None,
) -> Matrix:
    """Solve A x = b by stabilised biconjugate gradients, for an invertible A.

    It restarts after a breakdown, but a very indefinite or nearly skew A needs a preconditioner.
    The arguments are those of `cg`. An iteration applies A, and the preconditioner, twice.
    """
    return solve(BiCGStab, apply, b, x0, tol, maxiter, precondition, grid, single, report)


def solve(
    method: type[ConjugateGradient | BiCGStab],
    apply: Operator,
    b: Any,
    x0: Any,
    tol: float | None,
    maxiter: int | None,
    precondition: Operator | None,
    grid: Grid | None,
    single: Operator | None,
    report: Report | None,
) -> Matrix:
    for name, function in {"apply": apply, "precondition": precondition, "single": single}.items():
        if not callable(function) and (function is not None or name == "apply"):
            raise TypeError(f"`{name}` must be a function {name}(out, x), which writes to `out`")
    apply = writing("apply", apply)
    precondition = precondition and writing("precondition", precondition)
    single = single and writing("single", single)
    b = operands.as_array("b", b, np.ndim(b))
    x0 = None if x0 is None else operands.as_array("x0", x0, np.ndim(x0))
    if x0 is not None and x0.shape != b.shape:
        raise ValueError(f"`x0` has shape {x0.shape}, but `b` has shape {b.shape}")

    space = Space(b.shape, operands.common_type(b, b if x0 is None else x0), grid)
    methods: list[Iteration] = [method(space, apply, precondition)]
    if single is not None:
        methods.insert(0, method(in_single_precision(space), single, precondition))
    x = tg.zeros(b.shape, space.dtype) if x0 is None else tg.array(x0, space.dtype)
    try:
        convergence = Solver(methods).solve(
            x, tg.array(b, space.dtype), tol, maxiter, from_zero=x0 is None
        )
    except ConvergenceError as error:
        error.x = x if isinstance(b, tg.Array) else x.numpy()
        raise
    if report is not None:
        report(convergence)
    return x if isinstance(b, tg.Array) else x.numpy()


def writing(name: str, function: Operator) -> Operator:
    """Catches an operator in SciPy's style, which returns its product and leaves `out` alone."""

    def checked(out: tg.Array, x: tg.Array) -> None:
        result = function(out, x)
        if result is not out and out.ndim and getattr(result, "shape", None) == out.shape:
            raise TypeError(f"`{name}` returned an array, but must write it: out[...] = ...")

    return checked


def in_single_precision(space: Space) -> Space:
    dtype = np.dtype(np.complex64 if space.dtype.kind == "c" else np.float32)
    return Space(space.shape, dtype, space.grid, space.own)


class Solver:
    """Solves for one right side after another, with the same vectors and recordings.

    The last of the `methods` defines the operator and the precision. Any before it are cheaper, and
    each is used for as long as it makes progress.
    """

    def __init__(self, methods: Sequence[Iteration]) -> None:
        self._methods = methods
        self._space, self._apply = methods[-1].space, methods[-1].apply
        self._ax = self._space.zeros()
        grid, size = self._space.grid, self._ax.own.size
        self._unknowns = size if grid is None else int(grid.comm.allreduce(size))

    def solve(
        self,
        x: tg.Array,
        b: tg.Array,
        tol: float | None,
        maxiter: int | None,
        *,
        from_zero: bool = True,
        norm: float | None = None,
    ) -> Convergence:
        """Leaves the solution in `x`. Neither array may have gaps.

        Residuals are relative to `norm`, which by default is that of `b`.
        """
        tol, maxiter = self._limits(tol, maxiter)
        solution, source = self._space.vector(x), self._space.vector(b)
        size = self._space.norm(source)
        if not math.isfinite(size):
            raise ValueError("the right side holds NaN or infinity")
        if from_zero or size == 0:
            x[...] = self._ax.whole[...] = 0
        if size == 0:
            return Convergence(0, 0.0)
        norm = norm or size
        residual = size / norm if from_zero else self._residual(solution, source, norm)

        methods, iterations, best, idle_rounds = list(self._methods), 0, residual, 0
        is_broken, setbacks, met_nan = False, 0, False
        while not residual <= tol:
            method = methods[0]
            if not math.isfinite(residual) or iterations >= maxiter or idle_rounds >= PATIENCE:
                end = Convergence(iterations, residual)
                raise failure(method, is_broken, end, tol, maxiter, met_nan)
            eps = float(np.finfo(method.space.dtype).eps)
            target = max(0.9 * tol / residual, eps if len(methods) == 1 else SINGLE_GAIN)
            vectors.begin(method.r.own, method.d.own, source.own, self._ax.own, residual * norm)
            done, is_broken = method.run(target, maxiter - iterations, setbacks)
            # A round that broke down may have gone far astray. It counts only if it gained.
            left = method.space.norm(method.r) if is_broken else 0.0
            met_nan = not math.isfinite(left)
            if left < 1:
                vectors.correct(solution.own, method.d.own, residual * norm)
            iterations += done

            residual = self._residual(solution, source, norm)
            idle_rounds = 0 if residual < best / 2 else idle_rounds + 1
            best = min(best, residual)
            if idle_rounds and len(methods) > 1:
                methods, idle_rounds = methods[1:], 0
            setbacks += idle_rounds > 0
        return Convergence(iterations, residual)

    def _limits(self, tol: float | None, maxiter: int | None) -> tuple[float, int]:
        if tol is None:
            tol = DEFAULT_TOLERANCE[np.finfo(self._space.dtype).dtype.itemsize]
        if not 0 < tol < math.inf:
            raise ValueError(f"the tolerance must be a positive number, not {tol}")
        if maxiter is None:
            maxiter = min(10 * self._unknowns + 100, MOST_ITERATIONS)
        if operator.index(maxiter) < 0:
            raise ValueError(f"the number of iterations cannot be negative: {maxiter}")
        return float(tol), maxiter

    def _residual(self, x: Vector, b: Vector, norm: float) -> float:
        self._apply(self._ax.whole, x.whole)
        return self._space.distance(b, self._ax, norm)


def failure(
    method: Iteration, is_broken: bool, end: Convergence, tol: float, maxiter: int, met_nan: bool
) -> ConvergenceError:
    state = f"after {end.iterations:,} iterations the residual is {end.residual:.2e}, not {tol:g}"
    if met_nan or not math.isfinite(end.residual):
        message = f"broke down after {end.iterations:,} iterations: NaN or infinity turned up"
    elif is_broken:
        message = f"broke down: {state}; {method.breakdown}"
    elif end.iterations >= maxiter:
        message = f"did not converge: {state}"
    else:
        precision = np.finfo(method.space.dtype).dtype
        message = f"did not converge: {state}, and has stopped falling, at the limit of {precision}"
    error = ConvergenceError(f"{method.name} {message}")
    error.iterations, error.residual = end
    return error
