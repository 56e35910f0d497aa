"""What `In` and `Out` mean when a task does not do as they say."""

import contextlib
import ctypes
import threading

import numpy as np
import pytest

import triga as tg
from tests.runtime.test_raw_kernels import on_queues
from tests.runtime.test_tasks import POLICIES
from triga.runtime import inputs
from triga.runtime.tasks import bodies, host_inputs

needs_dlpack_1 = pytest.mark.skipif(
    np.lib.NumpyVersion(np.__version__) < "2.1.0", reason="DLPack's `copy` needs NumPy 2.1"
)


def everywhere(body, **options):
    task = tg.task(body, **options)
    for kind in "cuda", "opencl":
        task.variant(kind)(body)
    return task


@tg.kernel
def set_to(a, value):
    for i in tg.parallel(len(a)):
        a[i] = value


@everywhere
def start_with_ones(out: tg.Out):
    set_to(out[:2], 1.0)


@pytest.mark.parametrize("policy", POLICIES)
def test_an_out_keeps_what_is_not_written(device, policy):
    @tg.task(host=True)
    def end_with_two(out: tg.Out):
        out[-1] = 2

    with tg.on(device, policy=policy):
        a, new, given = tg.array(np.full(5, 7.0)), tg.full(3, 4.0), np.full(3, 6.0)
        set_to(a, 9.0)
        end_with_two(a)
        assert a.numpy().tolist() == [9, 9, 9, 9, 2]
        a[...] = np.full(5, 8.0)
        for array in a, new, given:
            start_with_ones(array)
    assert a.numpy().tolist() == [1, 1, 8, 8, 8]
    assert (new.numpy().tolist(), given.tolist()) == ([1, 1, 4], [1, 1, 6])


def test_an_out_that_is_new_or_unchecked_is_not_sent():
    unchecked = everywhere(start_with_ones.py_func, checked=False)
    with tg.on("sim"), tg.trace() as t:
        start_with_ones(tg.zeros(9))
        start_with_ones(tg.empty(9))
        unchecked(tg.array(np.zeros(2)))
    assert t.bytes_to_device == 0


def whole(out: tg.Out, x):
    out[...] = x


def whole_by_slice(out: tg.Out, x):
    y = x + 0
    out[:] = y


def perhaps(out: tg.Out, x):
    if x < 0:
        out[...] = x


def unless_it_fails(out: tg.Out, x):
    with contextlib.suppress(ZeroDivisionError):
        out[...] = x // 0


def narrowed(out: tg.Out, x):
    out = out[:0]
    out[...] = x


def from_itself(out: tg.Out, x):
    out[...] = out


@pytest.mark.parametrize(
    "body", [whole, whole_by_slice, perhaps, unless_it_fails, narrowed, from_itself]
)
def test_an_out_is_sent_unless_it_is_sure_to_be_overwritten(body):
    a, expected = tg.array(np.ones(2)), np.ones(2)
    body(expected, 5)
    with tg.on("sim"), tg.trace() as t:
        tg.task(body)(a, 5)
    assert a.numpy().tolist() == expected.tolist()
    assert t.bytes_to_device == (0 if body in (whole, whole_by_slice) else 16)


@pytest.mark.parametrize("dtype", ["i4", "f4", "f8", "c8"])
def test_a_map_for_writing_keeps_what_is_not_written(device, dtype):
    a = tg.array(np.full((2, 3), 7, dtype))
    a[...] = 9
    with a[:, 1:].map("w") as host:
        host[0, 0] = 1
        host.real[1, 1] = 2
    assert a.copy().numpy().tolist() == [[9, 1, 9], [9, 9, 2]]


def test_an_out_replaces_a_failure(compiled_device):
    @everywhere
    def fail(out: tg.Out):
        raise KeyError("lost")

    a = tg.zeros(2)
    fail(a)
    start_with_ones(a)
    assert a.numpy().tolist() == [1, 1]
    with pytest.raises(KeyError):
        tg.wait()

    a = tg.array(np.full(4, 7.0))
    fail(a[1:3])
    with pytest.raises(KeyError):
        tg.wait()
    start_with_ones(a)
    np.testing.assert_array_equal(a.numpy(), [1, 1, np.nan, 7])


def test_an_out_does_not_bring_back_what_a_pending_failure_replaces(compiled_device):
    release = threading.Event()

    @tg.task(host=True)
    def fail_later(out: tg.Out):
        release.wait(20)
        raise KeyError("lost")

    a = tg.zeros(4)
    set_to(a, 7.0)
    a[...] = np.full(4, 9.0)
    fail_later(a[1:3])
    start_with_ones(a)
    release.set()
    np.testing.assert_array_equal(a.numpy(), [1, 1, np.nan, 9])
    with pytest.raises(KeyError):
        tg.wait()


def test_an_input_that_is_also_an_out_still_fails():
    @tg.task
    def fail(out: tg.Out):
        raise KeyError("lost")

    @tg.task
    def shift(out: tg.Out, x: tg.In):
        out[1:] = x[:-1]

    a = tg.zeros(2)
    fail(a)
    for _ in range(2):
        with pytest.raises(KeyError):
            a.numpy()
        shift(a, a)


def zero_through_the_pointer(a):
    """Zero an array's first element, as a library would that knows nothing of "read-only"."""
    if isinstance(a, np.ndarray):
        ctypes.memset(a.ctypes.data, 0, a.itemsize)
    elif a.buffer is None:
        from cuda.bindings import driver

        driver.cuMemsetD8Async(a.pointer, 0, a.dtype.itemsize, int(tg.stream()))
    else:
        import pyopencl

        pyopencl.enqueue_fill_buffer(
            tg.stream(), a.buffer, np.uint8(0), a.pointer, a.dtype.itemsize
        )


@everywhere
def spoil(out: tg.InOut, x: tg.In):
    zero_through_the_pointer(x[1:])


@pytest.mark.parametrize("dtype", ["i1", "f8", "c16"])
def test_a_write_to_an_input_raises_and_is_undone(device, dtype):
    x = np.arange(1, 25).reshape(4, 6).astype(dtype)
    a = tg.array(x)
    with pytest.raises(ValueError, match=r"spoil wrote to argument `x`.*undone"):  # noqa: PT012
        spoil(tg.zeros(1), a[::-1, :4:2])
        tg.wait()
    np.testing.assert_array_equal(a.copy().numpy(), x)
    with pytest.raises(ValueError, match="wrote to argument `x`"):
        spoil(np.zeros(1), x)
    np.testing.assert_array_equal(x, a.numpy())


def test_a_write_to_a_large_input_raises(device, monkeypatch):
    monkeypatch.setattr(host_inputs, "_LARGEST_COPY", 8)
    monkeypatch.setattr(inputs, "_LARGEST_KEPT", 8)
    spoil(np.zeros(1), np.zeros((9, 9)).T)
    with pytest.raises(ValueError, match="wrote to argument `x`"):
        spoil(np.zeros(1), np.ones((9, 9)).T)


@pytest.mark.parametrize("spec", ["debug", "cpu", "sim"])
def test_a_large_input_that_was_written_raises_until_it_is_overwritten(spec, monkeypatch):
    monkeypatch.setattr(host_inputs, "_LARGEST_COPY", 8)
    with tg.on(spec):
        a = tg.array(np.ones(6))
        with pytest.raises(ValueError, match="contents are lost"):  # noqa: PT012
            spoil(tg.zeros(1), a[:4])
            tg.wait()
        with pytest.raises(RuntimeError, match="wrote to this array"):
            float(a[1])
        assert a[4:].numpy().tolist() == [1, 1]
        a[:4] = 2
        assert a.numpy().tolist() == [2, 2, 2, 2, 1, 1]
        tg.wait()


@pytest.mark.parametrize("spec", ["debug", "cpu", "sim"])
def test_a_write_to_an_input_beside_an_output_that_it_overlaps(spec):
    with tg.on(spec), pytest.raises(ValueError, match="wrote to argument `x`"):  # noqa: PT012
        a = tg.full((3, 4), 1.0)
        spoil(a[:, 2:], a[:, :3])
        tg.wait()


def test_other_readers_never_see_a_write_to_an_input():
    written, read = threading.Event(), threading.Event()

    @tg.task
    def spoil_for_a_while(x: tg.In):
        zero_through_the_pointer(x)
        written.set()
        read.wait(20)

    a = tg.array(np.ones(3))
    spoil_for_a_while(a)
    written.wait(20)
    seen = a.numpy()
    read.set()
    with pytest.raises(ValueError, match="wrote to argument `x`"):
        tg.wait()
    assert seen.tolist() == a.numpy().tolist() == [1, 1, 1]


def test_an_input_of_plain_numpy_code_is_not_copied():
    def address(x):
        return np.lib.array_utils.byte_bounds(x)[0]

    @tg.task
    def locate(out: tg.Out, x: tg.In, scale):
        set_to(out, 0)
        out[0] = address(x) * scale

    x, out = np.ones(9), np.zeros(1, np.int64)
    with tg.on("cpu"):
        locate(out, x, 1)
    assert out[0] == address(x)


def through_at(x: tg.In, other):
    np.add.at(x, [0], 1)


def through_flags(x: tg.In, other):
    x.flags.writeable = True
    x[0] = 0


def through_an_import(x: tg.In, other):
    from scipy.linalg import blas

    blas.dscal(2.0, x)


def through_a_value(x: tg.In, other):
    [other(row) for row in x[None]]


@pytest.mark.parametrize("body", [through_at, through_flags, through_an_import, through_a_value])
def test_the_ways_past_read_only(body):
    pytest.importorskip("scipy")
    x = np.ones(3)
    with tg.on("cpu"), pytest.raises(ValueError, match="read-only"):
        tg.task(body)(x, zero_through_the_pointer if body is through_a_value else None)
    assert x.tolist() == [1, 1, 1]


@pytest.mark.filterwarnings("ignore")
def test_numpy_heeds_read_only_but_for_the_known_loopholes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y, i, found = np.full(3, 2.0), np.arange(3), set()
    calls = [
        lambda f, x: f(x),
        lambda f, x: f(x, y),
        lambda f, x: f(x, i, 1.0),
        lambda f, x: f(out=x),
        lambda f, x: f(y, out=x),
        lambda f, x: f(y, y, out=x),
        lambda f, x: f(y, i, out=x),
    ]
    for owner in np, np.linalg, np.fft, np.ndarray, np.add, np.random.default_rng(0):
        for name in set(dir(owner)) - {"test", "info", "ndarray", "recarray", "memmap"}:
            for call in () if name.startswith(("_", "set", "show")) else calls:
                memory = np.array([5.0, 3.0, 1.0])
                with contextlib.suppress(Exception):
                    call(getattr(owner, name), np.broadcast_to(memory, 3))
                if memory.tolist() != [5, 3, 1]:
                    found.add(name)
    assert found <= bodies._LOOPHOLES


def test_an_input_may_change_through_an_output(device):
    a = tg.full(4, np.nan)
    spoil(a[1:], a[:3])
    np.testing.assert_array_equal(a.numpy(), [np.nan, 0, np.nan, np.nan])


def test_a_kernel_cannot_write_to_an_input(device):
    @everywhere
    def launch(x: tg.In):
        set_to(x[1:], 1.0)

    with pytest.raises(ValueError, match="read-only"):
        launch(np.zeros(3))


@needs_dlpack_1
@on_queues
def test_an_argument_is_copied_to_the_host_on_request(compiled_device):
    seen = []

    @everywhere
    def look(x: tg.InOut):
        set_to(x, 3.0)
        np.from_dlpack(x, device="cpu", copy=True)[...] = -1
        seen.append(np.from_dlpack(x[::2], device="cpu"))
        with pytest.raises(BufferError, match="without a copy"):
            np.from_dlpack(x, device="cpu", copy=False)
        with pytest.raises(ValueError, match="stream=None"):
            x.__dlpack__(dl_device=(1, 0), stream=7)

    a = tg.zeros(4)
    look(a)
    assert a.numpy().tolist() == [3] * 4
    assert seen[0].tolist() == [3, 3]
    assert not seen[0].flags.writeable


@needs_dlpack_1
def test_a_copy_through_dlpack_is_no_alias(device):
    a = tg.full(3, 2.0)
    copied = np.from_dlpack(a, device="cpu", copy=True)
    set_to(a, 5.0)
    tg.wait()
    assert copied.tolist() == [2] * 3
