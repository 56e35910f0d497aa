"""Arrays that are larger than a device."""

import numpy as np
import pytest

import triga as tg
from tests.split.support import field, jacobi, moved, on_the_cpu, periodic, sweeps, total
from triga.backends.host import hostmem
from triga.runtime.memory import nodes

U = field(240, 50)


@pytest.mark.parametrize("kernel", [jacobi, periodic])
@pytest.mark.parametrize("shares", [None, [1, 1, 1]])
def test_slabs_fit_where_the_arrays_do_not(kernel, shares):
    a, b, cap = tg.array(U), tg.array(U), int(0.8 * U.nbytes)
    with tg.on("sim+sim+sim", shares=shares, memory=cap):
        sweeps(kernel, a, b, 2)
        with tg.trace() as t:
            sweeps(kernel, a, b, 1)
    assert t.peak_bytes <= cap
    assert moved(t) <= 20 * U[0].nbytes
    np.testing.assert_array_equal(a.numpy(), on_the_cpu(kernel, U, 3))


@pytest.mark.parametrize("kernel", [jacobi, periodic])
def test_slabs_stream_through_one_small_device(compiled_device, kernel):
    a, b, cap = tg.array(U), tg.array(U), U.nbytes // 2
    with tg.on(compiled_device, memory=cap), tg.trace() as t:
        sweeps(kernel, a, b, 1)
        with tg.record() as r:
            sweeps(kernel, a, b, 1)
        r.replay()
        assert ("slabs" in kernel.explain(b, a)) == (compiled_device != "cpu")
    assert t.peak_bytes <= cap
    assert t.bytes_to_device <= 4 * 1.5 * U.nbytes
    np.testing.assert_array_equal(a.numpy(), on_the_cpu(kernel, U, 2))


def test_reductions_stream_over_several_devices(team):
    with tg.on(None, shares=[1] * team, memory=U.nbytes // 8), tg.trace() as t:
        assert total(U) == U.sum()
    assert t.peak_bytes <= U.nbytes // 8


def test_an_iteration_that_cannot_fit_is_an_error():
    @tg.kernel
    def look_up(out, table):
        for i in tg.parallel(len(out)):
            out[i] = table[int(out[i])]

    args = np.zeros(4000), np.ones(4000)
    with tg.on("sim", memory=20_000):
        assert "because one iteration needs 32,008 bytes" in look_up.explain(*args)
        with pytest.raises(tg.DeviceError, match="needs 64,000 bytes.*cap is 20,000"):
            look_up(*args)
    assert not args[0].any()


def test_an_array_may_be_larger_than_a_device_s_largest_buffer(monkeypatch):
    (node,) = nodes.resolve("sim:32")
    monkeypatch.setattr(node.backend, "largest_buffer", U.nbytes // 2)
    a, b = tg.array(U), tg.array(U)
    with tg.on("sim:32"):
        sweeps(jacobi, a, b, 2)
    assert max(window.view.buffer.nbytes for window in node.memory.windows) <= U.nbytes // 2
    np.testing.assert_array_equal(a.numpy(), on_the_cpu(jacobi, U, 2))


def test_a_launch_streams_through_what_other_programs_have_left(monkeypatch):
    (node,) = nodes.resolve("sim:34")
    left, allocate = int(1.5 * U.nbytes), node.backend.allocate

    def free_memory():
        return left - node.memory.used - node.memory.pooled

    def allocate_if_free(nbytes):
        if nbytes > free_memory():
            raise MemoryError
        return allocate(nbytes)

    monkeypatch.setattr(type(node.backend), "headroom", 1000)
    monkeypatch.setattr(node.backend, "free_memory", free_memory)
    monkeypatch.setattr(node.backend, "allocate", allocate_if_free)
    a, b = tg.array(U), tg.array(U)
    with tg.on("sim:34"):
        sweeps(jacobi, a, b, 2)
    np.testing.assert_array_equal(a.numpy(), on_the_cpu(jacobi, U, 2))


@pytest.mark.parametrize(("spec", "shares"), [("sim", None), ("cpu+sim", [1, 1])])
def test_more_than_the_host_can_hold_is_an_error_at_once(monkeypatch, spec, shares):
    monkeypatch.setattr(hostmem, "free_bytes", lambda: U.nbytes)
    with tg.on(spec, shares, 10_001), pytest.raises(tg.DeviceError, match="on the host for what"):
        jacobi(tg.empty(U.shape), tg.zeros(U.shape))


@tg.kernel
def add_up_columns(history, u, first, count):
    for i, j in tg.parallel(len(u), count):
        history[first + j] += u[i, 0]


@pytest.mark.parametrize(("first", "count"), [(1000, 50), (0, 4000)], ids=["a part", "all"])
def test_merging_moves_only_what_was_updated_and_needs_no_room(first, count):
    history, u = tg.zeros(4000), tg.array(field(20_000, 1))
    with tg.on("sim+sim", [1, 1], memory=50_000), tg.trace() as t:
        add_up_columns(history, u[:4000], first, count)
    expected = np.zeros(4000)
    expected[first : first + count] = u.numpy()[:4000].sum()
    np.testing.assert_array_equal(history.numpy(), expected)
    assert moved(t) <= 8 * (4000 + 2 * count)
