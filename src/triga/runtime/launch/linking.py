"""Turns a compiled program into a command list, with the guards under which it is right."""

from __future__ import annotations

import dataclasses
import functools
import math
import operator
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from triga.backends.base import Backend
from triga.backends.commands import (
    FIRST_PARAMETER,
    FRAME,
    SERIAL,
    STATUS,
    Command,
    CommandList,
    Launch,
    Placement,
    Pointer,
    Repeat,
)
from triga.backends.formulas import Formula, Number
from triga.compiler import Program, Survey, program
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import I64, limits
from triga.compiler.signature import WIDEST_ACCESS, Layout

Packer: TypeAlias = Callable[[Sequence[Any]], bytes]

_FOR_EVER = 2**63 - 1
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg", "floordiv", "mod")},
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")},
    "and": operator.and_,
    "or": operator.or_,
    "not": lambda truth: truth == 0,
    "quot": lambda a, b: a // b if (a < 0) == (b < 0) else -(-a // b),
    "min": min,
    "max": max,
    "select": lambda condition, yes, no: yes if condition else no,
}


class Linker:
    """The parameters of one list, as formulas whose values are those of the launch at hand."""

    def __init__(self, code: Program, given: Sequence[Placement], scalars: Sequence[Any]) -> None:
        self._program, self._scalars = code, scalars
        self.guards: list[Formula] = []
        self._slots = FIRST_PARAMETER
        self._arrays: list[Any] = []
        for placement in given:
            words = [self._parameter(word) for word in placement.words()]
            middle = 4 + len(placement.shape)
            self._arrays.append(Placement(*words[:4], words[4:middle], words[middle:]))  # type: ignore[arg-type, call-arg]
        self._words: dict[ir.Input, Formula] = {}  # the scalars, in the order of their slots
        for scalar in code.scalars:
            self._word(scalar)
        self._apart: list[tuple[int, int]] = []

    def require_layouts(self, layouts: Sequence[Layout], written: frozenset[int]) -> None:
        """The survey of a launch holds for others whose arrays have its strides and overlaps."""
        for number, (array, layout) in enumerate(zip(self._arrays, layouts, strict=True)):
            self.guards += [stride == stride.value for stride in array.strides]
            self._require_alignment(array.address, layout.alignment)
            for other in range(number):
                if number not in written and other not in written:
                    continue
                if layouts[other].memory != layout.memory:
                    self._apart.append((number, other))
                else:
                    distance = array.address - self._arrays[other].address
                    self.guards += [array.memory == self._arrays[other].memory]
                    self.guards += [distance == distance.value]

    def link(self, survey: Survey, backend: Backend, code: Any) -> tuple[CommandList, Packer]:
        """The list, and the function that packs a launch's scalars for it."""
        tag = (Formula.parameter(SERIAL, 0, self.guards) << 32) + self._program.tag
        inputs: dict[ir.Value, Any] = {**survey.inputs, ir.input_("tag"): tag}
        pointers = [Pointer.in_slot(STATUS), Pointer.in_slot(FRAME)]
        pointers += [Pointer(array.memory, array.address) for array in self._arrays]
        scalars = [self._words[scalar] for scalar in self._program.scalars]

        def commands(steps: Sequence[program.Launch | program.Loop]) -> Iterator[Command]:
            for step in steps:
                if isinstance(step, program.Loop):
                    turns = self._evaluate(step.turns, inputs) if step.turns else _FOR_EVER
                    yield Repeat(list(commands(step.body)), turns, step.can_end)
                else:
                    function = backend.function(code, step.name, step.size)
                    yield Launch(
                        function, step.groups, step.size, pointers, [*step.words, *scalars]
                    )

        steps = self._program.launches(dataclasses.replace(survey, inputs=inputs))
        linked = CommandList(
            [*backend.before_launch(), *commands(steps)],
            self._program.frame_bytes,
            self._program.report_bytes,
            self._program.can_fail,
            [len(array.shape) for array in self._arrays],
            len(self._words),
            self.guards,
            self._apart,
        )
        return linked, packer(list(self._words), self._program.scalar_names)

    def _require_alignment(self, bits: Formula, alignment: int) -> None:
        """No more either, or this list would take launches that better code could serve."""
        if self._program.heeds_alignment:
            mask = WIDEST_ACCESS - 1
            self.guards.append(bits & min(2 * alignment - 1, mask) == alignment & mask)

    def _parameter(self, value: int) -> Formula:
        self._slots += 1
        return Formula.parameter(self._slots - 1, value, self.guards)

    def _word(self, scalar: ir.Input) -> Formula:
        if scalar not in self._words:
            is_integer = scalar.type.kind in "iub"
            bits = (
                int(self._scalars[scalar.key[0]]) % 256**scalar.type.itemsize if is_integer else 0
            )
            self._words[scalar] = self._parameter(bits)
        return self._words[scalar]

    def _evaluate(self, value: ir.Value, inputs: Mapping[ir.Value, Any]) -> Number:
        """An integer that follows from the launch's arguments alone."""

        @functools.cache
        def of(value: ir.Value) -> Any:
            if isinstance(value, ir.Constant):
                return Formula("add", int(value.value), 0, int(value.value), self.guards)
            if value in inputs:
                return inputs[value] + of(ir.ZERO)
            if isinstance(value, ir.Input):
                return _wrapped(self._word(value), value)
            assert isinstance(value, ir.Op)
            args = [of(arg) for arg in value.args]
            return _wrapped(
                args[0] if value.name == "cast" else _OPERATORS[value.name](*args), value
            )

        number: Number = of(value)
        return number


def _wrapped(number: Formula, like: ir.Value) -> Formula:
    if like.type.kind == "b":
        return number != 0
    spare = 64 - 8 * like.type.itemsize
    if not spare:
        return number
    return number << spare >> spare if like.type.kind == "i" else number & limits(like.type)[1]


def packer(used: Sequence[ir.Input], names: Sequence[str]) -> Packer:
    """A function from a launch's scalars to the words that a list reads."""
    codes = [_format_code(value) for value in used]
    pack = struct.Struct("=" + "".join(codes)).pack
    numbers = [value.key[0] for value in used]
    in_parts = any(len(value.key) > 1 for value in used)
    in_order = numbers == list(range(len(names))) and not in_parts

    def part(value: ir.Input, scalar: Any) -> Any:
        return (scalar.real, scalar.imag)[value.key[1]] if len(value.key) > 1 else scalar

    def carefully(scalars: Sequence[Any]) -> bytes:
        items = []
        for value in used:
            item = part(value, scalars[value.key[0]])
            if value.type == I64 and not -(2**63) <= item < 2**63:
                raise OverflowError(f"the argument `{names[value.key[0]]}` does not fit 64 bits")
            too_large = (
                value.type.itemsize == 4 and value.type.kind == "f" and abs(item) > 3.4028235e38
            )
            items.append(math.copysign(math.inf, item) if too_large else item)
        return pack(*items)

    def quickly(scalars: Sequence[Any]) -> bytes:
        try:
            return pack(*scalars) if in_order else pack(*[scalars[number] for number in numbers])
        except (struct.error, OverflowError):
            return carefully(scalars)

    return carefully if in_parts else quickly


def _format_code(value: ir.Input) -> str:
    code = {"i": "bh.i...q", "u": "BH.I...Q", "f": "...f...d", "b": "?"}[value.type.kind]
    return f"{code[value.type.itemsize - 1]}{8 - value.type.itemsize}x"
