"""Refusals, as the user reads them: the place, carets under the cause, and what to write."""

from __future__ import annotations

import linecache

from triga.compiler.ir.nodes import Location
from triga.errors import CompileError

CALLERS_SHOWN = 6


def refusal(at: Location, problem: str, advice: str) -> CompileError:
    lines = [problem, *_excerpt(at), advice]
    callers: list[str] = []
    while (caller := at.caller) is not None:
        callers.append(f'  called from "{caller.file}", line {caller.line}')
        at = caller
    return CompileError("\n".join([*lines, *list(dict.fromkeys(callers))[:CALLERS_SHOWN]]))


def source_line(at: Location) -> str:
    return linecache.getline(at.file, at.line).rstrip()


def _excerpt(at: Location) -> list[str]:
    place = f'  File "{at.file}", line {at.line}'
    line = source_line(at)
    if not line:
        return [place]
    indent = len(line) - len(line.lstrip())
    start, end = (len(line.encode()[:n].decode(errors="ignore")) for n in (at.start, at.end))
    start = max(start, indent)
    return [
        place,
        f"    {line[indent:]}",
        "    " + " " * (start - indent) + "^" * max(end - start, 1),
    ]
