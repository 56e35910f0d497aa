"""Small kernels beside Numba, with index checks on: the two take turns, and must agree.

    python benchmarks/kernels.py                   # beside Numba's parallel mode
    python benchmarks/kernels.py --devices cuda    # beside a device copy

Numba is no dependency of Triga: install `numba`, and on a GPU CuPy.
"""

import argparse
import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np

import triga as tg

ROUNDS = 9


def escape_time(x, y, limit):
    re = im = 0.0
    count = 0
    while count < limit and re * re + im * im <= 4.0:
        re, im = re * re - im * im + x, 2.0 * re * im + y
        count += 1
    return count


@tg.kernel
def mandelbrot(counts, limit):
    ny, nx = counts.shape
    for j, i in tg.parallel(ny, nx):
        counts[j, i] = escape_time(3.0 * i / nx - 2.0, 3.0 * j / ny - 1.5, limit)


@tg.kernel
def jacobi(out, u):
    for j, i in tg.parallel(range(1, u.shape[0] - 1), range(1, u.shape[1] - 1)):
        out[j, i] = 0.25 * (u[j - 1, i] + u[j + 1, i] + u[j, i - 1] + u[j, i + 1])


@tg.kernel
def dot(x, y):
    total = 0.0
    for i in tg.parallel(x.size):
        total += x[i] * y[i]
    return total


@tg.kernel
def axpy(y, a, x):
    y += a * x


def numba_kernels():
    """The same kernels in Numba's parallel mode, with fast math where they only gain by it."""
    from numba import njit, prange

    escape = njit(escape_time)

    @njit(parallel=True)
    def mandelbrot(counts, limit):
        ny, nx = counts.shape
        for j in prange(ny):
            for i in range(nx):
                counts[j, i] = escape(3.0 * i / nx - 2.0, 3.0 * j / ny - 1.5, limit)

    @njit(parallel=True, fastmath=True)
    def jacobi(out, u):
        for j in prange(1, u.shape[0] - 1):
            for i in range(1, u.shape[1] - 1):
                out[j, i] = 0.25 * (u[j - 1, i] + u[j + 1, i] + u[j, i - 1] + u[j, i + 1])

    @njit(parallel=True, fastmath=True)
    def dot(x, y):
        total = 0.0
        for i in prange(x.size):
            total += x[i] * y[i]
        return total

    return {kernel.__name__: kernel for kernel in (mandelbrot, jacobi, dot)}


def timer(call, repeats, wait=lambda: None):
    """A function that times a call, as the mean of several."""

    def seconds():
        time.sleep(0.05)  # lets the other side's threads stop spinning
        call()
        wait()
        start = time.perf_counter()
        for _ in range(repeats):
            call()
        wait()
        return (time.perf_counter() - start) / repeats

    return seconds


def compare(name, ours, theirs, peer, rounds=ROUNDS):
    """Takes turns between two timers, and prints their medians. `theirs` is None if absent."""
    turns = [(ours(), theirs() if theirs else 0.0) for _ in range(rounds)]
    our_time, their_time = map(statistics.median, zip(*turns, strict=True))
    beside = f"{in_units(their_time)}{our_time / their_time:9.2f}" if theirs else f"{'absent':>21}"
    print(f"{name:28}{in_units(our_time)}{beside}  {peer}", flush=True)


def in_units(seconds):
    return f"{seconds * 1e3:9.2f} ms" if seconds >= 1e-4 else f"{seconds * 1e6:9.2f} µs"


def in_fresh_process(setup, timed):
    """A function that times a statement in a new Python, with an empty kernel cache."""
    script = f"import time\n{setup}\nstart = time.perf_counter()\n{timed}\n"
    script += "print(time.perf_counter() - start)"

    def seconds():
        with tempfile.TemporaryDirectory() as cache:
            cold = os.environ | {"TRIGA_CACHE_DIR": cache, "TRIGA_DEVICES": "cpu"}
            command = [sys.executable, "-c", script]
            return float(subprocess.check_output(command, env=cold, cwd=Path(__file__).parent))

    return seconds


def answer(kernel, arguments):
    """What a kernel returns, or else what it leaves in its first argument."""
    first = arguments[0].copy()
    returned = kernel(first, *arguments[1:])
    return first if returned is None else returned


def on_cpu():
    rng = np.random.default_rng(0)
    peers = numba_kernels() if find_spec("numba") else {}
    # Name, kernel, arguments, repeats, and the part of the answer that may differ: on the
    # Mandelbrot set's edge, a fused multiply-add changes a few counts.
    for name, kernel, arguments, repeats, may_differ in [
        ("Mandelbrot 512², 256", mandelbrot, (np.zeros((512, 512), np.int32), 256), 5, 1e-4),
        ("Jacobi 2048²", jacobi, (np.zeros((2048, 2048)), rng.random((2048, 2048))), 20, 0),
        ("Dot product 2²³", dot, (rng.random(2**23), rng.random(2**23)), 20, 0),
    ]:
        theirs = None
        if peer := peers.get(kernel.py_func.__name__):
            same = np.isclose(answer(kernel, arguments), answer(peer, arguments), 1e-12, 0)
            assert np.mean(~same) <= may_differ, f"{name}: the answers differ"
            theirs = timer(lambda k=peer, a=arguments: k(*a), repeats)
        compare(name, timer(lambda k=kernel, a=arguments: k(*a), repeats), theirs, "Numba")

    compileall.compile_dir(Path(tg.__file__).parent, quiet=1)  # as pip has done for the peer
    setup = "import kernels, numpy\nout, u = numpy.zeros((2, 64, 64))\n"
    ours = in_fresh_process(setup, "kernels.jacobi(out, u)")
    theirs = in_fresh_process(setup + "k = kernels.numba_kernels()['jacobi']", "k(out, u)")
    compare("First call of Jacobi", ours, theirs if peers else None, "Numba", rounds=3)
    ours, theirs = (in_fresh_process("import numpy", f"import {n}") for n in ("triga", "numba"))
    compare("Import, after NumPy's", ours, theirs if peers else None, "Numba", rounds=3)


def jacobi_beside_a_copy():
    n = 16384
    rows = np.random.default_rng(0).random((64, n))
    u, out = tg.array(np.tile(rows, (n // len(rows), 1))), tg.zeros((n, n))
    jacobi(out, u)
    expected = 0.25 * (rows[:-2, 1:-1] + rows[2:, 1:-1] + rows[1:-1, :-2] + rows[1:-1, 2:])
    np.testing.assert_allclose(out[n - 63 : n - 1, 1:-1].numpy(), expected, rtol=1e-15)

    copy = None
    if find_spec("cupy"):
        import cupy

        source, target = cupy.ones((n, n)), cupy.zeros((n, n))
        copy = timer(
            lambda: target.data.copy_from_device_async(source.data, source.nbytes),
            20,
            cupy.cuda.Device().synchronize,
        )
    compare("Jacobi 16384²", timer(lambda: jacobi(out, u), 20, tg.wait), copy, "a device copy")


def half_precision(n, xp, wait):
    """A stream of float16, beside the same in float32 and beside NumPy or CuPy, which is `xp`."""
    x = np.resize(np.random.default_rng(0).random(10_007).astype(np.float16), n)
    half, single = ((tg.array(x, kind), 0.1, tg.array(x, kind)) for kind in (x.dtype, np.float32))
    axpy(*half)
    np.testing.assert_array_equal(half[0][-20_000:].numpy(), x[-20_000:] + 0.1 * x[-20_000:])

    name, ours = f"float16 axpy, {n >> 20} Mi", timer(lambda: axpy(*half), 5, tg.wait)
    compare(name, ours, timer(lambda: axpy(*single), 5, tg.wait), "Triga in float32", rounds=5)
    if xp:
        theirs = xp.array(x), 0.1, xp.array(x)
        compare(name, ours, timer(lambda: axpy.py_func(*theirs), 1, wait), xp.__name__, rounds=3)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--devices", default="cpu", choices=["cpu", "cuda"])
    devices = parser.parse_args().devices
    print(f"{'':28}{'Triga':>12}{'peer':>12}{'ratio':>9}")
    with tg.on(devices):
        if devices == "cpu":
            on_cpu()
            half_precision(2**27, np, lambda: None)
        else:
            jacobi_beside_a_copy()
            cupy = find_spec("cupy") and import_module("cupy")
            half_precision(2**28, cupy, cupy and cupy.cuda.Device().synchronize)


if __name__ == "__main__":
    main()
