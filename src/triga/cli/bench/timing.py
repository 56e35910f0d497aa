"""What the two commands share: their flags, and how a workload is timed."""

import math
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

import triga as tg
from triga.cli import common
from triga.cli.energy import Meter, wording
from triga.cli.tables import figure

ROUNDS = 3
SMALLEST_SIZE = 64

Size = Annotated[
    int | None,
    typer.Option(
        "--size", metavar="N", min=SMALLEST_SIZE, help="Arrays hold about N² float64 values."
    ),
]
Seconds = Annotated[
    float,
    typer.Option("--seconds", metavar="S", help="The least time that one measurement takes."),
]
Chart = Annotated[
    Path | None,
    typer.Option("--chart", metavar="FILE", help="Draw the results: .png, .svg or .pdf."),
]


class Workload(NamedTuple):
    """One `step` does `amount` of the `unit`. It cannot avoid `nbytes` of traffic, or `flops`."""

    step: Callable[[], object]
    amount: float
    unit: str
    nbytes: float = 0
    flops: float = 0


def seconds_for(step: Callable[[], object], least: float) -> float:
    """The best of a few rounds, each of as many steps as take `least` seconds."""

    def run(count: int) -> float:
        start = time.perf_counter()
        for _ in range(count):
            step()
        tg.wait()
        return (time.perf_counter() - start) / count

    run(1)  # compiles, and moves the data
    count = math.ceil(least / run(1))
    return min(run(max(count, 1)) for _ in range(ROUNDS))


def measure(workload: Workload, least: float) -> dict[str, Any]:
    """The energy gets a round of its own, as long as the counters need, if there are any."""
    seconds = seconds_for(workload.step, least)
    with Meter() as meter:
        needed = meter.shortest and max(meter.shortest, least)
        steps, count = 0, math.ceil(needed / seconds)
        while count > 0:  # again only if the steps were quicker than ever
            for _ in range(count):
                workload.step()
            tg.wait()
            steps, count = steps + count, math.ceil((needed - meter.seconds) / seconds)
    energy = meter.summary(steps * workload.amount, workload.unit.removesuffix("/s"))
    speed = {"rate": workload.amount / seconds, "unit": workload.unit, "seconds": seconds}
    return speed | {"joules": energy["joules"] and energy["joules"] / steps, "energy": energy}


def energy_columns(result: dict[str, Any]) -> list[str]:
    """The joules of one step and the work for each joule, with their units, if they are known."""
    energy = result["energy"]
    known = (result["joules"], "J"), (energy["work_per_joule"], energy["unit"])
    return [word for value, unit in known if value for word in (figure(value), unit)]


def print_energy_notes(results: Iterable[dict[str, Any]]) -> None:
    notes = []
    for energy in (result["energy"] for result in results):
        if energy["joules"]:
            notes.append(f"Joules are for one step, by {wording.covered(energy)}")
        if rest := wording.left_out(energy):
            notes.append(f"{'Not counted' if energy['joules'] else 'Energy not measured'}. {rest}")
    print("", *dict.fromkeys(notes), sep="\n")


def default_size() -> int:
    """Large enough to leave every cache behind, and for a few arrays to fit in memory."""
    devices = tg.devices(current=True)
    size = 16384 if any(device.is_gpu for device in devices) else 4096
    while size > SMALLEST_SIZE and 8 * 8 * size**2 > min(d.free_memory for d in devices):
        size //= 2
    return size


def check_flags(seconds: float, chart: Path | None, *, overwrite: bool) -> None:
    if not 0 <= seconds < math.inf:
        raise ValueError(f"--seconds {seconds}: give a time that is finite and not negative")
    if chart and chart.suffix not in (".png", ".svg", ".pdf"):
        raise ValueError(f"--chart {chart}: the name must end in .png, .svg or .pdf")
    common.check_destination(chart, overwrite=overwrite)
