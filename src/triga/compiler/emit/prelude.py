"""The small functions that generated code calls, kept as templates in the `.h` files beside this.

A template opens with `// @ name | condition`. The condition lists facts that must all hold, with
`/` between alternatives; the first template that fits is used, so portable ones come last. In a
template `$T` is the element type, `$U` the unsigned type of its size and `$NAME` the function's
name; `@other(T)` calls another template. A program carries only the functions that it uses.
"""

from __future__ import annotations

import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from string import Template

import numpy as np

from triga.compiler.emit.dialects import SPELLINGS
from triga.compiler.ir.operations import COMPARISONS, OPERATIONS
from triga.compiler.ir.types import Type, short_name, unsigned
from triga.compiler.signature import Dialect, Target


@cache
def _templates(dialect: Dialect) -> dict[str, list[tuple[list[str], str]]]:
    found = defaultdict(list)
    for file in SPELLINGS[dialect].templates:
        text = Path(__file__).with_name("templates").joinpath(f"{file}.h").read_text("utf-8")
        for section in text.split("// @ ")[1:]:
            heading, _, body = section.partition("\n")
            name, _, condition = heading.partition("|")
            found[name.strip()].append((condition.split(), body.strip()))
    return found


class Prelude:
    def __init__(self, target: Target, lanes: int = 1, lane_bytes: int = 8) -> None:
        self.target, self.lanes, self.lane_bytes = target, lanes, lane_bytes
        self._definitions: dict[str, str] = {}

    def text(self) -> str:
        return "\n".join(self._definitions.values())

    def use(self, template: str, type: Type | None = None, *variety: str, **words: str) -> str:
        """The name of a template's function. `variety` are facts that tell its versions apart."""
        name = "_".join([template, *variety, *([] if type is None else [short_name(type)])])
        if name not in self._definitions:
            type = np.dtype(f"i{self.lane_bytes}") if type is None else type
            facts = self._facts(type) | set(variety)
            body = next(
                body
                for condition, body in _templates(self.target.dialect)[template]
                if all(facts & set(clause.split("/")) for clause in condition)
            )
            text = self._spell_out_lanes(
                Template(body).safe_substitute(self._words(type, facts) | words, NAME=name)
            )
            self._definitions[name] = re.sub(r"@(\w+)\(([\w ]*)\)", self._nested, text)
        return name

    def _nested(self, call: re.Match[str]) -> str:
        name, *variety = call[2].split() or [""]
        type = np.dtype(f"{name[0]}{int(name[1:]) // 8}") if name else None
        return self.use(call[1], type, *variety)

    def _facts(self, type: Type) -> set[str]:
        size, register = type.itemsize * self.lanes, self.target.vector_bytes
        facts = {short_name(type), f"size{type.itemsize}", f"bytes{size}", f"lanes{self.lanes}"}
        facts.add("float" if type.kind == "f" else "integer")
        if 16 <= size <= register:
            facts.add({64: "avx512", 32: "avx2"}.get(register, "portable"))
        return facts

    def _words(self, type: Type, facts: set[str]) -> dict[str, str]:
        where = "local" if "local" in facts else "global"
        pointers = SPELLINGS[self.target.dialect].pointer
        comparison = min(facts & COMPARISONS, default="eq")
        return {
            "SIGN": OPERATIONS[comparison].sign,
            "PREDICATE": "neq" if comparison == "ne" else comparison,
            "LETTER": {1: "b", 2: "w", 4: "d", 8: "q"}[type.itemsize],
            "UNSIGNED": "u" * (type.kind == "u"),
            "MASK": f"i{8 * self.lane_bytes}",
            "T": short_name(type),
            "U": short_name(unsigned(type)),
            "S": f"i{8 * type.itemsize}",
            "BITS": str(8 * type.itemsize),
            "WIDTH": str(8 * type.itemsize * self.lanes),
            "W": str(self.lanes),
            "P": "pd" if type.itemsize == 8 else "ps",
            "F": "" if type.itemsize == 8 else "f",
            "NEON": "2d" if type.itemsize == 8 else "4s",
            "WHERE": where,
            "SPACE": pointers.get("local" if where == "local" else "argument", ""),
        }

    def _spell_out_lanes(self, text: str) -> str:
        """`{<x[#]>}` stands for `{x[0], x[1], ...}`."""

        def each(match: re.Match[str]) -> str:
            return "{" + ", ".join(match[1].replace("#", str(n)) for n in range(self.lanes)) + "}"

        return re.sub(r"\{<(.*?)>\}", each, text)
