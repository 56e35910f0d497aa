"""A whole program as text: its stages, their parameters and memory, and on the CPU their entries.

Every stage takes the status block, the frame, a pointer for each array, and one struct of 64-bit
words: first what the launch's layout decides, then the scalar arguments.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from triga.compiler.analysis.bundles import Bundler
from triga.compiler.analysis.launch import Variant
from triga.compiler.emit.scalar import Emitter, Unit, input_name, plain_name, type_name
from triga.compiler.emit.vector import VectorEmitter
from triga.compiler.emit.wide import WideEmitter
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import BOOL, U8, component
from triga.compiler.signature import Triple

_FROM_HARDWARE = ("local_id", "group_id", "lane", "chunk", "clean", "address")
_REGISTERS_PER_GROUP = 65536


class Function(NamedTuple):
    name: str
    body: ir.Block
    size: Triple
    in_lanes: bool = False  # of a CPU's vectors
    registers: int | None = None  # the most that an item may have
    prefetches: bool = True  # along its rows, on a CPU


class Module:
    def __init__(
        self,
        unit: Unit,
        functions: Sequence[Function],
        arrays: Sequence[ir.Buffer],
        variant: Variant,
        reported: Sequence[ir.Buffer],
    ) -> None:
        self.unit, self.spelling = unit, unit.spelling
        self.on_cpu = not unit.prelude.target.has_groups
        self.functions, self.arrays, self.aliased = functions, arrays, variant.aliased
        self.alignments = variant.alignments
        used = [value for function in functions for value in _inputs(function.body)]
        used += [ir.input_("first_group", *v.key) for v in used if v.name == "group_id"]
        inputs = sorted({ir.input_("tag"), *used}, key=input_name)
        self.scalars = [value for value in inputs if value.name == "scalar"]
        self.words = [value for value in inputs if value.name not in (*_FROM_HARDWARE, "scalar")]
        self.offsets: dict[ir.Buffer, int] = {}
        self.frame_bytes = 0
        self._place(reported)
        self.report_bytes = self.frame_bytes
        self._place([b for f in functions for b in buffers_of(f.body) if b.space == "frame"])

    def _place(self, buffers: Sequence[ir.Buffer]) -> None:
        for buffer in buffers:
            if buffer not in self.offsets:
                self.offsets[buffer] = self.frame_bytes
                self.frame_bytes += padded_bytes(buffer)

    def text(self) -> str:
        self.unit.prelude.use("header")
        stages = [line for function in self.functions for line in ["", *self._function(function)]]
        tables = (b for f in self.functions for b in buffers_of(f.body) if b.space == "table")
        declarations = [self._words(), *map(self._table, dict.fromkeys(tables))]
        entry = self._entries() if self.on_cpu else []
        return "\n".join([self.unit.prelude.text(), "", *declarations, *stages, *entry, ""])

    def _words(self) -> str:
        fields = []
        for value in (*self.words, *self.scalars):
            name, spare = input_name(value), 8 - value.type.itemsize
            fields.append(f"    {type_name(U8 if value.type == BOOL else value.type)} {name};")
            fields[-1] += f" u8 after_{name}[{spare}];" * (spare > 0)
        return "\n".join(["typedef struct {", *fields, "} Words;"])

    def _table(self, table: ir.Buffer) -> str:
        assert table.data is not None
        items = ", ".join(self.unit.literal(ir.constant(item, table.type)) for item in table.data)
        name = self.unit.buffer_name(table)
        return f"{self.spelling.storage['table']}{type_name(table.type)} {name}[] = {{{items}}};"

    def _function(self, function: Function) -> list[str]:
        body, shared = function.body, self.spelling.pointer.get("frame", "")
        pointers = [("status", f"{shared}u64 *"), ("frame", f"{shared}u8 *")]
        pointers += [(self.unit.buffer_name(a), self._pointer(a, body)) for a in self.arrays]
        parameters, opening = [], []
        for name, pointer in pointers:
            if self.spelling.takes_offsets:
                parameters += [f"{pointer} {name}_start", f"i64 {name}_offset"]
                plain = pointer.removesuffix(self.spelling.restrict)
                opening.append(
                    f"{plain} {name} = ({plain})(({shared}u8 *){name}_start + {name}_offset);"
                )
            else:
                parameters.append(f"{pointer} {name}")
        parameters += ["const Words *words", "i64 chunk"] if self.on_cpu else ["Words words"]
        opening += [
            self._array(b) for b in buffers_of(body) if b.space not in ("argument", "table")
        ]
        wanted = dict.fromkeys([ir.input_("tag"), *_inputs(body)])
        opening += [self._input(value) for value in wanted if value.name not in ("lane", "chunk")]
        return [
            f"{self._qualifiers(function)} {function.name}(",
            ",\n".join(f"    {parameter}" for parameter in parameters) + ")",
            "{",
            *(f"    {line}" for line in opening),
            *self._emitter(function).lines(),
            "}",
        ]

    def _qualifiers(self, function: Function) -> str:
        x, y, z = function.size
        if function.registers is None or not self.spelling.capped_kernel:
            return self.spelling.kernel.format(x=x, y=y, z=z)
        # Whole warps take registers, eight at a time, from one of four equal files.
        room = _REGISTERS_PER_GROUP // (-(-x * y * z // 128) * 128) // 8 * 8
        return self.spelling.capped_kernel.format(registers=min(function.registers, room))

    def _emitter(self, function: Function) -> Emitter:
        body = function.body
        if self.on_cpu:
            if function.in_lanes:
                return VectorEmitter(self.unit, body, function.prefetches)
            return Emitter(self.unit, body)
        alignments = [
            1 if "volatile" in self._pointer(array, body) else alignment
            for array, alignment in zip(self.arrays, self.alignments, strict=True)
        ]
        return WideEmitter(self.unit, body, Bundler(body, alignments, self.aliased))

    def _pointer(self, array: ir.Buffer, body: ir.Block) -> str:
        """`restrict` lets a compiler keep an element in a register, across a barrier too."""
        written = any(s.buffer.number == array.number for s in ir.find(body, ir.Store, ir.Atomic))
        changing = written or array.number in self.aliased
        watched = changing and bool(ir.find(body, ir.Barrier, ir.Fence, ir.Atomic))
        # GPU compilers take it that pointers to different types never meet.
        types = {component(self.arrays[number].type) for number in self.aliased}
        punned = array.number in self.aliased and len(types) > 1
        volatile = not self.on_cpu and (punned or (changing and bool(ir.find(body, ir.Fence))))
        restrict = "" if watched or array.number in self.aliased else self.spelling.restrict
        element = type_name(U8 if array.type == BOOL else component(array.type))
        qualifier = "volatile " if volatile else "" if changing else "const "
        return f"{self.spelling.pointer.get('argument', '')}{qualifier}{element} *{restrict}"

    def _array(self, buffer: ir.Buffer) -> str:
        name, element = self.unit.buffer_name(buffer), type_name(buffer.type)
        if buffer.space == "frame":
            pointer = f"{self.spelling.pointer.get('frame', '')}{element} *"
            return f"{pointer}{name} = ({pointer})(frame + {self.offsets[buffer]});"
        if buffer.space == "private":
            return f"{element} {name}[{buffer.size}];"
        storage = self.spelling.storage.get("local", "")
        length = padded_bytes(buffer) // buffer.type.itemsize
        alignment = 64 if self.on_cpu else 16
        return f"{storage}{element} {name}[{length}] __attribute__((aligned({alignment})));"

    def _input(self, value: ir.Input) -> str:
        words = "words->" if self.on_cpu else "words."
        text = words + input_name(value)
        if value.name == "clean":
            # Launches that share a block depend only on those with serial numbers up to their own.
            # Only earlier launches matter, so the read is not volatile, and the caches serve it.
            text = "!status || !*(GLOBAL u32 *)status || status[1] >> 32 > (u64)tag >> 32"
        elif value.name == "address":
            array = self.unit.buffer_name(self.arrays[value.key[0]])
            text = f"(i64)((u64){array} / sizeof *{array})"
        elif value.name in ("local_id", "group_id"):
            (d,) = value.key
            text = f"(i64){getattr(self.spelling, value.name).format(d=d, letter='xyz'[d])}"
            text += f" + {words}first_group_{d}" * (value.name == "group_id")
        return f"const {type_name(value.type)} {input_name(value)} = {text};"

    def _entries(self) -> list[str]:
        """What the executor calls for each chunk of a stage. After a failure it does nothing."""
        pointers = [f"b->arrays[{n}]" for n in range(len(self.arrays))]
        arguments = ", ".join(["b->status", "b->frame", *pointers, "&b->words", "chunk"])
        lines = [
            '#line 1 "<triga>"',
            "typedef struct {",
            f"    u64 *status; u8 *frame; void *arrays[{len(pointers)}]; Words words;",
            "} Block;",
        ]
        for number, function in enumerate(self.functions):
            lines += [
                f"void {entry_name(number)}(const Block *b, i64 chunk) {{",
                "    if (!__atomic_load_n(b->status, __ATOMIC_RELAXED))",
                f"        {function.name}({arguments});",
                "}",
            ]
        return lines


def entry_name(stage: int) -> str:
    return f"triga_main_{stage}"


def function_name(kernel: str, stage: int) -> str:
    return f"{plain_name(kernel) or 'kernel'}_s{stage}"


def buffers_of(block: ir.Block) -> list[ir.Buffer]:
    return list(dict.fromkeys(s.buffer for s in ir.walk(block) if isinstance(s, ir.Access)))


def padded_bytes(buffer: ir.Buffer) -> int:
    return -(-buffer.size * buffer.type.itemsize // 16) * 16


def _inputs(block: ir.Block) -> list[ir.Input]:
    return [value for value in ir.uses(block) if isinstance(value, ir.Input)]
