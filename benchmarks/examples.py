"""Five examples on the CPU, beside the same loops for Numba's parallel mode.

    python benchmarks/examples.py [NAME ...]

Triga's kernels are those of `examples`, as they stand. Numba's are written out in scalars, since
its small arrays are slow. Neither side uses fast math.
"""

import argparse
import math
import runpy
import statistics
import time
from pathlib import Path

import numpy as np

import triga as tg

try:
    import numba
    from numba import prange
except ImportError:
    numba = None

rng = np.random.default_rng(0)


def nbody(example, stars=4096):
    position, mass, softening = rng.normal(size=(stars, 3)), rng.random(stars), example["SOFTENING"]

    def kick(velocity, x, mass, dt):
        for i in prange(len(mass)):
            ax = ay = az = 0.0
            for j in range(len(mass)):
                dx, dy, dz = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
                pull = mass[j] / (dx * dx + dy * dy + dz * dz + softening**2) ** 1.5
                ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
            velocity[i, 0] += dt * ax
            velocity[i, 1] += dt * ay
            velocity[i, 2] += dt * az

    return example["kick"], kick, (np.zeros((stars, 3)), position, mass, 0.01), 1e-12


def seismic(example, size=200):
    weights, reach, sponge = (example[name] for name in ("SECOND_DERIVATIVE", "REACH", "SPONGE"))

    def advance(u, now, courant):
        nz, ny, nx = u.shape
        for k in prange(reach, nz - reach):
            for j in range(reach, ny - reach):
                for i in range(reach, nx - reach):
                    laplacian = np.float32(3) * weights[0] * now[k, j, i]
                    for d in range(1, reach + 1):
                        around = now[k - d, j, i] + now[k + d, j, i] + now[k, j - d, i]
                        around += now[k, j + d, i] + now[k, j, i - d] + now[k, j, i + d]
                        laplacian += weights[d] * around
                    from_side = min(k, j, i, nz - 1 - k, ny - 1 - j, nx - 1 - i) - reach
                    damping = 0.6 * courant[k, j, i] * (max(sponge - from_side, 0) / sponge) ** 2
                    pushed = 2 * now[k, j, i] + courant[k, j, i] ** 2 * laplacian
                    u[k, j, i] = (pushed - (1 - damping) * u[k, j, i]) / (1 + damping)

    return example["advance"], advance, tuple(rng.random((3, size, size, size), np.float32)), 1e-5


def channel_lbm(example, shape=(9, 1000, 1000)):
    cx, cy, opposite, weight = (example[name] for name in ("CX", "CY", "OPPOSITE", "WEIGHT"))

    def stream_and_collide(out, f, tau, push):
        _, ny, nx = f.shape
        for row in prange(ny):
            y, here = np.int64(row), np.empty(9)
            for x in range(nx):
                density = ux = uy = 0.0
                for q in range(9):
                    if 0 <= y - cy[q] < ny:
                        here[q] = f[q, y - cy[q], (x - cx[q]) % nx]
                    else:
                        here[q] = f[opposite[q], y, x]
                    density, ux, uy = density + here[q], ux + cx[q] * here[q], uy + cy[q] * here[q]
                ux, uy = ux / density + tau * push, uy / density
                for q in range(9):
                    along = cx[q] * ux + cy[q] * uy
                    shape = 1 + 3 * along + 4.5 * along**2 - 1.5 * (ux**2 + uy**2)
                    out[q, y, x] = here[q] + (weight[q] * density * shape - here[q]) / tau

    arguments = np.zeros(shape), 1 + rng.random(shape), 0.9, 1e-6
    return example["stream_and_collide"], stream_and_collide, arguments, 1e-12


def asian_option(example, paths=200_000):
    def price(option, paths, seed):
        dt, total = option.years / option.dates, 0.0
        trend, spread = (option.rate - option.volatility**2 / 2) * dt, option.volatility * dt**0.5
        for _path in prange(paths):
            log_price, log_sum = math.log(option.spot), 0.0
            for _ in range(option.dates):
                log_price += trend + spread * np.random.standard_normal()  # noqa: NPY002
                log_sum += log_price
            total += max(math.exp(log_sum / option.dates) - option.strike, 0.0)
        return (math.exp(-option.rate * option.years) * total / paths,)

    # The two draw different paths, so they agree only to a few standard errors.
    return example["price"], price, (example["Option"](), paths, 1), 10 / math.sqrt(paths)


def csr_product(example, matrix=None):
    def multiply(y, starts, columns, values, x):
        for row in prange(len(y)):
            total = 0.0
            for k in range(starts[row], starts[row + 1]):
                total += values[k] * x[columns[k]]
            y[row] = total

    matrix = example["poisson"](1500) if matrix is None else matrix
    y, x = rng.random((2, matrix.shape[0]))
    return example["multiply"], multiply, (y, matrix.indptr, matrix.indices, matrix.data, x), 1e-12


def csr_product_ragged(example, rows=200_000):
    from scipy import sparse

    starts = np.append(0, np.cumsum(rng.geometric(1 / 40, rows))).astype(np.int32)
    columns = rng.integers(rows, size=starts[-1], dtype=np.int32)
    return csr_product(example, sparse.csr_array((rng.random(starts[-1]), columns, starts)))


CASES = {
    case.__name__: case
    for case in (nbody, seismic, channel_lbm, asian_option, csr_product, csr_product_ragged)
}


def answer(function, arguments):
    first = arguments[0].copy() if isinstance(arguments[0], np.ndarray) else arguments[0]
    returned = function(first, *arguments[1:])
    return first if returned is None else returned[0]


def milliseconds(function, arguments):
    start = time.perf_counter()
    function(*arguments)
    return 1e3 * (time.perf_counter() - start)


def race(name, rounds):
    path = Path(__file__).parents[1] / "examples" / f"{name.removesuffix('_ragged')}.py"
    ours, plain, arguments, tolerance = CASES[name](runpy.run_path(str(path)))
    functions = [ours, numba.njit(parallel=True)(plain)] if numba else [ours]
    answers = [answer(function, arguments) for function in functions]
    if not np.abs(answers[0] - answers[-1]).max() <= tolerance * np.abs(answers[-1]).max():
        raise ArithmeticError(f"{name}: the answers differ")
    times = [[] for _ in functions]
    for _ in range(rounds):
        for function, found in zip(functions, times, strict=True):
            time.sleep(0.05)  # until the other's threads have stopped spinning
            found.append(milliseconds(function, arguments))
    triga, *peer = map(statistics.median, times)
    rest = f"Numba {peer[0]:7.1f} ms, {peer[0] / triga:.2f} times as fast" if peer else "no Numba"
    print(f"{name:20}Triga {triga:7.1f} ms, {rest}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(CASES)}")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    with tg.on("cpu"):
        for name in options.names or CASES:
            race(name, options.rounds)


if __name__ == "__main__":
    main()
