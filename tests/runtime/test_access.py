"""What `In` and `Out` mean when a task does not do as they say."""

import contextlib
import ctypes

import numpy as np
import pytest

import triga as tg
from tests.runtime.test_raw_kernels import on_queues
from tests.runtime.test_tasks import POLICIES
from triga.runtime import inputs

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
    monkeypatch.setattr(inputs, "_LARGEST_COPY", 8)
    monkeypatch.setattr(inputs, "_LARGEST_KEPT", 8)
    spoil(np.zeros(1), np.zeros((9, 9)).T)
    with pytest.raises(ValueError, match="wrote to argument `x`"):
        spoil(np.zeros(1), np.ones((9, 9)).T)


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
