"""The passes over vectors that the Krylov methods make. Vectors may have any shape.

A sum starts from the `zero` that it is given, and so has that type. It covers only this rank's
part, so that the sums of several passes can cross the ranks together.
"""

from typing import Any, TypeAlias

import numpy as np

import triga as tg

Array: TypeAlias = Any  # a tg.Array outside a kernel, and as good as NumPy's inside
Number: TypeAlias = Any


def inner(a: Number, b: Number, zero: Number) -> Number:
    """conj(a) b in the type of `zero`. If that is real, so is the product."""
    number = type(zero)
    if np.issubdtype(number, np.complexfloating):
        return np.conj(number(a)) * number(b)
    if np.issubdtype(type(a), np.complexfloating):
        return number(a.real) * number(b.real) + number(a.imag) * number(b.imag)
    return number(a) * number(b)


def like(vector: Array, scalar: Number) -> Number:
    """A scalar in a vector's precision, so that float32 vectors are not widened to meet it."""
    is_complex = np.issubdtype(type(scalar), np.complexfloating)
    return vector.dtype.type(scalar) if is_complex else np.finfo(vector.dtype).dtype.type(scalar)


def add_up(grid: Any, *sums: Number) -> Any:
    """Over the ranks of a grid, if there is one."""
    if grid is None:
        return sums
    totals = np.array(sums)
    grid.allreduce(totals)
    return totals


# Around the iterations.


@tg.kernel
def measure(zero: Number, b: Array, ax: Array, unit: float) -> tuple[Number, Number]:
    """The squared norm and the largest element of (b − ax) / unit, or of b / unit."""
    squares = largest = zero
    for i in tg.parallel(*b.shape):
        r = b[i] if ax is None else b[i] - ax[i]
        real, imag = type(zero)(r.real) / unit, type(zero)(r.imag) / unit
        squares += real * real + imag * imag
        largest = max(largest, max(abs(real), abs(imag)))
    return squares, largest


@tg.kernel
def begin(r: Array, d: Array, b: Array, ax: Array, norm: float) -> None:
    """Poses A d = r, for the residual scaled to length one."""
    for i in tg.parallel(*r.shape):
        r[i] = (b[i] - ax[i]) * (1 / norm)
        d[i] = 0


@tg.kernel
def set_both(pair: Array, first: float, second: float) -> None:
    pair[0], pair[1] = first, second


@tg.kernel
def correct(x: Array, d: Array, norm: float) -> None:
    for i in tg.parallel(*x.shape):
        x[i] += norm * x.dtype.type(d[i])


# Within them.


@tg.kernel
def dot(zero: Number, a: Array, b: Array) -> Number:
    product = zero
    for i in tg.parallel(*a.shape):
        product += inner(a[i], b[i], zero)
    return product


@tg.kernel
def descend(zero: Number, r: Array, alpha: Number, q: Array) -> Number:
    """r ← r − α q. Gives r·r."""
    squares = zero
    for i in tg.parallel(*r.shape):
        r[i] = new = r[i] - like(r, alpha) * q[i]
        squares += inner(new, new, zero)
    return squares


@tg.kernel
def step_and_turn(d: Array, alpha: Number, p: Array, z: Array, beta: Number) -> None:
    """d ← d + α p, and p ← z + β p. The step has waited until here, where p is read anyway."""
    for i in tg.parallel(*d.shape):
        old = p[i]
        d[i] += like(d, alpha) * old
        p[i] = z[i] + like(d, beta) * old


@tg.kernel
def project(zero: Number, t: Array, r: Array) -> tuple[Number, Number]:
    """t·r and t·t."""
    along, squares = zero, zero.real
    for i in tg.parallel(*t.shape):
        along += inner(t[i], r[i], zero)
        squares += inner(t[i], t[i], zero.real)
    return along, squares


@tg.kernel
def step_twice(
    zero: Number, v: Any, alpha: Number, y: Array, omega: Number, z: Array
) -> tuple[Number, Number]:
    """d ← d + α y + ω z, and r ← r − ω t. Gives r̂·r and r·r. A `z` of None stands for r."""
    along, squares = zero, zero.real
    for i in tg.parallel(*y.shape):
        old = v.r[i]
        v.d[i] += like(y, alpha) * y[i] + like(y, omega) * (old if z is None else z[i])
        v.r[i] = new = old - like(y, omega) * v.t[i]
        along += inner(v.shadow[i], new, zero)
        squares += inner(new, new, zero.real)
    return along, squares


@tg.kernel
def turn(p: Array, r: Array, beta: Number, omega: Number, q: Array) -> None:
    """p ← r + β (p − ω q)."""
    for i in tg.parallel(*p.shape):
        p[i] = r[i] + like(p, beta) * (p[i] - like(p, omega) * q[i])
