"""What the analysis of a launch finds: boxes, checks, indexing scalars and atomic updates."""

import itertools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import triga as tg
from tests.compiler.support import Launch, define

N = 20


def in_range(name):
    return f"the index of `{name}` is in range"


@pytest.fixture
def loop(tmp_path):
    """Analyses `for i in tg.parallel(over):` around a body. All of its arrays hold N elements."""
    paths = (tmp_path / f"loop{number}.py" for number in itertools.count())

    def analyse(body, over="n", *, c=1, **options):
        lines = "".join(f"        {line}\n" for line in body.splitlines())
        source = f"def kernel(out, x, k, n, c):\n    for i in tg.parallel({over}):\n{lines}"
        function = define(next(paths), source, {"tg": tg, "np": np, "TABLE": np.array([3, 1, 2])})
        arrays = np.zeros(N), np.zeros(N), np.zeros(N, int)
        return Launch(function["kernel"], *arrays, N, c, **options)

    return analyse


def spans(boxes):
    return sorted(span for (span,) in boxes)


def jacobi(out, u):
    for i, j in tg.parallel(range(1, u.shape[0] - 1), range(1, u.shape[1] - 1)):
        out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


def test_a_stencil_keeps_a_box_for_each_access_and_no_checks():
    launch = Launch(jacobi, np.zeros((6, 8)), np.zeros((6, 8)))
    assert launch.reads("u") == {
        *[((0, 4), (1, 7)), ((2, 6), (1, 7))],
        *[((1, 5), (0, 6)), ((1, 5), (2, 8))],
    }
    assert launch.writes("out") == {((1, 5), (1, 7))}
    assert launch.reads("out") == launch.writes("u") == launch.checks == set()
    assert launch.compiled.written == {0}


def test_checks_follow_the_shapes_of_the_launch():
    assert Launch(jacobi, np.zeros((5, 7)), np.zeros((6, 8))).checks == set()
    assert Launch(jacobi, np.zeros((4, 8)), np.zeros((6, 8))).checks == {in_range("out")}


def test_an_empty_loop_touches_nothing():
    launch = Launch(jacobi, np.zeros((1, 1)), np.zeros((2, 8)))
    assert launch.reads("u") == launch.writes("out") == launch.checks == set()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("out[i] = x[0] + x[-1]", [(0, 1), (19, 20)]),
        ("out[i] = x[n - 1 - i]", [(0, 20)]),
        ("out[i] = x[i // 2]", [(0, 10)]),
        ("out[i] = x[i % 3]", [(0, 3)]),
        ("out[i] = x[(i + c) % n] + x[(i - 1) % n]", [(0, 20)]),
        ("out[i] = x[max(i - 1, 0)] + x[min(i + 1, n - 1)]", [(0, 19), (1, 20)]),
        ("out[i] = x[i - 1 if i else n - 1]", [(0, 20)]),
        ("out[i] = x[i + 3] if i + 3 < n else 0", [(3, 20)]),
        ("out[i] = i >= 5 and x[i - 5] > 0", [(0, 15)]),
        ("if i == 0 or i == n - 1: continue\nout[i] = x[i - 1] + x[i + 1]", [(0, 18), (2, 20)]),
        ("for j in range(i): out[i] += x[j]", [(0, 19)]),
        ("j = i\nwhile j > 4:\n  j -= 1\n  out[i] += x[j]", [(4, 19)]),
        ("out[i] = x[k[i] & 7]", [(0, 8)]),
        ("out[i] = x[k[i]] if 2 <= k[i] < 6 else 0", [(2, 6)]),
        ("out[i] = x[TABLE[i % 3]]", [(1, 4)]),
        ("out[i] = x[i] if n < 5 else 0", []),
    ],
)
def test_indices_that_are_proved_in_range(loop, body, expected):
    launch = loop(body)
    assert spans(launch.reads("x")) == expected
    assert launch.checks == set()


@pytest.mark.parametrize(
    ("index", "expected"),
    [
        ("k[i]", (0, 20)),
        ("i + 1", (1, 20)),
        ("i - 1", (0, 19)),
        ("2 * i", (0, 19)),
        ("(i + 1) % (n + 1)", (1, 20)),
        ("abs(k[i]) if abs(k[i]) < n else 0", (0, 20)),  # the least integer stays negative
        ("np.int8(i) * np.int8(7) // 7", (0, 19)),  # which wraps
        ("np.uint8(i) - np.uint8(1) if i < 5 else 0", (0, 20)),
    ],
)
def test_indices_that_may_be_out_of_range_keep_their_check(loop, index, expected):
    launch = loop(f"out[i] = x[{index}]")
    assert launch.checks == {in_range("x")}
    assert spans(launch.reads("x")) == [expected]
    assert launch.reads("out") == set()  # a launch that fails leaves nothing valid to keep


def test_other_checks_are_proved_too(loop):
    assert loop("out[i] = i // c + np.int8(i)").checks == set()
    assert loop("out[i] = i // c", c=0).checks == {"the divisor is not zero"}
    assert loop("out[i] = np.int8(i * c)", c=7).checks == {"the value fits int8"}


def test_an_unchecked_kernel_keeps_only_what_the_user_wrote(loop):
    body = "assert x[i] > 0\nout[i] = x[k[i]] + i // k[i]"
    assert len(loop(body).checks) == 3
    assert loop(body, checked=False).checks == {"nothing is raised"}


@pytest.mark.parametrize(
    ("body", "over", "written"),
    [
        ("out[i] = x[i]", "n", (0, 20)),
        ("out[i] = x[i]; k[i] = out[i] > 0", "n", (0, 20)),
        ("out[i] = 1", "range(15, 4, -1)", (5, 16)),
        ("out[n - 1 - i] = 1", "7", (13, 20)),
        ("if 3 <= i < 9: out[i] = 1", "n", (3, 9)),
        ("if n > 5: out[i] = 1", "n", (0, 20)),
        ("for j in range(n // 4): out[5 * i + j] = 1", "4", (0, 20)),
    ],
)
def test_a_write_that_fills_its_box_is_not_a_read(loop, body, over, written):
    launch = loop(body, over)
    assert spans(launch.writes("out")) == [written]
    assert launch.reads("out") == set()


@pytest.mark.parametrize(
    ("body", "over"),
    [
        ("out[i] += 1", "n"),
        ("out[2 * i] = 1", "10"),
        ("out[i] = 1", "range(0, n, 3)"),
        ("out[i] = 1", "k[0]"),
        ("out[k[i]] = 1", "n"),
        ("out[i * i % n] = 1", "n"),
        ("if x[i] > 0: out[i] = 1", "n"),
        ("if i != 7: out[i] = 1", "n"),
        ("if i % 2 < 1: out[i] = 1", "n"),
        ("if i < k[0]: out[i] = 1", "n"),
        ("if i < 5 or i > 9: out[i] = 1", "n"),
        ("if x[i] > 0: continue\nout[i] = 1", "n"),
        ("for j in range(k[i]): out[i] = 1", "n"),
        ("for j in range(n // 5): out[5 * i + j] = 1", "4"),
        ("for j in range(n // 4):\n  if x[j]: break\n  out[5 * i + j] = 1", "4"),
        ("for j in range(n // 4):\n  if j < 3: out[5 * i + j] = 1", "4"),
        ("tg.atomic.exchange(out, i, 1)", "n"),
    ],
)
def test_a_write_that_may_leave_gaps_is_a_read_too(loop, body, over):
    launch = loop(body, over)
    assert launch.reads("out") == launch.writes("out") != set()


def test_a_diagonal_or_a_triangle_does_not_fill_its_box():
    def fill(diagonal, triangle, whole):
        for i, j in tg.parallel(*whole.shape):
            diagonal[i, i] = whole[j, i] = 1
            if j <= i:
                triangle[i, j] = 1

    launch, box = Launch(fill, *(np.zeros((4, 4)) for _ in range(3))), ((0, 4), (0, 4))
    assert launch.reads("diagonal") == launch.reads("triangle") == launch.writes("whole") == {box}
    assert launch.reads("whole") == set()


def test_a_guarded_group_kernel_needs_no_checks():
    def smooth(out, x):
        part, t, i = tg.local_array(66, x.dtype), tg.local_id(0), tg.global_id(0)
        for place in range(t, 66, 64):
            source = i - t + place - 1
            part[place] = x[source] if 0 <= source < len(x) else 0
        tg.barrier()
        if i >= len(out):
            return
        out[i] = part[t] + part[t + 2]

    launch = Launch(smooth, np.zeros(100), np.zeros(100), grid=(2, 64))
    assert launch.checks == launch.reads("out") == set()
    assert launch.reads("x") == launch.writes("out") == {((0, 100),)}


def test_a_tree_sum_needs_no_checks():
    def block_sums(sums, x):
        part, t, i = tg.local_array(64, x.dtype), tg.local_id(0), tg.global_id(0)
        part[t] = x[i] if i < x.size else 0.0
        step = 32
        while step > 0:
            tg.barrier()
            if t < step:
                part[t] += part[t + step]
            step //= 2
        if t == 0:
            sums[tg.group_id(0)] = part[0]

    assert Launch(block_sums, np.zeros(2), np.zeros(100), grid=(2, 64)).checks == set()
    assert Launch(block_sums, np.zeros(2), np.zeros(100), grid=(3, 64)).checks == {in_range("sums")}
    assert Launch(block_sums, np.zeros(2), np.zeros(100), grid=(2, 96)).checks == {in_range("part")}


def test_only_scalars_that_steer_indices_loops_and_branches_are_indexing():
    def kernel(out, x, count, shift, limit, period, flag, seed, step, scale):
        for i in tg.parallel(count):
            if i < limit and flag:
                out[i] = scale * x[i + shift] + tg.random.uniform(seed, (i, step)) + i % period

    launch = Launch(kernel, np.zeros(9), np.zeros(9), 8, 1, 5, 3, True, 42, 7, 0.5)
    assert launch.indexing == {"count", "shift", "limit", "period", "flag"}


def test_launches_that_prove_the_same_share_their_code():
    small, large = (np.zeros((n, n)) for n in (6, 90))
    launch = Launch(jacobi, small, small.copy())
    assert launch.again(large, large.copy()).variant == launch.analysis.variant
    assert launch.again(large.T, large.copy()).variant != launch.analysis.variant


def test_only_a_short_axis_that_is_taken_whole_is_compiled_in():
    def lengths(out, v):
        for i in tg.parallel(len(out)):
            out[i] = np.linalg.norm(v[i, :])

    compiled = Launch(lengths, np.zeros(5), np.zeros((5, 3))).compiled
    assert compiled.fits([(7,), (7, 3)])
    assert not compiled.fits([(5,), (5, 4)])


@pytest.mark.parametrize(
    ("body", "over", "atomic"),
    [
        ("out[i] += x[i]", "n", False),
        ("out[n - 1 - i] *= 2", "n", False),
        ("out[2 * i] += 1; out[2 * i + 1] += 1", "10", False),
        ("for j in range(n // 4): out[5 * i + j] += 1", "4", False),
        ("out[0] += x[i]", "1", False),
        ("out[k[i]] = x[i]", "n", False),
        ("out[0] += x[i]", "2", True),
        ("out[i // 2] -= x[i]", "n", True),
        ("out[i * (c - 1)] += 1", "n", True),
        ("out[i] += 1; out[i + 1] += 1", "n - 1", True),
        ("for j in range(n // 4): out[4 * i + j] += 1", "4", True),
        ("out[k[i]] += x[i]", "n", True),
        ("out[k[i]] = max(out[k[i]], x[i])", "n", True),
        ("old = out[k[i]]; out[k[i]] = x[i] + old - 1", "n", True),
    ],
)
def test_an_update_is_atomic_only_where_iterations_can_meet(loop, body, over, atomic):
    assert loop(body, over).atomic == ({"out"} if atomic else set())


def test_iterations_meet_along_an_axis_that_the_index_leaves_out():
    def sums(rows, cells, a):
        for i, j in tg.parallel(*a.shape):
            rows[i] += a[i, j]
            cells[i, j] += a[i, j]

    assert Launch(sums, np.zeros(3), np.zeros((3, 4)), np.zeros((3, 4))).atomic == {"rows"}
    assert Launch(sums, np.zeros(3), np.zeros((3, 1)), np.zeros((3, 1))).atomic == set()


def test_iterations_meet_through_the_layout_of_the_arguments():
    def bump(a, b):
        for i in tg.parallel(len(a)):
            a[i] += 1
            b[i] += 1

    whole = np.zeros(10)
    assert Launch(bump, whole[:5], whole[5:]).atomic == set()
    assert Launch(bump, whole, whole).atomic == set()
    assert Launch(bump, whole[1:], whole[:-1]).atomic == {"a", "b"}
    assert Launch(bump, as_strided(whole, (5,), (0,)), np.zeros(5)).atomic == {"a"}
