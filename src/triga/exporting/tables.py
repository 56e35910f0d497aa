"""Prints a library's command lists as the C structs of `runtime/tables.h`, and its functions."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from triga.backends.cpu.executor import Assembler
from triga.compiler import Program
from triga.compiler.emit.module import entry_name
from triga.compiler.frontend.exports import LOG, LOG_LENGTH
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import F16, Type, component
from triga.exporting import header, messages
from triga.exporting.forms import Form, Symbol, Way
from triga.exporting.functions import Function, type_code
from triga.runtime.launch.arguments import describe_array

_ITEMS_IN_A_LINE = 16


class Unit(NamedTuple):
    """A program's source, which may serve several lists. Its stages' names start with `name`."""

    name: str
    program: Program
    is_on_host: bool

    @property
    def source(self) -> str:
        stages = range(len(self.program.schedules) if self.is_on_host else 0)
        renamed = [f"#define {entry_name(n)} {self.name}_{entry_name(n)}\n" for n in stages]
        return "".join([*renamed, self.program.source])


def quoted(text: str) -> str:
    """As a C string. A `?` could start a trigraph."""
    plain = {ord("\n"): "\\n", ord('"'): '\\"', ord("\\"): "\\\\", ord("?"): "\\?"}
    letters = (plain.get(b, chr(b) if 32 <= b < 127 else f"\\{b:03o}") for b in os.fsencode(text))
    return f'"{"".join(letters)}"'


class Tables:
    """`units` and `constants` are the further files that the text needs.

    `images` gives the suffixes of the files with a program's code for a GPU. The first may be None.
    """

    def __init__(
        self,
        device: str,
        images: Callable[[Program], Sequence[str | None]],
        copies: Mapping[tuple[Type, int], Function],
    ) -> None:
        self._device, self._images, self._copies = device, images, copies
        self._lines: list[str] = []
        self._names: dict[object, str] = {}  # of all that has been defined, by its text
        self.units: dict[tuple[str, bool], Unit] = {}
        self.constants: dict[str, bytes] = {}

    def text(self, functions: Sequence[Function]) -> str:
        for function in (*self._copies.values(), *functions):
            self._lines += ["", f"/* {function.name} */", ""]
            self._entry(function)
        for function in functions:
            self._wrapper(function)
        return "\n".join([*self._lines, ""])

    def _define(self, type: str, stem: str, items: Iterable[object], is_array: bool = True) -> str:
        """Gives the name of a table, or a null pointer for an empty one."""
        parts = list(map(str, items))
        if not parts:
            return "0"
        if (key := (type, is_array, *parts)) not in self._names:
            name = self._names[key] = f"{stem}{len(self._names)}"
            width = 1 if any("{" in part for part in parts) else _ITEMS_IN_A_LINE
            rows = (", ".join(parts[n : n + width]) for n in range(0, len(parts), width))
            body = ",\n    ".join(rows)
            self._lines.append(f"static {type} {name}{'[]' * is_array} = {{\n    {body}\n}};")
        return self._names[key]

    def _embed(self, name: str, file: str) -> str:
        """A file's bytes, and then a zero."""
        lines = [
            ".pushsection .rodata",
            ".balign 64",
            f"{name}:",
            f'.incbin "{file}"',
            ".byte 0",
            ".popsection",
        ]
        self._lines.append(f'extern const char {name}[] __attribute__((visibility("hidden")));')
        self._lines.append(f"__asm__({quoted(os.linesep.join(lines))});")
        return name

    def _entry(self, function: Function) -> None:
        interface, spec = function.interface, function.interface.first
        parameters = [
            _braced(
                quoted(f"`{each.label}`"),
                type_code(each.type),
                each.ndim,
                int(each.number in function.written),
            )
            for each in interface.parameters
            if each.ndim is not None
        ]
        for array in spec.outer_arrays:
            type, shape = describe_array(array)
            parameters.append(_braced('"a global array"', type_code(type), len(shape), 0))
        outputs = [
            _braced(
                quoted(f"`{name}`"),
                type_code(type),
                ndim,
                f"&triga_entry_{self._copies[type, ndim].name}" if ndim else 0,
            )
            for name, type, _, ndim, _ in function.outputs
        ]
        fields = _braced(
            quoted(interface.place),
            self._define("const Parameter", "parameters", parameters),
            len(parameters),
            len(spec.outer_arrays),
            self._define("const Output", "outputs", outputs),
            len(outputs),
            self._define("Form", "forms", [self._form(function, form) for form in function.forms]),
            len(function.forms),
            max(len(form.rooms) for form in function.forms),
            max(getattr(form.spec.translation.result_buffer, "size", 0) for form in function.forms),
        )
        self._lines.append(f"static const Entry triga_entry_{function.name} = {fields};")

    def _form(self, function: Function, form: Form) -> str:
        def one(way: Way | None) -> str:
            return self._define(
                "const Way", "way", [self._way(function, form, way, True)] if way else []
            )

        slots = iter(_length_slots(form.sizing))
        rooms = [
            _braced(
                type_code(type),
                ndim,
                self._define("const int", "lengths", [next(slots) for _ in range(ndim)]),
            )
            for type, ndim in form.rooms
        ]
        count = len(form.spec.translation.arrays) + len(rooms)
        watched = [int(number in form.watched) for number in range(count)] if form.watched else []
        sources = [_braced(each.first, each.room) for each in form.spec.translation.outputs]
        ways = [self._way(function, form, way, self._device == "cpu") for way in form.ways]
        equalities = sorted(
            _braced(*extent.key, *((-1, 0, 1) if name is ir.ONE else (*name.key, more)))
            for extent, name, more in form.equalities
        )
        return _braced(
            *(self._define("const Equality", "equalities", equalities), len(equalities)),
            *(one(form.prelude.way), form.prelude.first, form.prelude.derived, one(form.sizing)),
            *(self._define("const Room", "rooms", rooms), len(rooms), int(form.guesses)),
            *(
                int(form.watched is not None),
                form.grain,
                self._define("const char", "watched", watched),
            ),
            *(
                self._define("const Way", "ways", ways),
                len(ways),
                self._define("const Source", "sources", sources),
            ),
        )

    def _way(self, function: Function, form: Form, way: Way, is_on_host: bool) -> str:
        program, code, symbols = way.program, "0", dict[str, str]()
        words = Assembler(
            way.commands, has_graphs=self._device == "cuda" and not is_on_host
        ).words()
        faults, lines, log = [], [], [0, 0]
        if program:
            code, symbols = self._code(function, program, is_on_host)
            faults = [messages.of_fault(*each) for each in program.faults]
            if LOG in program.offsets:
                lines = [messages.of_line(each) for each in form.spec.translation.messages]
                log = [program.offsets[LOG_LENGTH], program.offsets[LOG]]
        spelled = (symbols[w.name] if isinstance(w, Symbol) else _word(w) for w in words)
        types = {
            each.number: each.type for each in function.interface.parameters if each.ndim is None
        }
        return _braced(
            self._define("i64", "list", spelled),
            code,
            self._define("const int", "scalars", [_value_of(each, types) for each in way.scalars]),
            *(len(way.scalars), way.needs, way.lacks),
            *(self._messages(each) for each in (faults, lines)),
            *log,
        )

    def _messages(self, texts: Sequence[messages.Text]) -> str:
        items = (_braced(quoted(text), quoted(types), room) for text, types, room in texts)
        return self._define("const Message", "messages", items)

    def _code(
        self, function: Function, program: Program, is_on_host: bool
    ) -> tuple[str, dict[str, str]]:
        """Gives its `Code`, and the word for each of its functions."""
        is_new = (key := (program.source, program.fast_math)) not in self.units
        name = self.units.setdefault(
            key, Unit(f"{function.name}_{len(self.units)}", program, is_on_host)
        ).name
        if is_on_host:
            stages = [entry_name(number) for number in range(len(program.schedules))]
            self._lines += [
                f"void {name}_{stage}(const void *, i64);" for stage in stages if is_new
            ]
            return "0", {stage: f"(i64){name}_{stage}" for stage in stages}
        stages = program.function_names
        if is_new:
            images = [
                self._embed(f"{name}_{end}", f"{name}.{end}") if end else 0
                for end in self._images(program)
            ]
            listed = ", ".join(_braced(quoted(stage)) for stage in stages)
            fields = _braced(
                _braced(*images), f"{name}_functions", len(stages), int(program.fast_math)
            )
            self._lines.append(f"static Function {name}_functions[] = {{{listed}}};")
            self._lines.append(f"static Code {name}_code = {fields};")
        return f"&{name}_code", {
            stage: f"(i64)({name}_functions+{n})" for n, stage in enumerate(stages)
        }

    def _wrapper(self, function: Function) -> None:
        interface = function.interface
        own = [f"a{number}" for number in range(len(function.arguments))]
        given = dict(zip(function.given, own, strict=False))
        arrays = [f"&{given[each]}" for each in interface.parameters if each.ndim is not None]
        arrays += [f"&{self._constant(array)}" for array in interface.first.outer_arrays]
        most = max(
            form.prelude.first + form.prelude.derived + len(arrays) + len(form.rooms)
            for form in function.forms
        )
        body = [f"i64 values[{2 * most + 2}];"]
        for each in interface.parameters:
            part = component(each.type).itemsize
            for half in range(each.type.itemsize // part if each.ndim is None else 0):
                value = f"values[{2 * each.number + half}]"
                if each.default is None:
                    body.append(
                        f"{value} = triga_word((char *)&{given[each]} + {half * part}, {part});"
                    )
                else:
                    bits = np.array(each.default, each.type).tobytes()[half * part :][:part]
                    body.append(
                        f"{value} = {_word(struct.unpack('q', bits.ljust(8, bytes(1)))[0])};"
                    )
        body.append(f"const triga_array *arrays[] = {_braced(*arrays, 0)};")
        body.append(f"void *outputs[] = {_braced(*own[len(function.given) :], 0)};")
        body.append(f"return triga_call(&triga_entry_{function.name}, arrays, values, outputs);")
        self._lines += [
            "",
            f"{header.declaration(function, own)} {{",
            *(f"    {line}" for line in body),
            "}",
        ]

    def _constant(self, array: object) -> str:
        if (key := id(array)) not in self._names:
            name = self._names[key] = f"global{len(self._names)}"
            type, shape = describe_array(array)
            data = np.array(array.get() if hasattr(array, "get") else array, type, order="C")
            self.constants[f"{name}.bin"] = data.tobytes()
            start = self._embed(f"{name}_data", f"{name}.bin")
            fields = (
                f"(void *){start}",
                0,
                type_code(type),
                len(shape),
                _braced(*shape, 0),
                _braced(*data.strides, 0),
            )
            self._lines.append(f"static const triga_array {name} = {_braced(*fields)};")
        return self._names[key]


def _braced(*fields: object) -> str:
    return f"{{{', '.join(map(str, fields))}}}"


def _word(word: int) -> str:
    return {-(2**63): "INT64_MIN", 2**63 - 1: "INT64_MAX"}.get(word, str(int(word)))


def _value_of(scalar: ir.Input, types: Mapping[int, Type]) -> int:
    """As `Way.scalars` has it."""
    place, given = 2 * scalar.key[0] + sum(scalar.key[1:]), types.get(scalar.key[0], scalar.type)
    if scalar.type == F16 and given != F16:
        raise TypeError(
            "with no float64 on the device, a Python float argument cannot meet a float16 in an"
            " exported kernel: pass `np.float32(x)`"
        )
    return ~place if component(given).itemsize > scalar.type.itemsize else place


def _length_slots(sizing: Way | None) -> list[int]:
    """The operands of its one command, with which its words end."""
    words = Assembler(sizing.commands, has_graphs=False).words() if sizing else []
    return words[len(words) - len(sizing.lengths) :] if sizing else []
