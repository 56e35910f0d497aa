"""What `solve`, `cg` and `bicgstab` are when a kernel calls them.

They are then inlined, and are differentiated by the implicit rule: a derivative costs one more
solve, and none of the iterations is saved.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.linalg import dense, iterative, krylov
from triga.linalg.iterations import LEAST_COSINE
from triga.linalg.iterative import DEFAULT_TOLERANCE, MOST_ITERATIONS, PATIENCE, ConvergenceError

Array = Any  # a stand-in, while a kernel is translated
Map = Callable[[Array], Array]
Operator = Callable[[Array, Array], object]

_IN_REVERSE = (
    "the solve for the derivative of cg did not converge. It needs an operator that is symmetric"
    " in its boundary rows too; for any other, use bicgstab"
)


def solve(a: Array, b: Array, assume_a: str = "gen", *, tile: int | None = None) -> Array:
    if assume_a not in ("gen", "pos"):
        raise ValueError(f'assume_a must be "gen" or "pos", not {assume_a!r}')
    if assume_a == "pos":
        np.linalg.cholesky(tg.stop_gradient(a))  # which raises unless it is positive definite
        a = np.tril(a) + np.conj(np.tril(a, -1)).T
    return np.linalg.solve(a, b)


class _Product(NamedTuple):
    """Stands where `krylov` takes a recording."""

    operator: Operator
    out: Array
    x: Array

    def replay(self) -> None:
        self.operator(self.out, self.x)


def _returning(operator: Operator) -> Map:
    def product(x: Array) -> Array:
        out = np.zeros_like(x)
        operator(out, x)
        return out

    return product


def _transposed(operator: Any) -> Operator | None:
    def transposed(out: Array, x: Array) -> None:
        out[...] = tg.vjp(_returning(operator), x)[1](x)[0]

    return None if operator is None else transposed


def _by_cg(apply: Operator, nearly: Any, r: Array, limits: Any) -> tuple[Array, int]:
    v = krylov.CgVectors(np.zeros_like(r), r, np.zeros_like(r), np.zeros_like(r))
    products = _Product(apply, v.q, v.p), None if nearly is None else _Product(nearly, v.q, r)
    return v.d, krylov.conjugate_gradients(v, *products, False, limits, np.float64(0), None)[0]


def _by_bicgstab(apply: Operator, nearly: Any, r: Array, limits: Any) -> tuple[Array, int]:
    d, p, q, t, y, z = [np.zeros_like(r) for _ in (0, 1, 2, 3, 4, 5)]
    before = None if nearly is None else (_Product(nearly, y, p), _Product(nearly, z, r))
    v = krylov.BicgVectors(d, r, p, q, t, r.copy(), *((None, None) if nearly is None else (y, z)))
    products = (
        _Product(apply, q, p if nearly is None else y),
        _Product(apply, t, r if nearly is None else z),
    )
    zero = np.result_type(r.dtype, np.float64).type(0)
    return d, krylov.stabilised_biconjugate_gradients(
        v, products, before, limits[2], limits, zero, None
    )[0]


def _solver(
    method: Any, apply: Any, nearly: Any, tol: Any, maxiter: Any, problem: str = "did not converge"
) -> Callable[..., Array]:
    """Each round starts from the true residual, as in `iterative`."""

    def in_rounds(b: Array, start: Any = None) -> Array:
        share = DEFAULT_TOLERANCE[b.real.dtype.itemsize] if tol is None else tol
        left = min(10 * b.size + 100, MOST_ITERATIONS) if maxiter is None else maxiter
        x, size, idle_rounds, best = np.zeros_like(b), np.linalg.norm(b.ravel()), 0, np.inf
        if start is not None:
            x += start
        while True:
            r = b - _returning(apply)(x)
            residual: Any = np.linalg.norm(r.ravel())
            if residual <= share * size:
                return x
            idle_rounds, best = 0 if residual < best / 2 else idle_rounds + 1, min(best, residual)
            if left <= 0 or idle_rounds >= PATIENCE:
                raise ConvergenceError(f"{problem}: the residual is {residual / size:.2e}")
            limits = 0.9 * share * size / residual, left, LEAST_COSINE if idle_rounds else 0.0
            d, turns = method(apply, nearly, r / residual, limits)
            x += residual * d
            left -= turns

    return in_rounds


def _from(x0: Any, apply: Operator, b: Array, solver: Map, transposed_solver: Map) -> Array:
    """The solution does not depend on where the search for it starts."""
    product = _returning(apply)
    if x0 is None:
        return tg.linear_solve(product, b + 0.0, solver, transposed_solver)
    start = tg.stop_gradient(x0 + np.zeros_like(b + 0.0))
    return start + tg.linear_solve(product, b - product(start), solver, transposed_solver)


def cg(
    apply: Operator,
    b: Array,
    *,
    x0: Any = None,
    tol: Any = None,
    maxiter: Any = None,
    precondition: Any = None,
) -> Array:
    solver = _solver(_by_cg, apply, precondition, tol, maxiter)
    as_if_hermitian = _solver(_by_cg, apply, precondition, tol, maxiter, _IN_REVERSE)
    # An operator may be Hermitian only on the vectors that `b` leads to, as with Dirichlet rows.
    # If it is so on all, this finds no residual and takes no turn.
    mended = _solver(_by_bicgstab, _transposed(apply), precondition, tol, maxiter, _IN_REVERSE)
    return _from(x0, apply, b, solver, lambda c: mended(c, np.conj(as_if_hermitian(np.conj(c)))))


def bicgstab(
    apply: Operator,
    b: Array,
    *,
    x0: Any = None,
    tol: Any = None,
    maxiter: Any = None,
    precondition: Any = None,
) -> Array:
    solver = _solver(_by_bicgstab, apply, precondition, tol, maxiter)
    transposed = _solver(_by_bicgstab, _transposed(apply), _transposed(precondition), tol, maxiter)
    return _from(x0, apply, b, solver, transposed)


for _public, _inlined in ((dense.solve, solve), (iterative.cg, cg), (iterative.bicgstab, bicgstab)):
    vars(_public)["py_func"] = _inlined
