"""`triga bench split`: sweeps the share r of the second of two devices, against a model.

If the devices run side by side and nothing else takes time, the rate is 1 / max((1 − r)/g₀, r/g₁),
where each g is that device's rate alone.
"""

import time
from collections.abc import Callable
from typing import Annotated, Any

import typer

import triga as tg
from triga.cli import common
from triga.cli.bench import charts, timing, workloads
from triga.cli.tables import figure, print_columns

SETTLING = 3  # measurements' worth of time, for the balance to find its shares

Work = Annotated[str, typer.Option("--work", metavar="NAME", help="Such as jacobi or hydro.")]
Points = Annotated[
    int, typer.Option("--points", metavar="N", min=2, max=1001, help="Shares to try, from 0 to 1.")
]


def split(
    work: Work = "jacobi",
    points: Points = 11,
    size: timing.Size = None,
    seconds: timing.Seconds = 0.2,
    chart: timing.Chart = None,
    devices: common.Devices = None,
    shares: common.Shares = None,
    memory: common.Memory = None,
    trace: common.Trace = None,
    as_json: common.Json = False,
    quiet: common.Quiet = False,
    overwrite: common.Overwrite = False,
) -> None:
    """Time each split between two devices, against the model."""
    with common.checking_input():
        devices = devices or default_pair()
    with common.computing(devices, shares, memory, trace, overwrite=overwrite):
        with common.checking_input():
            if (count := len(tg.devices(current=True))) != 2:
                raise ValueError(f"--devices {devices} names {count}: give two, as in cpu+cuda")
            workloads.check_names("--work", [work])
            common.check_apart({"--trace": trace, "--chart": chart})
            timing.check_flags(seconds, chart, overwrite=overwrite)
        parts = [point / (points - 1) for point in range(points)]
        if given := common.read_shares(shares):
            parts = sorted({0.0, given[1] / sum(given), 1.0})
        with common.progress_bar(quiet=quiet) as show:
            facts = sweep(work, parts, size or timing.default_size(), seconds, memory, show)
        if as_json:
            common.print_json(facts)
        elif not quiet:
            print_table(facts)
        if chart:
            charts.draw_split(facts, model, chart)


def default_pair() -> str:
    """The current devices if they are two, or the CPU and its GPU, or else a rehearsal."""
    first, *others = (device.spec for device in tg.devices(current=True))
    if others:
        return "+".join([first, *others])
    return "sim+sim" if first in ("cpu", "debug") else f"cpu+{first}"


def model(share: float, alone: tuple[float, float]) -> float:
    return 1 / max((1 - share) / alone[0], share / alone[1])


def sweep(
    work: str,
    parts: list[float],
    size: int,
    seconds: float,
    memory: str | None,
    show: Callable[[float, str], None],
) -> dict[str, Any]:
    def measure(share: float | None) -> dict[str, Any]:
        with tg.on(None, None if share is None else [1 - share, share], memory):
            workload = workloads.WORKLOADS[work](size)
            workload.step()
            end = time.perf_counter() + SETTLING * timing.ROUNDS * seconds * (share is None)
            while time.perf_counter() < end:
                workload.step()
                tg.wait()
            return timing.measure(workload, seconds)

    results = []
    for done, share in enumerate(parts):
        show(done / (len(parts) + 1), f"r = {share:.2f}")
        results.append(measure(share))
    show(len(parts) / (len(parts) + 1), "balancing")
    balanced = measure(None)
    alone = results[0]["rate"], results[-1]["rate"]
    return {
        "devices": [{"spec": d.spec, "name": d.name} for d in tg.devices(current=True)],
        "work": work,
        "size": size,
        "unit": balanced["unit"],
        "points": [
            {"share": share, **result, "model": model(share, alone)}
            for share, result in zip(parts, results, strict=True)
        ],
        "best": {"share": alone[1] / sum(alone), "model": sum(alone)},
        "balanced": balanced["rate"],
        "balanced_run": balanced,
    }


def print_table(facts: dict[str, Any]) -> None:
    first, second = (device["spec"] for device in facts["devices"])
    print(f"{facts['work']} on {first}+{second}, in {facts['unit']}\n")
    rows = [[f"Share of {second}", "Measured", "Model", "Ratio"]]
    balanced = facts["balanced_run"] | {"model": facts["best"]["model"]}
    for point in [*facts["points"], balanced]:
        label = f"{point['share']:.3f}" if "share" in point else "balanced"
        ratio = f"{point['rate'] / point['model']:.0%}"
        rates = figure(point["rate"]), figure(point["model"])
        rows.append([label, *rates, ratio, *timing.energy_columns(point)])
    print_columns(rows, ">>>>><><")
    timing.print_energy_notes([*facts["points"], balanced])
