"""Loop nests written the plain way, beside Numba on the CPU, or CuPy and JAX on a GPU.

    python benchmarks/nests.py                              # every row, beside Numba
    python benchmarks/nests.py --devices cuda
    python benchmarks/nests.py softmax 'csr*' --explain     # some rows, with their schedules
    python benchmarks/nests.py transpose --tune             # before and after `tg.tune`

The kernels are in `nests_plain.py` and in `examples`. Each time is the best of a few turns, and
the speed is Triga's as a multiple of the quickest peer's. Every peer's answer must agree with
Triga's. No peer is a dependency of Triga: with none installed, NumPy checks the answers.
"""

import argparse
import fnmatch
import inspect
import math
import os
import runpy
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import nests_plain as plain
import numpy as np

import triga as tg
from triga import algorithms

EXAMPLES = Path(__file__).parents[1] / "examples"
TURNS, TURN_SECONDS, SLOW_SECONDS, MOST_SECONDS = 3, 0.02, 0.3, 3.0


class Nest(NamedTuple):
    """`kernel(out, *inputs)` leaves in `out` what `formula(xp, *inputs)` gives."""

    kernel: tg.Kernel
    out: object  # as it starts
    inputs: tuple
    formula: Callable  # `xp` is NumPy, CuPy or `jax.numpy`
    libraries: tuple = ("JAX",)  # those that do it well on a GPU
    in_jax: Callable | None = None  # if JAX spells it differently
    in_numba: Callable | None = None  # if Numba cannot take the kernel's source
    margin: int = 0  # of `out`, which the formula leaves out
    transposed: bool = False  # the kernel gets each array's `.T`, so Fortran's layout
    remark: Callable | None = None  # more to say, from the kernel's seconds and its arguments


class Data:
    """Makes arrays where the peers work, in sizes that leave the device's caches behind."""

    def __init__(self, xp, is_gpu, shrink):
        self.xp, self.is_gpu, self.shrink = xp, is_gpu, shrink
        self.zeros, self.rng = xp.zeros, xp.random.default_rng(0)

    def size(self, on_cpu, on_gpu, axes=1):
        """A length that this many axes will have."""
        return round((on_gpu if self.is_gpu else on_cpu) / self.shrink ** (1 / axes))

    def random(self, *shape, dtype=np.float64):
        return self.rng.random(shape, dtype)

    def square(self, dtype=np.float64):
        return self.random(*[self.size(4096, 16384, 2)] * 2, dtype=dtype)


BOTH, CUPY = ("JAX", "CuPy"), ("CuPy",)


def row_sums(data):
    a = data.square()
    return Nest(plain.row_sums, data.zeros(len(a)), (a,), lambda xp, a: a.sum(1))


def column_sums(data):
    a = data.square()
    return Nest(plain.column_sums, data.zeros(len(a)), (a,), lambda xp, a: a.sum(0))


def matvec(data):
    a = data.square()
    inputs = a, data.random(len(a))
    return Nest(plain.matvec, data.zeros(len(a)), inputs, lambda xp, a, x: a @ x, CUPY)


def transpose(data):
    a = data.square()
    return Nest(plain.transpose, data.zeros(a.shape), (a,), lambda xp, a: a.T + 0)


def softmax(data):
    def formula(xp, a):
        powers = xp.exp(a - a.max(1, keepdims=True))
        return powers / powers.sum(1, keepdims=True)

    a = data.square(np.float32)
    return Nest(plain.softmax, data.zeros(a.shape, a.dtype), (a,), formula)


def shifted(u, margin, axis=0, by=0):
    """The inside of an array, moved along one axis."""
    moves = [by * (a == axis) for a in range(u.ndim)]
    return u[tuple(slice(margin + m, n - margin + m) for m, n in zip(moves, u.shape, strict=True))]


def neighbours(u, margin, distance):
    return sum(shifted(u, margin, axis, by) for axis in range(3) for by in (-distance, distance))


def stencil(data):
    u = data.random(*[data.size(256, 512, 3)] * 3)
    out = data.zeros(u.shape)
    return Nest(plain.stencil, out, (u,), lambda xp, u: neighbours(u, 1, 1), margin=1)


def stencil_outer(data):
    return stencil(data)._replace(kernel=plain.stencil_outer)


def stencil_fortran(data):
    return stencil(data)._replace(transposed=True)


def csr(data, lengths_for):
    """A banded matrix. No column repeats in a row, or cuSPARSE would be given fewer elements."""
    rng, rows = np.random.default_rng(0), data.size(150_000, 500_000)
    lengths = lengths_for(rng, rows).astype(np.int32)
    gaps = np.maximum(min(4000, rows) // lengths, 1)
    starts = np.append(0, lengths.cumsum()).astype(np.int32)
    firsts = np.minimum(np.arange(rows, dtype=np.int32), rows - lengths * gaps)
    first, start, gap = (np.repeat(each, lengths) for each in (firsts, starts[:-1], gaps))
    columns = first + (np.arange(len(gap), dtype=np.int32) - start) * gap
    columns += rng.integers(4000, size=len(gap), dtype=np.int32) % gap

    if data.xp is np:
        from scipy import sparse
    else:
        from cupyx.scipy import sparse
    starts, columns, values = *map(data.xp.asarray, (starts, columns)), data.random(len(columns))
    matrix = sparse.csr_matrix((values, columns, starts), (rows, rows))
    multiply = runpy.run_path(str(EXAMPLES / "csr_product.py"))["multiply"]
    inputs = starts, columns, values, data.random(rows)
    return Nest(multiply, data.zeros(rows), inputs, lambda xp, *inputs: matrix @ inputs[-1], CUPY)


def csr_even(data):
    return csr(data, lambda rng, rows: np.full(rows, 64))


def csr_power_law(data):
    return csr(data, lambda rng, rows: 4 * np.minimum(rng.zipf(1.8, rows), rows // 20))


def product(data):
    def remark(_, c, a, b):
        algorithms.matmul(a, b)
        tg.wait()
        return f"algorithms.matmul {1e3 * seconds_for(lambda: algorithms.matmul(a, b)):.3f}"

    n = data.size(1200, 4096, 3)
    out, inputs = data.zeros((n, n)), (data.random(n, n), data.random(n, n))
    return Nest(plain.product, out, inputs, lambda xp, a, b: a @ b, CUPY, remark=remark)


def seismic(data):
    import examples

    example = runpy.run_path(str(EXAMPLES / "seismic.py"))
    weights, reach, sponge = (example[name] for name in ("SECOND_DERIVATIVE", "REACH", "SPONGE"))
    n, before = data.size(256, 768, 3), 0.25

    def formula(xp, now, courant):
        here, courant = shifted(now, reach), shifted(courant, reach)
        laplacian = sum(weights[d] * neighbours(now, reach, d) for d in range(1, reach + 1))
        pushed = 2 * here + courant**2 * (laplacian + 3 * weights[0] * here)
        along = xp.arange(n - 2 * reach, dtype=np.float32)
        depth = (xp.maximum(sponge - xp.minimum(along, along[::-1]), 0) / sponge) ** 2
        damping = xp.maximum(depth[:, None, None], xp.maximum(depth[:, None], depth)) * courant
        return (pushed - (1 - 0.6 * damping) * before) / (1 + 0.6 * damping)

    def remark(seconds, u, now, _):
        # A point reads three values and writes one, where a copy reads one and writes one.
        target, source = tg.array(u), tg.array(now)
        target[...] = source
        tg.wait()
        copy = seconds_for(lambda: target.__setitem__(..., source))
        return f"{2 * (n - 2 * reach) ** 3 / seconds / (n**3 / copy):.0%} of a copy's rate"

    u = data.xp.full((n, n, n), before, np.float32)
    inputs = tuple(data.random(n, n, n, dtype=np.float32) for _ in range(2))
    nest = Nest(example["advance"], u, inputs, formula, margin=reach, remark=remark)
    return nest._replace(in_numba=examples.seismic(example, size=1)[1])


def deposit(data):
    side, count = 513, data.size(4_000_000, 20_000_000)

    def formula(xp, x, weight, length="minlength"):
        corner = x.astype(np.int32)
        shares, grid = (1 - (x - corner), x - corner), 0
        for a, b in np.ndindex(2, 2):
            places = (corner[:, 0] + a) * side + corner[:, 1] + b
            terms = weight * shares[a][:, 0] * shares[b][:, 1]
            grid = grid + xp.bincount(places, terms, **{length: side * side})
        return grid.reshape(side, side)

    out, inputs = data.zeros((side, side)), (511 * data.random(count, 2), data.random(count))
    return Nest(plain.deposit, out, inputs, formula, in_jax=partial(formula, length="length"))


def vorticity(data):
    def formula(xp, u, v):
        return 0.5 * (v[2:, 1:-1] - v[:-2, 1:-1]) - 0.5 * (u[1:-1, 2:] - u[1:-1, :-2])

    shape = data.size(3000, 12000, 2), data.size(2500, 10000, 2)
    inputs = data.random(*shape), data.random(*shape)
    return Nest(plain.vorticity, data.zeros(shape), inputs, formula, margin=1)


def tall_norms(data):
    a = data.random(data.size(2_000_000, 25_000_000), 6)
    return Nest(plain.column_norms, data.zeros(6), (a,), lambda xp, a: xp.sqrt((a * a).sum(0)))


def wide_projections(data):
    n = data.size(2_000_000, 25_000_000)
    inputs = data.random(5, n), data.random(n)
    return Nest(plain.projections, data.zeros(5), inputs, lambda xp, a, x: a @ x, BOTH)


def lower_matvec(data):
    a = data.square()
    out, inputs = data.zeros(len(a)), (a, data.random(len(a)))
    return Nest(plain.lower_matvec, out, inputs, lambda xp, a, x: (xp.tril(a) * x).sum(1))


def min_plus(data):
    def by_rows(xp, a, b):
        return xp.stack([(row[:, None] + b).min(0) for row in a])

    n = data.size(700, 2000, 3)
    a, b = (data.random(n, n, dtype=np.float32) for _ in range(2))
    nest = Nest(plain.min_plus, data.zeros((n, n), np.float32), (a, b), by_rows)
    return nest._replace(in_jax=lambda xp, a, b: (a[:, :, None] + b).min(1))


def batched_product(data):
    shape = data.size(12_000, 200_000), 20, 20
    inputs = data.random(*shape), data.random(*shape)
    return Nest(plain.batched_product, data.zeros(shape), inputs, lambda xp, a, b: a @ b, CUPY)


def distances(data):
    def formula(xp, x, y):
        return xp.sqrt(sum((x[:, k, None] - y[:, k]) ** 2 for k in range(x.shape[1])))

    n = data.size(2500, 12000, 2)
    inputs = data.random(n, 12), data.random(n, 12)
    return Nest(plain.distances, data.zeros((n, n)), inputs, formula)


def position_of_maximum(data):
    out, x = data.zeros(1, np.int64), data.random(data.size(16_000_000, 200_000_000))
    return Nest(plain.position_of_maximum, out, (x,), lambda xp, x: x.argmax().reshape(1), BOTH)


def prefix_sum(data):
    x = data.random(data.size(12_000_000, 150_000_000))
    return Nest(plain.prefix_sum, data.zeros(len(x)), (x,), lambda xp, x: x.cumsum(), BOTH)


def histogram(data):
    bins, count = 1000, data.size(20_000_000, 100_000_000)
    labels = (data.random(count) * data.random(count) * bins).astype(np.int32)  # most are small
    out = data.zeros(bins, np.int64)
    nest = Nest(plain.histogram, out, (labels,), lambda xp, x: xp.bincount(x, None, bins), BOTH)
    return nest._replace(in_jax=lambda xp, x: xp.bincount(x, length=bins))


def convolution(data):
    n, taps = data.size(2400, 12000, 2), 7

    def formula(xp, image, weights):
        return sum(weights[p, q] * image[p : p + n, q : q + n] for p, q in np.ndindex(taps, taps))

    inputs = tuple(data.random(side, side, dtype=np.float32) for side in (n + taps - 1, taps))
    return Nest(plain.convolution, data.zeros((n, n), np.float32), inputs, formula)


def permutation(data):
    nx, ny, nz = data.size(200, 500, 3), data.size(230, 530, 3), data.size(190, 490, 3)
    out, a = data.zeros((nz, nx, ny)), data.random(nx, ny, nz)
    return Nest(plain.permutation, out, (a,), lambda xp, a: a.transpose(2, 0, 1) + 0)


GROUPS = {
    "everyday programs": [
        *(row_sums, column_sums, matvec, transpose, softmax),
        *(stencil, stencil_outer, stencil_fortran, csr_even, csr_power_law),
        *(product, seismic, deposit),
    ],
    "other shapes": [
        *(vorticity, tall_norms, wide_projections, lower_matvec, min_plus, batched_product),
        *(distances, position_of_maximum, prefix_sum, histogram, convolution, permutation),
    ],
}


def seconds_for(call, wait=tg.wait):
    """The best of a few turns, each of which queues calls and then waits. A slow call gets one."""

    def turn(calls):
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        return (time.perf_counter() - start) / calls

    once = turn(1)
    if once > SLOW_SECONDS:
        return once
    return min(once, *(turn(math.ceil(TURN_SECONDS / once)) for _ in range(TURNS)))


def arguments_of(nest, copy):
    """A fresh output, and the inputs."""
    arrays = nest.out.copy(), *nest.inputs
    return [copy(a).T if nest.transposed else copy(a) for a in arrays]


def answer_in(nest, out):
    return shifted(out.T if nest.transposed else out, nest.margin)


def with_numba(nest, form):
    arguments = arguments_of(nest, np.asarray)
    form(*arguments)
    return answer_in(nest, arguments[0]).copy(), seconds_for(lambda: form(*arguments))


def with_cupy(nest):
    import cupy

    wait = cupy.cuda.runtime.deviceSynchronize
    answer = nest.formula(cupy, *nest.inputs)
    wait()
    return answer, seconds_for(lambda: nest.formula(cupy, *nest.inputs), wait)


def with_jax(nest):
    import cupy
    import jax

    jax.config.update("jax_enable_x64", True)
    cupy.cuda.runtime.deviceSynchronize()
    inputs = [jax.numpy.from_dlpack(a) for a in nest.inputs]
    formula = jax.jit(partial(nest.in_jax or nest.formula, jax.numpy))
    latest = jax.block_until_ready(formula(*inputs))

    def call():
        nonlocal latest
        latest = formula(*inputs)

    seconds = seconds_for(call, lambda: jax.block_until_ready(latest))
    return cupy.from_dlpack(latest), seconds


def peers_of(nest, options):
    """Functions that each give an answer and its seconds, by name."""
    if options.devices == "cuda":
        runs = {"CuPy": with_cupy, "JAX": with_jax}
        return {name: partial(runs[name], nest) for name in nest.libraries}
    if options.devices == "cpu" and find_spec("numba"):
        import nests_numba

        forms = nests_numba.forms(nest.in_numba or nest.kernel.py_func, options.fastmath)
        return {name: partial(with_numba, nest, form) for name, form in forms.items()}
    return {}


def agree(ours, theirs):
    tolerance = {np.float32: 1e-4, np.float64: 1e-10}.get(ours.dtype.type, 0)
    bound = tolerance * float(abs(theirs).max())
    return ours.shape == theirs.shape and float(abs(ours - theirs).max()) <= bound


def with_triga(nest, kernel, arguments, xp):
    arguments[0][...] = nest.out.T if nest.transposed else nest.out
    kernel(*arguments)
    answer = xp.from_dlpack(arguments[0].copy()) if xp is not np else np.array(arguments[0])
    tg.wait()
    return answer_in(nest, answer), seconds_for(lambda: kernel(*arguments))


def check_patience(make, data):
    """Tries a small part first: a nest that ran on one item of a GPU would take minutes."""
    part = 256
    nest = make(Data(data.xp, data.is_gpu, data.shrink * part))
    _, seconds = with_triga(nest, nest.kernel, arguments_of(nest, tg.array), data.xp)
    if seconds * part > MOST_SECONDS:
        raise TimeoutError(f"1/{part} of it takes {1e3 * seconds:.0f} ms")


def run(make, data, options):
    """Prints a row. Gives Triga's speed beside the best peer, if any, and whether all went well."""
    nest = make(data)
    if data.is_gpu and "tg.parallel" not in inspect.getsource(nest.kernel.py_func):
        check_patience(make, data)
    kernel = tg.kernel(nest.kernel.py_func)  # which no other row has tuned
    arguments = arguments_of(nest, np.asarray if options.devices == "cpu" else tg.array)
    ours, seconds = with_triga(nest, kernel, arguments, data.xp)
    answers, times, notes, faults = [], [], [], []
    for name, peer in peers_of(nest, options).items():
        time.sleep(0.02)  # lets the other side's threads stop spinning
        try:
            answer, theirs = peer()
        except Exception as error:
            faults.append(f"{name} failed: {first_line(error)}")
        else:
            answers.append(answer)
            times.append(theirs)
            notes.append(f"{name} {1e3 * theirs:.3f}")
    answers = answers or [nest.formula(data.xp, *nest.inputs)]
    if not all(agree(ours, answer) for answer in answers):
        faults.append("WRONG")
    if nest.remark:
        notes.append(nest.remark(seconds, *arguments))
    if options.tune:
        choices = tg.tune(kernel, *arguments)
        ours, tuned = with_triga(nest, kernel, arguments, data.xp)
        notes.append(f"tuned {1e3 * tuned:.3f} with {choices}")
        if not agree(ours, answers[0]):
            faults.append("WRONG when tuned")

    speed = min(times) / seconds if times else None
    beside = f"{1e3 * min(times):11.3f}{speed:8.2f}" if times else f"{'absent':>11}{'':8}"
    print(f"{make.__name__:20}{1e3 * seconds:11.3f}{beside}  {', '.join(faults + notes)}")
    if options.explain:
        print(kernel.explain(*arguments), end="\n\n")
    return speed, not faults


def first_line(error):
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


def run_group(title, rows, xp, options):
    """Whether every row ran and was right."""
    print(f"{title:20}{'Triga, ms':>11}{'peer, ms':>11}{'speed':>8}")
    outcomes = []
    for make in rows:
        try:
            outcomes.append(run(make, Data(xp, xp is not np, options.shrink), options))
        except Exception as error:
            print(f"{make.__name__:20}passed over. {first_line(error)}")
            outcomes.append((None, False))
        if xp is not np:
            xp.get_default_memory_pool().free_all_blocks()
    if len(speeds := [speed for speed, _ in outcomes if speed]) > 1:
        print(f"{f'geometric mean of {len(speeds)}':42}{statistics.geometric_mean(speeds):8.2f}")
    return all(went_well for _, went_well in outcomes)


def main():
    names = [make.__name__ for rows in GROUPS.values() for make in rows]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rows", nargs="*", help="names or patterns, among: " + " ".join(names))
    parser.add_argument("--devices", default="cpu", choices=["cpu", "cuda", "opencl"])
    parser.add_argument("--shrink", type=float, default=1, help="divide the work by this")
    parser.add_argument("--explain", action="store_true", help="print each schedule")
    parser.add_argument("--tune", action="store_true", help="time again after tg.tune")
    parser.add_argument("--fastmath", action="store_true", help="let Numba regroup its sums")
    options = parser.parse_args()
    if unknown := [pattern for pattern in options.rows if not fnmatch.filter(names, pattern)]:
        parser.error(f"no row is called {unknown[0]}")
    chosen = {name for pattern in options.rows or "*" for name in fnmatch.filter(names, pattern)}

    xp = np
    if options.devices == "cuda":
        if not find_spec("cupy"):
            parser.error("on CUDA this needs CuPy, and JAX for most rows' peers")
        import cupy as xp

        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    sys.stdout.reconfigure(line_buffering=True)
    went_well = True
    with tg.on(options.devices):
        for title, rows in GROUPS.items():
            if rows := [make for make in rows if make.__name__ in chosen]:
                went_well &= run_group(title, rows, xp, options)
    sys.exit(not went_well)


if __name__ == "__main__":
    main()
