"""The kernels of the Krylov methods. Each makes one pass over its vectors, of any shape.

The scalars stay on the device, which ends the iterations by itself. After a breakdown, what is left
of that iteration takes steps of length zero.

Before its loop a kernel joins conditions with `&`, and chooses only between values that it has
already worked out. With no branch there, the loop's own launch can do that work too.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

import triga as tg

Array: TypeAlias = Any  # a tg.Array outside a kernel, and as good as NumPy's inside
Number: TypeAlias = Any

RUNNING, CONVERGED, BROKEN = 0, 1, 2
STATUS, ITERATIONS, SQUARED_NORM, SQUARED_TARGET = range(4)


class Scalars(NamedTuple):
    """What one kernel leaves for the next."""

    sums: Array  # inner products, which the ranks add up between kernels
    rho: Array
    alpha: Array
    omega: Array
    least_cosine: Array  # see `stabiliser`
    progress: Array  # indexed by STATUS and the rest: all that the host looks at


def inner(a: Number, b: Number, total: Array) -> Number:
    """conj(a) b in the type of `total`. If that is real, so is the product."""
    number = total.dtype.type
    if np.issubdtype(total.dtype, np.complexfloating):
        return np.conj(number(a)) * number(b)
    if np.issubdtype(type(a), np.complexfloating):
        return number(a.real) * number(b.real) + number(a.imag) * number(b.imag)
    return number(a) * number(b)


def like(vector: Array, scalar: Number) -> Number:
    """A scalar in a vector's precision, so that float32 vectors are not widened to meet it."""
    is_complex = np.issubdtype(type(scalar), np.complexfloating)
    return vector.dtype.type(scalar) if is_complex else np.finfo(vector.dtype).dtype.type(scalar)


def is_running(s: Scalars) -> Number:
    return s.progress[STATUS] == RUNNING


def only_if(condition: Number, step: Number) -> Number:
    return step if condition else step.dtype.type(0)


def finish_iteration(s: Scalars, squared_norm: Number, can_go_on: Number) -> None:
    if is_running(s):
        s.progress[ITERATIONS] += 1
        s.progress[SQUARED_NORM] = squared_norm
        if squared_norm <= s.progress[SQUARED_TARGET]:
            s.progress[STATUS] = CONVERGED
        elif not (can_go_on and np.isfinite(squared_norm)):
            s.progress[STATUS] = BROKEN


# Around the iterations.


@tg.kernel
def measure(sizes: Array, b: Array, ax: Array, unit: float) -> None:
    """The squared norm and the largest element of (b − ax) / unit, or of b / unit."""
    squares = largest = sizes.dtype.type(0)
    for i in tg.parallel(*b.shape):
        r = b[i] if ax is None else b[i] - ax[i]
        real, imag = sizes.dtype.type(r.real) / unit, sizes.dtype.type(r.imag) / unit
        squares += real * real + imag * imag
        largest = max(largest, max(abs(real), abs(imag)))
    sizes[0], sizes[1] = squares, largest


@tg.kernel
def begin(s: Scalars, r: Array, d: Array, b: Array, ax: Array, norm: float, target: float) -> None:
    """Poses A d = r, for the residual scaled to length one."""
    for i in tg.parallel(*r.shape):
        r[i] = (b[i] - ax[i]) * (1 / norm)
        d[i] = 0
    s.progress[STATUS], s.progress[ITERATIONS] = RUNNING, 0
    s.progress[SQUARED_NORM], s.progress[SQUARED_TARGET] = 1, target * target
    s.rho[()] = 1


@tg.kernel
def correct(x: Array, d: Array, norm: float) -> None:
    for i in tg.parallel(*x.shape):
        x[i] += norm * x.dtype.type(d[i])


@tg.kernel
def dot(total: Array, a: Array, b: Array) -> None:
    product = total.dtype.type(0)
    for i in tg.parallel(*a.shape):
        product += inner(a[i], b[i], total)
    total[0] = product


# Conjugate gradients.


@tg.kernel
def cg_descend(s: Scalars, r: Array, q: Array) -> None:
    """Takes the curvature p·Ap, and leaves r·r."""
    rho, curvature = s.rho[()], s.sums[0]
    is_sound = (rho > 0) & (curvature > 0) & np.isfinite(curvature)
    alpha = only_if(is_running(s) & is_sound, rho / curvature)
    squares = s.sums.dtype.type(0)
    for i in tg.parallel(*r.shape):
        new = r[i] - like(r, alpha) * q[i]
        r[i] = new
        squares += inner(new, new, s.sums)
    s.alpha[()] = alpha
    s.sums[0] = s.sums[1] = squares  # a preconditioner replaces the first by r·z
    if is_running(s) and not is_sound:
        s.progress[STATUS] = BROKEN


@tg.kernel
def cg_turn(s: Scalars, x: Array, p: Array, z: Array) -> None:
    """Takes r·z and r·r. The step of x waited until here, where p is read anyway."""
    rho, alpha = s.sums[0], s.alpha[()]
    beta = only_if(is_running(s), rho / s.rho[()])
    for i in tg.parallel(*x.shape):
        old = p[i]
        x[i] += like(x, alpha) * old
        p[i] = z[i] + like(x, beta) * old
    s.rho[()] = rho
    finish_iteration(s, s.sums[1], True)


# BiCGStab.


@tg.kernel
def bicg_descend(s: Scalars, r: Array, v: Array) -> None:
    """Takes r̂·v."""
    ratio = s.rho[()] / s.sums[0]
    alpha = only_if(is_running(s) & np.isfinite(ratio), ratio)
    for i in tg.parallel(*r.shape):
        r[i] -= like(r, alpha) * v[i]
    s.alpha[()] = alpha
    if is_running(s) and alpha == 0:
        s.progress[STATUS] = BROKEN


@tg.kernel
def bicg_project(s: Scalars, t: Array, r: Array) -> None:
    along = s.sums.dtype.type(0)
    t_squares = r_squares = s.progress.dtype.type(0)
    for i in tg.parallel(*t.shape):
        along += inner(t[i], r[i], s.sums)
        t_squares += inner(t[i], t[i], s.progress)
        r_squares += inner(r[i], r[i], s.progress)
    s.sums[0], s.sums[1], s.sums[2] = along, t_squares, r_squares


def stabiliser(s: Scalars) -> Number:
    """The ω that makes r − ω t shortest, unless t is too near a right angle with r.

    That ω would be close to zero, and the next iteration divides by it. So the angle's cosine
    counts as no less than `least_cosine`, as Sleijpen and van der Vorst proposed.
    """
    along, t_squares = s.sums[0], s.sums[1].real
    least = s.least_cosine[()] * np.sqrt(t_squares) * np.sqrt(s.sums[2].real)
    if abs(along) < least:
        along = least * (along / abs(along) if along != 0 else 1)
    return along / t_squares


@tg.kernel
def bicg_stabilise(
    s: Scalars, x: Array, r: Array, y: Array, z: Array, t: Array, shadow: Array
) -> None:
    """Takes t·r, t·t and r·r, and leaves r̂·r and r·r. A `z` of None stands for r."""
    alpha = s.alpha[()]
    omega = stabiliser(s) if is_running(s) and s.sums[1] != 0 else 0
    along = squares = s.sums.dtype.type(0)
    for i in tg.parallel(*x.shape):
        old = r[i]
        x[i] += like(x, alpha) * y[i] + like(x, omega) * (old if z is None else z[i])
        new = old - like(x, omega) * t[i]
        r[i] = new
        along += inner(shadow[i], new, s.sums)
        squares += inner(new, new, s.sums)
    s.omega[()] = omega
    s.sums[0], s.sums[1] = along, squares


@tg.kernel
def bicg_turn(s: Scalars, p: Array, r: Array, v: Array) -> None:
    """Takes r̂·r and r·r. Only a new start can help once the first is mere rounding, or once r has
    grown so far that its rounding is as large as the right side.
    """
    rho, squares, omega = s.sums[0], s.sums[1].real, s.omega[()]
    length = np.sqrt(squares)
    is_lost = length * np.finfo(r.dtype).eps > 1
    is_sound = (omega != 0) & (abs(rho) > np.finfo(s.sums.dtype).eps * length) & ~is_lost
    beta = only_if(is_running(s) & is_sound, rho / s.rho[()] * (s.alpha[()] / omega))
    for i in tg.parallel(*p.shape):
        p[i] = r[i] + like(p, beta) * (p[i] - like(p, omega) * v[i])
    s.rho[()] = rho
    finish_iteration(s, squares, is_sound)
