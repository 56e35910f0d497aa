"""The three files that a trace can be saved as."""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from triga.files import replacing

if TYPE_CHECKING:
    from triga.runtime.trace import Trace

_COLOURS = ("#4c78a8", "#f58518", "#54a24b", "#e45756", "#72b7b2", "#b279a2", "#eeca3b", "#9d755d")
_TRANSFER_COLOUR = "#9a9a9a"


class _Bar(NamedTuple):
    name: str
    start: float
    seconds: float
    details: dict[str, Any]


def _tracks(trace: Trace) -> dict[tuple[str, str], list[_Bar]]:
    """Every task and transfer, by its device and its thread or stream."""
    tracks = defaultdict(list)
    for task in trace.tasks:
        tracks[task.device, task.track].append(
            _Bar(task.name, task.start, task.end - task.start, {})
        )
    for copy in trace.transfers:
        device = copy.source if copy.target == "cpu" else copy.target
        name, details = f"{copy.source} to {copy.target}", {"bytes": copy.nbytes}
        tracks[device, copy.track].append(_Bar(name, copy.start, copy.end - copy.start, details))
    return dict(sorted(tracks.items()))


def _colours(trace: Trace) -> dict[str, str]:
    names = dict.fromkeys(task.name for task in trace.tasks)
    return {name: _COLOURS[number % len(_COLOURS)] for number, name in enumerate(names)}


def write_perfetto(trace: Trace, path: Path) -> None:
    events: list[dict[str, Any]] = []
    processes: dict[str, int] = {}
    for thread, ((device, track), bars) in enumerate(_tracks(trace).items(), start=1):
        place = {"pid": processes.setdefault(device, len(processes) + 1), "tid": thread}
        events.append({"ph": "M", "name": "process_name", "args": {"name": device}, **place})
        events.append({"ph": "M", "name": "thread_name", "args": {"name": track}, **place})
        for name, start, seconds, details in bars:
            times = {"ts": start * 1e6, "dur": seconds * 1e6}
            events.append({"ph": "X", "name": name, "args": details, **times, **place})
    with replacing(path) as file:
        file.write(json.dumps({"traceEvents": events}).encode())


def write_timeline(trace: Trace, path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    tracks, colours = _tracks(trace), _colours(trace)
    figure = Figure(figsize=(12, 1.6 + 0.35 * len(tracks)), layout="constrained")
    axes = figure.add_subplot()
    for row, bars in enumerate(tracks.values()):
        spans = [(bar.start * 1e3, bar.seconds * 1e3) for bar in bars]
        faces = [colours.get(bar.name, _TRANSFER_COLOUR) for bar in bars]
        axes.broken_barh(spans, (row - 0.4, 0.8), facecolors=faces, edgecolors=faces, linewidth=0.2)
    labels = [
        track if track.startswith(device) else f"{device} {track}" for device, track in tracks
    ]
    axes.set_yticks(range(len(tracks)), labels, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("milliseconds")
    key = {**colours, "transfer": _TRANSFER_COLOUR}
    patches = [Patch(color=colour) for colour in key.values()]
    legend = figure.legend(patches, list(key), loc="outside upper center", ncols=8, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    with replacing(path) as file:
        figure.savefig(file, dpi=120, format="png")


def write_graph(trace: Trace, path: Path) -> None:
    colours = _colours(trace)
    lines = ["digraph tasks {", "  node [shape=box, style=rounded, penwidth=2];"]
    for number, task in enumerate(trace.tasks):
        label = json.dumps(f"{task.name}\n{task.device}", ensure_ascii=False)
        lines.append(f'  {number} [label={label}, color="{colours[task.name]}"];')
        lines += [f"  {parent} -> {number};" for parent in task.after]
    with replacing(path) as file:
        file.write("\n".join([*lines, "}", ""]).encode())


WRITERS = {".json": write_perfetto, ".png": write_timeline, ".dot": write_graph}
