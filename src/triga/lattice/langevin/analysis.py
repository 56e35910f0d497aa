"""Averages with honest errors, and the signs that a run has converged to the wrong answer."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.lattice.langevin.kernels import BINS, BINS_PER_OCTAVE, LOWEST_OCTAVE

DRIFT_EDGES = 2 ** (LOWEST_OCTAVE + np.arange(BINS + 1) / BINS_PER_OCTAVE)

LARGEST_UNITARITY_NORM = 0.1
WINDOW = 6  # autocorrelation times
SHORTEST_RUN = 50  # the same, for errors to be known to about a quarter
FEWEST_IN_TAIL = 30


class Average(NamedTuple):
    mean: complex
    error: complex  # of the real part, and of the imaginary part
    autocorrelation_time: float  # of the real part, integrated, in steps


def average(values: NDArray[Any], weights: NDArray[np.float64]) -> Average:
    mean = np.average(values, weights=weights)
    deviations = weights / weights.mean() * (values - mean)
    (real, time), (imag, _) = error_of_mean(deviations.real), error_of_mean(deviations.imag)
    return Average(complex(mean), complex(real, imag), time)


def error_of_mean(deviations: NDArray[np.float64]) -> tuple[float, float]:
    """And the autocorrelation time, summed over a window of several times itself."""
    n = len(deviations)
    if n < 2:
        return math.nan, 0.5
    covariances = np.fft.irfft(abs(np.fft.rfft(deviations, 2 * n)) ** 2)[: (n + 1) // 2] / n
    if not covariances[0] > 0:
        return 0.0, 0.5
    times = np.cumsum(covariances) / covariances[0] - 0.5
    (wide_enough,) = np.nonzero(np.arange(len(times)) >= WINDOW * np.maximum.accumulate(times))
    window = wide_enough[0] if len(wide_enough) else np.argmax(times)
    # Subtracting the sample's own mean took a little from every covariance.
    time = max(float(times[window] * (1 + (2 * window + 1) / n)), 0.5)
    return math.sqrt(2 * time * covariances[0] / n), time


def has_heavy_tail(counts: NDArray[np.int64]) -> bool:
    """Whether |K| falls more slowly than any exponential, as far as the counts can show.

    Under an exponential, each factor of ten in rarity takes the same stretch of |K|. Under a power
    the stretches grow. So the last that is well measured is compared with an early one.
    """
    above = np.cumsum(counts[::-1])[::-1]
    if above[0] < 1000 * FEWEST_IN_TAIL:
        return False
    levels = np.log([above[0] / 10, above[0] / 100, 10 * FEWEST_IN_TAIL, FEWEST_IN_TAIL])
    sizes = np.interp(-levels, -np.log(np.maximum(above, 1)), DRIFT_EDGES[:-1])
    return bool(counts[-1] or sizes[3] - sizes[2] > 2 * (sizes[1] - sizes[0]))


def doubt_of_norm(norm: float) -> str:
    return (
        f"the unitarity norm reached {norm:.2g}, and above {LARGEST_UNITARITY_NORM} a run cannot "
        "be trusted: try more cooling, a shorter step or a larger beta"
    )


def doubts(counts: NDArray[np.int64], averages: Mapping[str, Average], steps: int) -> Iterator[str]:
    """Those that only the whole of a run can raise."""
    if has_heavy_tail(counts):
        yield (
            "the drift's histogram falls more slowly than an exponential, so this run cannot be "
            "trusted, unless the large drifts come from its first steps: then start again, and "
            "discard more"
        )
    hasty = [n for n, each in averages.items() if steps < SHORTEST_RUN * each.autocorrelation_time]
    if not averages:
        yield "no steps were kept, so there are no averages"
    elif hasty:
        yield (
            f"the run is shorter than {SHORTEST_RUN} autocorrelation times of "
            f"{', '.join(hasty)}, so the errors may be too small"
        )
