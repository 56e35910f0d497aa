"""Prints a library's C header."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from triga.compiler.ir.types import Type
from triga.exporting.functions import Argument, Function

RUNTIME = Path(__file__).with_name("runtime")
MARK = "Written by triga.export"  # on the first line of each file that an export may replace


def c_type(type: Type) -> str:
    if type.kind in "iu":
        return f"{type.name}_t"
    real = "float" if type.char in "fF" else "double"
    return {"b": "bool", "f": real, "c": f"{real} _Complex"}[type.kind]


def declaration(function: Function, names: Sequence[str]) -> str:
    parameters = [
        f"{c_type(each.type) if each.ndim is None else 'triga_array'}~{'*' * each.is_result}{name}"
        for each, name in zip(function.arguments, names, strict=True)
    ]
    whole = f"int~{function.name}({', '.join(p.replace(' ', '~') for p in parameters) or 'void'})"
    return textwrap.fill(whole, 98, subsequent_indent="    ", break_long_words=False).replace(
        "~", " "
    )


def filled(template: str, **blanks: str) -> str:
    """One of the files in `runtime`, with each `@name@` replaced."""
    text, blanks = (RUNTIME / template).read_text(encoding="utf-8"), blanks | {"mark": MARK}
    return re.sub(r"@(\w+)@", lambda found: blanks[found[1]], text)


def text(library: str, functions: Sequence[Function], device: str) -> str:
    declarations = []
    for function in functions:
        notes = "\n * ".join(_note(each) for each in function.arguments if each.ndim is not None)
        declared = declaration(function, [each.name for each in function.arguments])
        declarations.append(f"/* {notes} */\n" * bool(notes) + f"{declared};")
    kernels, array = "\n\n".join(declarations), filled("array.h")
    return filled("library.h", library=library, device=device, array=array, kernels=kernels)


def _note(array: Argument) -> str:
    role = "returned" if array.is_result else "written" if array.is_written else "only read"
    axes = "1 axis" if array.ndim == 1 else f"{array.ndim} axes"
    return f"{array.name}: {array.type.name}, {axes}, {role}."
