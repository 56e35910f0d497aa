"""What a kernel may raise or print, as text with blanks for the numbers that it saves.

Only Python can make those texts, from real numbers. So it is given numbers that no text would
hold, and they are looked for afterwards. That is done twice, with other numbers. Where the two
texts still differ, Python has computed with them, and the bare numbers take that part's place.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from triga.compiler import RoomError
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import Type
from triga.compiler.reports import Message

_FIRSTS, _STEP = (7_919_000, 6_133_000), 2**16  # with low bits that name no site of a conflict
_FORMAT = re.compile(r"([<>]?)([+ ]?)(0?)(\d{0,3})(\.\d{1,2})?([eEfFgGdxXo]?)")


class Text(NamedTuple):
    """As `Message` in `tables.h`."""

    text: str
    types: str
    room: int = -1


class _Blank(int):
    """The second text's are true, which shows any choice that is made by one."""

    def item(self) -> _Blank:
        return self

    def __bool__(self) -> bool:
        return int(self) < _FIRSTS[0] * _STEP

    def __format__(self, spec: str) -> str:
        return f"{int(self)}\0{spec}\0"


def of_fault(fault: ir.Fault, types: Sequence[Type]) -> Text:
    def describe(saved: Sequence[Any]) -> str:
        error = fault.make(saved)
        notes = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
        return f"{type(error).__name__}{': ' * bool(str(error))}{error}{notes}"

    with contextlib.suppress(Exception):
        if isinstance(error := fault.make([0] * len(types)), RoomError):
            return Text("", "", error.room)
    return _text(describe, types, f"it is not so that {fault.summary}: ", "")


def of_line(message: Message) -> Text:
    def printed(saved: Sequence[Any]) -> str:
        text = io.StringIO()
        with contextlib.redirect_stdout(text), contextlib.redirect_stderr(text):
            message.rebuild(saved, ())
        return text.getvalue()

    return _text(printed, message.types, "", "\n")


def _text(
    make: Callable[[Sequence[Any]], str], types: Sequence[Type], before: str, after: str
) -> Text:
    letters = "".join({"q": "l", "Q": "L"}.get(type.char, type.char) for type in types)
    try:
        one, other = (_with_blanks(make, types, first) for first in _FIRSTS)
    except Exception:  # whatever the user's own formatting makes of such numbers
        one, other = f"{_escaped(before)}1{after}", f"{_escaped(before)}2{after}"
    if one == other:
        return Text(one, letters)
    # By whole words, so that no blank is cut in two.
    words = [re.split(r"(?<=\s)|(?=\n)", each) for each in (one, other)]
    start = _shared_start(*words)
    end = _shared_start(*(each[len(start) :][::-1] for each in words))[::-1]
    numbers = " ".join(f"{{{number}}}" for number in range(len(types)))
    rest = "".join(end)
    return Text("".join([*start, numbers, " " * bool(rest[:1].strip()), rest]), letters)


def _shared_start(one: Sequence[str], other: Sequence[str]) -> list[str]:
    pairs = zip(one, other, strict=False)
    return [word for word, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs)]


def _with_blanks(make: Callable[[Sequence[Any]], str], types: Sequence[Type], first: int) -> str:
    blanks = [_Blank((first + number) * _STEP) for number in range(len(types))]
    numbers = {str(int(blank)): number for number, blank in enumerate(blanks)}

    def fill(found: re.Match[str]) -> str:
        digits, spec, zeros = found.groups()
        if digits not in numbers:
            return found[0]
        spec = spec or (f".{len(zeros)}f" if zeros and len(zeros) > 1 else "")
        return f"{{{numbers[digits]}{_in_c(spec, types[numbers[digits]])}}}"

    return re.sub(r"(\d{12})(?:\0([^\0]*)\0|\.(0+))?", fill, _escaped(make(blanks))).replace(
        "\0", ""
    )


def _escaped(text: str) -> str:
    return text.replace("{", "{{")


def _in_c(spec: str, type: Type) -> str:
    """The format of `printf` that does as Python's does; or none, for the number as it is."""
    if not spec or not (found := _FORMAT.fullmatch(spec)):
        return ""
    side, sign, zero, width, precision, letter = found.groups("")
    if not letter and type.kind in "fb" and not precision:
        return ""
    letter = letter or ("g" if precision else "d")
    return (
        f"%{'-' * (side == '<')}{sign}{zero}{width}{precision}{'ll' * (letter in 'dxXo')}{letter}"
    )
