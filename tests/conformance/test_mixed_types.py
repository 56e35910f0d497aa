"""No value is lost to a type: where paths meet, and where a Python int would pass 64 bits."""

import math

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import ODD, assert_mentions, check, check_elementwise, line_of

FLAGS = np.arange(ODD) % 3 == 0


def elapsed(t):
    return (t + 1.0) - t


def meetings(flag, x, t):
    """A Python number meets an element in every way that paths can."""
    assigned = carried = t
    if flag:
        assigned = x
    for _ in range(int(flag)):
        carried = x
    chosen, looked_up = x if flag else t, (t, x)[int(flag)]
    return assigned, carried, chosen, looked_up, max(x, t), min(t, x), (flag and x) or t


def check_meetings(then, x, t):
    @tg.kernel
    def apply(table, flags, x, t):
        for i in tg.parallel(len(x)):
            for k, value in enumerate(meetings(flags[i], x[i], t)):
                table[k, i] = then(value)

    check(apply, np.zeros((7, ODD)), FLAGS, x, t)


@pytest.mark.slow_on_pocl
@pytest.mark.usefixtures("device")
class TestWherePathsMeet:
    def test_a_python_float_is_not_rounded_to_float32(self):
        check_meetings(elapsed, np.arange(ODD, dtype=np.float32), 1.7e9 + 0.5)

    def test_nor_is_a_python_int(self):
        check_meetings(lambda n: n % 2, np.arange(ODD, dtype=np.float32), 2**24 + 1)

    def test_a_python_int_does_not_wrap_but_numpy_s_still_does(self):
        check_meetings(lambda n: (n - 120) * 3 // 2, np.arange(ODD, dtype=np.uint8), 100)

    def test_literals_that_the_other_type_would_harm(self):
        def results(flag, single, byte, word):
            tiny, huge, stamp = (single if flag else x for x in (2.0**-200, 1e300, 1.7e9))
            zero, large, unsigned = byte if flag else 0, byte if flag else 300, word if flag else 0
            clamped = min(max(single * 1e30, -1e10), 1e10 + 1)
            floats = (
                tiny != 0,
                tiny * 2.0**100,
                huge / 1e30,
                math.isinf(huge),
                elapsed(stamp),
                clamped,
            )
            return *floats, zero - 1, large, large + 255, large > 255, unsigned - 1, -zero

        whole = np.arange(ODD)
        operands = (whole.astype(type) for type in (np.float32, np.uint8, np.uint64))
        check_elementwise(results, FLAGS, *operands)

    def test_wide_integers_stay_exact(self):
        def results(flag, signed, unsigned):
            either, or_float = signed if flag else unsigned, signed if flag else 0.5
            return either % 16, either < 0, either // 2**40, or_float % 2

        signed = np.arange(ODD) - 2**62 - 1
        check_elementwise(results, FLAGS, signed, np.arange(ODD, dtype=np.uint64) + 2**63)

    def test_python_s_bools_add_up(self):
        def results(flag, x):
            found = True if flag else x > 5
            return (found + found,)

        check_elementwise(results, FLAGS, np.arange(ODD))

    @pytest.mark.parametrize("count", [0, 1, 40])
    def test_a_hash_that_starts_as_a_python_int(self, count):
        @tg.kernel
        def digest(data):
            h = 2166136261
            for word in data:
                h = ((h * 16777619) & 0xFFFFFFFF) ^ word
            h = h * 2246822507
            return h ^ h >> 13

        check(digest, np.arange(count, dtype=np.uint32))

    @pytest.mark.parametrize("first", [-1.0, 1.0])
    def test_a_clock_that_an_element_may_reset(self, first):
        @tg.kernel
        def clock(a):
            t = 0.0
            for i in range(len(a)):
                if a[i] > 0:
                    t = a[i]
                else:
                    t += 0.1
            return t

        a = np.full(1000, -1, np.float32)
        a[0] = first
        assert type(check(clock, a)) is (float if first < 0 else np.float32)

    def test_reductions_that_nothing_changes(self):
        @tg.kernel
        def totals(singles, octets, start):
            latest, least, total, count = start, 1e300, 0, 0
            for i in tg.parallel(len(singles)):
                if singles[i] > 0:
                    latest += singles[i]
                    least = min(least, singles[i])
                    total += octets[i]
                    count += octets[i]
                else:
                    count += 3
            return elapsed(latest), least, total - 1, count

        results = totals(np.zeros(ODD, np.float32), np.ones(ODD, np.uint8), 1.7e9)
        assert results == (1.0, 1e300, -1, 3 * ODD)

    def test_a_new_array_takes_a_type_for_every_path(self):
        @tg.kernel
        def pair(a, t):
            x = a[0] if len(a) else t
            return np.array([x, x + 1]), np.full(2, x), np.where(t > 0, x, 0.0) + 0

        check(pair, np.zeros(0, np.float32), 1.7e9 + 1)


@pytest.mark.parametrize("dialect", ["c", "cuda"])
def test_float32_with_literals_stays_float32(dialect):
    @tg.kernel
    def shade(out, a):
        total, least = 0.0, 1e30
        for i in tg.parallel(len(a)):
            sign = 1.0 if a[i] > 0 else -1.0
            x = max(a[i], 1e-12) if a[i] < 2 else sign
            y = 0.0
            for _ in range(100):
                y = 0.1 * y + min(max(x, -1e10), 1e10) * 0.5
            out[i] = np.sqrt(min(y, 1e20)) * 0.5 + 1
            total += y
            least = min(least, y)
        return total, least

    a = np.ones(ODD, np.float32)
    code = shade.source(dialect, a.copy(), a).partition("#line")[2]
    assert "f32" in code
    assert "f64" not in code
    assert list(map(type, shade(a.copy(), a))) == [np.float32, np.float32]


def cube(n):
    return 1.0 / n**3


def doubled_often(n):
    x = 1
    for _ in range(n):
        x += x
    return x


def sum_of_squares(n):
    total = 0
    for i in tg.parallel(n):
        total += i * i
    return total


def factorial(n):
    product = 1
    for i in tg.parallel(range(1, n + 1)):
        product *= i
    return product


def last_square(n):
    squares = np.zeros(1)
    for i in tg.parallel(range(n - ODD, n + 1)):
        squares[0] = max(squares[0], i * i)
    return squares[0]


@pytest.mark.slow_on_pocl(but={"last_good": [2**21 - 1, 62, 39]})
@pytest.mark.parametrize(
    ("function", "last_good"),
    [
        (cube, 2**21 - 1),
        (doubled_often, 62),
        (sum_of_squares, 3_024_617),
        (factorial, 20),
        (last_square, math.isqrt(2**63)),
        (lambda n: 1 << n, 62),
        (lambda n: 3**n, 39),
        (lambda n: -(2**62) - n, 2**62),
        (lambda n: -(-n - 1), 2**63 - 2),
        (lambda n: abs(-n - 1), 2**63 - 2),
        (lambda n: (-n - 1) // -1, 2**63 - 2),
        (lambda n: (n * 6) & -2, 2**63 // 6),
        (lambda n: (n * 6) % 1000, 2**63 // 6),
        (lambda n: (n * 6 >> 40) & 0xFFFFFFFF, 2**63 // 6),
        (lambda n: math.lcm(n, n - 1), 3037000500),
        (lambda n: len(range(-n, n)), 2**62 - 1),
        (lambda n: n == 2.0**53, 2**53 - 1),
    ],
)
@pytest.mark.usefixtures("compiled_device")
def test_a_python_int_is_right_until_it_raises(function, last_good):
    kernel = tg.kernel(function)
    assert kernel(last_good) == function(last_good)
    with pytest.raises(OverflowError):
        kernel(last_good + 1)


@pytest.mark.usefixtures("compiled_device")
def test_an_overflow_names_its_line_and_the_cure():
    with pytest.raises(OverflowError) as caught:
        tg.kernel(cube)(3_000_000)
    assert_mentions(caught, line_of(cube, "n**3"), "64 bits", "np.uint64")


@pytest.mark.slow_on_pocl
@pytest.mark.usefixtures("device")
def test_hashes_that_are_masked_afterwards():
    @tg.kernel
    def hashes(out, seed, shift, size):
        total = 0
        for i in tg.parallel(out.shape[1]):
            h = seed
            for turn in range(i % 5 + 1):
                h = (h * 6364136223846793005 + turn) ^ (h << 13)
            out[0, i] = h & 0x7FFFFFFFFFFFFFFF
            out[1, i] = h % 2**32
            out[2, i] = (h >> 33) & 0xFFFF
            out[3, i] = (h >> shift) & (size - 1)
            out[4, i] = -h % size
            out[5, i] = 3 ** (i + 50) & 0xFF
            total += h
        return total & 0xFFFF

    arguments = np.zeros((6, ODD), np.int64), 2**61 + 12345, 40, 1024
    check(hashes, *arguments)
    assert "overflow" not in hashes.explain(*arguments)


@pytest.mark.usefixtures("device")
def test_an_overflow_on_a_path_that_is_not_taken():
    def results(x):
        n = int(x)
        return n**5 if n < 1000 else -1, n < 1000 and n**6 > 100

    check_elementwise(results, 7 ** np.arange(20))


def test_ordinary_counting_keeps_no_check():
    @tg.kernel
    def count(out, a, step):
        pairs = 0
        for i in tg.parallel(range(1, len(a) - 1)):
            turns, x = 0, a[i - 1] + a[i + 1]
            while x < 1e6:
                x, turns = x * x + 2, turns + 1
            out[i] = 2 * turns + (step * len(a) + i)
            for j in range(i):
                if a[j] < a[i]:
                    pairs += 1
        return 2 * pairs

    a = np.arange(100.0)
    for step in (0, 7, 10**9):
        assert "no checks remain" in count.explain(a.copy(), a, step)
        assert count(a.copy(), a, step) == 2 * sum(range(99))
    with pytest.raises(OverflowError):
        count(a.copy(), a, 2**60)


def test_a_total_is_checked_across_devices():
    with tg.on("sim+sim", shares=(1, 1)):
        kernel = tg.kernel(sum_of_squares)
        assert kernel(3_024_617) == sum_of_squares(3_024_617)
        with pytest.raises(OverflowError):
            kernel(3_024_618)


def test_a_masked_product_of_constants_that_wraps_to_zero():
    assert tg.kernel(lambda i: (2**46 * i * 2**25 + 1) & 0xFFFF)(3) == 1


def test_a_large_literal_keeps_digits_that_float32_lacks():
    @tg.kernel
    def elapsed(a, start):
        now = a[0] if a[0] > 0 else 1700000001.0
        return now - start

    assert elapsed(np.zeros(1, np.float32), 1700000000.0) == 1


def test_a_function_of_a_float_argument_on_one_path_leaves_the_rest_float32():
    @tg.kernel
    def ratio(a, floor):
        return np.sqrt(max(a[0], floor)) / a[1]

    a = np.array([4, 8], np.float32)
    results = ratio(a, 1.0), ratio(a, 16.0)
    assert results == (0.25, 0.5)
    assert {type(result) for result in results} == {np.float32}


def test_a_float_takes_the_extreme_of_ints_as_a_reduction(device):
    @tg.kernel
    def extremes(out, n):
        lowest = 0.5
        for i in tg.parallel(len(out)):
            highest = 0.5
            for j in tg.parallel(n):
                highest = max(highest, i + j)
            out[i], lowest = highest, min(-i, lowest)
        return lowest

    check(extremes, np.zeros(ODD), 7)


def test_max_and_min_tell_an_int_from_the_float_that_it_rounds_to(device):
    @tg.kernel
    def winners(n, x):
        return int(max(n, x) - 2**62), int(max(x, n) - 2**62), int(min(n, x)), int(min(x, n))

    for n, x in (2**53 + 1, 2.0**53), (2**60 - 1, 2.0**60), (2**63 - 1, 2.0**63), (3, 3.0):
        assert winners(n, x) == winners.py_func(n, x)
