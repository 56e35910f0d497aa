"""What `solve`, `cg` and `bicgstab` are when a kernel calls them.

They are then inlined, and are differentiated by the implicit rule: a derivative costs one more
solve, and none of the iterations is saved.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

import triga as tg
from triga.linalg import dense, iterative
from triga.linalg.iterative import DEFAULT_TOLERANCE, MOST_ITERATIONS, PATIENCE, ConvergenceError

Array = Any  # a stand-in, while a kernel is translated
Map = Callable[[Array], Array]


def solve(a: Array, b: Array, assume_a: str = "gen", *, tile: int | None = None) -> Array:
    if assume_a not in ("gen", "pos"):
        raise ValueError(f'assume_a must be "gen" or "pos", not {assume_a!r}')
    if assume_a == "pos":
        np.linalg.cholesky(tg.stop_gradient(a))  # which raises unless it is positive definite
        a = np.tril(a) + np.conj(np.tril(a, -1)).T
    return np.linalg.solve(a, b)


def _returning(operator: Callable[[Array, Array], None] | None) -> Map:
    def product(x: Array) -> Array:
        if operator is None:
            return x
        out = np.zeros_like(x)
        operator(out, x)
        return out

    return product


def _conjugate_gradients(apply: Map, precondition: Map, r: Array, goal: Any, most: int) -> Any:
    d, p, rho, turns = np.zeros_like(r), np.zeros_like(r), r.real.dtype.type(1), 0
    while turns < most and np.linalg.norm(r.ravel()) > goal:
        z = precondition(r)
        last, rho = rho, np.vdot(r, z).real
        p[...] = z + rho / last * p
        q = apply(p)
        curvature = np.vdot(p, q).real
        if not curvature * rho > 0:
            break
        d += rho / curvature * p
        r -= rho / curvature * q
        turns += 1
    return d, turns


def _biconjugate_gradients(apply: Map, precondition: Map, r: Array, goal: Any, most: int) -> Any:
    d, p, shadow, turns = np.zeros_like(r), r.copy(), r.copy(), 0
    rho = np.vdot(shadow, r)
    while turns < most and np.linalg.norm(r.ravel()) > goal:
        y = precondition(p)
        v = apply(y)
        alpha = rho / np.vdot(shadow, v)
        if not np.isfinite(alpha):
            break
        d += alpha * y
        r -= alpha * v
        z = precondition(r)
        t = apply(z)
        omega, turns = np.vdot(t, r) / np.vdot(t, t).real, turns + 1
        if not np.isfinite(1 / omega * omega):
            break
        d += omega * z
        r -= omega * t
        last, rho = rho, np.vdot(shadow, r)
        p[...] = r + rho / last * (alpha / omega) * (p - omega * v)
    return d, turns


def _in_rounds(
    method: Any, apply: Map, precondition: Map, b: Array, tol: Any, maxiter: Any
) -> Array:
    """Each round starts from the true residual, as in `iterative`."""
    share = DEFAULT_TOLERANCE[b.real.dtype.itemsize] if tol is None else tol
    left = min(10 * b.size + 100, MOST_ITERATIONS) if maxiter is None else maxiter
    x, size, idle_rounds, best = np.zeros_like(b), np.linalg.norm(b.ravel()), 0, np.inf
    while True:
        r = b - apply(x)
        residual = np.linalg.norm(r.ravel())
        if residual <= share * size:
            return x
        idle_rounds, best = 0 if residual < best / 2 else idle_rounds + 1, min(best, residual)
        if left <= 0 or idle_rounds >= PATIENCE:
            raise ConvergenceError(
                f"the solve did not converge: its residual is {residual / size:.2e}"
            )
        d, turns = method(apply, precondition, r / residual, 0.9 * share * size / residual, left)
        x += residual * d
        left -= turns


def _transposed(apply: Map) -> Map:
    return lambda x: tg.vjp(apply, x)[1](x)[0]


def _from(x0: Any, apply: Map, b: Array, solver: Map, transposed_solver: Map) -> Array:
    """The solution does not depend on where the search for it starts."""
    if x0 is None:
        return tg.linear_solve(apply, b + 0.0, solver, transposed_solver)
    start = tg.stop_gradient(x0 + np.zeros_like(b + 0.0))
    return start + tg.linear_solve(apply, b - apply(start), solver, transposed_solver)


def cg(
    apply: Any,
    b: Array,
    *,
    x0: Any = None,
    tol: Any = None,
    maxiter: Any = None,
    precondition: Any = None,
) -> Array:
    product, nearly = _returning(apply), _returning(precondition)

    def solved(c: Array) -> Array:
        return _in_rounds(_conjugate_gradients, product, nearly, c, tol, maxiter)

    return _from(x0, product, b, solved, lambda c: np.conj(solved(np.conj(c))))


def bicgstab(
    apply: Any,
    b: Array,
    *,
    x0: Any = None,
    tol: Any = None,
    maxiter: Any = None,
    precondition: Any = None,
) -> Array:
    product, nearly = _returning(apply), _returning(precondition)

    def solver(product: Map, nearly: Map) -> Map:
        return lambda c: _in_rounds(_biconjugate_gradients, product, nearly, c, tol, maxiter)

    return _from(
        x0, product, b, solver(product, nearly), solver(_transposed(product), _transposed(nearly))
    )


for _public, _inlined in ((dense.solve, solve), (iterative.cg, cg), (iterative.bicgstab, bicgstab)):
    _public.py_func = _inlined  # type: ignore[attr-defined]
