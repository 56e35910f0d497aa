"""The Wilson operator's speed in GFlop/s, beside a hand-written kernel that takes turns with it.

    python benchmarks/lattice.py --devices cpu --lattice 16x32
    python benchmarks/lattice.py --devices cuda --yardstick PATH

A hop goes from one parity to the other, and counts 1,320 flops a site. A CG iteration counts only
its four hops, but is timed whole. A `--yardstick` is a program with the hop's loads and arithmetic
that prints its own rates, in lines such as `fp64 16^3x32: 13.6 GFlop/s`. It gives no field to
compare, so each of Triga's variants is checked against the first instead.
"""

import argparse
import itertools
import re
import statistics
import subprocess
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import triga as tg
from triga.lattice import links
from triga.lattice.checkerboard import ODD, Checkerboard
from triga.lattice.dirac import Dirac, Quark
from triga.lattice.gauge import Gauge, field_of
from triga.lattice.geometry import Lattice
from triga.linalg import vectors
from triga.linalg.iterations import Space

FLOPS = 1320
SPREAD, KAPPA = 0.2, 0.15  # a plaquette near 0.65, and quarks light enough to keep CG busy
SECONDS = 0.05  # of each timing, roughly


@tg.kernel
def fill(psi):
    for i in tg.parallel(len(psi)):
        psi[i] = tg.random.uniform(1, i) - 0.5


def random_field(lattice):
    given = tg.empty((4, *lattice.shape, 3, 3), np.complex128)
    links.randomise(given, lattice.block, SPREAD, 1)
    return field_of(Gauge(given, lattice.dims))


class Case:
    """One lattice, precision and way of storing links, with its work recorded."""

    def __init__(self, board, u, bits, reals):
        real = np.dtype(f"float{bits}")
        self.sites = board.lattice.volume // 2
        dirac = Dirac(board, Quark(KAPPA), real, reals // 6)
        dirac.set_links(u)
        self.space = Space(board.shape, real, board.grid, board.own)
        self.psi, self.out = self.space.zeros(), self.space.zeros()
        fill(self.psi.own)
        with tg.record() as self.hop:
            dirac.hop(ODD, self.out.whole, self.psi.whole, 1.0, self.psi.whole, keep=0.0)
        self.hop.replay()
        self.sample = self.out.own[:: self.sites // 128 + 1].numpy()
        self.cg = dirac.iteration("cg", self.space)

    def time_hops(self):
        return self._rate(self.hop.replay, 1, most=500)

    def time_cg(self):
        cg, nothing = self.cg, self.space.zeros()
        norm = self.space.norm(self.psi)

        def iterate(times):
            vectors.begin(cg.r.own, cg.d.own, self.psi.own, nothing.own, norm)
            assert cg.run(0.0, times, setbacks=0) == (times, False)

        return self._rate(iterate, 4, most=50)

    def _rate(self, repeat, hops, most):
        """Without what it takes to start."""
        seconds(repeat, 1)
        times = min(max(int(SECONDS / seconds(repeat, 1)), 4), most)
        taken = seconds(repeat, times) - seconds(repeat, 0)
        return FLOPS * self.sites * hops * times / taken / 1e9


def seconds(repeat, times):
    tg.wait()
    start = time.perf_counter()
    repeat(times)
    tg.wait()
    return time.perf_counter() - start


def time_yardstick(program):
    printed = subprocess.run([program.resolve()], capture_output=True, text=True, check=True).stdout
    for bits, space, length, rate in re.findall(r"fp(\d+) (\d+)\^3x(\d+): ([\d.]+) GFlop", printed):
        yield (f"{space}x{length}", int(bits)), float(rate)


def make_cases(options):
    cases = {}
    for name in options.lattice:
        space, length = map(int, name.split("x"))
        lattice = Lattice((space, space, space, length))
        board, u, first = Checkerboard(lattice), random_field(lattice), None
        for bits, reals in itertools.product(options.bits, options.reals):
            case = cases[name, bits, reals] = Case(board, u, bits, reals)
            first = first or case
            assert np.allclose(case.sample, first.sample, rtol=0, atol=1e-4)
            assert case.sample.std() > 0.5
    return cases


def measure(cases, options):
    hops, iterations, yardstick = (defaultdict(list) for _ in range(3))
    for _ in range(options.rounds):
        for key, case in cases.items():
            hops[key].append(case.time_hops())
            iterations[key].append(case.time_cg())
        if options.yardstick and options.yardstick.is_file():
            for key, rate in time_yardstick(options.yardstick):
                yardstick[key].append(rate)
    return hops, iterations, yardstick


def show(hops, iterations, yardstick):
    titles = "lattice", "bits", "reals", "hop", "least", "most", "CG", "CG ÷ hop", "yardstick"
    print("".join(f"{title:>10}" for title in (*titles, "hop ÷ it")))
    for key, found in hops.items():
        hop, cg = statistics.median(found), statistics.median(iterations[key])
        row = [*key, *(f"{rate:,.1f}" for rate in (hop, min(found), max(found), cg))]
        row.append(f"{cg / hop:.2f}")
        if theirs := yardstick.get(key[:2]):
            row += f"{statistics.median(theirs):,.1f}", f"{hop / statistics.median(theirs):.2f}"
        else:
            row.append("absent")
        print("".join(f"{cell:>10}" for cell in row), flush=True)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--devices")
    parser.add_argument("--lattice", nargs="+", default=["32x64", "16x32"], metavar="LxT")
    parser.add_argument("--bits", nargs="+", type=int, default=[64, 32], choices=[64, 32])
    parser.add_argument("--reals", nargs="+", type=int, default=[12, 18], choices=[12, 18])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--yardstick", type=Path, metavar="PATH")
    options = parser.parse_args(arguments)

    with tg.on(options.devices) as devices:
        print(f"{devices[0].name}: medians of {options.rounds} rounds", flush=True)
        show(*measure(make_cases(options), options))


if __name__ == "__main__":
    main()
