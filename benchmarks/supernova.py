"""A supernova with 256 zones and blocks of 14 × 6 × 4 = 336, and the adiabatic collapses.

    python benchmarks/supernova.py s15s7b2 --devices cuda --output run.h5
    python benchmarks/supernova.py --restart run.h5 --wall-time 30 --devices cpu
    python benchmarks/supernova.py s15s7b2 --adiabatic

It prints the time of each stage, without the first two steps, which compile. Then come the figures
that the literature quotes, and what the run has conserved.
"""

import argparse
import time

import numpy as np

import triga as tg
from triga import supernova
from triga.supernova import driver

FULL = {"grid": {"zones": 256}, "neutrinos": {"species": 4, "groups": 14, "angles": 6}}
SMALL = {"grid": {"zones": 96}, "neutrinos": {"species": 3, "groups": 10, "angles": 4}}


def adiabatic(star):
    for gamma in (1.28, 1.28, 1.31):  # the first compiles
        for gravity in ("gr", "newtonian"):
            eos, start = {"kind": "hybrid", "gamma1": gamma}, time.perf_counter()
            sections = {"eos": eos, "gravity": {"kind": gravity}, "time": {"after_bounce": 0.011}}
            result = supernova.run({"star": star, **sections})
            is_settled = np.abs(result.time - result.bounce_time - 0.009) <= 0.001
            print(
                f"Γ₁ = {gamma}, {gravity:9}: bounces at {1e3 * result.bounce_time:.2f} ms, settles "
                f"at {result.central_density[is_settled].mean():.3e} g/cm³, and takes "
                f"{time.perf_counter() - start:.2f} s",
                flush=True,
            )


def timed(simulation, output):
    for _ in range(2):
        simulation.step()
    before, first, start = simulation.seconds, simulation.steps, time.perf_counter()

    def show():
        if simulation.steps % 100 == 0:
            since = time.perf_counter() - start
            print(
                f"step {simulation.steps}, t = {simulation.t:.5f} s, after {since:.1f} s",
                flush=True,
            )

    result = driver.complete(simulation, output, [], show)
    steps, total = simulation.steps - first, time.perf_counter() - start
    print(f"{result.outcome}: steps {first} to {simulation.steps} took {total:.1f} s")
    for stage, seconds in result.seconds.items():
        spent = seconds - before[stage]
        print(f"  {stage:16}{spent:8.2f} s{1e3 * spent / steps:10.2f} ms a step")
    print(
        f"{simulation.hydro_steps:,} steps of hydrodynamics, {result.newton_iterations.sum():,} "
        f"Newton and {result.linear_iterations.sum():,} linear iterations, and "
        f"{simulation.rejected} steps taken again, since the start"
    )
    return result


def figures(result):
    since, core = 1e3 * (result.time - result.bounce_time), result.at_bounce
    burst, farthest = result.luminosity[:, 0].argmax(), result.shock_radius.argmax()
    return {
        "bounce, ms": 1e3 * result.bounce_time,
        "central density, Ye and leptons": (core.density[0], core.ye[0], core.lepton_fraction[0]),
        "mass inside the first shock": result.shock_mass[(result.shock_mass > 0).argmax()],
        "burst, erg/s and ms": (result.luminosity[burst, 0], since[burst]),
        "farthest shock, km and ms": (result.shock_radius[farthest], since[farthest]),
        "last mean energies, MeV": result.mean_energy[-1],
        "last luminosities, erg/s": result.luminosity[-1],
        "error in rest mass": np.abs(result.rest_mass / result.rest_mass[0] - 1).max(),
        "error in lepton number": np.abs(result.lepton_number / result.lepton_number[0] - 1).max(),
        "error in energy, erg": np.abs(result.total_energy - result.total_energy[0]).max(),
    }


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("progenitor", nargs="?", help="by default, the built-in star")
    parser.add_argument("--devices")
    parser.add_argument("--adiabatic", action="store_true")
    parser.add_argument("--small", action="store_true", help="96 zones, with blocks of 120")
    parser.add_argument("--restart", metavar="FILE.h5")
    parser.add_argument("--output", metavar="FILE.h5")
    parser.add_argument("--wall-time", type=float, default=np.inf, help="in s")
    options = parser.parse_args(arguments)
    star = {"progenitor": options.progenitor} if options.progenitor else {}
    with tg.on(options.devices):
        print(tg.devices(current=True)[0].name, flush=True)
        if options.adiabatic:
            return adiabatic(star)
        problem = None if options.restart else {"star": star, **(SMALL if options.small else FULL)}
        limit = {"checkpoints.wall_time": options.wall_time}
        result = timed(driver.prepare(problem, options.restart, limit), options.output)
    for name, values in figures(result).items() if result.bounce_time else ():
        print(f"{name:34}{', '.join(f'{value:.4g}' for value in np.ravel(values))}")
    return None


if __name__ == "__main__":
    main()
