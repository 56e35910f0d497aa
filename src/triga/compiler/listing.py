"""What `kernel.ir` prints: the IR after one step of the compiler."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from textwrap import indent
from typing import TypeAlias

from triga.compiler import pipeline
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.printer import show

# Its name, and what it leaves: a whole kernel or, once that is scheduled, each of its stages.
Step: TypeAlias = tuple[str, ir.Block | Sequence[ir.Block]]


def steps(passes: Iterable[pipeline.Pass], code: ir.Block | Sequence[ir.Block]) -> Iterator[Step]:
    for each in passes:
        code = each(code) if isinstance(code, ir.Block) else list(map(each, code))
        yield getattr(each, "func", each).__name__, code


def listing(taken: Iterable[Step], after: str) -> str:
    names: list[str] = []
    for name, code in taken:
        earlier = sum(each.partition(".")[0] == name for each in names)
        names.append(f"{name}.{earlier + 1}" if earlier else name)
        if names[-1] == after:
            if isinstance(code, ir.Block):
                return show(code)
            return "\n".join(f"stage {n}\n{indent(show(b), '    ')}" for n, b in enumerate(code))
    raise ValueError(f"this kernel has no step {after!r}; `after` is one of {', '.join(names)}")
