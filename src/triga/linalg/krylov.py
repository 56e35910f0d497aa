"""CG and BiCGStab, each as one kernel that iterates until it is done.

Each solves A d = r from d = 0, for an r of length one, and trusts its own running residual. The
caller checks that against the true one. Each gives its iterations, and whether it broke down. After
a breakdown, what is left of that iteration takes steps of length zero.

An operator's products are recordings, on the vectors that their comments name. So it is compiled
apart, with its own options, and one kernel serves for all operators. Where a kernel cannot replay
them, the same function is run as plain Python, and launches its passes one by one.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

import triga as tg
from triga.linalg.vectors import (
    Array,
    Number,
    add_up,
    descend,
    dot,
    project,
    step_and_turn,
    step_twice,
    turn,
)

Product: TypeAlias = Any  # a `tg.Recording`, or anything else with its `replay`


class CgVectors(NamedTuple):
    d: Array
    r: Array
    p: Array
    q: Array


@tg.kernel
def conjugate_gradients(
    v: CgVectors,
    apply: Product,  # q ← A p
    precondition: Product | None,  # q ← M r, once A p is spent
    is_normal: tg.Const[bool],
    limits: Array,
    zero: Number,
    grid: Any,
) -> tuple[int, bool]:
    """If it `is_normal`, M is A†, and this is CG on A†A in the form that keeps A's own residual."""
    d, r, p, q = v
    z = r if precondition is None else q
    target, most = limits[0], limits[1]
    rho = squares = zero + 1
    if precondition is not None:
        precondition.replay()
        (rho,) = add_up(grid, dot(zero, z if is_normal else r, z))
    p[...] = z

    iterations, is_sound = 0, True
    while is_sound and squares > target**2 and iterations < most:
        apply.replay()
        (curvature,) = add_up(grid, dot(zero, q if is_normal else p, q))
        is_sound = rho > 0 and 0 < curvature < np.inf
        alpha = rho / curvature if is_sound else zero
        squares = descend(zero, r, alpha, q)

        if precondition is None:
            (squares,) = (next_rho,) = add_up(grid, squares)
        else:
            precondition.replay()
            squares, next_rho = add_up(grid, squares, dot(zero, z if is_normal else r, z))
        step_and_turn(d, alpha, p, z, next_rho / rho)
        rho = next_rho
        iterations += int(is_sound)
        is_sound = is_sound and np.isfinite(squares)
    return iterations, not is_sound


class BicgVectors(NamedTuple):
    d: Array
    r: Array
    p: Array
    q: Array
    t: Array
    shadow: Array  # r̂
    y: Array  # M p. With no M it is None, and p stands for it
    z: Array  # the same for r


@tg.kernel
def stabilised_biconjugate_gradients(
    v: BicgVectors,
    apply: tuple[Product, Product],  # q ← A y, and t ← A z
    precondition: tuple[Product, Product] | None,  # y ← M p, and z ← M r
    least_cosine: float,
    limits: Array,
    zero: Number,
    grid: Any,
) -> tuple[int, bool]:
    """Preconditioned from the right, so that the residual is that of A itself."""
    r, p, q, y = v.r, v.p, v.q, v.p if v.y is None else v.y
    target, most = limits[0], limits[1]
    (rho,) = add_up(grid, dot(zero, v.shadow, r))
    p[...] = r

    iterations, is_sound, squares = 0, True, zero.real + 1
    while is_sound and squares > target**2 and iterations < most:
        if precondition is not None:
            precondition[0].replay()
        apply[0].replay()
        alpha = rho / add_up(grid, dot(zero, v.shadow, q))[0]
        is_sound = alpha != 0 and np.isfinite(alpha)
        alpha = alpha if is_sound else zero
        squares = descend(zero.real, r, alpha, q)

        if precondition is not None:
            precondition[1].replay()
        apply[1].replay()
        along, t_squares, r_squares = add_up(grid, *project(zero, v.t, r), squares)
        least = least_cosine * np.sqrt(t_squares.real) * np.sqrt(r_squares.real)
        omega = no_less_than(least, along) / t_squares.real if is_sound and t_squares else zero
        next_rho, r_squares = add_up(grid, *step_twice(zero, v, alpha, y, omega, v.z))

        turn(p, r, next_rho / rho * (alpha / omega), omega, q)
        rho, squares = next_rho, r_squares.real
        iterations += int(is_sound)
        is_sound = is_sound and omega != 0 and can_go_on(rho, np.sqrt(squares), r)
    return iterations, not (is_sound or squares <= target**2)


def no_less_than(least: Number, along: Number) -> Number:
    """t·r, for the ω that makes r − ω t shortest, unless t is too near a right angle with r.

    That ω would be close to zero, and the next iteration divides by it. So the angle's cosine
    is given a least size, as Sleijpen and van der Vorst proposed.
    """
    if abs(along) < least:
        return least * (along / abs(along) if along != 0 else along + 1)
    return along


def can_go_on(rho: Number, length: Number, r: Array) -> Any:
    """Only a new start can help once r̂·r is mere rounding, or once r has grown so far that its own
    rounding is as large as the right side.
    """
    return abs(rho) > np.finfo(type(length)).eps * length and length * np.finfo(r.dtype).eps <= 1
