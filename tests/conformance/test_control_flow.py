"""Branches and loops that neighbouring iterations take differently, and exceptions."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import ODD, check, check_elementwise, whole_numbers

pytestmark = pytest.mark.usefixtures("device")


def collatz_steps(n):
    steps = 0
    while n > 1:
        n = 3 * n + 1 if n % 2 else n // 2
        steps += 1
    return steps


def least_factor(n):
    for d in range(2, n):
        if d * d > n:
            break
        if n % d == 0:
            return d
    return n


def sum_skipping(n):
    total = 0
    for k in range(n, -3, -2):
        if k % 3 == 0:
            continue
        for m in range(k % 5):
            if m == 3:
                break
            if (k + m) % 2:
                continue
            total += k * m
        if total > 500:
            break
    return total


def find_pair(n):
    for p in range(1, 12):
        q = p
        while True:
            if p * q == n:
                return p * 100 + q
            if p * q > n:
                break
            q += 1
    return -1


def with_else(n):
    for k in range(n % 7):
        if k == 4:
            result = -k
            break
    else:
        result = n
    while n > 100:
        n -= 9
        if n % 5 == 0:
            break
    else:
        result += 1000
    return result


def index_after_loop(n):
    k = -1
    stop = n % 6
    for k in range(0, stop, n % 2 + 1):
        stop += 1
        k *= 10
    return k + stop


def fibonacci(n):
    a, b = 0, 1
    for _ in range(n % 40):
        a, b = b, a + b
    return a


def grade(n):
    if n < 10:
        return 0
    elif n < 50:
        if n % 2:
            return 1
    elif (rest := n % 7) > 3:
        return rest
    else:
        pass
    return 2 if 60 <= n < 90 or n in (11, 12, 100) else 3


def test_loops_and_returns_that_diverge():
    def each(n):
        return (
            collatz_steps(n), least_factor(n), sum_skipping(n), find_pair(n), with_else(n),
            index_after_loop(int(n)), fibonacci(n), grade(n),
        )  # fmt: skip

    check_elementwise(each, np.arange(ODD), to=np.int64)


@pytest.mark.slow_on_pocl
def test_mandelbrot():
    @tg.kernel
    def mandelbrot(counts, limit):
        for row, column in tg.parallel(*counts.shape):
            c, z = complex(column / 8 - 2, row / 8 - 1), 0j
            for count in range(limit):
                if z.real**2 + z.imag**2 > 4:
                    break
                z = z * z + c
            counts[row, column] = count

    check(mandelbrot, np.zeros((17, 21), np.uint8), 4)


def test_a_guarded_access_never_happens():
    @tg.kernel
    def guarded(out, a, far):
        n = len(a)
        for i in tg.parallel(out.shape[1]):
            out[0, i] = i < n and a[i] > 0
            out[1, i] = i >= n or a[i] > 0
            out[2, i] = a[far[i]] if far[i] < n else -1
            out[3, i] = 0 <= i - 5 < n > a[i - 5] + n
            k = i
            while k < n and a[k] < 5:
                k += 1
            out[4, i] = k
            if i >= n:
                continue
            out[5, i] = a[i]

    far = np.where(np.arange(ODD) % 3, 2**40, 7)
    for n in 0, 50:
        check(guarded, np.zeros((6, ODD)), whole_numbers(n), far)


def test_ranges_of_every_kind():
    @tg.kernel
    def visit(seen, start, stop, step):
        for i, j, k in tg.parallel(2, range(start, stop, step), range(stop, start, -step)):
            seen[i, j, k] += 1 + i

    for bounds in (0, 19, 1), (3, 18, 4), (18, 2, -3), (5, 5, 1), (9, 3, 1):
        check(visit, np.zeros((2, 20, 20), np.int32), *bounds)


def test_a_loop_over_four_axes_with_a_short_last_one():
    @tg.kernel
    def number(a):
        for i, j, k, m in tg.parallel(*a.shape):
            a[i, j, k, m] = ((i * 10 + j) * 10 + k) * 10 + m

    for shape in (3, 4, 5, 2), (7, 1, 3, 1):
        check(number, np.zeros(shape, np.int32))


@pytest.mark.slow_on_pocl
def test_serial_code_and_loops_run_in_order():
    @tg.kernel
    def phases(a, b, total, skip):
        for k in range(1, len(a)):
            a[k] += a[k - 1]
        shift = a[-1]
        for i in tg.parallel(len(a)):
            b[i] = a[len(a) - 1 - i] + shift
        if skip:
            return -1.0
        s = b[0]
        b[0] = 0
        if shift > 0:
            for i in tg.parallel(int(shift) % len(a)):
                s += b[i]
        total[()] = s
        for i in tg.parallel(len(a)):
            a[i] = b[i] - total[()]
        return s

    for skip, low in (False, 0), (True, 0), (False, -30):
        check(phases, whole_numbers(ODD, low=low), np.zeros(ODD), np.zeros(()), skip)


class UnphysicalError(Exception):
    pass


def pressure(x):
    if x == 1:
        raise ValueError("text")
    if x == 2:
        raise UnphysicalError("negative pressure")
    if x == 3:
        raise NotImplementedError
    return x


@tg.kernel
def validate(out, a):
    assert a[0] == 0, "in serial code"
    for i in tg.parallel(len(a)):
        assert a[i] != 4, "four"
        assert a[i] != 5
        out[i] = pressure(a[i])


@pytest.mark.parametrize(
    ("position", "value", "error", "message"),
    [
        (900, 1, ValueError, "text"),
        (900, 2, UnphysicalError, "negative pressure"),
        (999, 3, NotImplementedError, None),
        (900, 4, AssertionError, "four"),
        (1, 5, AssertionError, None),
        (0, 1, AssertionError, "in serial code"),
    ],
)
def test_the_caller_gets_the_exception(position, value, error, message):
    out, a = np.ones(1000), np.zeros(1000)
    with pytest.raises(error, match=message):
        validate(out, np.where(np.arange(1000) == position, value, a))
    validate(out, a)
    assert not out.any()


def test_an_error_ends_a_loop_that_only_the_error_would_end():
    @tg.kernel
    def search(out, a):
        for i in tg.parallel(len(out)):
            k = i
            while a[k] == 0:
                k += 1
            out[i] = k

    with pytest.raises(IndexError):
        search(np.zeros(ODD), np.zeros(ODD))


def test_a_variable_that_is_unset_on_the_path_taken():
    @tg.kernel
    def partial(out, a):
        for i in tg.parallel(len(a)):
            if a[i] > 0:
                x = a[i]
            out[i] = x

    check(partial, np.zeros(ODD), np.ones(ODD))
    with pytest.raises(UnboundLocalError, match="x"):
        partial(np.zeros(ODD), np.where(np.arange(ODD) == 70, 0.0, 1.0))


def test_print_formats_as_python_does(capsys):
    @tg.kernel
    def report(a, single):
        print("start", len(a), True, None, sep="|")
        for i in tg.parallel(len(a)):
            if i % 9 == 0:
                print(i, a[i], single[i], a[i] > 0.5, complex(i, -1), np.uint8(i))
                print(f"a[{i:3d}] = {a[i]:.3e}, 100% {{γ}} {i * 0.1}")
        print("end", end="!\n")

    a = np.linspace(0, 1, 30)
    report.py_func(a, a.astype(np.float32))
    expected = capsys.readouterr().out.splitlines()
    report(a, a.astype(np.float32))
    lines = capsys.readouterr().out.splitlines()
    assert sorted(lines) == sorted(expected)
    assert (lines[0], lines[-1]) == (expected[0], expected[-1])


def noted(log, i):
    log[i] += 1
    return False


@pytest.mark.slow_on_pocl
def test_a_loop_that_never_turns_still_runs_its_test():
    @tg.kernel
    def note(log):
        for i in tg.parallel(len(log)):
            while noted(log, i):
                log[i] = 99

    check(note, np.zeros(ODD))


@pytest.mark.parametrize("guarded", [False, True])
def test_an_error_that_a_loops_test_always_raises(guarded):
    @tg.kernel
    def divide(a):
        for i in tg.parallel(len(a)):
            turns = 0
            while (not guarded or turns < 4) and a[i] % 0 == 1:
                turns += 1
            a[i] = turns

    with pytest.raises(ZeroDivisionError):
        divide(np.ones(3, np.int64))


def euclid(x, y):
    while True:
        if y == 0:
            return x
        x, y = y, x % y


def position(a, wanted):
    count = 0
    for i in range(len(a)):
        if a[i] == wanted:
            return count, (count, i)
        count += 1
    return -1, (-1, -1)


def previous_term(n):
    x, y = 0, 1
    for _ in range(n):
        before = x
        x, y = y, x + y
    return before


def first_long_vector(a):
    v = np.ones(2)
    for i in range(len(a)):
        if v[0] > 40:
            return v
        v = v + a[i]
    return -v


def first_large_row(a):
    row = a[0]
    for i in range(1, len(a)):
        if row[0] > 40:
            return row[:]
        row = a[i]
    return row


@pytest.mark.slow_on_pocl
def test_a_carried_variable_that_leaves_its_loop_unchanged():
    @tg.kernel
    def leave(a, x, y):
        vectors = first_long_vector(a[:, 1]), first_large_row(a)
        return euclid(x, y), position(a[:, 0], 50), previous_term(y), vectors

    results = check(leave, np.arange(200.0).reshape(100, 2), 84, 36)
    assert results[:3] == (12, (25, (25, 25)), 9227465)


def test_euclid_in_every_lane():
    x, y = whole_numbers((2, ODD), np.int64, 0, 1000)
    check_elementwise(lambda x, y: (euclid(x, y),), x, y, oracle=lambda x, y: (np.gcd(x, y),))


def factors(n):
    """With no factors it comes to its end, and so gives None."""
    for d in range(2, n):
        if n % d == 0:
            return d, n // d


def last_square(n):
    found = None
    for k in range(n % 5):
        if k != 1:
            found = k, 0.5 * k * k
    return found


def test_a_tuple_may_be_none_on_some_paths():
    def each(n):
        pair = factors(n)
        square = last_square(n)
        either = None if n % 3 == 0 else pair
        if (halves := (n, n / 2) if n % 2 else None) is None:
            halves = 0, 0.25
        return (
            -1 if pair is None else pair[1],
            sum(square) if square is not None else -1,
            either is None,
            halves[1],
        )

    check_elementwise(each, np.arange(ODD))


def test_a_tuple_that_is_none_cannot_be_used():
    @tg.kernel
    def factorise(n):
        return factors(n)[0]

    assert factorise(15) == 3
    with pytest.raises(TypeError, match="not subscriptable|was None"):
        factorise(13)
