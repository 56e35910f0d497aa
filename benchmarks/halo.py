"""A stencil step with a halo exchange, beside the same step written by hand with mpi4py.

    mpiexec -n 2 python benchmarks/halo.py --device cpu 32
    mpiexec -n 2 python benchmarks/halo.py --device cuda 256 4096 12288

On the CPU a size is that of each rank's block, and only the exchange is timed. On a GPU it is that
of the whole grid, and the step by hand needs CuPy. `TRIGA_ROADS` picks the road between GPUs.
"""

import argparse
import statistics
import time

import numpy as np

import triga as tg
from triga import mpi

BY_HAND = r"""
extern "C" __global__ void smooth(double *out, const double *u, int nx) {
    int j = blockIdx.x * 256 + threadIdx.x + 1;
    long p = (long)(blockIdx.y + 1) * nx + j;
    if (j < nx - 1) out[p] = 0.25 * (u[p - nx] + u[p + nx] + u[p - 1] + u[p + 1]);
}"""


@tg.kernel
def smooth(out, u):
    for i, j in tg.parallel(range(1, u.shape[0] - 1), range(1, u.shape[1] - 1)):
        out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@tg.kernel
def steps(grid, u, v, count):
    for _ in range(count):
        grid.exchange(u, corners=False)
        smooth(v, u)
        u, v = v, u


@tg.kernel
def exchanges(grid, u, count):
    for _ in range(count):
        grid.exchange(u)


@tg.kernel
def sums(grid, total, count):
    for _ in range(count):
        grid.allreduce(total, "max")


def repeated(step):
    def run(count):
        for _ in range(count):
            step()

    return run


def race(comm, title, contestants, count, wait=tg.wait):
    """The contestants take turns. Each gets its median, in microseconds a step."""
    times = {name: [] for name in contestants}
    for _ in range(8):
        for name, run in contestants.items():
            comm.barrier()
            start = time.perf_counter()
            run(count)
            wait()
            times[name].append(comm.allreduce(time.perf_counter() - start) / comm.size / count)
    if comm.rank == 0:
        figures = (f"{name} {statistics.median(own[1:]) * 1e6:.1f}" for name, own in times.items())
        print(f"{title} on {comm.size} ranks, µs: {', '.join(figures)}", flush=True)


def trade(comm, edges, halos):
    above, below = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
    comm.Sendrecv(edges[0], below, 0, halos[1], above, 0)
    comm.Sendrecv(edges[1], above, 1, halos[0], below, 1)


def on_the_cpu(n):
    grid = mpi.Grid((n * mpi.world().size, n), 1, True, ranks=(0, 1))
    comm, u, a, total = grid.comm, grid.zeros(), np.zeros(grid.local_shape), tg.zeros(1)
    plain, sums_by_hand = comm.Dup(), np.zeros((2, 1))

    def by_hand():
        a[1:-1, 0], a[1:-1, -1] = a[1:-1, -2], a[1:-1, 1]
        trade(plain, (a[1], a[-2]), (a[0], a[-1]))

    contestants = {
        "in a kernel": lambda count: exchanges(grid, u, count),
        "from Python": repeated(lambda: grid.exchange(u)),
        "by hand": repeated(by_hand),
    }
    race(comm, f"An exchange of {n}²", contestants, 2000)
    contestants = {
        "in a kernel": lambda count: sums(grid, total, count),
        "from Python": repeated(lambda: grid.allreduce(total, "max")),
        "by hand": repeated(lambda: plain.Allreduce(*sums_by_hand)),
    }
    race(comm, "A reduction of one number", contestants, 2000)


def on_a_gpu(n):
    import cupy as cp
    import cupyx

    grid = mpi.Grid((n, n), 1, (True, False), ranks=(0, 1))
    comm, (ny, nx) = grid.comm, grid.local_shape
    rng = cp.random.default_rng(0)
    a, b = rng.random((ny, nx)), rng.random((ny, nx))
    u, v = tg.array(a.get()), tg.array(b.get())
    edges, halos = cupyx.zeros_pinned((2, nx)), cupyx.zeros_pinned((2, nx))
    kernel = cp.RawKernel(BY_HAND, "smooth")

    def by_hand():
        a[1].get(out=edges[0])
        a[-2].get(out=edges[1])
        trade(comm, edges, halos)
        a[0].set(halos[0])
        a[-1].set(halos[1])
        kernel((-(-nx // 256), ny - 2), (256,), (b, a, nx))

    def from_python(count):
        for out, source in [(v, u), (u, v)] * (count // 2):
            grid.exchange(source, corners=False)
            smooth(out, source)

    def wait():
        tg.wait()
        cp.cuda.runtime.deviceSynchronize()

    contestants = {
        "in a kernel": lambda count: steps(grid, u, v, count),
        "from Python": from_python,
        "by hand": repeated(by_hand),
        "with no exchange": repeated(lambda: smooth(v, u)),
    }
    race(comm, f"A step of {n}²", contestants, 40, wait)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("sizes", type=int, nargs="+")
    arguments = parser.parse_args()
    with tg.on(arguments.device):
        for size in arguments.sizes:
            (on_the_cpu if arguments.device == "cpu" else on_a_gpu)(size)
