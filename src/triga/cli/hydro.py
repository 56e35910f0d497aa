"""`triga hydro` runs a deck to snapshots, a picture and a summary. `triga animate` makes a film."""

import shlex
import signal
import time
import warnings
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

import typer

from triga import mpi
from triga.cli import common
from triga.cli.energy import Meter
from triga.hydro import output, pictures, snapshots
from triga.hydro.checkpoint import Checkpoint
from triga.hydro.deck import make_deck, read_deck, with_an_end
from triga.hydro.job import WALL_TIME, Job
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
    restart: Annotated[
        Path | None, typer.Option("--restart", metavar="FILE", help="Go on from a checkpoint.")
    ] = None,
    overwrite: common.Overwrite = False,
    devices: common.Devices = None,
    shares: common.Shares = None,
    memory: common.Memory = None,
    trace: common.Trace = None,
    as_json: common.Json = False,
    quiet: common.Quiet = False,
) -> None:
    """Run a Hydro deck: compressible gas dynamics in two dimensions.

    With no deck, --set problem=NAME runs a named problem, and --restart keeps the old settings.
    """
    started = time.monotonic()
    computing = common.computing(devices, shares, memory, trace, overwrite=overwrite, spreads=True)
    with ExitStack() as held, computing:
        with common.checking_input():
            if deck and deck_option:
                raise ValueError("give one deck: triga hydro DECK")
            deck = deck or deck_option
            solver = make_solver(deck, restart, dict(map(split_setting, settings or [])))
        with common.checking_input():
            resumes = bool(restart and folder and is_checkpoint_of(restart, folder))
            if common.speaks():
                common.check_destination(save, overwrite=overwrite)
                name = deck.stem if deck else solver.deck.problem or "restart"
                if save and trace and save.resolve() == trace.resolve():
                    raise ValueError(f"--save and --trace both name {save}")
                is_new = folder is None
                folder = folder or output.claim_new_folder(Path("results", name))
                for path in filter(None, (save, trace)):
                    output.require_apart(path, folder)
                held.enter_context(output.occupying(folder))
                if not (is_new or resumes):
                    if overwrite:
                        held.enter_context(output.replacing_results(folder))
                    output.claim_folder(folder, overwrite=overwrite)
        with common.checking_input():
            place: Path = mpi.world().bcast(folder)
            output.require_writable(place)
            job = Job(solver, place, started=started, resumes=resumes)

        if restart and solver.progress >= 1:
            reached = " and ".join(key for key, part in solver.shares_done.items() if part >= 1)
            warnings.warn(f"{restart} is at its end already: raise {reached}", stacklevel=1)
        inputs = {"deck": deck and str(deck), "restart": restart and str(restart)}
        summary = {**inputs, "settings": solver.deck.settings, "output": str(place)}
        write_summary(place, summary)
        first_step = solver.nstep
        with common.progress_bar(quiet=quiet) as show:
            summary |= job.run(show, meter := Meter())
        cell_steps = solver.deck.nx * solver.deck.ny * (solver.nstep - first_step)
        summary["energy"] = meter.summary(cell_steps / 1e6, "Mcell-steps")
        write_summary(place, summary)
        if not job.stopped:
            if save:
                output.save_state(save, solver)
            with mpi.together():
                pictures.plot(solver, "density", place / output.PICTURE)
    common.report(summary, for_people(summary), as_json=as_json, quiet=quiet)
    if job.stopped:
        command = ["triga", "hydro", "--restart", str(job.checkpoint), "--output", str(place)]
        flags = {"--save": save, "--devices": devices, "--shares": shares, "--memory": memory}
        command += [word for flag, given in flags.items() if given for word in (flag, str(given))]
        command += ["--overwrite"] if overwrite and save else []
        advice = f"stopped by {job.stopped} after step {solver.nstep}. To go on: "
        if job.stopped != WALL_TIME:
            mpi.abort(advice + shlex.join(command), 128 + signal.Signals[job.stopped])
        common.say(advice + shlex.join(command))


def split_setting(setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise ValueError(f"--set {setting}: write KEY=VALUE, as in --set nx=500")
    return key.strip().lower(), value


def make_solver(deck: Path | None, restart: Path | None, overrides: dict[str, str]) -> Solver:
    if restart:
        saved = Checkpoint.open(restart)
        saved.require_functions({})
        if deck:
            return saved.resume(read_deck(deck, overrides, saved.method))
        return saved.resume(with_an_end(saved.deck(overrides), restart))
    if deck is None and "problem" not in overrides:
        raise ValueError("give one deck: triga hydro DECK, or name a problem: --set problem=sedov")
    return Solver(read_deck(deck, overrides) if deck else make_deck(overrides))


def is_checkpoint_of(path: Path, folder: Path) -> bool:
    """To name a checkpoint's own folder is to ask for that run to go on."""
    return path.resolve() == (folder / output.CHECKPOINT).resolve()


def write_summary(folder: Path, summary: dict[str, Any]) -> None:
    with mpi.together():
        if common.speaks():
            output.write_summary(folder, summary)


def for_people(summary: dict[str, Any]) -> dict[str, str]:
    lines = {
        "Device": "{device} ({device_name})",
        "Ranks": summary["ranks"] != (1, 1) and "{ranks[0]} × {ranks[1]}",
        "Run": "{nx} × {ny} cells, {nstep:,} steps to t = {t:.6g}, in {seconds:.2f} s",
        "Restart": summary["restart"] and "from step {first_step:,}",
        "Speed": "{million_cell_steps_per_second:,.1f} million cell-steps/s",
        "Drift": "mass {mass_drift:+.1e}, energy {energy_drift:+.1e}",
        "Picture": not summary["stopped"] and "{output}/" + output.PICTURE,
        "Snapshots": summary["snapshots"] and "{output}/" + snapshots.INDEX + " ({snapshots})",
        "Checkpoint": summary["checkpoint"] and "{checkpoint}",
    }
    return {label: line.format_map(summary) for label, line in lines.items() if line}


def animate(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder of a run.")],
    field: Annotated[
        str,
        typer.Option(
            "--field", metavar="NAME", help="density, velocity_x, velocity_y or pressure."
        ),
    ] = "density",
    film: Annotated[
        Path | None, typer.Option("--output", metavar="FILE.gif", help="By default, DIR/NAME.gif.")
    ] = None,
    overwrite: common.Overwrite = False,
) -> None:
    """Turn the snapshots of a Hydro run into a GIF."""
    with common.computing("cpu", None, None, None), common.checking_input():
        pictures.read_settings(folder)  # before any folder is made for the film
        film = film or folder / f"{field}.gif"
        common.check_destination(film, overwrite=overwrite)
        frames = pictures.animate(folder, film, field)
    print(f"{film} ({frames} frames)")
