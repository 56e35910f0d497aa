"""NVRTC needs no GPU, so the runtime's own CUDA code is compiled on every machine."""

import pytest

import triga as tg
from triga.backends import support
from triga.backends.cuda import nvrtc as compiler

pytestmark = pytest.mark.usefixtures("nvrtc")


def test_known_gpus_get_machine_code_and_newer_ones_ptx():
    assert compiler.compile_image(support.source_text(), 90).startswith(b"\x7fELF")
    assert b".entry triga_move" in compiler.compile_image(support.source_text(), 990)


def test_the_sizes_of_parameters_need_no_driver():
    source = """
    struct Three { double x[3]; };
    extern "C" __global__ void all_of(bool, short, float, const double *__restrict__, Three) {}
    extern "C" __global__ void all() {}
    """
    assert compiler.parameter_sizes(source, 90, "all_of") == [1, 2, 4, 8, 24]
    assert compiler.parameter_sizes(source, 90, "all") == []


def test_refusals():
    with pytest.raises(tg.DeviceError, match=r"compute capability 3\.5"):
        compiler.compile_image("", 35)
    with pytest.raises(tg.DeviceError, match="nonsense"):
        compiler.compile_image("nonsense x;", 90)
