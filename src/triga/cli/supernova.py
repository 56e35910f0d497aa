"""`triga supernova`: runs a star through collapse and bounce, to an HDF5 file and a plot."""

import shlex
import signal
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import triga as tg
from triga import interrupts
from triga.cli import common
from triga.cli.energy import Meter
from triga.cli.transport import Settings, Target, check_target, split_setting, stage_lines
from triga.supernova import Result, driver, plot
from triga.supernova.simulation import Simulation

OUTCOMES = {
    "finished": "finished",
    "black hole": "a black hole formed",
    "no bounce": "time.end came before any bounce",
    "most steps": "stopped, since time.most_steps were taken",
    "wall time": "stopped at checkpoints.wall_time",
}


def supernova(
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="PROBLEM.toml", help="The star, its matter, the grid and the times."
        ),
    ] = None,
    settings: Settings = None,
    target: Target = None,
    restart: Annotated[
        Path | None,
        typer.Option("--restart", metavar="FILE.h5", help="Go on from an earlier run's output."),
    ] = None,
    overwrite: common.Overwrite = False,
    devices: common.Devices = None,
    shares: common.Shares = None,
    memory: common.Memory = None,
    trace: common.Trace = None,
    as_json: common.Json = False,
    quiet: common.Quiet = False,
) -> None:
    """Follow a star's core through collapse and bounce, with neutrinos and relativity."""
    with (
        common.computing(devices, shares, memory, trace, overwrite=overwrite),
        ExitStack() as stack,
    ):
        show = stack.enter_context(common.progress_bar(quiet=quiet))
        with common.checking_input():
            if (source := path or restart) is None:
                raise ValueError("give a PROBLEM.toml, or --restart FILE.h5")
            if target:
                goes_on = bool(restart and restart.resolve() == target.resolve())
                check_target(target, trace, overwrite=overwrite or goes_on)
            simulation = driver.prepare(path, restart, dict(map(split_setting, settings or [])))
            target = target or stack.enter_context(common.claiming(source.stem, ".h5", ".png"))

        caught = stack.enter_context(interrupts.held(signal.SIGINT, signal.SIGTERM))
        first_step = simulation.steps
        try:
            with Meter() as meter:
                result = driver.complete(
                    simulation, target, caught, lambda: show(simulation.progress, note(simulation))
                )
        except FloatingPointError as error:
            plot(target.with_suffix(".png"), vars(error)["result"])
            raise
        plot(target.with_suffix(".png"), result)
        summary = summarise(result, simulation.rejected, target)
        zone_steps = summary["zones"] * (simulation.steps - first_step)
        summary["energy"] = meter.summary(zone_steps, "zone-steps")
    common.report(summary, for_people(summary), as_json=as_json, quiet=quiet)
    if caught and simulation.outcome is None:
        common.stop_by(caught[0], f"at t = {simulation.t:g} s. {how_to_go_on(str(target))}")


def note(simulation: Simulation) -> str:
    bounce = simulation.bounce_time
    when = "into the collapse" if bounce is None else "after bounce"
    return f"step {simulation.steps:,}, {1e3 * (simulation.t - (bounce or 0)):.1f} ms {when}"


def how_to_go_on(output: str) -> str:
    return (
        f"To go on: {shlex.join(['triga', 'supernova', '--restart', output, '--output', output])}"
    )


def summarise(result: Result, rejected: int, target: Path) -> dict[str, Any]:
    def by_species(values: Any) -> dict[str, float]:
        return dict(zip(result.species, values.tolist(), strict=True))

    def drift(values: Any) -> float:
        return float(np.abs(values - values[0]).max())

    return {
        "devices": [device.spec for device in tg.devices(current=True)],
        "outcome": result.outcome,
        "zones": len(result.f),
        "block": result.f[0].size,
        "t": float(result.time[-1]),
        "steps": len(result.time) - 1,
        "rejected_steps": rejected,
        "bounce_time": result.bounce_time,
        "central_density": float(result.central_density[-1]),
        "shock_radius": float(result.shock_radius[-1]),
        "greatest_shock_radius": float(result.shock_radius.max()),
        "luminosity": by_species(result.luminosity[-1]),
        "greatest_luminosity": by_species(result.luminosity.max(axis=0)),
        "mean_energy": by_species(result.mean_energy[-1]),
        "energy_error": drift(result.total_energy),
        "lepton_number_error": drift(result.lepton_number / result.lepton_number[0]),
        "seconds": result.seconds,
        "output": str(target),
        "plot": str(target.with_suffix(".png")),
    }


def for_people(summary: dict[str, Any]) -> dict[str, str]:
    outcome, bounce = summary["outcome"], summary["bounce_time"]
    shock = "at {shock_radius:.4g} km" if summary["shock_radius"] else "none"
    blocks = " with blocks of {block:,}" if summary["block"] else ""
    lines = {
        "Run": "{zones:,} zones" + blocks + ", {steps:,} steps to t = {t:.6g} s",
        "Outcome": OUTCOMES.get(outcome, "stopped by {outcome}"),
        "Bounce": "none" if bounce is None else "at t = {bounce_time:.6g} s",
        "Centre": "{central_density:.4g} g/cm^3",
        "Shock": f"{shock}; at most {{greatest_shock_radius:.4g}} km",
    }
    for name in summary["luminosity"]:
        lines[name] = (
            f"{summary['luminosity'][name]:.3g} erg/s at {summary['mean_energy'][name]:.3g} MeV; "
            f"at most {summary['greatest_luminosity'][name]:.3g} erg/s"
        )
    lines["Errors"] = "{energy_error:.2g} erg, and {lepton_number_error:.1e} of the lepton number"
    lines |= {"Output": "{output}", "Plot": "{plot}"}
    return {
        "Device": "+".join(summary["devices"]),
        **{label: line.format_map(summary) for label, line in lines.items()},
        **({"Next": how_to_go_on(summary["output"])} if outcome == "wall time" else {}),
        **stage_lines(summary["seconds"]),
    }
