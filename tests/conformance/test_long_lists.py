"""Lists whose lengths are known only as the kernel runs."""

import math

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import ODD, cases_of, whole_numbers

X = whole_numbers(ODD)


def history(x, n):
    energies, states = [0], [x]
    for _ in range(n):
        x = np.roll(x, 1) + states[-1]
        states.append(x)
        energies.append(energies[-1] + x.sum())
    return np.array(energies), np.vstack(states), np.concatenate(states[1::2]), len(states)


def peaks(x, n):
    found = []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1]:
            found.append((i, x[i]))
    few = [j for j in range(4) if j < n]
    if n not in few and x[n] > 0:
        few.append(n)
    return found, np.array(found), found[-1][0] if found else -1, few, x[n] in x


def collatz(x, n):
    path = [27 * n]
    while path[-1] != 1:
        if len(path) > 15 * n:
            return path, -1, 0, x[:3]
        path += [3 * path[-1] + 1 if path[-1] % 2 else path[-1] // 2]
    return path, max(path), sum(path), x[:3] * len(path)


def pairs(x, n):
    gaps = []
    for i in range(len(x)):
        for j in range(i):
            if abs(x[i] - x[j]) < n:
                gaps.extend([x[i] - x[j], 0.5])
    return np.histogram(gaps, 4)[0], np.mean(gaps), np.asarray(gaps)


def comprehended(x, n):
    lags = np.array([x[k:] @ x[: len(x) - k] for k in range(n)])
    large = [v * i for i, v in enumerate(x) if v > 3 for _ in range(2)]
    powers = np.stack([x**k for k in range(n)], axis=-1)
    return lags, large, powers, sum(v * v for v in x), any(v > 8 for v in x)


def joined(x, n):
    both = list(x) + [k + 0.5 for k in range(n)]
    rows = [x[k : k + 100] for k in range(n)]
    return both * 2, np.hstack(rows), np.column_stack(rows), sum(rows), math.prod(both[-3:])


def in_each_iteration(x, n):
    out = np.zeros(len(x))
    for i in tg.parallel(len(x)):
        near = []
        for j in range(len(x)):
            if abs(x[j] - x[i]) < n:
                near.append(x[j])
        out[i] = np.mean(near) + near[-1]
    return (out,)


def tables(x, n):
    sums = [0] * len(x)
    for i in range(1, len(x)):
        sums[i] = sums[i - 1] + x[i]
    early = sums[:3]
    sums[-1] = 0
    sums[0] = 5
    grid = [[x[i] * j for j in range(n)] for i in range(len(x))]
    return sums, early, np.array(grid), grid, grid[3] + grid[4], np.outer(x, x).tolist()


def steps_of_a_point(x, n):
    point, path = np.array([1.0, 0.0]), []
    for _ in range(100):
        point += np.array([point[1], -1.0])
        path.append(point.copy())
    return np.array(path), path[n]


@pytest.mark.slow_on_pocl(but={"function": [history]})
@pytest.mark.parametrize(
    "function",
    cases_of(
        {
            "list": [
                *(history, steps_of_a_point, peaks, pairs),
                *(collatz, joined, comprehended, in_each_iteration, tables),
            ]
        },
        quick_every=2,
    ),
)
def test_they_equal_pythons(device, function):
    kernel = tg.kernel(function)
    for n in (5, 2):
        for actual, expected in zip(kernel(X, n), function(X, n), strict=True):
            assert isinstance(actual, list) == isinstance(expected, list)
            assert np.asarray(actual).dtype == np.asarray(expected).dtype
            np.testing.assert_allclose(actual, expected, rtol=1e-13, strict=True)


def changed_afterwards(x, n):
    states = []
    for _ in range(n):
        x += 1
        states.append(x)
    return np.array(states)


def changed_in_the_next_turn(x, n):
    states, u = [], x * 2
    for k in range(n):
        u[0] += 1
        states.append(u)
        if k == 3:
            u = u + 1
    return np.array(states)


def changed_through_the_list(x, n):
    states = [x * 2 for _ in range(n)]
    states[0][0] = 1


def unlike(x, n):
    items = [1.0]
    for _ in range(n):
        items.append(x)
    return len(items)


@pytest.mark.parametrize(
    ("function", "problem"),
    [
        (changed_afterwards, "may or may not see this write"),
        (changed_in_the_next_turn, "may or may not see this write"),
        (changed_through_the_list, "read-only"),
        (unlike, "must be alike"),
    ],
)
def test_what_a_copy_would_get_wrong_is_refused(function, problem):
    with pytest.raises(tg.CompileError, match=problem):
        tg.kernel(function)(X.copy(), 5)


def test_arrays_of_different_lengths_are_an_error():
    @tg.kernel
    def ragged(x, n):
        return np.concatenate([x[:k] for k in range(n)])

    with pytest.raises(ValueError, match="must have one shape"):
        ragged(X, 5)


def test_a_message_shows_the_shape_of_a_large_array():
    @tg.kernel
    def positive(x):
        if (x < 0).any():
            raise ValueError(f"{x[:2]} starts {x}")

    with pytest.raises(ValueError, match=r"\[.*\] starts <an array of shape \(131,\)>"):
        positive(X)


def test_a_launch_that_starts_again_for_more_room_prints_once(compiled_device, capsys):
    @tg.kernel
    def halvings(x):
        print("from", x)
        values = [x]
        while values[-1] > 1:
            values.append(values[-1] * 0.999)
        return len(values)

    assert halvings(100.0) == 4604
    assert capsys.readouterr().out == "from 100.0\n"
