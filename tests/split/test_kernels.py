"""Split launches give what one device gives, and every device takes part."""

import numpy as np
import pytest

import triga as tg
from tests.split.support import check, devices_of, field, jacobi, periodic, total
from triga.backends.sim import disturb
from triga.compiler.signature import Target
from triga.compiler.transform.phases import Place
from triga.runtime.launch.layouts import layouts_at_rest

EVEN = {"spec": "sim+sim+sim", "shares": [1, 1, 1]}


@pytest.mark.parametrize("kernel", [jacobi, periodic])
def test_stencils(team, kernel):
    assert len(devices_of(check(kernel, field(41, 9), field(41, 9, seed=1)))) == team


def test_range_loops_that_are_independent(team):
    @tg.kernel
    def row_sums(out, u):
        whole = 0.0
        for i in range(len(u)):
            for j in tg.parallel(u.shape[1]):
                out[i] += u[i, j]
                whole += u[i, j]
        return whole

    assert len(devices_of(check(row_sums, field(41), field(41, 9)))) == team


@tg.kernel
def normalise(u, size):
    assert len(u) > 0
    squares, largest, spiral = 1.0, -np.inf, 0j
    for i in tg.parallel(len(u)):
        squares += u[i] ** 2
        largest = max(largest, u[i])
        spiral += u[i] * 1j
    size[()] = squares
    positive = 0
    for i in tg.parallel(len(u)):
        u[i] -= largest + squares
        positive += u[i] + squares + 50 > 0
    return largest, spiral, positive


def test_reductions_combine_and_feed_the_next_loop(team):
    assert len(devices_of(check(normalise, field(100), np.zeros(())))) == team


@tg.kernel
def extremes_and_ranks(u, ranks):
    first, last = (-np.inf, -1, -1), (np.inf, -1, -1)
    for i, j in tg.parallel(*u.shape):
        if u[i, j] > first[0]:
            first = u[i, j], i, j
        if u[i, j] <= last[0]:
            last = u[i, j], i, j
    count = 0
    for i in tg.parallel(len(u)):
        count += u[i, 0] == first[0]
        ranks[i] = count
    return first, last


@pytest.mark.parametrize("order", "CF")
def test_ties_between_devices_go_as_in_a_serial_loop_and_a_scan_runs_whole(team, order):
    u = np.array(field(41, 9) % 5, order=order)
    u[0] = u[-1] = np.nan
    assert len(devices_of(check(extremes_and_ranks, u, np.zeros(41, int)))) == team


@tg.kernel
def block_sums(sums, x):
    part = tg.local_array(8, np.float64)
    t, i = tg.local_id(0), tg.global_id(0)
    part[t] = x[i] if i < x.size else 0.0
    tg.barrier()
    if t == 0:
        sums[tg.group_id(0)] = part.sum() + 1000 * tg.num_groups(0) + tg.global_size(0)


def test_groups_keep_their_place_in_the_whole_grid(team):
    assert len(devices_of(check(block_sums[13, 8], np.zeros(13), field(100)))) == team


@tg.kernel
def histogram(counts, least, data):
    for i in tg.parallel(len(data)):
        counts[int(data[i]) % 7] += 1
        tg.atomic.min(least, (), data[i])


def test_colliding_updates_are_merged(team):
    t = check(histogram, np.full(7, 5), np.array(0.5), field(300))
    assert len(devices_of(t, "histogram")) == team


@tg.kernel
def red_black(u, colour):
    n = len(u)
    for i, j in tg.parallel(n, range(1, u.shape[1] - 1)):
        if (i + j) % 2 == colour:
            u[i, j] = u[(i - 1) % n, j] + u[(i + 1) % n, j] + u[i, j - 1]


@tg.kernel
def spread(out, x):
    for i in tg.parallel(len(x)):
        out[i] += x[i]
        out[i + 2] += 2 * x[i]


@tg.on(**EVEN)
def test_pieces_that_meet_at_the_cut_leave_seams_for_later():
    assert len(devices_of(check(red_black, field(60, 7), 1))) == 3
    assert len(devices_of(check(spread, field(102), field(100)))) == 3
    assert "0:19 on sim:0, 20:39 on sim:1" in red_black.explain(field(60, 7), 1)


@tg.on(**EVEN)
@pytest.mark.parametrize(
    "view",
    [lambda a: a[::-1], lambda a: a.T, lambda a: a[3::2, 1:], lambda a: a.reshape(-1, 18)],
    ids=["reversed", "transposed", "strided", "reshaped"],
)
def test_views(view):
    u, expected = field(48, 36), field(48, 36, seed=1)
    a, b = tg.array(u), tg.array(expected)
    with tg.trace() as t:
        jacobi(view(b), view(a))
    jacobi.py_func(view(expected), view(u))
    np.testing.assert_array_equal(b.numpy(), expected)
    assert len(devices_of(t)) == 3


@tg.on(**EVEN)
@pytest.mark.parametrize("shape", [(0, 5), (1, 1), (2, 2), (3, 3), (4, 50)])
def test_loops_with_fewer_iterations_than_devices(shape):
    check(jacobi, field(*shape), field(*shape, seed=1))
    check(total, field(*shape))


@tg.on(**EVEN)
def test_a_loop_with_no_arrays():
    @tg.kernel
    def multiples(n):
        count = 0
        for i in tg.parallel(n):
            count += i % 3 == 0
        return count, "done"

    assert len(devices_of(check(multiples, 1000))) == 3


def test_shares_fix_the_cut():
    u = field(100, 4)
    with tg.on("sim+sim+sim", shares=[1, 0, 3]):
        assert "split along axis 0: 0:25 on sim:0, 25:100 on sim:2" in total.explain(u)
        assert devices_of(check(total, u)) == {"sim:0", "sim:2"}
    with tg.on("cpu+sim", shares=[1, 0]):
        assert devices_of(check(total, u)) == {"cpu"}


@tg.kernel
def permute(out, x, index):
    for i in tg.parallel(len(x)):
        out[index[i]] = x[i]


@tg.on(**EVEN)
def test_a_kernel_that_cannot_be_split_warns_once_and_runs_whole():
    args = np.zeros(90), field(90), np.random.default_rng(0).permutation(90)
    reason = (
        "runs whole on sim:0, because any part of its loop may write what another uses of `out`"
    )
    assert reason in permute.explain(*args)
    with pytest.warns(RuntimeWarning, match=reason) as caught:
        traces = [check(permute, *args) for _ in range(2)]
    assert [warning.filename for warning in caught] == [check.__code__.co_filename]
    assert [devices_of(t) for t in traces] == [{"sim:0"}] * 2


@tg.on(**EVEN)
def test_a_kernel_that_prints_runs_whole(capsys):
    @tg.kernel
    def shout(x):
        for i in tg.parallel(len(x)):
            if x[i] > 1:
                print(i)

    with pytest.warns(RuntimeWarning, match="because it prints"):
        shout(np.arange(3.0))
    assert capsys.readouterr().out == "2\n"


@tg.on(**EVEN)
def test_a_loop_over_arrays_that_a_branch_chose_is_split():
    @tg.kernel
    def either_way(a, b, backwards):
        source, target = (b, a) if backwards[0] else (a, b)
        total = 0.0
        for i in tg.parallel(len(a)):
            target[i] = source[i] + 1
            total += source[i]
        return total

    for backwards in False, True:
        trace = check(either_way, field(90), field(90, seed=1), np.array([backwards]))
        assert devices_of(trace) == {"sim:0", "sim:1", "sim:2"}


@tg.on(**EVEN)
def test_a_dependence_across_the_cut_is_still_refused():
    a = tg.zeros((60, 5))
    with pytest.raises(ValueError, match="depend on each other"):
        jacobi(a, a)


@tg.kernel
def gather(out, x, index):
    assert index[0] >= 0, "the first is negative"
    for i in tg.parallel(len(out)):
        out[i] = x[index[i]]


def test_a_launch_has_one_error_however_many_pieces_fail(team):
    out, x, index = tg.zeros(60), tg.zeros(60), tg.full(60, 77)
    gather(out, x, index)
    with pytest.raises(IndexError, match="index 77 is out of range for `x`"):
        out.numpy()
    tg.wait()
    with pytest.raises(IndexError, match="index 77"):
        gather(np.zeros(60), x, index)


def test_a_failed_phase_stops_the_next(team):
    out, index = np.full(60, 3.0), np.arange(-1, 59) % 60 - 60 * (np.arange(60) == 0)
    with pytest.raises(AssertionError, match="the first is negative"):
        gather(out, np.zeros(60), index)
    assert (out == 3).all()


@tg.on(**EVEN)
def test_a_late_error_spoils_what_the_loop_wrote():
    @tg.kernel
    def halve(x):
        least = np.inf
        for i in tg.parallel(len(x)):
            x[i] /= 2
            least = min(least, x[i])
        assert least > 0, "not positive"

    x = tg.array(np.arange(60.0))
    halve(x)
    with pytest.raises(AssertionError, match="not positive"):
        x[40:].numpy()


@tg.on(**EVEN)
def test_a_refusal_changes_nothing():
    u = field(60, 5)
    a, b = tg.array(u), tg.array(u)
    with b[50:].map("r"), pytest.raises(RuntimeError, match="is mapped"):
        jacobi(b, a)
    np.testing.assert_array_equal(b.numpy(), u)


@tg.on(**EVEN)
def test_half_a_launch_does_not_pass_for_a_result():
    def refuse(device, step):
        if (device, step) == ("sim:2", "allocate"):
            raise MemoryError

    a, b = tg.zeros((61, 1009)), tg.zeros((61, 1009))
    with disturb(refuse), pytest.raises(MemoryError):
        jacobi(b, a)
    tg.wait()
    with pytest.raises(RuntimeError, match="jacobi was cut short"):
        b.numpy()
    jacobi(b, a)
    assert not b.numpy().any()


@tg.on(**EVEN)
def test_a_scalar_that_picks_from_a_shared_small_array_is_not_frozen():
    @tg.kernel
    def weigh(x, k):
        weights = np.array([x[0], x[1], x[2]])
        weights[k] = 7
        for i in tg.parallel(len(x)):
            x[i] *= weights[k - 1]

    for k in 1, 2:
        check(weigh, field(60), k)
    with pytest.raises(IndexError):
        weigh(field(60), 3)


def test_products_outside_the_loop_round_as_on_one_device():
    @tg.kernel
    def shift(x, last, h):
        step, scaled = h * h, x[0] * h
        for i in tg.parallel(len(x)):
            x[i] = (x[i] + step) + scaled
        last[()] = step - h

    results = []
    for where in {"spec": "cpu"}, EVEN:
        x, last = np.random.default_rng(0).random(500), np.zeros(())
        with tg.on(**where):
            shift(x, last, 0.987654321)
        results.append((x.tobytes(), last.tobytes()))
    assert results[0] == results[1]


def test_a_piece_shares_its_rows_addresses_as_well_as_the_whole_loop():
    u = field(41, 9)
    call = jacobi._analyse((u.copy(), u), {})
    spec = call.compiled.spec
    piece = spec.divide(call.analysis).phases[0].along(0)
    layouts, target = layouts_at_rest([u.copy(), u]), Target("cuda")
    sources = [
        each.program(each.analyse(layouts, Place(3, 30), None), target).source
        for each in (spec, piece)
    ]
    assert sources[1].count("stride_1_0") == sources[0].count("stride_1_0") > 2


@tg.on(**EVEN)
def test_an_update_with_no_identity_is_not_merged():
    @tg.kernel
    def record(best, x):
        for i in tg.parallel(len(x)):
            if not x[i] <= best[i % 7]:
                best[i % 7] = x[i]

    best, x = np.full(9, np.nan), field(63)
    with pytest.warns(RuntimeWarning, match="cannot be split"):
        record(best, x)
    np.testing.assert_array_equal(best, [*x.reshape(9, 7).max(axis=0), np.nan, np.nan])


def test_updates_that_never_collide_keep_their_bits():
    @tg.kernel
    def lone(y, x):
        for i in tg.parallel(len(x)):
            if i == 80:
                for k in range(len(y)):
                    y[k] += 1.7 * x[k]

    results = []
    for where in {"spec": "cpu"}, EVEN:
        y, x = np.random.default_rng(0).random((2, 90))
        with tg.on(**where):
            lone(y, x)
        results.append(y.tobytes())
    assert results[0] == results[1]


@tg.on(**EVEN)
def test_an_index_that_only_seems_to_move_is_merged_too():
    @tg.kernel
    def deal(hands, x):
        for i in tg.parallel(len(x)):
            hands[i % 7] += x[i]

    assert len(devices_of(check(deal, np.zeros(7), field(640)), "deal")) == 3
