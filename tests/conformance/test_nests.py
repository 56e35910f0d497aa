"""Loop nests in any order, with or without `tg.parallel`, under each way to give out the lanes."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import check, scheduled, whole_numbers


def arrays(*shapes):
    return [whole_numbers(shape, np.float64, seed=n) for n, shape in enumerate(shapes)]


def check_and_explain(kernel, *args):
    check(kernel, *args)
    return kernel.explain(*args)


def product_kij(c, a, b):
    for k in range(a.shape[1]):
        for i in range(a.shape[0]):
            for j in range(b.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


def product_with_clearing(c, a, b):
    for i in tg.parallel(len(c)):
        for j in range(c.shape[1]):
            c[i, j] = 0
        for k in range(a.shape[1]):
            scale = a[i, k]
            for j in range(c.shape[1]):
                c[i, j] += scale * b[k, j]


def product_of_updates(c, a, b):
    for k, j, i in tg.parallel(a.shape[1], c.shape[1], len(c)):
        c[i, j] += a[i, k] * b[k, j]


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("function", [product_kij, product_with_clearing, product_of_updates])
def test_every_order_of_a_product_gets_both_axes_in_parallel(compiled_device, function):
    said = check_and_explain(tg.kernel(function), *arrays((19, 35), (19, 17), (17, 35)))
    assert "over 19 x 35" in said or "tile" in said


@pytest.mark.slow_on_pocl
def test_the_lanes_follow_the_layout(compiled_device):
    @tg.kernel
    def differences(out, u):
        for i in range(1, u.shape[0]):
            for j in range(1, u.shape[1]):
                out[i, j] = u[i - 1, j] - u[i, j - 1]

    out, u = arrays((20, 30), (20, 30))
    assert "over 19 x 29" in check_and_explain(differences, out, u)
    assert "over 29 x 19" in check_and_explain(differences, *map(np.asfortranarray, (out, u)))


def centre_rows(out, tops, a):
    whole = 0.0
    for i in tg.parallel(len(a)):
        top, count = a[i, 0], 0
        for j in range(a.shape[1]):
            top = max(top, a[i, j])
            count += a[i, j] > 0
        tops[i] += top
        if count > 3:
            for j in range(a.shape[1]):
                out[i, j] = a[i, j] - tops[i]
            for j in tg.parallel(a.shape[1] - 1):
                whole += out[i, j + 1] * out[i, j]
    return whole


@pytest.mark.parametrize(("team", "abreast"), [(4, False), (64, False), (8, True)])
def test_a_team_shares_rows_and_hands_on_what_it_writes(compiled_device, team, abreast):
    out, tops, a = arrays((11, 75), 11, (11, 75))
    a[3] = -1
    kernel = scheduled(centre_rows, teams=True, team=team, abreast=abreast)
    said = check_and_explain(kernel, out, tops, a)
    assert "share the inner loops" in said or not tg.devices(current=True)[0].is_gpu


def row_and_column_sums(rows, columns, a):
    for i, j in tg.parallel(*a.shape):
        rows[i] += a[i, j]
        columns[j] += a[i, j]


@pytest.mark.slow_on_pocl
@pytest.mark.parametrize("teams", [False, True])
def test_updates_of_one_element_are_summed_in_pieces(compiled_device, teams):
    kernel = scheduled(row_and_column_sums, split=True, teams=teams)
    assert "pieces" in check_and_explain(kernel, *arrays(5, 77, (5, 77)))
    check(kernel, *arrays(5, 0, (5, 0)))


def sparse_product(y, starts, columns, values, x):
    for row in tg.parallel(len(y)):
        total = y[row]
        for k in tg.parallel(range(starts[row], starts[row + 1])):
            total += values[k] * x[columns[k]]
        y[row] = 2 * total


def ragged(*lengths):
    starts = np.cumsum([0, *lengths], dtype=np.int32)
    y, values, x = arrays(len(lengths), starts[-1], 9)
    return y, starts, np.arange(starts[-1]) % 9, values, x


def test_ragged_rows_of_any_length(compiled_device):
    kernel = scheduled(sparse_product, teams=True, team=2, balance=True, piece=3)
    check(kernel, *ragged(0, 3, 700, 1, 64, 65, 0, 200))
    check(kernel, *ragged(7000, 5, 7000))  # more pieces than their list has room for
    y, starts, columns, values, x = ragged(2, 300, 4)
    columns[250] = 9
    with pytest.raises(IndexError, match="index 9 is out of range for `x`"):
        kernel(y, starts, columns, values, x)


def test_no_item_of_a_team_goes_on_with_an_index_that_another_has_refused(compiled_device):
    def fill(out, rows):
        for i in tg.parallel(len(rows)):
            rows[i] += 1
            out[rows[i], 0] = 1
            row = rows[i]
            out[row, 1] = 1
            for j in range(2, out.shape[1]):
                out[row, j] = j

    kernel = scheduled(fill, teams=True, team=8)
    with pytest.raises(IndexError, match="out of range for `out`"):
        kernel(np.zeros((4, 40)), np.array([0, 1, 2**40]))


@pytest.mark.slow_on_pocl
def test_a_short_outer_loop_runs_around_long_inner_ones(compiled_device):
    def normalise(a):
        for i in tg.parallel(len(a)):
            total = 0.0
            for j in range(a.shape[1]):
                total += a[i, j]
            for j in range(a.shape[1]):
                a[i, j] -= total

    kernel = scheduled(normalise, split=False, unnest=True)
    assert "serially around" in check_and_explain(kernel, *arrays((3, 200)))


def test_parallel_loops_nest_with_extents_from_the_outer_iteration(device):
    @tg.kernel
    def triangle(a):
        pairs = 0
        for i in tg.parallel(len(a)):
            for j in tg.parallel(i):
                for k in tg.parallel(range(j, i)):
                    pairs += 1
                    a[i, j] += k
        return pairs

    check(triangle, *arrays((21, 21)))


@pytest.mark.slow_on_pocl
def test_a_forward_substitution_sums_each_row_in_parallel(compiled_device):
    @tg.kernel
    def solve(x, lower):
        for i in range(len(x)):
            for j in range(i):
                x[i] -= lower[i, j] * x[j]

    lower = np.eye(150, k=-1) + np.eye(150, k=-70)
    said = check_and_explain(solve, *arrays(150), lower)
    assert "stays serial, as its turns may depend on each other through `x`" in said
    assert "meet only in reductions" in said


def there_and_back(y, t, a, x):
    for i in range(a.shape[0]):
        t[i] = 0.0
        for j in range(a.shape[1]):
            t[i] += a[i, j] * x[j]
        for j in range(a.shape[1]):
            y[j] += a[i, j] * t[i]


def reads_before_it_stores(y, t, a, x):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            y[j] += a[i, j] * t[i]
        t[i] = x[0]


@pytest.mark.slow_on_pocl
def test_a_loop_is_separated_if_only_a_part_of_it_recurs(compiled_device):
    args = arrays(30, 20, (20, 30), 30)
    assert "separated in two" in check_and_explain(tg.kernel(there_and_back), *args)
    assert "separated in two" not in check_and_explain(tg.kernel(reads_before_it_stores), *args)


@pytest.mark.slow_on_pocl
def test_a_recurrence_along_each_row_goes_inside_the_loop_over_rows(compiled_device):
    @tg.kernel
    def sweep(a, reach: tg.Const):
        for j in range(1, a.shape[1]):
            for i in range(1, a.shape[0]):
                a[i, j] -= a[i - reach, j - 1]

    assert "goes inside" in check_and_explain(sweep, *arrays((40, 30)), 0)
    assert "goes inside" not in check_and_explain(sweep, *arrays((40, 30)), 1)


def test_an_element_that_an_inner_loop_picks_is_no_reduction(compiled_device):
    @tg.kernel
    def decay(c, a):
        for k in range(len(a)):
            for j in tg.parallel(len(c)):
                m = 0
                while m < c.shape[1]:
                    c[j, m] = a[k] - c[j, m]
                    m += 1

    check(decay, *arrays((3, 2), 300))


def highest_above(out, x, place):
    for i in range(len(x)):
        if x[i] > 2:
            out[place] = np.fmax(out[place], x[i])


def highest_by_label(out, x, labels):
    for i in tg.parallel(len(x)):
        out[labels[i]] = np.fmax(out[labels[i]], x[i])


@pytest.mark.parametrize("fast_math", [False, True])
def test_an_element_that_no_turn_updates_is_not_touched(compiled_device, fast_math):
    kernel, x = tg.kernel(highest_above, fast_math=fast_math), np.linspace(0, 1, 300)
    assert "only in reductions" in check_and_explain(kernel, np.zeros(1), x, 2**40)
    check(kernel, np.zeros(1), 4 * x, 0)


def test_copies_of_an_array_may_start_from_nan(compiled_device):
    kernel = scheduled(highest_by_label, privatise=True, local_updates=True)
    check(kernel, np.array([np.nan, 0, 1e3, np.nan]), *arrays(600), np.arange(600) % 3)


@pytest.mark.parametrize("dtype", [np.float32, np.complex128])
def test_zeros_that_are_added_to_an_element_change_its_sign(compiled_device, dtype):
    @tg.kernel
    def add_up(out, x):
        for i in range(len(x)):
            out[0] += x[i]

    out = -np.zeros(1, dtype)
    add_up(out, np.zeros(300, dtype))
    assert not np.signbit([out.real, out.imag]).any()


def shift(out, a):
    for i in range(len(a)):
        out[i] = a[i] + 1


def test_a_range_loop_is_parallel_only_while_its_arrays_are_apart(compiled_device):
    kernel, a = tg.kernel(shift), np.zeros(301)
    assert "may run in parallel" in check_and_explain(kernel, np.zeros(300), a[:-1])
    kernel(a[1:], a[:-1])
    assert a.tolist() == list(range(301))


@pytest.mark.slow_on_pocl
def test_range_loops_count_in_parallel_but_keep_the_order_of_floats(compiled_device):
    def histogram(counts, image):
        for i in range(image.shape[0]):
            for j in range(image.shape[1]):
                counts[image[i, j]] += 2
                counts[0] -= 1

    kernel, image = scheduled(histogram, atomics=True), np.arange(600).reshape(20, 30) ** 2 % 7
    assert "stays serial" not in check_and_explain(kernel, np.zeros(7, np.int32), image)
    assert "stays serial" in check_and_explain(kernel, np.zeros(7), image)


def test_a_compensated_sum_keeps_its_order(compiled_device):
    @tg.kernel
    def kahan(a):
        total = lost = 0.0
        for x in a:
            term = x - lost
            more = total + term
            lost, total = (more - total) - term, more
        return total

    check(kahan, np.random.default_rng(0).standard_normal(500) * 10.0 ** (np.arange(500) % 17))


def test_the_first_turn_of_a_range_loop_to_raise_wins(compiled_device):
    @tg.kernel
    def roots(out, a):
        for i in range(len(a)):
            if a[i] < 0:
                raise ValueError(f"element {i} is negative")
            out[i] = np.sqrt(a[i])

    out, a = np.zeros(1000), np.where(np.arange(1000) < 500, 4.0, -1.0)
    with pytest.raises(ValueError, match="element 500 "):
        roots(out, a)


@pytest.mark.slow_on_pocl
def test_loops_are_fused_only_where_each_iteration_keeps_to_its_elements(compiled_device):
    @tg.kernel
    def steps(x, v, out):
        n = len(x)
        for i in tg.parallel(n):
            v[i] += x[i]
        for i in tg.parallel(n):
            x[i] += 2 * v[i]
        for i in tg.parallel(n):
            out[i] = x[n - 1 - i]

    assert check_and_explain(steps, *arrays(300, 300, 300)).count("fused with") == 1


def band_means(means, data, keys, picks):
    for band in tg.parallel(len(means)):
        count, total, above = 0, 0.0, 0
        for i in tg.parallel(len(keys)):
            count += keys[picks[i]] == band
        spare = count + 1
        for i in tg.parallel(len(keys)):
            total += data[picks[i]] * (keys[i] == band)
        for i in tg.parallel(len(keys)):
            above += keys[i] > spare % 5
        means[band] = total + 1000 * spare + above


def test_inner_loops_that_only_read_fuse_with_their_checks(compiled_device):
    kernel, keys = tg.kernel(band_means), whole_numbers(70, np.int64, 0, 9)
    arguments = np.zeros(9), whole_numbers(70), keys, whole_numbers(70, np.int64, 0, 70)
    check(kernel, *arguments)
    assert kernel.explain(*arguments).count("fused with") == 1  # the third needs the first's count
    with pytest.raises(IndexError, match="out of range"):
        kernel(*arguments[:3], arguments[3] + 9)
