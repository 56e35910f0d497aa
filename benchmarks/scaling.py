"""How Hydro scales over MPI ranks, and from the measured costs a model of many GPUs.

    python benchmarks/scaling.py --ranks 16 --accelerator cuda

Start it plainly: it runs `mpiexec` itself. Each team of processes stays alive and is handed one
case at a time, so the cases take turns while the other teams sleep. Rates are the median of the
rounds, in million cell-steps per second, on Hydro's blast in a periodic box.
"""

import argparse
import json
import math
import os
import shlex
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np

import triga as tg
from triga import mpi
from triga.hydro.deck import make_deck
from triga.hydro.problems import TORUS
from triga.hydro.solver import Solver

HALO_BYTES = 2 * 2 * 4 * 8  # for each cell along a block's side: two sides, two layers, four fields
TINY = 16  # the side of a grid whose steps are all launches and latency


class Case(NamedTuple):
    """`devices` may have one spec for each rank. Ranks that are `apart` each have a whole grid."""

    ranks: int
    devices: str
    nx: int
    ny: int
    steps: int
    exchange_only: bool = False
    apart: bool = False


class Timing(NamedTuple):
    seconds: float  # for a step
    t: float
    digest: int


@tg.kernel
def sum_of_bits(u):
    """Wraps round, so it is exact in any order."""
    total = np.uint64(0)
    for field, j, i in tg.parallel(*u.shape):
        total += u[field, j, i].view(np.uint64)
    return total


@cache
def group_of(ranks):
    world = mpi.world()
    return world if ranks == world.size else world.Split(int(world.rank < ranks))


@cache
def solver_for(ranks, devices, nx, ny, apart):
    deck = make_deck({"nx": nx, "ny": ny, "dx": 0.05, "courant_factor": 0.8, **TORUS})
    comm = group_of(ranks)
    return Solver(deck, comm=comm.Split(comm.rank) if apart else comm)


def take_steps(solver, steps):
    last = solver.nstep + steps
    while solver.nstep < last:
        solver.run_batch(last - solver.nstep, math.inf)


@tg.kernel
def exchanges(grid, u, count):
    for _ in range(count):
        grid.exchange(u, axes=0, corners=False)


def time_exchange(case):
    """Halo rows that go from the device to the other rank's device, with no work to hide behind."""
    grid = mpi.Grid((case.ny, case.nx), 2, True, group_of(case.ranks), ranks=(0, 1))
    exchanges(grid, u := grid.zeros(lead=4), case.steps)
    tg.wait()
    start = time.perf_counter()
    exchanges(grid, u, case.steps)
    tg.wait()
    return Timing((time.perf_counter() - start) / case.steps, 0, 0)


def time_case(case):
    comm = group_of(case.ranks)
    specs = case.devices.split()
    with tg.on(specs[comm.rank % len(specs)]):
        if case.exchange_only:
            return time_exchange(case)
        solver = solver_for(*case[:4], case.apart)
        comm.barrier()
        start = time.perf_counter()
        take_steps(solver, case.steps)
        seconds = max(comm.allgather(time.perf_counter() - start)) / case.steps
        return Timing(seconds, solver.t, sum(comm.allgather(int(sum_of_bits(solver.u)))) % 2**64)


def serve():
    """Times the cases that arrive on rank 0's input. Ranks with nothing to do sleep."""
    world = mpi.world()
    time_case(Case(world.size, "cpu", 96, 96, 2))  # compiles
    answer = None
    while True:
        line = None
        if world.rank == 0:
            print(json.dumps(answer), flush=True)
            line = sys.stdin.readline().strip()
        if world.size > 1:
            arrival = world.Ibarrier()
            while not arrival.Test():
                time.sleep(0.005)
        if not (line := world.bcast(line)):
            return
        case = Case(*json.loads(line))
        group_of(case.ranks)
        answer = time_case(case) if world.rank < case.ranks else None


@contextmanager
def team(launcher, ranks, threads):
    """Gives a function that times a case. With none, it waits until the team is ready."""
    command = [*shlex.split(launcher), "-n", str(ranks), sys.executable, __file__, "--serve"]
    env = os.environ | {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=env, text=True, **pipes) as process:

        def ask(case=None):
            if case:
                print(json.dumps(case), file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise SystemExit(f"the team of {ranks} ranks ended early")
            return case and Timing(*json.loads(line))

        yield ask
        print(file=process.stdin, flush=True)


def warm_up(jobs):
    """Compiles, and lets the devices find their shares."""
    for ask, case in jobs:
        ask(case)


def measure(entries, rounds):
    """The median seconds of a step, for each label's (team, case). Like grids must end alike."""
    timings = {job: [] for job in entries.values()}
    warm_up(timings)
    for _ in range(rounds):
        for (ask, case), found in timings.items():
            found.append(ask(case))
    ends = {}
    for (_, case), (*_, ours) in timings.items():
        theirs = ends.setdefault(case[2:], ours)
        assert math.isclose(ours.t, theirs.t, rel_tol=1e-12), f"{case} ends at another time"
        assert case.devices != "cpu" or ours.digest == theirs.digest, f"{case} has other bits"
    return {key: statistics.median(t.seconds for t in timings[job]) for key, job in entries.items()}


def rate(case, seconds):
    return case.nx * case.ny / seconds / 1e6


def on_cores(single, threaded, options):
    counts = [2**k for k in range(options.ranks.bit_length())]
    size, block, steps = options.size, options.block, options.steps
    entries = {("strong", n): (single, Case(n, "cpu", size, size, steps)) for n in counts}
    entries |= {("threads", n): (ask, entries["strong", 1][1]) for n, ask in threaded.items()}
    for k, n in enumerate(counts):
        entries["weak", n] = single, Case(n, "cpu", block << k // 2, block << (k + 1) // 2, steps)
    entries["apart"] = single, Case(counts[-1], "cpu", block, block, steps, apart=True)
    seconds = measure(entries, options.rounds)
    rates = {label: rate(case, seconds[label]) for label, (_, case) in entries.items()}

    print(f"Ranks of one thread. Strong: {size}² cells. Weak: {block}² for each rank.")
    print(f"{'ranks':>6}{'strong':>10}{'efficiency':>12}{'weak':>10}{'efficiency':>12}")
    for n in counts:
        cells = (
            f"{rates[kind, n]:10.1f}{rates[kind, n] / n / rates[kind, 1]:12.0%}"
            for kind in ("strong", "weak")
        )
        print(f"{n:6}", *cells, sep="")
    for n in threaded:
        share = rates["strong", n] / rates["threads", n]
        print(f"One rank of {n} threads: {rates['threads', n]:.1f}. {n} ranks reach {share:.0%}.")
    print(f"With no messages at all, the weak case gives {counts[-1] * rates['apart']:.1f}.")


def on_accelerator(pair, options):
    alone, size, steps = options.accelerator, options.accelerator_size, 6 * options.steps
    layouts = [(n, devices) for n in (1, 2) for devices in (alone, f"cpu+{alone}")]
    entries = {layout: (pair, Case(*layout, size, size, steps)) for layout in layouts}
    entries["apart"] = pair, Case(2, alone, size, size // 2, steps, apart=True)
    entries["shared"] = pair, Case(2, alone, TINY, TINY, steps)
    # The model's GPUs are not shared, and are on other machines. So the neighbour here is a CPU.
    entries["tiny"] = pair, Case(2, f"{alone} cpu", TINY, TINY, 20 * steps)
    for name, devices in ("halos", f"{alone} cpu"), ("on the host", "cpu"):
        entries[name] = pair, Case(2, devices, size, 4, 4 * steps, exchange_only=True)
    seconds = measure(entries, options.rounds)

    print(f"\n{size}² cells. Two ranks share whatever accelerators this machine has.")
    for layout in layouts:
        found = rate(entries[layout][1], seconds[layout])
        share = seconds[layouts[0]] / seconds[layout]
        print(f"{layout[0]} × {layout[1]:12}{found:10,.1f}{share:8.1%}")
    print(
        f"Two ranks with half each and no messages: {seconds[layouts[0]] / seconds['apart']:.1%}. "
        f"A step of two tiny blocks that share the device: {1e6 * seconds['shared']:.0f} µs."
    )
    halos = max(seconds["halos"] - seconds["on the host"], 0)
    print_model(seconds[layouts[0]] / size**2, seconds["tiny"], halos, options)


def print_model(cell, tiny, halos, options):
    """Each GPU has a square block, cut from its neighbours along both axes.

    The tiny step has all the launches, the exchange along one axis, and the choice of time step.
    Each axis adds the time that a GPU's `halos` take beyond a CPU's, in proportion to their length.
    None of that is taken to overlap. The messages themselves do, as far as the sweeps last.
    """
    size, latency = options.accelerator_size, options.network_latency

    def efficiencies(gpus, side):
        work = cell * side**2
        wire = latency + HALO_BYTES * side / options.network_bandwidth
        agreement = latency * math.log2(gpus) + 8 * gpus / options.network_bandwidth
        exposed = tiny + 2 * halos * side / size + agreement / 2
        return f"{work / (exposed + max(work, 2 * wire)):16.0%}"

    print(
        f"\nA MODEL, not a measurement. Measured: {1e12 * cell:.0f} ps a cell-step, "
        f"{1e6 * tiny:.0f} µs a step of two tiny blocks, {1e6 * halos:.0f} µs more for "
        f"{size} columns.\nAssumed: a network of {1e6 * latency:g} µs and "
        f"{options.network_bandwidth / 1e9:g} GB/s for each GPU, with no contention or jitter."
        "\nEfficiency:"
    )
    columns = f"weak {size}²", f"weak {4 * size}²", "strong 65536²"
    print(f"{'GPUs':>6}", *(f"{column:>16}" for column in columns), sep="")
    for gpus in (4, 16, 64, 256, 1024):
        sides = size, 4 * size, 65536 / math.sqrt(gpus)
        print(f"{gpus:6}", *(efficiencies(gpus, side) for side in sides), sep="")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--ranks",
        type=int,
        default=2,
        choices=[2**k for k in range(1, 11)],
        metavar="N",
        help="the most: a power of two",
    )
    parser.add_argument("--size", type=int, default=1536)
    parser.add_argument("--block", type=int, default=768)
    parser.add_argument("--steps", type=int, default=6)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--accelerator", default="cuda")
    parser.add_argument("--accelerator-size", type=int, default=6000)
    parser.add_argument("--network-latency", type=float, default=5e-6, help="assumed, in seconds")
    parser.add_argument("--network-bandwidth", type=float, default=12.5e9, help="assumed, in B/s")
    parser.add_argument("--mpiexec", default="mpiexec", help="the launcher, with any flags")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve()
        return

    sys.stdout.reconfigure(line_buffering=True)
    with ExitStack() as stack:

        def start(ranks, threads):
            return stack.enter_context(team(options.mpiexec, ranks, threads))

        single, pair = start(options.ranks, 1), start(2, options.ranks // 2)
        threaded = {n: start(1, n) for n in sorted({2, options.ranks})}
        for ask in (single, pair, *threaded.values()):
            ask()
        on_cores(single, threaded, options)
        try:
            tg.devices(options.accelerator)
        except tg.DeviceError as error:
            print(f"{options.accelerator}: absent ({error})")
        else:
            on_accelerator(pair, options)


if __name__ == "__main__":
    main()
