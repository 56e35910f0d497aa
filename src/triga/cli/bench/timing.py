"""What the two commands share: their flags, and how a workload is timed."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

import triga as tg
from triga.cli import common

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


def figure(value: float) -> str:
    """Three digits or more, and never an exponent."""
    return f"{value:,.{max(2 - math.floor(math.log10(value or 1)), 0)}f}"


def print_columns(rows: list[list[str]], alignments: str) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map("{:{}{}}".format, row, alignments, widths)).rstrip())
