"""float16 against NumPy: bit for bit, and for every value where that is cheap."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import ODD, check, scheduled, whole_numbers

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

EVERY = np.arange(2**16, dtype=np.uint16).view(np.float16)
SIZES = [0, 6e-8, 6e-5, 6.104e-5, 0.1, 0.5, 1, 2.5, 3, 2047, 2048, 65504, np.inf, np.nan]
EDGES = np.array([*SIZES, *np.negative(SIZES)], np.float16)


def assert_same_bits(actual, expected, where=""):
    """Any NaN does for another."""
    assert actual.dtype == expected.dtype, where
    if actual.dtype.kind == "f":
        bits = f"u{actual.itemsize}"
        actual, expected = (np.where(x != x, np.nan, x).view(bits) for x in (actual, expected))
    np.testing.assert_array_equal(actual, expected, where)


def each(out, function, operands):
    for i in tg.parallel(out.shape[1]):
        for k, value in enumerate(function(*[operand[i] for operand in operands])):
            out[k, i] = value


each_kernel = tg.kernel(each)


def results(function, *operands, to=np.float16):
    """Pairs of what a kernel gives for each element, and what NumPy gives for the whole arrays."""
    expected = np.array(function(*operands), to)
    actual = np.zeros_like(expected)
    each_kernel(actual, function, operands)
    return zip(actual, expected, strict=True)


def check_bits(function, *operands, to=np.float16):
    for k, pair in enumerate(results(function, *operands, to=to)):
        assert_same_bits(*pair, f"result {k}")


def pairs():
    """Every value with another at random and with a near one, and all pairs of edges."""
    rng = np.random.default_rng(0)
    near = (EVERY.view(np.uint16) + rng.integers(0, 3000, 2**16, np.uint16)).view(np.float16)
    x, y = np.meshgrid(EDGES, EDGES)
    left = np.concatenate([EVERY, EVERY, x.ravel()])
    return left, np.concatenate([rng.permutation(EVERY), near, y.ravel()])


def around_every_tie(dtype):
    finite = EVERY[:0x7C00].astype(dtype)
    ties = (finite + np.append(finite[1:], dtype(65536))) / 2
    far = np.array([np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal, np.inf, np.nan], dtype)
    sizes = np.concatenate([finite, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), far])
    return np.concatenate([sizes, -sizes])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_value_widens_exactly_and_every_tie_rounds_once(compiled_device, dtype):
    check_bits(lambda x: (x,), EVERY, to=dtype)
    check_bits(lambda x: (x,), around_every_tie(dtype))


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_integers_convert_both_ways(compiled_device):
    whole = np.concatenate([np.arange(-70000, 70000), [2**24 + 1, 2**63 - 1, -(2**63)]])
    check_bits(lambda n: (n, n.astype(np.int8), n.astype(np.uint16), n.astype(np.uint64)), whole)
    check_bits(lambda x: (x.astype(np.int32), x != 0), EVERY[np.isfinite(EVERY)], to=np.int32)


def test_arithmetic_rounds_after_each_operation(compiled_device):
    def operators(x, y):
        return (
            x + y, x - y, x * y, x / y, x * y + x, y - x * x, (x + y) - y, x % y, x // y, -x,
            abs(x), x**2, x**-1, x / 3, x * 0.1, x + 2049, x / 2.0**-24, x / 32768, x * 70000,
            np.sqrt(x), np.floor(x), np.ceil(x), np.trunc(x), np.rint(x), np.copysign(x, y),
            np.fmod(x, y), np.sign(x) + 0, np.minimum(x, y) + 0, np.fmax(x, y) + 0, x < y, x <= y,
            x == y, x != y, x == 0.1, np.isnan(x), np.isinf(x), np.isfinite(x), np.signbit(x),
            np.signbit(-x), np.nextafter(x, y) + 0, np.degrees(x), np.radians(x), np.modf(x)[0],
        )  # fmt: skip

    check_bits(operators, *pairs())


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_functions_are_within_one_place(compiled_device):
    def functions(x, y):
        return (
            np.exp(x), np.expm1(x), np.log(x), np.log1p(x), np.sin(x), np.tan(x), np.arcsin(x),
            np.tanh(x), np.cbrt(x), np.arctan2(x, y), np.hypot(x, y), x**y, x**3, x**-2,
            np.logaddexp(x, y),
        )  # fmt: skip

    for k, (actual, expected) in enumerate(results(functions, *pairs())):
        np.testing.assert_allclose(actual, expected, 2**-10, 2**-24, err_msg=f"result {k}")
        assert np.mean((actual != expected) & (expected == expected)) < 0.002, k


def test_promotion_is_numpys(device):
    @tg.kernel
    def mix(a, half, python, i8, i16, single):
        x = a[1]
        return (
            x * half, x * python, x + 1, x * i8, x * i16, x * single, x * True, x * 1j, x / len(a),
            np.sqrt(i8), np.float16(python), np.float16(1 + 2.0**-11 + 2.0**-30), float(x) * python,
            a * i8, a * i16, a + python, half.view(np.int16), int(half),
        )  # fmt: skip

    a = np.array([1, 0.3, 700], np.float16)
    args = a, np.float16(3.3), 1 + 2**-11 + 2**-30, np.int8(77), np.int16(77), np.float32(0.7)
    for actual, expected in zip(mix(*args), mix.py_func(*args), strict=True):
        assert type(actual) is type(expected)
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_a_literal_that_meets_a_float16_keeps_its_digits(device):
    @tg.kernel
    def choose(out, a):
        for i in tg.parallel(len(a)):
            large = 1e6 if i % 2 else 5001.0
            out[0, i], out[1, i] = 0.1 if i % 3 else a[i], large if i % 3 else a[i]
            out[2, i] = max(a[i], 1.1)

    check(choose, np.zeros((3, ODD)), whole_numbers(ODD, np.float16))


def test_a_value_beyond_an_integer_raises(device):
    @tg.kernel
    def truncated(x):
        return int(x)

    assert truncated(np.float16(-65504)) == -65504
    with pytest.raises(OverflowError):
        truncated(np.float16(np.inf))
    with pytest.raises(ValueError, match="NaN"):
        truncated(np.float16(np.nan))


def test_tables_private_arrays_and_printing(device, capsys):
    @tg.kernel
    def look_up(out, index):
        for i in tg.parallel(len(out)):
            own = np.zeros(4, np.float16)
            own[index[i] % 4] = EDGES[index[i]]
            out[i] = own[1] if i % 2 else own[2]
        print(out[1], f"{out[2]:.2e}")

    check(look_up, np.zeros(len(EDGES), np.float16), np.arange(len(EDGES)))
    assert capsys.readouterr().out == "6e-08 6.00e-05\n" * 2


@pytest.mark.slow_on_pocl
def test_reductions_accumulate_in_float32(device):
    @tg.kernel
    def totals(a, near_one):
        return a.sum(), a.mean(), a.max(), a @ a, np.vdot(a, a), near_one.prod(), a[:3].sum()

    a = np.ones(70_000, np.float16) / 2
    a[:3] = 128, 2**-4, 2**-4
    near_one = np.float16([1024, 1024, 2**-10, 2**-10])
    assert {type(each) for each in check(totals, a, near_one)} == {np.float16}


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_sums_of_parallel_loops_do_not_stall(compiled_device):
    @tg.kernel
    def count(out, columns, a):
        total = 0.0
        for i in tg.parallel(len(a)):
            for j in range(a.shape[1]):
                if a[i, j] > 0:
                    total += a[i, j]
                columns[j] += a[i, j]
            out[0] += a[i, 0]
        return total

    out, columns = np.zeros(1, np.float16), np.zeros(3, np.float16)
    total = count(out, columns, np.ones((16_000, 3), np.float16))
    assert type(total) is np.float16
    assert (total, *out, *columns) == (48_000, 16_000, 16_000, 16_000, 16_000)


@pytest.mark.slow(but={"device": ["debug", "cpu"]})
def test_a_reduction_is_rounded_once_however_it_is_spelled(device):
    @tg.kernel
    def totals(a):
        up, down, product, nested = np.float16(2048), np.float16(-2048), np.float16(1), 0.0
        for i in tg.parallel(len(a)):
            up += a[i]
            down = down - a[i] - a[i]
            product = (1024.0 if i < 2 else 1 / 1024 if i < 4 else a[i]) * product
            own = np.float16(2048)
            for j in range(4):
                own += a[j]
            nested += own - 2048
        return up, down, product, nested

    assert totals(np.ones(6, np.float16)) == (2054, -2060, 1, 0)


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_range_loops_and_running_sums_round_at_each_step(compiled_device):
    @tg.kernel
    def in_order(out, a):
        total = np.float16(0)
        for i in range(len(a)):
            total += a[i]
        for i in range(len(a)):
            out[i % 2] += a[i]
        for i in range(len(a)):
            out[2] += a[i]
        return total, np.cumsum(a)

    a = np.random.default_rng(1).random(300_000).astype(np.float16)
    total, _ = check(in_order, np.zeros(3, np.float16), a)
    assert total == 2048


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_a_product_in_plain_loops_keeps_its_order_in_tiles(compiled_device):
    @tg.kernel
    def multiply(c, a, b):
        for i, j in tg.parallel(*c.shape):
            total = np.float16(0)
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            c[i, j] = total

    a, b = np.random.default_rng(2).normal(size=(2, 260, 260)).astype(np.float16)
    multiply(c := np.zeros_like(a), a, b)
    assert_same_bits(c, sum(a[:, k, None] * b[k] for k in range(len(b))))


def test_atomics_leave_their_neighbours_alone(device):
    @tg.kernel
    def update(a, x):
        for i in tg.parallel(len(x)):
            tg.atomic.add(a, 1 + i % 2, x[i])
            tg.atomic.max(a, 3, x[i])
            tg.atomic.min(a, 4, x[i])
            tg.atomic.sub(a, 5, np.float16(6e-8))
            tg.atomic.exchange(a, 6, 7)
            tg.atomic.cas(a, 7, 0, -3)

    check(update, np.zeros(9, np.float16), whole_numbers(ODD, np.float16))


def test_local_memory_and_collectives(device):
    @tg.kernel
    def share(out, a):
        t, own = tg.local_id(0), tg.local_array(65, np.float16)
        own[t], own[64] = a[t], 0
        tg.barrier()
        tg.atomic.add(own, 64, t % 3)
        tg.barrier()
        out[0, t], out[1, t] = own[63 - t], own[64]
        out[2, t], out[3, t] = tg.group.sum(a[t]), tg.group.scan(a[t])
        out[4, t], out[5, t] = tg.group.min(a[t]), tg.group.broadcast(a[t], 5)
        out[6, t] = tg.subgroup.shuffle(a[t], t % 32 ^ 1)

    a, out = np.ones(64, np.float16), np.zeros((7, 64), np.float16)
    a[0], a[5] = 2048, -3
    share[1, 64](out, a)
    running = np.cumsum(a, dtype=np.float32)
    expected = a[::-1], 63, running[-1], running, -3, -3, a[np.arange(64) ^ 1]
    assert_same_bits(out, np.array(np.broadcast_arrays(*expected), np.float16))


@pytest.mark.parametrize("width", [ODD, 128])
def test_runs_of_neighbours(compiled_device, width):
    def update(y, x, scale):
        total = np.float32(0)
        for i, j in tg.parallel(*y.shape):
            y[i, j] += scale * x[i, j + 1]
            total += y[i, j]
        return total

    y, x = whole_numbers((5, width), np.float16), whole_numbers((5, width + 8), np.float16, seed=1)
    kernel = scheduled(update, run=8)
    check(kernel, y, x, 0.5)
    assert ("runs of 8" in kernel.explain(y, x, 0.5)) == (compiled_device not in ("cpu", "sim"))


@pytest.mark.slow(but={"compiled_device": ["cpu"]})
def test_long_streams(compiled_device):
    @tg.kernel
    def axpy(y, a, x, wide):
        y += a * x
        wide[:] = y
        return x.sum()

    x, y = (whole_numbers(2**18 + 5, np.float16, seed=seed) for seed in (0, 1))
    check(axpy, y, 0.1, x, np.zeros(len(x), np.float32))
