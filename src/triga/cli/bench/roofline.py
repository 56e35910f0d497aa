"""`triga bench`: each workload's speed, as a part of the ceiling that bounds it."""

from collections.abc import Callable
from typing import Annotated, Any

import typer

import triga as tg
from triga.cli import common
from triga.cli.bench import ceilings, charts, timing, workloads
from triga.cli.tables import figure, print_columns, print_table

Only = Annotated[
    list[str] | None,
    typer.Option("--only", metavar="NAME", help=f"Of {', '.join(workloads.WORKLOADS)}."),
]


def roofline(
    context: typer.Context,
    only: Only = None,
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
    """Measure the devices' ceilings, and Triga's workloads against them."""
    if context.invoked_subcommand:
        if only or size or chart or devices or shares or memory or trace or as_json:
            common.stop(common.BAD_INPUT, f"give the flags after `{context.invoked_subcommand}`")
        return
    with common.computing(devices, shares, memory, trace, overwrite=overwrite):
        with common.checking_input():
            workloads.check_names("--only", only or [])
            common.check_apart({"--trace": trace, "--chart": chart})
            timing.check_flags(seconds, chart, overwrite=overwrite)
        with common.progress_bar(quiet=quiet) as show:
            names = list(dict.fromkeys(only or workloads.WORKLOADS))
            facts = measure(names, size or timing.default_size(), seconds, show)
        if as_json:
            common.print_json(facts)
        elif not quiet:
            print_tables(facts)
        if chart:
            charts.draw_roofline(facts, chart)


def measure(
    names: list[str], size: int, seconds: float, show: Callable[[float, str], None]
) -> dict[str, Any]:
    limits = ceilings.for_current_devices()
    count = len(limits) + len(names)
    tops: dict[str, dict[str, Any]] = {}
    for name, ways in limits.items():
        show(len(tops) / count, name)
        tried = (timing.measure(way(size), seconds) for way in ways)
        tops[name] = max(tried, key=lambda found: found["rate"])

    results: dict[str, dict[str, Any]] = {}
    for name in names:
        show((len(tops) + len(results)) / count, name)
        workload = workloads.WORKLOADS[name](size)
        result = results[name] = timing.measure(workload, seconds)
        least = {
            "memory": 1e-9 * workload.nbytes / tops["memory"]["rate"],
            "float64": 1e-9 * workload.flops / tops["float64"]["rate"],
        }
        result["bound"] = bound = max(least, key=least.__getitem__)
        result["of_ceiling"] = least[bound] / result["seconds"]
        del workload  # and with it its arrays, before the next one's are made
    devices = {device.spec: device.name for device in tg.devices(current=True)}
    facts = {"devices": devices, "size": size}
    return facts | {"ceilings": tops, "workloads": results}


def print_tables(facts: dict[str, Any]) -> None:
    print_table(facts["devices"])
    rows: list[list[str]] = []
    for heading, results in ("Ceiling", facts["ceilings"]), ("Workload", facts["workloads"]):
        rows += [[], [heading]]
        for name, result in results.items():
            part = ["", ""]
            if "bound" in result:
                part = [f"{result['of_ceiling']:.0%}", f"of {result['bound']}"]
            speed = figure(result["rate"]), result["unit"]
            rows.append([name, *speed, *part, *timing.energy_columns(result)])
    print_columns(rows, "<><><><><")
    timing.print_energy_notes([*facts["ceilings"].values(), *facts["workloads"].values()])
