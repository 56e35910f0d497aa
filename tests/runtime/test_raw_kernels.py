import numpy as np
import pytest

import triga as tg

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
