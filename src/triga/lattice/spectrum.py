"""The quark propagator from a point, and the pion that it makes."""

import itertools
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

import triga as tg
from triga.files import replacing
from triga.lattice.geometry import lattice_of
from triga.lattice.su3 import Array, squared_norm
from triga.lattice.wilson import Wilson

COMPONENTS = list(itertools.product(range(4), range(3)))  # spin and colour
TOLERANCE = {8: 1e-5, 16: 1e-12}  # by the bytes in a number; tight, as the propagator falls steeply


@tg.kernel
def add_squares(density: Array, psi: Array) -> None:
    for site in tg.parallel(len(density)):
        density[site] += squared_norm(psi[site].astype(np.complex128))


def tolerance(wilson: Wilson, given: float | None) -> float:
    return TOLERANCE[wilson.dtype.itemsize] if given is None else given


def columns(wilson: Wilson, tol: float | None, options: dict[str, Any]) -> Iterator[tg.Array]:
    """D⁻¹ on each of the twelve unit vectors at the origin."""
    lattice = lattice_of(wilson)
    for spin, colour in COMPONENTS:
        source = tg.zeros((*lattice.shape, 4, 3), wilson.dtype)
        source.reshape(-1)[3 * spin + colour] = not any(lattice.block.origin)
        yield wilson.solve(source, tolerance(wilson, tol), **options)


def propagator(wilson: Wilson, tol: float | None = None, **options: Any) -> NDArray[Any]:
    """D⁻¹ from the origin: `[t, z, y, x, spin, colour, source's spin, source's colour]`.

    Under MPI it is this rank's part. `tol` and the options are those of `Wilson.solve`.
    """
    result = np.empty((*lattice_of(wilson).shape, 4, 3, 4, 3), wilson.dtype)
    for (spin, colour), column in zip(COMPONENTS, columns(wilson, tol, options), strict=True):
        result[..., spin, colour] = column.numpy()
    return result


def pion(wilson: Wilson, tol: float | None = None, **options: Any) -> NDArray[np.float64]:
    """C(t): the propagator's squared modulus, summed over space and all 144 components.

    `tol` and the options are those of `Wilson.solve`.
    """
    lattice = lattice_of(wilson)
    density = tg.zeros(lattice.shape)
    for column in columns(wilson, tol, options):
        add_squares(density.reshape(-1), column.reshape(-1, 12))
    own = np.zeros(lattice.dims[3])
    own[lattice.slices[0]] = density.numpy().sum(axis=(1, 2, 3))
    correlator: NDArray[np.float64] = lattice.total(own)

    tol = tolerance(wilson, tol)
    if lost := np.flatnonzero(correlator < len(COMPONENTS) * (100 * tol) ** 2).tolist():
        warnings.warn(
            f"C(t) at t = {', '.join(map(str, lost))} is too small for a residual of {tol:g} to "
            "vouch for it: lower the tolerance",
            stacklevel=2,
        )
    return correlator


def effective_mass(correlator: ArrayLike) -> NDArray[np.float64]:
    """m(t), from cosh m = (C(t − 1) + C(t + 1)) / 2C(t). It is NaN where that has no solution."""
    c = np.asarray(correlator, np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        return np.arccosh((np.roll(c, 1, -1) + np.roll(c, -1, -1)) / (2 * c))


def draw_pion(path: Path, correlator: NDArray[np.float64], title: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), dpi=150, layout="constrained")
    figure.suptitle(title, parse_math=False)
    left, right = figure.subplots(1, 2, sharex=True)
    left.semilogy(correlator, "o")
    left.set(xlabel="t", ylabel="C(t)")
    right.plot(effective_mass(correlator), "o")
    right.set(xlabel="t", ylabel="effective mass")
    left.locator_params(axis="x", integer=True)
    with replacing(path) as file:
        figure.savefig(file, format=path.suffix[1:])
