"""A meter's summary in words. A total says what it covers, and why the rest is left out."""

from typing import Any

from triga.cli.tables import figure


def lines(energy: dict[str, Any]) -> dict[str, str]:
    if energy["joules"] is None:
        return {"Energy": f"not measured. {left_out(energy)}"}
    total = f"{figure(energy['joules'])} J in {figure(energy['seconds'])} s, by {covered(energy)}"
    if energy["work_per_joule"] is not None:
        total += f": {figure(energy['work_per_joule'])} {energy['unit']}"
    return {"Energy": total} | ({"Not counted": rest} if (rest := left_out(energy)) else {})


def covered(energy: dict[str, Any]) -> str:
    """As in "2 CPU packages, 2 DRAM zones and 1 GPU"."""
    counted = [part for part in energy["parts"] if not part["problem"]]
    memories = sum(part["name"].endswith("dram") for part in counted)
    gpus = sum(part["kind"] == "GPU" for part in counted)
    counts = {"CPU package": len(counted) - memories - gpus, "DRAM zone": memories, "GPU": gpus}
    *others, last = (f"{n} {noun}" + "s" * (n > 1) for noun, n in counts.items() if n)
    return f"{', '.join(others)} and {last}" if others else last


def left_out(energy: dict[str, Any]) -> str:
    """The first reason for each kind of part, since a cluster would give it many times."""
    reasons = []
    for kind in ("GPU", "CPU"):
        parts = [part for part in energy["parts"] if part["kind"] == kind]
        if problems := [part["problem"] for part in parts if part["problem"]]:
            some = f", {len(problems)} of {len(parts)} counters" * (len(problems) < len(parts))
            reasons.append(f"{kind}{some}: {problems[0]}")
    return "; ".join(reasons)
