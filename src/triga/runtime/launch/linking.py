"""Turns a compiled program into a command list, with the guards under which it is right."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from triga.backends.base import NO_BUFFER, Backend, MemoryView
from triga.backends.commands import (
    FIRST_PARAMETER,
    FRAME,
    SERIAL,
    STATUS,
    Command,
    CommandList,
    Gap,
    Launch,
    Placement,
    Pointer,
    Repeat,
    Routine,
)
from triga.backends.cpu.transfer import Form, Slab, Transfer
from triga.backends.formulas import Formula, Guards, Number, hold, in_words, value_of
from triga.compiler import Analysis, Program, program
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.evaluation import worked_out
from triga.compiler.ir.requests import IDENTITY, Leg, Operand, Replay
from triga.compiler.ir.types import I64, Type, component, limits
from triga.compiler.signature import WIDEST_ACCESS, Layout, Triple

Packer: TypeAlias = Callable[[Sequence[Any]], bytes]

_FOR_EVER = 2**63 - 1
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in ("add", "sub", "mul", "neg")},
    **{name: getattr(operator, name) for name in ("lt", "le", "eq", "ne")},
    "and": operator.and_,
    "or": operator.or_,
    "not": lambda truth: truth == 0,
    "quot": lambda a, b: b and (a // b if (a < 0) == (b < 0) else -(-a // b)),
    "floordiv": lambda a, b: b and a // b,  # the kernel itself reports a division by zero
    "mod": lambda a, b: b and a % b,
    "min": min,
    "max": max,
    "select": lambda condition, yes, no: yes if condition else no,
}


class Linker:
    """The parameters of one list, as formulas whose values are those of the launch at hand."""

    def __init__(
        self, given: Sequence[Placement], scalars: Sequence[Any], keeps_free: bool = False
    ) -> None:
        self._scalars, self._guards = scalars, Guards(keeps_free)
        self._slots = itertools.count(FIRST_PARAMETER)
        self._arrays: list[Any] = []
        for placement in given:
            words = [self._guards.parameter(next(self._slots), word) for word in placement.words()]
            middle = 4 + len(placement.shape)
            self._arrays.append(Placement(*words[:4], words[4:middle], words[middle:]))  # type: ignore[call-arg]
        self._words: dict[ir.Input, Formula] = {}  # the scalars, in the order of their slots
        self._apart: list[tuple[int, int]] = []

    def generalise(
        self, layouts: Sequence[Layout], steering: Sequence[ir.Input]
    ) -> tuple[list[Layout], list[Any]]:
        """What to analyse for a list that serves other lengths, strides and scalars too."""
        general, scalars = [], list(self._scalars)
        for array, layout in zip(self._arrays, layouts, strict=True):
            # The stride of an axis with one element may have been made up.
            is_real = tuple(map(value_of, array.strides)) == layout.strides
            strides = tuple(array.strides) if is_real else layout.strides
            general.append(layout._replace(shape=tuple(array.shape), strides=strides))
            for stride in () if is_real else array.strides:
                hold(stride)
        for scalar in steering:
            scalars[scalar.key[0]] = self._number(scalar)
        return general, scalars

    def require_strides(self) -> None:
        for array in self._arrays:
            for stride in array.strides:
                hold(stride)

    def require_overlaps(self, layouts: Sequence[Layout], written: frozenset[int]) -> None:
        """The analysis of a launch holds only for others whose arrays overlap as its do."""
        for number, other in itertools.combinations(range(len(layouts)), 2):
            if number not in written and other not in written:
                continue
            if layouts[other].memory != layouts[number].memory:
                self._apart.append((number, other))
            else:
                one, two = self._arrays[number], self._arrays[other]
                hold(one.memory - two.memory)
                hold(one.address - two.address)

    def link(
        self, linked: Program, analysis: Analysis, backend: Backend, code: Any
    ) -> tuple[CommandList, Packer]:
        """The list, and the function that packs a launch's scalars for it."""
        for array in self._arrays if linked.heeds_alignment else ():
            # No more either, or this list would take launches that better code could serve.
            hold(array.address % min(2 * math.gcd(array.address.value, 2**62), WIDEST_ACCESS))
        tag = (self._guards.parameter(SERIAL) << 32) + linked.tag
        find = functools.partial(backend.function, code)
        steps = self.commands(linked, analysis, find, {ir.input_("tag"): tag})
        whole = self.listed([*backend.before_launch(), *steps], linked)
        return whole, packer(list(self._words), linked.scalar_names)

    def commands(
        self,
        linked: Program,
        analysis: Analysis,
        find: Callable[[str, Triple], int],
        unseen: Mapping[ir.Value, Any],
    ) -> list[Command]:
        """`find` gives a stage's function, and `unseen` what the analysis knows nothing of."""
        inputs: dict[ir.Value, Any] = {**analysis.inputs, **unseen}
        pointers = [Pointer.in_slot(STATUS), Pointer.in_slot(FRAME)]
        pointers += [Pointer(array.memory, array.address) for array in self._arrays]
        scalars = [self._word(scalar) for scalar in linked.scalars]
        transfers: dict[Leg, Transfer] = {}

        def commands(steps: Sequence[program.StageCall | program.StageLoop]) -> Iterator[Command]:
            for step in steps:
                if isinstance(step, program.StageLoop):
                    turns = self._evaluate(step.turns, inputs) if step.turns else _FOR_EVER
                    yield Repeat(list(commands(step.body)), turns, step.can_end)
                else:
                    function = find(step.name, step.size)
                    words: list[Number] = [*step.words, *scalars]
                    launch = Launch(function, step.groups, step.size, pointers, words)
                    yield launch if step.request is None else routine(launch, step.request, step)

        def routine(launch: Launch, request: int, step: program.StageCall) -> Command:
            body: list[Command] = []
            if isinstance(step.leg, Replay):
                body.append(Gap(step.leg.recording))
                if step.foreseen == [ir.ONE]:  # in no branch, and its launches heed the status
                    return body[0]
            elif step.leg:
                body.append(messages(step.leg))
                if step.leg.sending:  # which does nothing unless that was sent
                    return body[0]
            for number, unit in enumerate(linked.address_units):
                inputs[ir.input_("address", number)] = self._arrays[number].address // unit
            foreseen = [self._evaluate(value, inputs) for value in step.foreseen]
            return Routine(launch, request, foreseen, body)

        def messages(leg: Leg) -> Command:
            if leg.sending:
                return transfers[leg.sending].receive([self._slab(p, inputs) for p in leg.received])
            sent = [self._slab(parcel, inputs) for parcel in leg.sent]
            transfers[leg] = leg.route.connect([Form(s.view.dtype, s.view.shape) for s in sent])
            identity = ir.input_("scalar", linked.scalar_names.index(IDENTITY))
            return transfers[leg].send(sent, self._word(identity), heeds_status=False)

        return list(commands(linked.launches(analysis, unseen)))

    def listed(self, commands: Sequence[Command], linked: Program | None) -> CommandList:
        """With all the guards so far."""
        return CommandList(
            commands,
            linked.frame_bytes if linked else 0,
            linked.report_bytes if linked else 0,
            linked.can_fail if linked else False,
            [len(array.shape) for array in self._arrays],
            len(self._words),
            self._guards.all(),
            self._apart,
        )

    def _slab(self, parcel: Operand, inputs: Mapping[ir.Value, Any]) -> Slab:
        """Its lengths and strides are pinned, since a transfer is made for just those."""
        array, dtype = self._arrays[parcel.array.number], parcel.array.type
        shape, steps = ([int(self._evaluate(v, inputs)) for v in each] for each in parcel[2:])
        strides = tuple(step * component(dtype).itemsize for step in steps)
        view = MemoryView(NO_BUFFER, 0, tuple(shape), strides, dtype)
        return Slab(Pointer(array.memory, array.address), view)

    def _word(self, scalar: ir.Input) -> Formula:
        """A scalar's slot. A narrow integer has zeros above it there, and no sign."""
        if scalar not in self._words:
            given = int(self._scalars[scalar.key[0]]) if scalar.type.kind in "iub" else 0
            word = _wrapped(given % 256**scalar.type.itemsize, I64)
            self._words[scalar] = self._guards.parameter(next(self._slots), word)
        return self._words[scalar]

    def _number(self, scalar: ir.Input) -> Any:
        return _wrapped(self._word(scalar), scalar.type)

    def _evaluate(self, value: ir.Value, inputs: Mapping[ir.Value, Any]) -> Number:
        if value in inputs:
            return in_words(inputs[value])
        return in_words(evaluate(value, lambda v: inputs[v] if v in inputs else self._number(v)))


def evaluate(value: ir.Value, given: Callable[[ir.Input], Any]) -> Any:
    """An integer that follows from a launch's arguments alone."""

    def leaf(value: ir.Value) -> Any:
        if isinstance(value, ir.Constant):
            return int(value.value)
        return given(value) if isinstance(value, ir.Input) else None

    def join(op: ir.Op, args: list[Any]) -> Any:
        return _wrapped(args[0] if op.name == "cast" else _OPERATORS[op.name](*args), op.type)

    return worked_out(value, leaf, join)


def _wrapped(number: Any, type: Type) -> Any:
    if type.kind == "b":
        return int(bool(number))
    least, most = limits(type)
    return number if least <= number <= most else (int(number) - least) % (most - least + 1) + least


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
            with np.errstate(over="ignore"):  # `struct` refuses what would round to infinity
                items.append(value.type.type(item) if value.type.kind == "f" else item)
        return pack(*items)

    def quickly(scalars: Sequence[Any]) -> bytes:
        try:
            return pack(*scalars) if in_order else pack(*[scalars[number] for number in numbers])
        except (struct.error, OverflowError):
            return carefully(scalars)

    return carefully if in_parts else quickly


def _format_code(value: ir.Input) -> str:
    code = {"i": "bh.i...q", "u": "BH.I...Q", "f": ".e.f...d", "b": "?"}[value.type.kind]
    return f"{code[value.type.itemsize - 1]}{8 - value.type.itemsize}x"
