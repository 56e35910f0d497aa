"""`triga hydro`: runs a deck to snapshots, a picture and a summary."""

import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from triga.cli import common
from triga.hydro import output, vtk
from triga.hydro.deck import read_deck
from triga.hydro.solver import Solver


def hydro(
    deck: Annotated[
        Path | None, typer.Argument(metavar="DECK", help="A Hydro namelist.", show_default=False)
    ] = None,
    deck_option: Annotated[
        Path | None, typer.Option("-i", metavar="DECK", help="The deck, as Hydro takes it.")
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override the deck. May be repeated."),
    ] = None,
    folder: Annotated[
        Path | None,
        typer.Option("--output", metavar="DIR", help="By default, a new folder under results/."),
    ] = None,
    save: Annotated[
        Path | None, typer.Option("--save", metavar="STATE.npz", help="Keep the final state.")
    ] = None,
    overwrite: common.Overwrite = False,
    devices: common.Devices = None,
    shares: common.Shares = None,
    memory: common.Memory = None,
    trace: common.Trace = None,
    as_json: common.Json = False,
    quiet: common.Quiet = False,
) -> None:
    """Run a Hydro deck: compressible gas dynamics in two dimensions."""
    with common.computing(devices, shares, memory, trace, overwrite=overwrite):
        with common.checking_input():
            path = the_deck(deck, deck_option)
            solver = Solver(read_deck(path, dict(map(split_setting, settings or []))))
            common.check_destination(save, overwrite=overwrite)
            if folder is None:
                folder = output.claim_new_folder(Path("results", path.stem))
            else:
                output.claim_folder(folder, overwrite=overwrite)

        summary = {"deck": str(path), "settings": asdict(solver.deck), "output": str(folder)}
        output.write_summary(folder, summary)
        with common.progress_bar(quiet=quiet) as show:
            summary |= run(solver, folder, show)
        if save:
            output.save_state(save, solver.finish())
        output.write_summary(folder, summary)
        output.draw_density(folder / output.PICTURE, solver.u, solver.deck.dx, solver.t)
    common.report(summary, for_people(summary), as_json=as_json, quiet=quiet)


def the_deck(argument: Path | None, option: Path | None) -> Path:
    path = argument or option
    if path is None or (argument and option):
        raise ValueError("give one deck: triga hydro DECK")
    return path


def split_setting(setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise ValueError(f"--set {setting}: write KEY=VALUE, as in --set nx=500")
    return key.strip().lower(), value


def run(solver: Solver, folder: Path, show: Callable[[float, str], None]) -> dict[str, Any]:
    """Runs to the end and writes the snapshots. The time taken leaves out compiling and output."""
    deck, snapshots = solver.deck, vtk.Series(folder)
    mass, energy = solver.mass_and_energy()
    solver.warm_up()
    seconds, resumed = 0.0, time.perf_counter()
    for snapshot_is_due in solver.run():
        seconds += time.perf_counter() - resumed
        if snapshot_is_due:
            snapshots.add(solver.u, deck.dx, solver.t)
        show(solver.progress, f"step {solver.nstep:,}, t = {solver.t:.4g}")
        resumed = time.perf_counter()

    final_mass, final_energy = solver.mass_and_energy()
    return {
        "device": solver.device.spec,
        "device_name": solver.device.name,
        "nx": deck.nx,
        "ny": deck.ny,
        "nstep": solver.nstep,
        "t": solver.t,
        "seconds": seconds,
        "million_cell_steps_per_second": deck.nx * deck.ny * solver.nstep / 1e6 / seconds,
        "mass_drift": (final_mass - mass) / mass,
        "energy_drift": (final_energy - energy) / energy,
        "snapshots": snapshots.count,
    }


def for_people(summary: dict[str, Any]) -> dict[str, str]:
    lines = {
        "Device": "{device} ({device_name})",
        "Run": "{nx} × {ny} cells, {nstep:,} steps to t = {t:.6g}, in {seconds:.2f} s",
        "Speed": "{million_cell_steps_per_second:,.1f} million cell-steps/s",
        "Drift": "mass {mass_drift:+.1e}, energy {energy_drift:+.1e}",
        "Picture": "{output}/" + output.PICTURE,
    }
    if summary["snapshots"]:
        lines["Snapshots"] = "{output}/" + vtk.INDEX + " ({snapshots})"
    return {label: line.format_map(summary) for label, line in lines.items()}
