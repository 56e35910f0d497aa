"""The Kelvin-Helmholtz problem to one time, beside PyClaw and pyro2, which use one thread each.

    OMP_NUM_THREADS=1 python benchmarks/kelvin_helmholtz.py --devices cpu

All start from the same cells, with second-order schemes and a Courant number of 0.8. Triga and
pyro2 use HLLC. PyClaw has none in two dimensions, so it gets Roe's solver, and the dimensional
splitting that is its quickest. Compiling is not timed.
"""

import argparse
import contextlib
import io
import logging
import statistics
import tempfile
import time
from collections import defaultdict
from importlib.util import find_spec

import numpy as np

import triga as tg
from triga.hydro import Simulation

GAMMA, COURANT = 1.4, 0.8


def simulation(size):
    choices = {"riemann": "hllc", "slope_type": 2, "courant_factor": COURANT, "gamma": GAMMA}
    return Simulation("kelvin_helmholtz", nx=size, **choices)


def conserved(size):
    """The initial state as both peers index it: [field, x, y]."""
    gas = simulation(size)
    rho, u, v, p = (a.T for a in (gas.density, gas.velocity_x, gas.velocity_y, gas.pressure))
    return np.array([rho, rho * u, rho * v, p / (GAMMA - 1) + 0.5 * rho * (u * u + v * v)])


def timed(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def run_triga(size, until):
    gas = simulation(size)
    return timed(lambda: gas.advance(until)), gas.nstep, gas.velocity_y


def run_pyclaw(size, until):
    from clawpack import pyclaw, riemann

    logging.disable(logging.INFO)
    solver = pyclaw.ClawSolver2D(riemann.euler_4wave_2D)
    solver.all_bcs, solver.limiters = pyclaw.BC.periodic, pyclaw.limiters.tvd.MC
    solver.dimensional_split, solver.cfl_desired, solver.dt_initial = True, COURANT, 0.2 / size
    solver.dt = solver.dt_initial
    solution = pyclaw.Solution(4, pyclaw.Domain([0, 0], [1, 1], [size, size]))
    solution.problem_data["gamma"] = GAMMA
    solution.q[...] = conserved(size)
    seconds = timed(lambda: solver.evolve_to_time(solution, until))
    return seconds, solver.status["numsteps"], (solution.q[2] / solution.q[0]).T


def run_pyro(size, until):
    from pyro import Pyro

    def fill(cells, _):
        names = "density", "x-momentum", "y-momentum", "energy"
        for name, values in zip(names, conserved(size), strict=True):
            cells.get_var(name)[...] = np.pad(values, cells.grid.ng, mode="wrap")

    settings = {"mesh.nx": size, "mesh.ny": size, "eos.gamma": GAMMA, "driver.cfl": COURANT}
    settings |= {"driver.tmax": until, "driver.max_steps": 10**9, "driver.init_tstep_factor": 0.5}
    settings |= {f"mesh.{side}boundary": "periodic" for side in ("xl", "xr", "yl", "yr")}
    settings |= {"compressible.riemann": "HLLC", "compressible.cvisc": 0.0}
    pyro = Pyro("compressible")
    pyro.add_problem("shear", fill)
    pyro.initialize_problem("shear", inputs_dict=settings)
    seconds = timed(pyro.run_sim)
    return seconds, pyro.sim.n, np.array(pyro.get_var("velocity")[1].v()).T


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--devices")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--until", type=float, default=0.02)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    programs, seconds, ends = {"Triga": run_triga}, defaultdict(list), {}
    for name, module, run in [("PyClaw", "clawpack", run_pyclaw), ("pyro2", "pyro", run_pyro)]:
        if find_spec(module):
            programs[name] = run
        else:
            print(f"{name}: absent")
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),  # both peers leave files
        contextlib.redirect_stdout(io.StringIO()),
        tg.on(options.devices),
    ):
        for run in programs.values():
            run(16, 0.1)
        for _ in range(options.rounds):
            for name, run in programs.items():
                taken, *ends[name] = run(options.size, options.until)
                seconds[name].append(taken)

    print(f"{options.size}² cells to t = {options.until}; v is compared over its largest value")
    print(f"{'':8}{'steps':>7}{'seconds':>9}{'M cell-steps/s':>16}{'÷ Triga':>9}{'v differs':>11}")
    ours, expected = statistics.median(seconds["Triga"]), ends["Triga"][1]
    for name, (steps, v) in ends.items():
        taken, gap = statistics.median(seconds[name]), abs(v - expected).max() / abs(expected).max()
        rate = options.size**2 * steps / taken / 1e6
        print(f"{name:8}{steps:7}{taken:9.3f}{rate:16.2f}{taken / ours:9.1f}{gap:11.1e}")
        assert gap < 0.02, f"{name} has another answer"


if __name__ == "__main__":
    main()
