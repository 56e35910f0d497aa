"""An answer does not depend on which copy of a loop's body works it out.

The CPU has a body for whole vectors, a masked one for the ends of rows and for indices that wrap,
and further variants for checks and for strides. A GPU has one for batches and one for the rest.
"""

import itertools

import numpy as np
import pytest

import triga as tg

LENGTH = 1031  # a prime, so every vector width and batch leaves a tail
REALS = pytest.mark.parametrize("dtype", [np.float32, np.float64])


def formulas(x, y):
    """Products that can fuse in more than one way, maths functions, and lanes that part ways."""
    root = x
    while abs(root * root - x) > 1e-4:
        root -= (root * root - x) / (2 * root)
    return (
        x * y + y * y * x - x * x,
        np.exp(x) * np.sin(y) + np.log(x) * y,
        x**y + np.arctan2(x, y) if x > y else np.tanh(x) * y - x,
        root,
    )


def inputs(dtype, length=LENGTH):
    return np.random.default_rng(1).uniform(0.5, 3.0, (2, length)).astype(dtype)


@tg.kernel
def tabulate(out, x, y, start, stop):
    for i in tg.parallel(range(start, stop)):
        out[:, i] = formulas(x[i], y[(i + 1) % len(y)])


def table(x, y, edges):
    out = np.zeros((4, len(x)), x.dtype)
    for start, stop in itertools.pairwise(edges):
        tabulate(out, x, y, start, stop)
    return out


@REALS
def test_whole_vectors_tails_wraps_and_strides(compiled_device, dtype):
    x, y = inputs(dtype)
    whole = table(x, y, [0, LENGTH])
    exact = [formulas(*pair) for pair in zip(x, np.roll(y, -1), strict=True)]
    np.testing.assert_allclose(whole.T, exact, rtol=1e-4, atol=1e-4)
    assert table(x, y, [*range(0, 48, 3), 49, LENGTH]).tobytes() == whole.tobytes()
    rolled = table(np.roll(x, 500), np.roll(y, 500), [0, LENGTH])
    assert rolled.tobytes() == np.roll(whole, 500, axis=1).tobytes()
    assert table(np.repeat(x, 2)[::2], y, [0, LENGTH]).tobytes() == whole.tobytes()


def summarise(out, x, y, count):
    total = dot = 0.0
    for i in tg.parallel(len(x)):
        # With a `count` past the end the index cannot be proved, though it never goes there.
        j = count if x[i] < 0 else i
        values = formulas(x[i], y[j])
        out[:, i] = values
        total += sum(values)
        dot += x[i] * y[j]
    return total, dot


@pytest.mark.slow_on_pocl
@REALS
def test_checked_proved_and_unchecked_variants(compiled_device, dtype):
    x, y = inputs(dtype, 40_009)  # enough for several chunks or groups
    checked, unchecked = tg.kernel(summarise), tg.kernel(summarise, checked=False)
    answers = set()
    for kernel, count, has_checks in [
        (checked, 0, False),
        (checked, len(y), True),
        (unchecked, len(y), False),
    ]:
        out = np.zeros((4, len(x)), dtype)
        assert ("checks that" in kernel.explain(out, x, y, count)) == has_checks
        total, dot = kernel(out, x, y, count)
        assert dot == pytest.approx(x.astype(float) @ y, rel=1e-4)
        answers.add((total.tobytes(), dot.tobytes(), out.tobytes()))
    assert len(answers) == 1


def test_a_sum_over_tiles_is_grouped_alike_with_and_without_checks():
    def flip(out, a, weights, kinds):
        total = 0.0
        for i, j in tg.parallel(*out.shape):
            total += weights[kinds[j]] * out[i, j]
            out[i, j] = a[j, i]
        return total

    out, a = np.random.default_rng(0).random((2, 600, 600))
    rest = a, a[0, :5], np.arange(600) % 5
    twins = [tg.kernel(flip, checked=checked) for checked in (True, False)]
    assert all("in tiles of" in kernel.explain(out, *rest) for kernel in twins)
    assert len({kernel(out.copy(), *rest) for kernel in twins}) == 1
