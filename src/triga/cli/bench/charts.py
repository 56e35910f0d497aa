"""The two commands' results as pictures."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from triga.cli.tables import figure
from triga.files import replacing

MEASURED, MODEL, BALANCED = "#1f6fb2", "#777777", "#d1600f"


def blank(height: float) -> tuple[Any, Any]:
    from matplotlib.figure import Figure

    picture = Figure(figsize=(7.5, height), layout="constrained")
    axes = picture.add_subplot()
    axes.spines[["top", "right"]].set_visible(False)
    return picture, axes


def save(picture: Any, path: Path) -> None:
    with replacing(path) as file:
        picture.savefig(file, dpi=120, format=path.suffix[1:])


def draw_roofline(facts: dict[str, Any], path: Path) -> None:
    results = facts["workloads"]
    picture, axes = blank(1.4 + 0.35 * len(results))
    parts = [100 * result["of_ceiling"] for result in results.values()]
    colours = [MEASURED if result["bound"] == "memory" else BALANCED for result in results.values()]
    bars = axes.barh(list(results), parts, color=colours)
    axes.bar_label(bars, [f"{figure(r['rate'])} {r['unit']}" for r in results.values()], padding=4)
    axes.axvline(100, color=MODEL, linestyle="--", zorder=0)
    axes.set_xlim(0, 1.25 * max(100, *parts))
    axes.invert_yaxis()
    memory, peak = (figure(facts["ceilings"][name]["rate"]) for name in ("memory", "float64"))
    axes.set_xlabel(f"% of the ceiling: {memory} GB/s (blue), or {peak} GFlop/s (orange)")
    axes.set_title(" + ".join(facts["devices"].values()), parse_math=False)
    save(picture, path)


def draw_split(
    facts: dict[str, Any], model: Callable[[float, tuple[float, float]], float], path: Path
) -> None:
    picture, axes = blank(4.2)
    points, (first, second) = facts["points"], (device["spec"] for device in facts["devices"])
    shares = sorted({facts["best"]["share"], *(step / 500 for step in range(501))})
    alone = points[0]["rate"], points[-1]["rate"]
    formula = "model: 1 / max((1 − r)/g₀, r/g₁)"
    axes.plot(shares, [model(share, alone) for share in shares], color=MODEL, label=formula)
    measured = [point["share"] for point in points], [point["rate"] for point in points]
    axes.plot(*measured, "o", color=MEASURED, label="fixed shares", clip_on=False)
    axes.axhline(facts["balanced"], color=BALANCED, linestyle="--", label="balanced by measurement")
    axes.set(xlim=(0, 1), xlabel=f"r, the share of {second}", ylabel=facts["unit"])
    axes.set_ylim(bottom=0)
    axes.set_title(f"{facts['work']} on {first}+{second}")
    axes.legend(frameon=False)
    save(picture, path)
