"""Says when a matrix is singular to working precision: when ‖A‖ ‖A⁻¹‖ is over 1 / ε, as in SciPy.

LAPACK estimates ‖A⁻¹‖ with five or more solves, one after another, and each reads the whole factor.
Most matrices are far from the limit, and that can be shown with no further reading. A few random
right sides, the probes, are solved for along with the caller's. If their solutions are small, so is
A⁻¹. Only otherwise is the norm estimated, by Hager's method on a block of vectors.

Why the probes are enough: let c be the column of A⁻¹ with the largest 1-norm, which is ‖A⁻¹‖, and s
its signs. For a probe g, ‖A⁻¹ g‖ ≥ |sᴴ A⁻¹ g|, and in that sum one element of g is multiplied by
‖c‖. That element is uniform between -1 and 1. So whatever the others are, the chance that ‖A⁻¹ g‖
is below ‖A⁻¹‖ / MARGIN is at most 1 / MARGIN, and the chance that it is so for every probe is at
most 2⁻³². This assumes only that the matrix was not built from the probes: their seeds are fixed.
"""

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.linalg import tasks
from triga.linalg.operands import Dtype

PROBES, MARGIN = 7, 24  # with one right side they make 8 columns, which fill a vector register
MOST_ROUNDS = 5  # of Hager's method, as in LAPACK
CLOSE = 3  # after a round, an estimate is all but never this many times too small
LEAST_GAIN = 1.001  # a smaller one comes of rounding, and is not worth another round

Solve: TypeAlias = Callable[[NDArray[Any]], NDArray[Any]]


def draw_probes(probes: tg.Tiled) -> None:
    for seed, index in enumerate(np.ndindex(probes.shape)):
        tasks.draw_uniform(probes[index], seed)


def is_surely_regular(norm: float, solved_norms: NDArray[Any]) -> bool:
    """Judges by ‖A‖, or anything above it, and the 1-norms of the solutions for the probes."""
    return norm * MARGIN * float(solved_norms.max()) < limit(solved_norms.dtype)


def estimate(norm: float, solved: NDArray[Any], solve: Solve, solve_adjoint: Solve) -> float:
    """A lower bound on `norm` times ‖A⁻¹‖, refined until it is clear which side of 1 / ε it is on.

    A solve with the adjoint, for the signs of the last solutions, shows which columns of A⁻¹
    promise to be largest. The next solve computes those columns.
    """
    if not math.isfinite(norm):
        return math.inf
    most, best = limit(solved.dtype), 0.0
    scale = math.sqrt(norm)  # of right sides, so that the matrix's units alone overflow nothing
    for _ in range(MOST_ROUNDS):
        gradient = _magnitudes(solve_adjoint(scale * _signs(solved))).max(axis=1)
        promised = scale * _largest_column(gradient[None])
        if promised <= LEAST_GAIN * best or promised > most:
            return max(best, promised)
        chosen = np.argsort(gradient)[-PROBES:]
        units = np.zeros((len(solved), len(chosen)), solved.dtype)
        units[chosen, np.arange(len(chosen))] = scale
        solved = solve(units)
        best = max(promised, scale * _largest_column(solved))
        if not most / CLOSE < best <= most:
            break
    return best


def judge(
    norm: float,
    reach: float,
    solved: NDArray[Any],
    divide: Callable[..., NDArray[Any]],
    stacklevel: int,
) -> bool:
    """Estimate the condition number, warn if it is too large, and say whether it was.

    `reach` is the larger of the norm and the largest pivot. `divide` solves with the matrix, and
    takes `adjoint=True`.
    """
    worst = estimate(reach, solved, divide, functools.partial(divide, adjoint=True))
    growth = reach / norm if reach > norm else 1.0
    warn_if_singular(worst / growth, solved.dtype, stacklevel + 1, growth)
    return worst > limit(solved.dtype)


def warn_if_singular(condition: float, dtype: Dtype, stacklevel: int, growth: float = 1) -> None:
    """`growth` is how many times elimination has magnified the matrix, and so its rounding."""
    if condition > limit(dtype):
        cause = f"the matrix is ill-conditioned: nearly singular or badly scaled, for {dtype}"
    elif condition * growth > limit(dtype):
        cause = f"elimination was unstable: a pivot is {growth:.1e} times the matrix's norm"
    else:
        return
    from scipy.linalg import LinAlgWarning

    message = f"{cause} (rcond = {1 / condition:.2e}), so the solution may have no correct digit"
    warnings.warn(message, LinAlgWarning, stacklevel=stacklevel + 1)


def limit(dtype: Dtype) -> float:
    return 1 / float(np.finfo(dtype).eps)


def _largest_column(a: NDArray[Any]) -> float:
    """Its 1-norm. A NaN comes of overflow, and counts as infinite."""
    with np.errstate(over="ignore"):
        largest = float(_magnitudes(a).sum(axis=0, dtype=np.float64).max())
    return math.inf if math.isnan(largest) else largest


def _magnitudes(a: NDArray[Any]) -> NDArray[Any]:
    """Stored by columns, since NumPy is slow to reduce short rows along either axis."""
    return np.asfortranarray(np.abs(a))


def _signs(a: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        signs = np.sign(a)
    return np.where(np.isfinite(signs) & (signs != 0), signs, 1)
