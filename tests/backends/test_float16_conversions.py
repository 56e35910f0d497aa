"""Each C compiler and processor has its own way to convert float16."""

import importlib.util
import platform
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

import triga as tg
from tests.compiler.support import Launch
from tests.conformance.test_float16 import EVERY, around_every_tie, assert_same_bits
from triga.compiler.signature import Target

ZIG = [sys.executable, "-m", "ziglang", "cc"]
needs_zig = pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs triga[cc]")


def convert(out, a):
    for i in tg.parallel(len(a)):
        out[i] = a[i]


def convert_one_by_one(out, a):
    for i in range(len(a)):
        out[i] = a[i]


def convert_everything():
    for kind in np.float32, np.float64:
        for given, to in (EVERY, kind), (around_every_tie(kind), np.float16):
            for kernel in tg.kernel(convert), tg.kernel(convert_one_by_one)[1, 1]:
                kernel(out := np.zeros(len(given), to), given)
                with np.errstate(all="ignore"):
                    assert_same_bits(out, given.astype(to))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="these are options for x86")
@pytest.mark.parametrize(
    "compiler",
    [
        "cc -march=x86-64",
        pytest.param("cc -mno-avx512f", marks=pytest.mark.slow),
        pytest.param("cc -mno-avx2", marks=pytest.mark.slow),
        pytest.param("cc -mno-f16c -mno-avx512f", marks=pytest.mark.slow),
        pytest.param(shlex.join(ZIG), marks=[needs_zig, pytest.mark.slow], id="zig"),
    ],
)
def test_every_value_and_every_tie(compiler, monkeypatch, pytestconfig):
    monkeypatch.setenv("TRIGA_CC", compiler)
    script = "import tests.backends.test_float16_conversions as test; test.convert_everything()"
    subprocess.run([sys.executable, "-c", script], check=True, cwd=pytestconfig.rootpath)


@needs_zig
@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "vector_bytes", "instructions"),
    [
        ("-target aarch64-linux-gnu -mcpu=generic", 16, ["fcvtl", "fcvtn"]),
        ("-target x86_64-linux-gnu -march=x86_64_v4", 64, ["vcvtph2ps.*zmm", "vcvtps2ph.*zmm"]),
    ],
)
def test_other_processors_convert_whole_vectors(machine, vector_bytes, instructions, tmp_path):
    def square(a):
        for i in tg.parallel(len(a)):
            a[i] *= a[i]

    target = Target("c", has_groups=False, vector_bytes=vector_bytes)
    source = Launch(square, np.ones(999, np.float16)).source(target)
    command = [*ZIG, *machine.split(), "-O2", "-S", "-x", "c", "-", "-o", tmp_path / "a.s"]
    subprocess.run(command, input=source, text=True, check=True)
    assembly = (tmp_path / "a.s").read_text()
    assert all(re.search(instruction, assembly) for instruction in instructions)


def test_a_stream_moves_16_bytes_at_a_time_on_a_gpu(nvrtc):
    @tg.kernel
    def axpy(y, a, x):
        y += a * x

    source = axpy.source("cuda", tg.empty(2**20, np.float16), 0.1, tg.empty(2**20, np.float16))
    assert source.count("*(const bundle_of8_f16 *)") == 2
    assert source.count("*(bundle_of8_f16 *)") == 1
    assert nvrtc(source)
