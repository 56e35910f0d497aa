"""What only a real GPU shows: other libraries' arrays, their streams, and ours."""

import gc
import os

import numpy as np
import pytest

import triga as tg
from tests.runtime.test_launches import axpy, gather

pytestmark = pytest.mark.gpu
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture(autouse=True)
def on_cuda():
    with tg.on("cuda"):
        yield


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@tg.kernel
def slowly_add(y, rounds):
    for i in tg.parallel(y.shape[0]):
        value = y[i]
        for _ in range(rounds):
            value += 1.0
        y[i] = value


SLOW = 5_000_000  # some tens of milliseconds, for anything unordered to overtake


def test_cupy_views_in_place(cupy):
    x = cupy.arange(12.0).reshape(3, 4)
    axpy(x[::-1, 0], x[1, 1:], 2.0)
    assert x[:, 0].tolist() == [14, 16, 18]
    with pytest.raises((ValueError, tg.CompileError)):
        axpy(x[0, 1:], x[0, :-1])
    with pytest.raises(IndexError):
        gather(x[0], x[1], cupy.full(4, 9))


def test_cupy_arrays_on_the_cpu(cupy):
    y = cupy.ones(6)
    with tg.on("cpu"):
        axpy(y[::2], cupy.arange(3.0))
    assert y.tolist() == [1, 1, 2, 1, 3, 1]


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_launch_follows_pytorchs_pending_work(torch, own_stream):
    y = tg.zeros(4)
    axpy(y, torch.zeros(4, dtype=torch.float64, device="cuda"))
    with torch.cuda.stream(torch.cuda.Stream() if own_stream else None):
        x = torch.zeros(4, dtype=torch.float64, device="cuda")
        x += 1
        torch.cuda._sleep(100_000_000)
        x += 2
        axpy(y, x)
    assert y.numpy().tolist() == [3] * 4


def test_shared_memory_keeps_order_both_ways(torch):
    x = torch.zeros(64, dtype=torch.float64, device="cuda")
    a = tg.from_dlpack(x)
    for turn in 1, 2, 3:
        slowly_add(a, SLOW)
        assert x.min().item() == (2 * turn - 1) * SLOW
        torch.cuda._sleep(50_000_000)
        x += SLOW
        assert a.numpy().min() == 2 * turn * SLOW


@pytest.fixture(params=["cupy", "torch"])
def library(request):
    """A library, a stream of its own that ignores the default one, and a way to keep that busy."""
    module = pytest.importorskip(request.param)
    if request.param == "torch":
        return module, module.cuda.stream(module.cuda.Stream()), lambda: module.cuda._sleep(10**8)
    source = """extern "C" __global__ void spin() {
        for (long long start = clock64(); clock64() - start < 100000000;) {}
    }"""
    spin = module.RawKernel(source, "spin")
    return module, module.cuda.Stream(non_blocking=True), lambda: spin((1,), (1,), ())


def cuda_zeros(module, size):
    where = {"device": "cuda"} if module.__name__ == "torch" else {}
    return module.zeros(size, dtype=module.float64, **where)


@tg.task
def slowly_add_in_a_task(y: tg.InOut, rounds):
    slowly_add(y, rounds)


slowly_add_in_a_task.variant("cuda")(slowly_add_in_a_task.py_func)


def slowly_add_by_replay(y, rounds):
    with tg.record() as recording:
        slowly_add(y, rounds)
    recording.replay()


@pytest.mark.parametrize("add", [slowly_add, slowly_add_in_a_task, slowly_add_by_replay])
@pytest.mark.parametrize("is_ours", [False, True])
def test_shared_memory_keeps_order_with_the_stream_in_use_now(library, add, is_ours):
    module, own_stream, keep_busy = library
    if is_ours:
        a = tg.zeros(64)
        x = module.from_dlpack(a)
    else:
        x = cuda_zeros(module, 64)
        a = tg.from_dlpack(x)
    tg.wait()
    expected = 0
    with own_stream:
        for _ in range(3):  # the later launches are repeats
            keep_busy()
            x *= 2
            add(a, SLOW)
            expected = 2 * expected + SLOW
            assert float(x.min()) == expected
        keep_busy()
        x += 1
        assert a.numpy().tolist() == [expected + 1] * 64


def test_an_argument_follows_the_stream_in_use_now(library):
    module, own_stream, keep_busy = library
    with own_stream:
        x = cuda_zeros(module, 64)
        for turn in 1, 2, 3:
            keep_busy()
            x += 1
            slowly_add(x, 10)
            assert float(x.min()) == float(x.max()) == 11 * turn


def test_exported_memory_is_not_reused_under_pending_work(library):
    module, own_stream, keep_busy = library
    with own_stream:
        for _ in range(2):  # the first time, the library may wait while it loads its kernels
            x = module.from_dlpack(tg.full(777, 3.0))
            keep_busy()
            doubled = x * 2
            del x
            gc.collect()
            tg.full(777, -1.0).prefetch()
            assert float(doubled.min()) == 6


def on_cuda_only(body):
    task = tg.task(body)
    task.variant("cuda")(body)
    return task


@pytest.mark.parametrize("through_dlpack", [False, True])
def test_a_variant_may_work_on_a_stream_of_its_own(library, through_dlpack):
    module, own_stream, keep_busy = library

    @on_cuda_only
    def double(y: tg.InOut):
        with own_stream:
            x = module.from_dlpack(y) if through_dlpack else as_array(module, y)
            x *= 2
            keep_busy()
            x += 1

    a, expected = tg.zeros(64), 0
    for _ in range(2):
        slowly_add(a, SLOW)
        double(a)
        expected = 2 * (expected + SLOW) + 1
    assert a.numpy().tolist() == [expected] * 64


def as_array(module, view):
    """Through the CUDA array interface."""
    if module.__name__ == "torch":
        return module.as_tensor(view, device="cuda")
    return module.asarray(view)


@pytest.mark.parametrize("through_dlpack", [False, True])
def test_a_library_cannot_write_to_an_input(library, through_dlpack):
    module = library[0]

    @on_cuda_only
    def spoil(y: tg.In, amount):
        x = module.from_dlpack(y[1:]) if through_dlpack else as_array(module, y[1:])
        x += amount

    a = tg.array(np.arange(12.0).reshape(3, 4))
    slowly_add(a.reshape(-1), 1)
    spoil(a[:, 1:], 0)
    tg.wait()
    spoil(a[:, 1:], 5)
    with pytest.raises(ValueError, match="wrote to argument `y`"):
        tg.wait()
    assert a.numpy().ravel().tolist() == list(range(1, 13))


def test_a_library_array_as_a_value_is_what_it_was_at_the_call(library):
    module = library[0]

    @tg.task
    def put(out: tg.InOut, value, total):
        out[...] = float(value[0])
        total += value

    out, value, total = tg.zeros(3), cuda_zeros(module, 1), cuda_zeros(module, 1)
    slowly_add(out, SLOW)
    for i in range(3):
        value += 1
        put(out[i:], value, total)
    assert (out.numpy().tolist(), total.tolist()) == ([1, 2, 3], [6])


def test_a_copy_of_an_input_is_a_copy(library):
    module = library[0]

    @on_cuda_only
    def negate(out: tg.Out, y: tg.In):
        x = module.from_dlpack(y.T.__dlpack__(copy=True, stream=1))
        x *= -1
        module.from_dlpack(out)[...] = x
        with pytest.raises(BufferError, match="device"):
            y.__dlpack__(dl_device=(2, 99))

    x = np.arange(6.0).reshape(2, 3)
    a, out = tg.array(x), tg.zeros((3, 2))
    negate(out, a)
    tg.wait()
    np.testing.assert_array_equal(out.numpy(), -x.T)
    np.testing.assert_array_equal(a.copy().numpy(), x)


def test_a_copy_of_an_array_goes_where_it_is_asked_for(cupy):
    a = tg.full(4, 2.0)
    shared, copied = cupy.from_dlpack(a), cupy.from_dlpack(a, copy=True)
    copied += 1
    on_host = np.from_dlpack(a, device="cpu")
    shared += 5
    assert (copied.tolist(), on_host.tolist(), a.numpy().tolist()) == ([3] * 4, [2] * 4, [7] * 4)
    with pytest.raises(BufferError):
        np.from_dlpack(a, device="cpu", copy=False)


def test_exports_are_ready_on_any_stream(cupy, torch):
    a = tg.zeros((2, 32))
    slowly_add(a[1], SLOW)
    with cupy.cuda.Stream(non_blocking=True):
        column = cupy.from_dlpack(a[:, 3])
        assert column.tolist() == [0, SLOW]
    whole = torch.from_dlpack(a)
    assert whole[:, 3].data_ptr() == column.data.ptr
    a[0] = np.full(32, 5.0)
    assert whole[0].tolist() == [5] * 32
    del a
    gc.collect()
    tg.full((2, 32), -1.0).prefetch()
    assert column.tolist() == [5, SLOW]


def test_a_shared_array_is_never_evicted(cupy):
    with tg.on("cuda", memory=3 * 800):
        a = tg.full(100, 1.0)
        shared = cupy.from_dlpack(a)
        for _ in range(5):
            axpy(tg.zeros(100), tg.full(100, 7.0))
        assert shared.tolist() == [1] * 100
        shared += 1
        del shared
        for _ in range(5):
            axpy(a, tg.full(100, 1.0))
        assert a.numpy().tolist() == [7] * 100


def test_jax_is_read_only():
    jnp = pytest.importorskip("jax.numpy")
    x, y = jnp.arange(4.0) + 1, tg.zeros(4, "f4")
    axpy(y, x)
    with pytest.raises(ValueError, match="`y`, which is read-only"):
        axpy(x, y)
    assert jnp.from_dlpack(y).tolist() == tg.array(x).numpy().tolist() == [1, 2, 3, 4]


def test_pytorch_on_the_host(torch):
    y = torch.ones(3, dtype=torch.float64)
    axpy(y, np.arange(3.0))
    assert y.tolist() == [1, 2, 3]


@tg.task
def multiply_add(c: tg.InOut, a: tg.In, b: tg.In):
    raise AssertionError("the variant should have run")


@multiply_add.variant("cuda")
def _(c, a, b):
    import cupy

    with cupy.cuda.Stream.from_external(tg.stream()):
        result = cupy.from_dlpack(c)
        assert result.data.ptr == c.pointer
        result += cupy.from_dlpack(a) @ cupy.asarray(b)


@pytest.mark.parametrize("policy", ["basic", "write-through", "write-invalidate", "write-back"])
@pytest.mark.parametrize("spec", ["cuda", "cuda:0+cuda:0"])
@pytest.mark.parametrize("memory", [None, 4 * 8 * 900**2])
def test_tiles_through_another_library(cupy, spec, policy, memory):
    x = np.random.default_rng(0).integers(-9, 9, (2500, 2500)).astype(float)
    product = np.zeros_like(x)
    with tg.on(spec, memory=memory, policy=policy), tg.borrow(x) as a, tg.borrow(product) as c:
        A, C = tg.Tiled(a, 900), tg.Tiled(c, 900)
        for k, i, j in np.ndindex(3, 3, 3):
            multiply_add(C[i, j], A[i, k], A[k, j])
    np.testing.assert_array_equal(product, x @ x)


def test_kernels_and_tasks_keep_order_across_streams(cupy):
    eye, a, c = tg.array(np.eye(8)), tg.zeros((32, 8)), tg.zeros((32, 8))
    A, C = tg.Tiled(a, 8), tg.Tiled(c, 8)
    c[...] = 0
    for _ in range(3):
        slowly_add(a.reshape(-1), SLOW)
        for i in range(4):
            multiply_add(C[i, 0], A[i, 0], eye)
    assert (c.numpy() == 6 * SLOW).all()


def test_a_task_that_needs_more_than_the_gpu_holds():
    @tg.task
    def touch(a: tg.InOut):
        pass

    touch.variant("cuda")(touch.py_func)
    (gpu,) = tg.devices("cuda")
    huge = tg.empty(gpu.memory // 8 + 1)
    with pytest.raises(tg.DeviceError, match="needs"):
        touch(huge)
    with pytest.raises(tg.DeviceError, match="refused"):
        touch(huge[: gpu.memory // 8 - 1024])
    small = tg.zeros(2)
    slowly_add(small, 3)
    assert small.numpy().tolist() == [3, 3]
