import numpy as np
import pytest

import triga as tg
from triga.backends import support

SOURCES = {
    "cuda": """
        extern "C" __global__ void scale(float *out, int n, const float *x, double a) {
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            if (i < n) out[i] = a * x[i];
        }""",
    "opencl": """
        __kernel void scale(__global float *out, int n, __global const float *x, double a) {
            int i = get_global_id(0);
            if (i < n) out[i] = a * x[i];
        }""",
}


GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("cuda", "opencl-gpu")]
on_queues = pytest.mark.parametrize("compiled_device", ["opencl", *GPU], indirect=True)


@pytest.fixture
def dialect(compiled_device):
    return tg.devices(compiled_device)[0].kind


@on_queues
@pytest.mark.parametrize("access", [["w", "r"], [tg.Out, None, tg.In, None]])
def test_on_arrays_and_views(dialect, access):
    scale = tg.raw_kernel(SOURCES[dialect], "scale", dialect, access)
    x, out = np.arange(5, dtype="f4"), tg.zeros(8, "f4")
    out[0] = 9
    scale[2, 4](out[2:7], np.int32(5), x, np.float64(2))
    scale[1, 8](x, np.int32(5), out[:5], np.float64(-1))
    assert out.numpy().tolist() == [9, 0, 0, 2, 4, 6, 8, 0]
    assert x.tolist() == [-9, 0, 0, -2, -4]


SHIFT = {
    "cuda": """
        extern "C" __global__ void shift(int *out, const int *x, int n) {
            __shared__ int step;
            step = 10;
            for (int i = 0; i < n; i++) out[i] = x[i] + step;
        }""",
    "opencl": """
        typedef int count;
        __kernel void shift(__global int *out, __global const int *x, count n) {
            __local int step;
            step = 10;
            barrier(CLK_LOCAL_MEM_FENCE);
            for (int i = 0; i < n; i++) out[i] = x[i] + step;
        }""",
}


@on_queues
@pytest.mark.parametrize(("to", "start"), [(4, 4), (0, 0), (4, 2), (2, 4), (1, 0), (0, 1), (1, 6)])
def test_views_that_overlap_see_each_other(dialect, to, start):
    x = np.arange(12, dtype="i4")
    a, given = tg.array(x), x.copy()
    for array in a, given:
        shift = tg.raw_kernel(SHIFT[dialect], "shift", dialect, ["w", "r"])
        shift[1, 1](array[to : to + 4], array[start : start + 4], np.int32(4))
    for i in range(4):
        x[to + i] = x[start + i] + 10
    assert a.numpy().tolist() == given.tolist() == x.tolist()


@on_queues
def test_elements_that_are_not_written_stay(dialect):
    shift = tg.raw_kernel(SHIFT[dialect], "shift", dialect, ["w", "r"])[1, 1]
    a, given, x = tg.zeros(4, "i4"), np.full(4, 7, "i4"), tg.zeros(4, "i4")
    shift(a, x, np.int32(4))
    a[...] = given
    for array in a, given:
        shift(array, x, np.int32(2))
    assert a.numpy().tolist() == given.tolist() == [10, 10, 7, 7]


REVERSE = """
    extern "C" __global__ void reverse(int *a, int n) {
        extern __shared__ int held[];
        for (int i = threadIdx.x; i < n; i += blockDim.x) held[i] = a[i];
        __syncthreads();
        for (int i = threadIdx.x; i < n; i += blockDim.x) a[i] = held[n - 1 - i];
    }"""


@pytest.mark.gpu
@pytest.mark.parametrize("n", [100, 16_000])  # the second is past 48 KiB
def test_dynamic_shared_memory(n):
    reverse, x = tg.raw_kernel(REVERSE, "reverse", "cuda", ["rw"]), np.arange(n, dtype="i4")
    with tg.on("cuda"):
        a = tg.array(x)
        with pytest.raises(tg.DeviceError, match="1,048,576 bytes of dynamic shared memory"):
            reverse[1, 256, 1 << 20](a, np.int32(n))
        reverse[1, 256, x.nbytes](a, np.int32(n))
        np.testing.assert_array_equal(a.numpy(), x[::-1])
        with tg.record() as recording:
            reverse[1, 256, x.nbytes](a, np.int32(n))
        recording.replay(3)
        np.testing.assert_array_equal(a.numpy(), x)


def test_the_cuda_sources_compile(nvrtc):
    for source in SHIFT["cuda"], REVERSE, support.source_text():
        assert nvrtc(source)


@pytest.mark.parametrize("compiled_device", ["opencl"], indirect=True)
def test_bad_dynamic_shared_memory(compiled_device):
    scale = tg.raw_kernel(SOURCES["opencl"], "scale", "opencl", ["w", "r"])
    x = tg.zeros(4, "f4")
    with pytest.raises(tg.DeviceError, match="only a CUDA kernel"):
        scale[1, 4, 64](x, np.int32(4), x, np.float64(1))
    with pytest.raises(TypeError, match=r"k\[groups, size, nbytes\]"):
        scale[1, 4, 0, 64]
    with pytest.raises(ValueError, match="number of bytes, not -1"):
        scale[1, 4, -1]


def test_on_the_wrong_device():
    with pytest.raises(tg.DeviceError, match="written for cuda, and cannot run on cpu"):
        tg.raw_kernel(SOURCES["cuda"], "scale", "cuda", [])[1, 1]()


@on_queues
def test_misuse(dialect):
    scale = tg.raw_kernel(SOURCES[dialect], "scale", dialect, ["w", "r"])[1, 4]
    x, n, a = tg.zeros(4, "f4"), np.int32(2), np.float64(1)
    with pytest.raises(TypeError, match=r"argument 2 .*np\.int32"):
        scale(x, 2, x, a)
    with pytest.raises(ValueError, match="argument 3 .*contiguous"):
        scale(x, n, x[::2], a)
    with pytest.raises(TypeError, match="scale takes"):
        scale(x, n, x)
    with pytest.raises(tg.DeviceError, match="function 'other'"):
        tg.raw_kernel(SOURCES[dialect], "other", dialect, [])[1, 1]()
    with pytest.raises(tg.CompileError, match="nonsense"):
        tg.raw_kernel("nonsense x;", "scale", dialect, [])[1, 1]()
