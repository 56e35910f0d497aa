"""The cost of an empty task, beside threaded Dask's.

    python benchmarks/tasks.py [--devices cpu] [--count 20000]

Times run from the first submission to the end of the last task. Dask's graph is built beforehand,
as a plain dictionary, which is the cheapest way to use it.
"""

import argparse
import time

import triga as tg


def nothing(*inputs):
    pass


@tg.task
def touch(tile: tg.InOut):
    pass


@touch.variant("cuda")
@touch.variant("opencl")
def _(tile):
    pass


@tg.task
def idle():
    pass


def microseconds(run, count):
    times = []
    for _ in range(5):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times) / count * 1e6


def time_triga(count, chains):
    tiles = list(tg.Tiled(tg.zeros(chains), 1))

    def run():
        for number in range(count):
            touch(tiles[number % chains]) if chains else idle()
        tg.wait()

    return microseconds(run, count)


def time_dask(count, chains):
    import dask.threaded

    chains = chains or count
    graph = {
        f"t{number}": (nothing, f"t{number - chains}") if number >= chains else (nothing,)
        for number in range(count)
    }
    ends = list(graph)[-chains:]
    return microseconds(lambda: dask.threaded.get(graph, ends), count)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--devices", default="cpu")
    parser.add_argument("--count", type=int, default=20_000)
    options = parser.parse_args()

    print(f"{'µs a task':<16}{'Triga':>8}{'Dask':>8}{'ratio':>8}")
    shapes = {"no arguments": 0, "one chain": 1, "64 chains": 64, "a tile each": options.count}
    for label, chains in shapes.items():
        with tg.on(options.devices):
            ours = time_triga(options.count, chains)
        theirs = time_dask(options.count, chains)
        print(f"{label:<16}{ours:8.1f}{theirs:8.1f}{ours / theirs:8.2f}")


if __name__ == "__main__":
    main()
