import ctypes
import math
import os
import platform
import shutil
import subprocess
import sys

import numpy as np
import pytest

import triga as tg
from triga.backends.cpu import toolchain
from triga.backends.host import hostmem, threads

COMPILERS = [name for name in ("gcc", "clang") if shutil.which(name)]

# Counts how often each chunk runs. Chunk 0 waits for the last, so one thread alone cannot finish.
DEAL = r'''
import os, numpy as np
from triga.backends.commands import CommandList, Launch, Pointer
from triga.backends.cpu.backend import CpuBackend
from triga.backends.cpu.executor import assemble
from triga.backends.host import hostmem

cpu = CpuBackend(0)
stream, code = cpu.stream(), cpu.load("""
#include <stdint.h>
typedef struct { _Atomic int64_t *counts; int64_t chunks; } Block;
void run(const Block *block, int64_t chunk) {
    while (chunk == 0 && !block->counts[block->chunks - 1]) {}
    block->counts[chunk]++;
}""")
one = 1, 1, 1

def check():
    for chunks in (2, 3, 5, 64, 1024) * 4:
        counts = np.zeros(chunks, np.int64)
        pointers = [Pointer(0, hostmem.address_of(counts))]
        launch = Launch(cpu.function(code, "run", one), (chunks, 1, 1), one, pointers, [chunks])
        assemble(CommandList([launch]), cpu)(stream.queue, [], b"")
        assert (counts == 1).all()
    print("dealt", flush=True)

check()
if os.fork() == 0:
    check()
    os._exit(0)
os.wait()
check()
'''


@pytest.mark.parametrize("compiler", [*COMPILERS, *(f"{c} -U_OPENMP" for c in COMPILERS[:1])])
def test_every_chunk_runs_once_on_several_threads_before_and_after_a_fork(compiler):
    environment = os.environ | {"TRIGA_CC": compiler, "OMP_NUM_THREADS": "4"}
    result = subprocess.run(
        [sys.executable, "-c", DEAL], env=environment, capture_output=True, text=True, timeout=120
    )
    assert result.stdout.split() == ["dealt"] * 3, result.stderr


@pytest.mark.parametrize("compiler", COMPILERS)
def test_the_users_flags_win_and_are_part_of_the_key(compiler, monkeypatch):
    source = "int f(void) {\n#ifdef __OPTIMIZE__\nreturn 1;\n#endif\nreturn 0; }"
    for flags, optimised in ("", 1), (" -O0", 0):
        monkeypatch.setenv("TRIGA_CC", compiler + flags)
        assert toolchain.current().load(source).f() == optimised
    if platform.machine() == "x86_64":
        monkeypatch.setenv("TRIGA_CC", f"{compiler} -mno-avx")
        target = toolchain.current().target
        assert (target.vector_bytes, target.fma) == (16, False)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_round_trip_through_an_integer_loses_the_sign_of_zero(compiler, monkeypatch):
    narrow = " -mno-avx512f" * (platform.machine() == "x86_64")
    monkeypatch.setenv("TRIGA_CC", compiler + narrow)
    f = toolchain.current().load("double f(double x) { return (double)(long)x; }").f
    f.restype = ctypes.c_double
    assert math.copysign(1, f(ctypes.c_double(-0.5))) == 1


def test_a_missing_compiler(monkeypatch):
    monkeypatch.setenv("TRIGA_CC", "no-such-compiler -O3")
    with pytest.raises(tg.DeviceError, match="TRIGA_CC names 'no-such-compiler'"):
        toolchain.current()
    monkeypatch.setenv("TRIGA_CC", "cc '-O3")
    with pytest.raises(tg.DeviceError, match="TRIGA_CC is not a command"):
        toolchain.current()
    monkeypatch.setenv("PATH", "")
    monkeypatch.setitem(sys.modules, "ziglang", None)
    with pytest.raises(tg.DeviceError, match=r"triga\[cc\]"):
        toolchain._toolchain.__wrapped__("")


@pytest.mark.parametrize(("setting", "count"), [("3", 3), ("5,2", 5), ("0", None), ("x", None)])
def test_thread_count(monkeypatch, setting, count):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cores = threads.thread_count()
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert threads.thread_count() == (count or cores)


@pytest.mark.parametrize("shape", [(), (1000,), (7, 3), (3, 50), (2, 3, 40)])
def test_pieces_cover_an_array_once(shape):
    counts = np.zeros(shape, np.int64)
    for piece in threads.pieces(shape, 8, limit=100):
        assert counts[piece].nbytes <= 100
        counts[piece] += 1
    assert (counts == 1).all()


def test_addresses():
    view = np.arange(10)[7::-2]
    assert hostmem.address_of(view) == view.ctypes.data
    assert hostmem.allocate(100).handle.ctypes.data % 64 == 0
