import json
import threading

import numpy as np
import pytest

import triga as tg
from triga.runtime.scheduler import graph

POLICIES = ["basic", "write-through", "write-invalidate", "write-back"]


@tg.task
def multiply_add(c: tg.InOut, a: tg.In, b: tg.In):
    c += a @ b


@tg.task
def add(out: tg.InOut, amount=1.0):
    out += amount


@tg.task
def assign(out: tg.Out, x: tg.In):
    out[...] = x


@tg.task
def hold(out: tg.InOut, event):
    assert event.wait(60)


def square(x, tile):
    A, C = tg.Tiled(tg.array(x), tile), tg.Tiled(tg.zeros(x.shape), tile)
    for k, i, j in np.ndindex(*A.shape, len(A)):
        multiply_add(C[i, j], A[i, k], A[k, j])
    return C.array.numpy()


def matrix(n):
    return np.random.default_rng(n).integers(-9, 9, (n, n)).astype(float)


@pytest.mark.parametrize(("n", "tile"), [(12, 4), (13, 5), (3, 8), (1, 1)])
def test_tiled_product(device, n, tile):
    x = matrix(n)
    np.testing.assert_array_equal(square(x, tile), x @ x)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize(("n", "tile"), [(8, 8), (8, 4), (13, 5)])
def test_more_devices_than_tiles_and_ragged_tiles(policy, n, tile):
    x = matrix(n)
    with tg.on("+".join(["sim"] * 6), policy=policy):
        np.testing.assert_array_equal(square(x, tile), x @ x)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("n", [16, 14])
def test_a_cache_of_exactly_three_tiles(policy, n):
    x = matrix(n)
    with tg.on("sim", memory=3 * 128, policy=policy), tg.trace() as t:
        np.testing.assert_array_equal(square(x, 4), x @ x)
    assert t.peak_bytes == 3 * 128


def test_every_slot_dirty():
    with tg.on("sim", memory=4 * 64), tg.trace() as t:
        A = tg.Tiled(tg.zeros(80), 8)
        for _ in range(3):
            for number, tile in enumerate(A):
                add(tile, number)
    assert t.bytes_to_host == (30 - 4) * 64
    np.testing.assert_array_equal(A.array.numpy(), 3 * np.repeat(np.arange(10), 8))


def test_temporaries_of_four_times_the_cache(fresh_devices):
    with tg.on("sim", memory=4 * 64), tg.trace() as t:
        total = tg.zeros(8)
        for _ in range(100):
            temporary = tg.Tiled(tg.full(16 * 8, 1.0), 8)
            for tile in temporary:
                add(tile)
            assign(total, temporary[0])
        assert total.numpy().tolist() == [2] * 8
        del total, temporary, tile
    assert t.peak_bytes == 4 * 64
    assert tg.devices("sim")[0].used_memory == 0


@pytest.mark.parametrize("policy", POLICIES)
def test_whole_and_tile_writes_take_turns(policy):
    a, expected = tg.zeros((9, 9)), np.zeros((9, 9))
    A = tg.Tiled(a, 4)
    for turn in range(12):
        with tg.on(["sim+sim", "cpu", "sim"][turn % 3], policy=policy):
            if turn % 2:
                add(a, turn)
                expected += turn
            else:
                add(A[turn % 3, 1], turn)
                expected[turn % 3 * 4 :, 4:8][:4] += turn
    np.testing.assert_array_equal(a.numpy(), expected)


def test_bytes_moved_fall_from_policy_to_policy():
    moved = []
    for policy in POLICIES:
        with tg.on("sim+sim+sim+sim", policy=policy), tg.trace() as t:
            square(matrix(16), 4)
        moved.append(t.bytes_to_device + t.bytes_to_host)
    assert moved[0] > moved[1] > moved[2] > moved[3]


def test_tiles_are_dealt_cyclically():
    with tg.on("cpu+sim+sim+sim+sim"), tg.trace() as t:
        A = tg.Tiled(tg.zeros((4, 4)), 1)
        for index in np.ndindex(4, 4):
            assign(A[index], A[0, 0])
    owners = np.array([int(task.device[-1]) for task in t.tasks]).reshape(4, 4)
    np.testing.assert_array_equal(owners, np.tile([[0, 1], [2, 3]], (2, 2)))


@pytest.mark.parametrize("count", [2, 3, 4])
@pytest.mark.parametrize("tile", [(8, 1), (1, 8)])
def test_a_single_row_or_column_of_tiles_uses_every_device(count, tile):
    with tg.on("+".join(["sim"] * count)), tg.trace() as t:
        A = tg.Tiled(tg.zeros((8, 8)), tile)
        for index in np.ndindex(A.shape):
            add(A[index])
    assert [task.device for task in t.tasks] == [f"sim:{n % count}" for n in range(8)]


def test_only_stale_regions_move():
    with tg.on("sim"):
        a = tg.array(np.ones((100, 10)))
        add(a)
        a[3] = np.arange(10.0)
        with tg.trace() as t:
            add(a)
            assert float(a[3, 4]) == 5
    assert (t.bytes_to_device, t.bytes_to_host) == (80, 8)


def test_devices_copy_from_each_other():
    a = tg.zeros(8)
    with tg.trace() as t:
        for spec in "sim:0", "sim:1":
            with tg.on(spec):
                add(a)
    assert [(copy.source, copy.target) for copy in t.transfers] == [("sim:0", "sim:1")]


def test_unlike_devices_go_through_the_host(compiled_device):
    a = tg.array(np.arange(8.0))
    for _ in range(2):
        with tg.on("sim:1"):
            add(a)
        a = a[::-1].copy()
    np.testing.assert_array_equal(a.numpy(), np.arange(8) + 2)


def test_prefetch_moves_data_early():
    with tg.on("sim"):
        a = tg.array(np.ones(10))
        with tg.trace() as early:
            a.prefetch()
        with tg.trace() as late:
            add(a)
    assert (early.bytes_to_device, late.bytes_to_device) == (80, 0)


def test_priority_overtakes_program_order():
    order, started, release = [], threading.Event(), threading.Event()

    def note(out: tg.InOut, label):
        order.append(label)

    @tg.task
    def block(out: tg.InOut):
        started.set()
        release.wait(60)

    with tg.on("sim"):
        A = tg.Tiled(tg.empty(4), 1)
        block(A[0])
        started.wait(60)
        tg.task(note)(A[1], "first")
        tg.task(note)(A[2], "second")
        tg.task(priority=1)(note)(A[3], "urgent")
        release.set()
        tg.wait()
    assert order == ["urgent", "first", "second"]


def test_the_window_of_pending_tasks_is_bounded(monkeypatch):
    monkeypatch.setattr(graph, "WINDOW", 16)
    a, most = tg.zeros(1), 0
    with tg.on("sim"):
        for _ in range(500):
            add(a)
            most = max(most, len(graph.pending))
    assert most <= 18
    assert float(a) == 500


def test_reused_memory_waits_for_all_its_earlier_readers():
    release = threading.Event()
    with tg.on("sim:21", memory=8 * 21):
        old, copies = tg.full(1, 1.0), tg.Tiled(tg.zeros(20), 1)
        hold(copies.array, release)
        for tile in copies:
            assign(tile, old)
        del old
        new = tg.zeros(1)
        add(new, 7)
        release.set()
    assert (copies.array.numpy().tolist(), float(new)) == ([1] * 20, 7)


def test_a_call_does_not_wait():
    release, a, b = threading.Event(), tg.zeros(2), tg.zeros(2)
    with tg.on("sim+sim"):
        hold(a, release)
        assign(b, a)
        b[0] = 3
    release.set()
    assert b.numpy().tolist() == [3, 0]


def test_numpy_arguments(device):
    base = np.arange(12.0).reshape(3, 4)
    add(base[::-1, 1], amount=100)
    assign(base[0, 2:], tg.full(2, -1.0))
    assert base.tolist() == [[0, 101, -1, -1], [4, 105, 6, 7], [8, 109, 10, 11]]


def test_any_number_of_arrays_and_keyword_only_values(device):
    @tg.task
    def total(out: "tg.Out", *parts: "tg.In", scale=1):
        out[...] = scale * sum(part.sum() for part in parts)

    A, out = tg.Tiled(tg.array(np.arange(6.0)), 2), tg.empty(())
    total(out, A[0], A[1:], scale=2)
    assert float(out) == 30


def test_a_variant_is_chosen_by_device():
    @tg.task
    def where(out: tg.Out):
        out[...] = 1

    @where.variant("sim")
    def _(out):
        assert tg.stream() is None
        out[...] = 2

    results = tg.zeros(2)
    for number, spec in enumerate(["cpu", "cpu+sim"]):
        with tg.on(spec):
            where(results[number, ...])
    assert results.numpy().tolist() == [1, 2]


def test_misuse_is_refused():
    a = tg.zeros(2)
    with pytest.raises(TypeError, match="`amount` of add is an array"):
        add(a, a)
    with pytest.raises(TypeError, match="`out` of add must be an array, not list"):
        add([1.0])
    with pytest.raises(ValueError, match="`out`, which is broadcast"):
        add(np.broadcast_to(1.0, 3))
    with pytest.raises(TypeError, match=r"add\(\): missing"):
        add()
    with pytest.raises(ValueError, match="not 'gpu'"):
        add.variant("gpu")
    with pytest.raises(RuntimeError, match="body of a task"):
        tg.stream()


@pytest.mark.parametrize(
    ("body", "error", "text"),
    [
        (lambda x: x.fill(1), ValueError, "read-only"),
        (lambda x: 3, TypeError, "returned a value"),
        (lambda x: tg.wait(), RuntimeError, "body of a task"),
        (lambda x: add(tg.zeros(1)), RuntimeError, "body of a task"),
        (lambda x: tg.zeros(1).numpy(), RuntimeError, "body of a task"),
    ],
)
def test_misuse_in_a_body_is_an_error_and_no_hang(body, error, text):
    @tg.task
    def misbehave(x: tg.In):
        return body(x)

    misbehave(tg.zeros(2))
    with pytest.raises(error, match=text):
        tg.wait()


def test_tiled_indexing():
    x = np.arange(70.0).reshape(7, 10)
    A = tg.Tiled(tg.array(x), (3, 4))
    assert (A.shape, A[1:].shape, A[1:, 2].shape, A[3:].shape) == ((3, 3), (2, 3), (2,), (0, 3))
    assert A[1][2] is A[1, -1] is A[1:, 1:][0, 1]
    np.testing.assert_array_equal(A[-1, -1].numpy(), x[6:, 8:])
    np.testing.assert_array_equal(A[1:, 1].array.numpy(), x[3:, 4:8])
    assert [tile.shape for tile in A[:, 2]] == [(3, 2), (3, 2), (1, 2)]
    with pytest.raises(IndexError):
        A[3, 0]
    with pytest.raises(ValueError, match="tiles of size 0"):
        tg.Tiled(A.array, 0)
    with pytest.raises(TypeError, match="tg.borrow"):
        tg.Tiled(x, 2)


def test_trace_files(tmp_path):
    with tg.on("sim+sim"), tg.trace() as t:
        A = tg.Tiled(tg.array(np.ones(4)), 2)
        add(A[0])
        assign(A[1], A[0])
    first, second = t.tasks
    assert (first.name, second.device, second.after) == ("add", "sim:1", (0,))
    assert 0 < t.transfers[0].end <= first.start <= first.end <= second.start
    assert "2 tasks and 2 transfers" in str(t)

    for suffix in "json", "dot", "png":
        t.save(tmp_path / f"trace.{suffix}")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = {event["name"] for event in events if event["ph"] == "X"}
    assert names == {"add", "assign", "cpu to sim:0", "sim:0 to sim:1"}
    assert "0 -> 1;" in (tmp_path / "trace.dot").read_text()
    assert (tmp_path / "trace.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ValueError, match=r"\.json, \.png or \.dot"):
        t.save(tmp_path / "trace.txt")


def test_a_few_bytes_that_tasks_leave_on_a_device(compiled_device):
    """They are read where they lie, but only after their writers, and never after a failure."""

    @tg.kernel(checked=False)
    def fill(out, value):
        out[:] = value

    def body(out: tg.Out, value):
        if value < 0:
            raise ValueError("no verdict")
        fill(out, value)

    put = tg.task(body, checked=False)
    put.variant("cuda")(body)
    put.variant("opencl")(body)
    verdict = tg.empty(4, np.int32)
    put(verdict, 1)
    assert verdict.tolist() == [1, 1, 1, 1]
    put(verdict[2:], 2)
    assert verdict.tolist() == [1, 1, 2, 2]
    put(verdict[:1], -1)
    with pytest.raises(ValueError, match="no verdict"):
        verdict.numpy()
