"""Hydro's speed in million cell-steps per second, beside other programs that take turns with it.

    python benchmarks/hydro.py --devices cpu --hydro PATH --hydro PATH --yardstick PATH
    python benchmarks/hydro.py --devices cuda --deck input6000.nml --hydro PATH --yardstick PATH

Triga's figures are for whole steps, with boundaries and the time step, on three kinds of flow. A
`--hydro` is any build of the Hydro mini-app, and runs the blast from the same deck. It must end at
the same time as Triga, which every step's fastest signal decides. A `--yardstick` is a hand-written
sweep that prints its own rates for a calm flow and a rough one.
"""

import argparse
import math
import re
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import triga as tg
from triga.hydro import initial, run
from triga.hydro.deck import Deck, read_deck
from triga.hydro.solver import Solver

# nxystep and tilesize tune Hydro's C99 and C++ variants; these were the best values that we found.
DECK = """\
&RUN
tend=1000
nstepmax={steps}
/
&MESH
nx={size}
ny={size}
dx=0.05
testcase=0
nxystep=4
tilesize=124
/
&HYDRO
courant_factor=0.8
/
"""
TILE = 200


@tg.kernel
def mirror_tiles(u, tile):
    """A flow between walls, repeated in mirror images, is a flow of the larger grid."""
    for j, i in tg.parallel(u.shape[1], u.shape[2]):
        flip_y, flip_x = j // TILE % 2 == 1, i // TILE % 2 == 1
        y = TILE - 1 - j % TILE if flip_y else j % TILE
        x = TILE - 1 - i % TILE if flip_x else i % TILE
        u[0, j, i] = tile[0, y, x]
        u[1, j, i] = -tile[1, y, x] if flip_x else tile[1, y, x]
        u[2, j, i] = -tile[2, y, x] if flip_y else tile[2, y, x]
        u[3, j, i] = tile[3, y, x]


@tg.kernel
def roughen(u):
    for j, i in tg.parallel(u.shape[1], u.shape[2]):
        wave = 0.3 * math.sin(0.37 * (i + j))
        u[0, j, i], u[1, j, i], u[2, j, i], u[3, j, i] = 1 + wave, wave, -wave, 2.5 + wave


def flows():
    """What fills the grid, for each kind of flow."""
    solver = Solver(Deck(nx=TILE, ny=TILE, dx=0.05, testcase=1, courant_factor=0.8, nstepmax=2000))
    for _ in solver.run():  # until the shock has crossed the box and come back
        pass
    developed = solver.finish().u
    return {
        "blast": initial.from_deck,
        "developed": lambda u, *_: mirror_tiles(u, developed),
        "rough": lambda u, *_: roughen(u),
    }


def time_triga(deck, fill):
    solver = Solver(replace(deck, on_output=False), fill)
    solver.warm_up()
    start = time.perf_counter()
    for _ in solver.run():
        pass
    return deck.nx * deck.ny * solver.nstep / 1e6 / (time.perf_counter() - start)


def output_of(program, *arguments):
    with tempfile.TemporaryDirectory() as folder:  # Hydro leaves files that change its next run
        command = [program.resolve(), *arguments]
        return subprocess.run(
            command, cwd=folder, capture_output=True, text=True, check=True
        ).stdout


def time_hydro(program, deck_path, end):
    printed = output_of(program, "-i", deck_path.resolve())
    theirs = float(re.findall(r"(?:step= *\d+,|Iter +\d+ Time) +([\d.e+-]+)", printed)[-1])
    if not math.isclose(theirs, end, rel_tol=1e-5, abs_tol=1e-6):  # all the digits that it prints
        print(f"THE ANSWERS DIFFER: {program.name} ends at t = {theirs}, and Triga at {end}")
    return max(map(float, re.findall(r"Average MC/s: ([\d.]+)", printed)))


def time_yardstick(program, flow_names=("calm", "rough")):
    """The best rate for each flow. On a GPU, a step is its best x sweep and its best y sweep."""
    printed = output_of(program)
    for flow in flow_names:
        if steps := re.findall(rf"{flow}.* ([\d.]+) Mcell-steps/s", printed):
            yield flow, max(map(float, steps))
        else:
            sweeps = (re.findall(rf"{flow} +{axis} .* ([\d.]+) Gcell", printed) for axis in "xy")
            yield flow, 1e3 / sum(1 / max(map(float, rates)) for rates in sweeps)


def measure(deck_path, options):
    deck, kinds, rates = read_deck(deck_path, {}), flows(), defaultdict(list)
    names = " + ".join(device.name for device in tg.devices(current=True))
    print(f"{deck.nx} × {deck.ny} cells on {names}, {options.rounds} rounds")
    end = run(deck_path).t
    for _ in range(options.rounds):
        for flow, fill in kinds.items():
            rates["Triga", flow].append(time_triga(deck, fill))
        for program in filter(Path.is_file, options.hydro):
            rates[program.name, "blast"].append(time_hydro(program, deck_path, end))
        for program in filter(Path.is_file, options.yardstick):
            for flow, rate in time_yardstick(program):
                rates[program.name, flow].append(rate)
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--devices")
    parser.add_argument("--deck", type=Path, help="instead of one made from --size and --steps")
    parser.add_argument("--size", type=int, default=2000)
    parser.add_argument("--steps", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--hydro", type=Path, action="append", default=[], metavar="PATH")
    parser.add_argument("--yardstick", type=Path, action="append", default=[], metavar="PATH")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, tg.on(options.devices):
        made = Path(folder, "blast.nml")
        made.write_text(DECK.format(size=options.size, steps=options.steps))
        rates = measure(options.deck or made, options)

    print(f"{'program':20}{'flow':10}{'median':>10}{'least':>10}{'most':>10}{'Triga ÷ it':>12}")
    for (program, flow), found in rates.items():
        median = statistics.median(found)
        ours = statistics.median(rates["Triga", "blast" if flow == "calm" else flow])
        figures = "".join(f"{rate:10,.1f}" for rate in (median, min(found), max(found)))
        print(f"{program:20}{flow:10}{figures}{ours / median:12.2f}")
    for peer, programs in (("Hydro", options.hydro), ("yardstick", options.yardstick)):
        absent = [path for path in programs if not path.is_file()] if programs else ["none given"]
        for program in absent:
            print(f"{peer}: absent ({program})")


if __name__ == "__main__":
    main()
