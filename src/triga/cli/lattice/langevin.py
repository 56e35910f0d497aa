"""`triga lattice langevin`: starts or continues a run, and sums it up."""

import math
import shlex
import signal
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from triga import interrupts, mpi
from triga.cli import common
from triga.cli.energy import Meter
from triga.cli.lattice.flags import Boundary, Dims, option, read_boundary, read_dims
from triga.lattice import Gauge, Langevin, gauge
from triga.lattice.geometry import spell
from triga.lattice.langevin.settings import Settings

SECONDS_BETWEEN_LOOKS = 0.5


def langevin(
    steps: Annotated[int, option("--steps", "N", "How many steps to take.")],
    beta: Annotated[float | None, option("--beta", "B", "The gauge coupling.")] = None,
    dims: Dims = None,
    start: Annotated[
        str | None, option("--start", "FROM", "cold, the default; hot; or a gauge file.")
    ] = None,
    restart: Annotated[
        Path | None, option("--restart", "FILE", "Go on from a checkpoint, with its settings.")
    ] = None,
    kappa: Annotated[float | None, option("--kappa", "K", "Adds Wilson quarks.")] = None,
    mu: Annotated[float | None, option("--mu", "MU", "Their chemical potential.")] = None,
    flavours: Annotated[float | None, option("--flavours", "N", "By default 2.")] = None,
    boundary: Boundary = None,
    step: Annotated[float | None, option("--step", "EPS", "The longest. By default 0.001.")] = None,
    drift_limit: Annotated[
        float | None,
        option("--drift-limit", "K", "A larger drift shortens the step. By default 50."),
    ] = None,
    cooling: Annotated[
        int | None, option("--cooling", "N", "Gauge coolings in each step. By default 2.")
    ] = None,
    cooling_rate: Annotated[float | None, option("--cooling-rate", "A", "By default 0.03.")] = None,
    tol: Annotated[float | None, option("--tol", "TOL", "Of each solve. By default 1e-8.")] = None,
    discard: Annotated[
        int | None, option("--discard", "N", "Steps left out of averages. By default a fifth.")
    ] = None,
    seed: Annotated[int | None, option("--seed", "N", "By default 0.")] = None,
    checkpoint: Annotated[
        Path | None, option("--checkpoint", "FILE", "Keep the run here, to go on from.")
    ] = None,
    every: Annotated[int, option("--every", "N", "Steps between checkpoints: 1000.")] = 1000,
    save: Annotated[
        Path | None, option("--save", "FILE", "Write the last links, as NERSC or ILDG.")
    ] = None,
    overwrite: common.Overwrite = False,
    devices: common.Devices = None,
    shares: common.Shares = None,
    memory: common.Memory = None,
    trace: common.Trace = None,
    as_json: common.Json = False,
    quiet: common.Quiet = False,
) -> None:
    """Run complex Langevin dynamics, with or without quarks."""
    with common.computing(devices, shares, memory, trace, overwrite=overwrite, spreads=True):
        with common.checking_input():
            settings: dict[str, Any] = {
                "beta": beta,
                "kappa": kappa,
                "mu": mu,
                "flavours": flavours,
            }
            settings |= {"boundary": read_boundary(boundary), "step": step, "tol": tol}
            settings |= {"drift_limit": drift_limit, "discard": discard, "seed": seed}
            settings |= {"cooling": cooling, "cooling_rate": cooling_rate}
            given = {name: value for name, value in settings.items() if value is not None}
            if steps < 0 or every < 1:
                raise ValueError("--steps and --every must be positive")
            goes_on = bool(restart and checkpoint and restart.resolve() == checkpoint.resolve())
            if save and save.resolve() in [
                path.resolve() for path in (checkpoint, restart) if path
            ]:
                raise ValueError(f"--save {save} would replace the checkpoint: choose another name")
            common.check_apart({"--trace": trace, "--save": save, "--checkpoint": checkpoint})
            common.check_destination(checkpoint, overwrite=overwrite or goes_on)
            common.check_destination(save, overwrite=overwrite)
            if restart:
                run = resume(restart, given, start, read_dims(dims))
            else:
                run = begin({"discard": steps // 5} | given, start or "cold", read_dims(dims))

        end = run.steps + steps
        with interrupts.held(signal.SIGINT, signal.SIGTERM) as caught:
            with Meter() as meter:
                stopped = advance(run, end, checkpoint, every, caught, quiet=quiet)
            if stopped and not checkpoint:
                with common.claiming("langevin", ".lime") as checkpoint:
                    run.save(checkpoint)
            elif checkpoint:
                run.save(checkpoint)
            if save and not stopped:
                Gauge(run.links, run.dims).save(save)
        results, history = run.results(), run.history

    facts = {
        "dims": run.dims,
        "settings": asdict(run.settings),
        "steps": run.steps,
        "stopped": stopped.name if stopped else None,
        "langevin_time": history["step"].sum(),
        "largest_unitarity_norm": history["unitarity_norm"].max(initial=0),
        "largest_drift": history["largest_drift"].max(initial=0),
        "averages": {name: each._asdict() for name, each in results.averages.items()},
        "drift_histogram": {"edges": results.drift_edges, "counts": results.drift_counts},
        "doubts": results.doubts,
        "energy": meter.summary(math.prod(run.dims) * (run.steps - end + steps), "site-steps"),
    }
    lines = {
        "Run": f"{spell(run.dims)}, {run.steps:,} steps to a time of {facts['langevin_time']:.4g}; "
        f"the first {min(run.settings.discard, run.steps):,} discarded",
        "Largest": f"drift {facts['largest_drift']:.3g}, "
        f"unitarity norm {facts['largest_unitarity_norm']:.2g}",
    }
    for name, (mean, error, tau) in results.averages.items():
        lines[name.replace("_", " ").capitalize().replace("polyakov", "Polyakov")] = (
            f"{mean.real:9.6f} ± {error.real:.6f}   imaginary {mean.imag:+.6f} ± {error.imag:.6f}"
            f"   τ = {tau:,.1f} steps"
        )
    common.report(facts, lines, as_json=as_json, quiet=quiet)
    if stopped:
        flags = {"--restart": checkpoint, "--checkpoint": checkpoint, "--steps": end - run.steps}
        flags |= {"--every": every, "--save": save}
        where = {"--devices": devices, "--shares": shares, "--memory": memory}
        words = [str(word) for pair in (flags | where).items() if pair[1] for word in pair]
        if save and overwrite:
            words.append("--overwrite")
        command = shlex.join(["triga", "lattice", "langevin", *words])
        common.stop_by(stopped, f"after step {run.steps:,}. To go on: {command}")


def begin(settings: dict[str, Any], start: str, dims: list[int] | None) -> Langevin:
    if "beta" not in settings:
        raise ValueError("give --beta, or --restart from a checkpoint")
    seed = Settings(**settings).seed
    if start not in ("cold", "hot"):
        return Langevin(gauge.load(start, dims), **settings)
    if dims is None:
        raise ValueError(f"a {start} start needs --dims, as in --dims 8,8,8,16")
    return Langevin(Gauge.random(dims, float(start == "hot"), seed), **settings)


def resume(
    path: Path, given: dict[str, Any], start: str | None, dims: list[int] | None
) -> Langevin:
    if start:
        raise ValueError("give --start or --restart, not both")
    run = Langevin.load(path)
    kept = asdict(run.settings) | {"dims": list(run.dims)}
    for name, value in (given | ({"dims": dims} if dims else {})).items():
        if value != kept[name]:
            flag = name.replace("_", "-")
            raise ValueError(f"{path} has --{flag} {kept[name]}, which a restart cannot change")
    return run


def advance(
    run: Langevin,
    end: int,
    checkpoint: Path | None,
    every: int,
    caught: list[signal.Signals],
    *,
    quiet: bool,
) -> signal.Signals | None:
    """Runs to the step `end`, or to a signal, which it gives. The last checkpoint is left to do."""
    steps, stride = end - run.steps, 1
    with common.progress_bar(quiet=quiet) as show:
        while run.steps < end:
            began = time.perf_counter()
            run.advance(min(stride, end - run.steps, every - run.steps % every))
            is_quick = time.perf_counter() - began < SECONDS_BETWEEN_LOOKS
            stride = mpi.world().bcast(min(2 * stride, every) if is_quick else stride // 2 + 1)
            show(1 - (end - run.steps) / steps, f"step {run.steps:,}")
            if run.steps < end:
                if stopped := common.first_signal(caught):
                    return stopped
                if checkpoint and run.steps % every == 0:
                    run.save(checkpoint)
    return None
