"""`triga transport`: runs a problem to an HDF5 file, a plot and the time of each stage."""

import signal
import tomllib
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

import triga as tg
from triga import interrupts, mpi
from triga.cli import common
from triga.cli.energy import Meter
from triga.transport import output
from triga.transport.problem import read_problem
from triga.transport.result import Result
from triga.transport.solver import Solver

Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="As in grid.zones=256. May be repeated."),
]
Target = Annotated[
    Path | None,
    typer.Option("--output", metavar="FILE.h5", help="By default, a new file under results/."),
]


def transport(
    path: Annotated[
        Path, typer.Argument(metavar="PROBLEM.toml", help="The star, grid, rates and times.")
    ],
    settings: Settings = None,
    target: Target = None,
    overwrite: common.Overwrite = False,
    devices: common.Devices = None,
    shares: common.Shares = None,
    memory: common.Memory = None,
    trace: common.Trace = None,
    as_json: common.Json = False,
    quiet: common.Quiet = False,
) -> None:
    """Follow neutrinos through a static, spherical star, with implicit steps."""
    computing = common.computing(devices, shares, memory, trace, overwrite=overwrite, spreads=True)
    with computing, ExitStack() as claim:
        with common.checking_input():
            problem = read_problem(path, dict(map(split_setting, settings or [])))
            if target and common.speaks():
                check_target(target, trace, overwrite=overwrite)
        with common.checking_input():
            solver = Solver(problem, {})
        with common.checking_input():
            target = target or claim.enter_context(common.claiming(path.stem, ".h5", ".png"))
        with interrupts.held(signal.SIGINT, signal.SIGTERM) as caught:
            with Meter() as meter:
                stopped = run(solver, target, caught, quiet=quiet)
            reason = stopped.name if stopped else None
            summary = summarise(solver, write(solver, target, reason), target) | {"stopped": reason}
        summary["energy"] = meter.summary(solver.system.zones * len(solver.steps), "zone-steps")
    common.report(summary, for_people(summary), as_json=as_json, quiet=quiet)
    if stopped:
        place = f"after step {len(solver.steps):,}, at t = {solver.t:g} s"
        common.stop_by(stopped, f"{place}. The steps so far are in {target}")


def split_setting(setting: str) -> tuple[str, Any]:
    """The value is read as TOML, but a word needs no quotes."""
    key, equals, text = setting.partition("=")
    if not equals:
        raise ValueError(f"--set {setting}: write KEY=VALUE, as in --set grid.zones=256")
    try:
        (value,) = tomllib.loads(f"value = {text}").values()
    except (ValueError, RecursionError):
        value = text.strip()
    return key.strip(), value


def check_target(target: Path, trace: Path | None, *, overwrite: bool) -> None:
    if trace and trace.resolve() == target.with_suffix(".png").resolve():
        raise ValueError(f"--trace {trace} is where the plot goes: choose another name")
    if target.suffix not in (".h5", ".hdf5"):
        raise ValueError(f"--output {target}: the name must end in .h5 or .hdf5")
    for each in (target, target.with_suffix(".png")):
        common.check_destination(each, overwrite=overwrite)


def run(
    solver: Solver, target: Path, caught: list[signal.Signals], *, quiet: bool
) -> signal.Signals | None:
    """Runs to the end, or to a signal, which it gives. If a step fails it saves those before."""
    try:
        with common.progress_bar(quiet=quiet) as show:
            for step in solver.run():
                show(solver.progress, f"step {len(solver.steps):,}, t = {step.t:.3g} s")
                if solver.progress < 1 and (stopped := common.first_signal(caught)):
                    return stopped
    except FloatingPointError as error:
        if not solver.steps:
            raise
        write(solver, target, "a failed step")
        raise FloatingPointError(f"{error}. The steps before it are in {target}") from None
    return None


def write(solver: Solver, target: Path, stopped: str | None) -> Result:
    result = solver.finish()
    with mpi.together():
        if common.speaks():
            output.save(target, result, solver.problem, stopped)
            output.draw(target.with_suffix(".png"), result)
    return result


def summarise(solver: Solver, result: Result, target: Path) -> dict[str, Any]:
    luminosities = result.luminosity[-1].tolist()
    return {
        "devices": [device.spec for device in tg.devices(current=True)],
        "ranks": mpi.world().size,
        "zones": solver.system.zones,
        "block": solver.system.n,
        "t": solver.t,
        "steps": len(solver.steps),
        "rejected_steps": solver.rejected,
        "newton_iterations": sum(len(each) - 1 for each in result.newton_residuals),
        "linear_iterations": sum(result.linear_iterations),
        "luminosity": dict(zip(result.species, luminosities, strict=True)),
        "seconds": result.seconds,
        "output": str(target),
        "plot": str(target.with_suffix(".png")),
    }


def for_people(summary: dict[str, Any]) -> dict[str, str]:
    lines = {
        "Run": "{zones:,} zones with blocks of {block:,}, {steps:,} steps to t = {t:.6g} s",
        "Work": "{newton_iterations:,} Newton and {linear_iterations:,} linear iterations; "
        "{rejected_steps:,} steps taken again",
        "Output": "{output}",
        "Plot": "{plot}",
    }
    ranks = f", on each of {summary['ranks']} ranks" if summary["ranks"] > 1 else ""
    return {
        "Device": "+".join(summary["devices"]) + ranks,
        **{label: line.format_map(summary) for label, line in lines.items()},
        **{f"L({name})": f"{value:.4e} erg/s" for name, value in summary["luminosity"].items()},
        **stage_lines(summary["seconds"]),
    }


def stage_lines(seconds: dict[str, float]) -> dict[str, str]:
    total = sum(seconds.values())
    return {
        "Time": f"{total:8.3f} s, compiling included",
        **{f"  {stage}": f"{t:8.3f} s {t / (total or 1):4.0%}" for stage, t in seconds.items()},
    }
