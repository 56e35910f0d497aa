"""Derivatives of QR and of the pseudoinverse, which are smooth where their steps are not.

QR skips a column that is already clear, and singular vectors have no derivative at equal values.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.language.arrays import linalg_spectra as spectra
from triga.language.arrays.axes import inexact
from triga.language.arrays.linalg import matrices
from triga.language.arrays.linalg_spectra import adjoint
from triga.language.arrays.primitives import Array
from triga.language.derivatives import jvp_rule, stands_in_for, stop_gradient


@stands_in_for(spectra.qr)
def _qr(a: Any, mode: str = "reduced") -> Any:
    a = matrices(a)
    if mode not in ("reduced", "complete", "r"):
        return spectra.qr(stop_gradient(a), mode)
    pair = _factors(a.astype(inexact(a.dtype)), "reduced" if mode == "r" else mode)
    return pair[1] if mode == "r" else pair


def _factors(a: Array, mode: str) -> Any:
    return spectra.qr(a, mode)


@jvp_rule(_factors)
def _factors_tangent(args: Any, tangents: Any) -> Any:
    """The diagonal of R keeps its signs. The columns that only complete a basis get NaN."""
    pair, da = _factors(*args), tangents[0]
    k = min(da.shape[-2:])
    q, r = pair[0][..., :k], pair[1][..., :k, :]
    if (np.diagonal(r, 0, -2, -1) == 0).any():
        raise np.linalg.LinAlgError("`qr` has no derivative where its first columns are dependent")
    moved = da[..., :k] @ np.linalg.inv(r[..., :k])
    change = adjoint(q) @ moved
    half = (np.tril(change) + np.tril(change, -1)) / 2
    turn = half - adjoint(half)
    dq = np.full(pair[0].shape, np.nan * da.sum(), da.dtype)
    dr = np.zeros(pair[1].shape, da.dtype)
    dq[..., :k] = moved + q @ (turn - change)
    dr[..., :k, :] = np.triu(adjoint(q) @ da - turn @ r)
    return pair, (dq, dr)


@jvp_rule(spectra.pseudoinverse)
def _pseudoinverse_tangent(args: Any, tangents: Any) -> Any:
    """The rank is held. Only a kept singular value and a dropped one are divided by their gap."""
    (a, fraction), da = args, tangents[0]
    u, values, vh = spectra.svd(a, False)
    inverses, v = spectra.inverses_above(values, fraction), adjoint(vh)
    s, t = values[..., None], values[..., None, :]
    g, h = inverses[..., None], inverses[..., None, :]
    over_gaps = np.where((g == 0) != (h == 0), 1 / ((s - t) * (s + t)), 0)
    right, left = da @ v, adjoint(da) @ u
    change = adjoint(u) @ right
    within = change * ((g * t - h * s) * over_gaps - g * h)
    within += adjoint(change) * ((g * s - h * t) * over_gaps)
    rows = within @ adjoint(u)
    if u.shape[-2] > u.shape[-1]:
        rows += adjoint(right - u @ change) * g * g
    tangent = v @ rows
    if v.shape[-2] > v.shape[-1]:
        tangent += ((left - v @ adjoint(change)) * h * h) @ adjoint(u)
    return v @ (g * adjoint(u)), tangent


@stands_in_for(spectra.least_squares)
def _least_squares(a: Array, sides: Array, fraction: Any) -> tuple[Array, Array]:
    return spectra.pseudoinverse(a, fraction) @ sides, spectra.svdvals(a)
