"""The algebra of 3×3 matrices of determinant one, and Dirac's matrices, for use in kernels."""

from typing import Any, TypeAlias

import numpy as np

import triga as tg

Array: TypeAlias = Any  # a tg.Array outside a kernel, and as good as NumPy's inside
Matrix: TypeAlias = Any  # 3×3

PAULI = np.array([[[0, 1], [1, 0]], [[0, -1j], [1j, 0]], [[1, 0], [0, -1]]])
# Dirac's basis, in the order x, y, z, t. In it γ₅ swaps the upper and lower halves of a spinor.
GAMMA = np.array([*(np.kron(PAULI[1], sigma) for sigma in PAULI), np.kron(PAULI[2], np.eye(2))])

TAYLOR_TERMS = 18  # enough for float64 at a norm of one


def dagger(a: Matrix) -> Matrix:
    return a.conj().T


def inverse(a: Matrix) -> Matrix:
    """The adjugate, since the determinant is one."""
    return np.array([np.cross(a[1], a[2]), np.cross(a[2], a[0]), np.cross(a[0], a[1])]).T


def determinant(a: Matrix) -> Any:
    return (a[0] * np.cross(a[1], a[2])).sum()


def from_two_rows(rows: Array) -> Matrix:
    """In SU(3) the third row follows from the others."""
    return np.array([rows[0], rows[1], np.cross(rows[0], rows[1]).conj()])


def traceless(a: Matrix) -> Matrix:
    return a - np.trace(a) * (1 / 3) * np.eye(3)


def squared_norm(a: Array) -> Any:
    return (a.real * a.real + a.imag * a.imag).sum()


def exponential(a: Matrix) -> Matrix:
    """Of a traceless matrix, by scaling and squaring.

    By Cayley and Hamilton a³ = s a + d, so Taylor's series is summed on just three coefficients.
    """
    size, scale, squarings = squared_norm(a), 1.0, 0
    while size * scale * scale > 1 and squarings < 64:
        scale, squarings = scale / 2, squarings + 1
    a = scale * a
    square = a @ a
    s, d = 0.5 * np.trace(square), determinant(a)
    c0, c1, c2 = 1 + 0j, 0j, 0j
    for term in range(TAYLOR_TERMS, 0, -1):
        share = 1 / term
        c0, c1, c2 = 1 + share * (d * c2), share * (c0 + s * c2), share * c1
    result = c0 * np.eye(3) + c1 * a + c2 * square
    for _ in range(squarings):
        result = result @ result
    return result


def gaussian(seed: int, link: int, step: int) -> Matrix:
    """Σ λₐ ηₐ over Gell-Mann's matrices, with standard normal η that only the arguments decide."""
    eta = np.empty(8)
    for a in range(8):
        eta[a] = tg.random.normal(seed, (8 * link + a, step))
    u, v, w = complex(eta[0], eta[1]), complex(eta[3], eta[4]), complex(eta[5], eta[6])
    third, eighth = eta[2], eta[7] * 3**-0.5
    return np.array(
        [
            [eighth + third, np.conj(u), np.conj(v)],
            [u, eighth - third, np.conj(w)],
            [v, w, -2 * eighth],
        ]
    )
