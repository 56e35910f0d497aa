"""Prints the statements of one stage in any of the three dialects, one work-item's worth."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from triga.compiler.emit.dialects import SPELLINGS
from triga.compiler.emit.maths import scalar_function
from triga.compiler.emit.prelude import Prelude
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.folding import is_op, known
from triga.compiler.ir.operations import CALL, OPERATIONS
from triga.compiler.ir.types import BOOL, F16, F32, Type, limits, short_name, unsigned
from triga.compiler.reports import LOOP_ENDED, STATUS_HEADER_WORDS

# What an atomic that is no reduction leaves in an element that held `a`, given `b`.
_EXCHANGES = {
    "unless_less": "b <= a ? a : b",
    "unless_more": "a <= b ? a : b",
    "exchange": "b",
    "cas": "",
}
_LONGEST_EXPRESSION = 70
_LARGEST_UNROLLED = 2048  # statements


def type_name(type: Type) -> str:
    return "flag" if type == BOOL else short_name(type)


def input_name(value: ir.Input) -> str:
    return "_".join([value.name, *map(str, value.key)]) + {F16: "h", F32: "f"}.get(value.type, "")


def plain_name(text: str) -> str:
    """What is safe of a user's name. With a number after it, it is no word of any dialect."""
    return re.sub("[^a-z0-9]+", "_", text.lower()).strip("_").lstrip("0123456789_")[:24]


class Unit:
    """What the stages of one program share."""

    def __init__(self, prelude: Prelude, called_once: Collection[ir.Location]) -> None:
        self.prelude, self.spelling = prelude, SPELLINGS[prelude.target.dialect]
        self.called_once = called_once
        self.faults: dict[tuple[ir.Fault, tuple[Type, ...]], int] = {}
        self.notes: dict[tuple[ir.Location, str], None] = {}
        self._buffers: dict[object, str] = {}

    def buffer_name(self, buffer: ir.Buffer) -> str:
        key = buffer.number if buffer.space == "argument" else buffer
        return self._buffers.setdefault(
            key, f"{plain_name(buffer.name) or 'a'}_a{len(self._buffers)}"
        )

    def literal(self, value: ir.Constant) -> str:
        type, number = value.type, value.value
        if type == F16:
            return f"(f16){int(np.float16(number).view(np.uint16)):#06x}"
        if type.kind == "f" and not math.isfinite(number):
            bits = ir.constant(type.type(number).view(unsigned(type)), unsigned(type))
            return self.reinterpret(self.literal(bits), bits.type, type)
        if type.kind == "f":
            text = (
                f"{np.format_float_scientific(type.type(number))}f" if type == F32 else repr(number)
            )
        elif type.kind == "i" and number == limits(type)[0]:
            text = f"{self.literal(ir.constant(number + 1, type))} - 1"
        else:
            text = (
                f"{number:d}{'U' * (type.kind == 'u')}{self.spelling.long * (type.itemsize == 8)}"
            )
        return f"({text})" if text[0] in "-(" else text

    def reinterpret(self, text: str, source: Type, type: Type) -> str:
        if "f" not in (source.kind, type.kind) or F16 in (source, type):
            return f"({type_name(type)}){text}"
        name = short_name(source)
        return f"{self.prelude.use('reinterpret', type, name, FROM=name)}({text})"


class Emitter:
    def __init__(self, unit: Unit, block: ir.Block) -> None:
        self.unit, self.use, self.spelling = unit, unit.prelude.use, unit.spelling
        self.names: dict[ir.Value, str] = {}
        self._uses = Counter(ir.uses(block))
        self._lines: list[str] = []
        self._depth, self._count = 1, 0
        self._at: ir.Location | None = None
        self._file = ""
        self._root = block

    def lines(self) -> list[str]:
        self.block(self._root)
        return self._lines

    def line(self, text: str) -> None:
        if self._at is not None and self._at.line and text[0] != "}":
            # Anything unusual in the path is dropped, as the compilers differ over escapes.
            file = re.sub(r"[^\w ./:+<>-]", "_", self._at.file, flags=re.ASCII)
            self._lines.append(f"#line {self._at.line}" + f' "{file}"' * (file != self._file))
            self._file = file
        self._lines.append("    " * self._depth + text)

    @contextmanager
    def braces(self, opening: str) -> Iterator[None]:
        self.line(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}")

    def fresh(self, hint: str = "") -> str:
        self._count += 1
        return f"{plain_name(hint)}_v{self._count}".lstrip("_")

    def text(self, value: ir.Value) -> str:
        if isinstance(value, ir.Constant):
            return self.unit.literal(value)
        return input_name(value) if isinstance(value, ir.Input) else self.names[value]

    def type_of(self, value: ir.Value) -> str:
        return type_name(value.type)

    def as_like(self, value: ir.Value, model: ir.Value) -> str:
        """A value in the form that a variable such as `model` holds."""
        return self.text(value)

    def define(self, value: ir.Value, text: str) -> None:
        self.names[value] = self.fresh(getattr(value, "name", "") * isinstance(value, ir.Variable))
        self.line(f"{self.type_of(value)} {self.names[value]} = {text};")

    def block(self, block: ir.Block) -> None:
        # An operation that only one other on its line uses is written inside that one.
        users = {
            v: s for s in block.statements if isinstance(s, ir.Op | ir.Load) for v in s.operands
        }
        for s in block.statements:
            self._at = s.at
            if not isinstance(s, ir.Op):
                self.statement(s)
                continue
            text, user = self.operation(s), users.get(s)
            if (
                user
                and user.at[:2] == s.at[:2]
                and self._uses[s] == 1
                and len(text) < _LONGEST_EXPRESSION
            ):
                self.names[s] = f"({text})"
            else:
                self.define(s, text)

    def statement(self, s: ir.Statement) -> None:
        match s:
            case ir.Load():
                self.define(s, self.element(s))
            case ir.Store():
                self.line(f"{self.element(s)} = {self.text(s.value)};")
            case ir.Atomic():
                self.define(s, self.atomic(s, self.element(s), list(map(self.text, s.args))))
            case ir.Collective():
                function = self.use(s.name, s.args[0].type)
                self.define(s, f"{function}({', '.join(map(self.text, s.args))})")
            case ir.Check():
                with self.braces(f"if (SELDOM(!{self.text(s.condition)}))"):
                    self.fail(s, list(map(self.text, s.saved)))
            case ir.Barrier():
                self.line(self.spelling.barrier)
            case ir.Fence():
                self.line(self.spelling.fence)
            case ir.If():
                self.branch(s)
            case ir.Loop():
                self.loop(s)

    def element(self, access: ir.Access) -> str:
        return f"{self.unit.buffer_name(access.buffer)}[{self.text(access.index[0])}]"

    def atomic(self, s: ir.Atomic, element: str, operands: Sequence[str]) -> str:
        where = "local" if s.buffer.space == "local" or s.buffer.is_divided else "global"
        short = {"maximum": "max", "minimum": "min", "exchange": "exch"}.get(s.name, s.name)
        result = _EXCHANGES[s.name] if s.name in _EXCHANGES else OPERATIONS[s.name].atomic
        if s.name in ("add", "mul") and s.type.kind != "f":
            result = f"(u64)a {OPERATIONS[s.name].sign} (u64)b"
        if s.type == F16 and s.name not in ("exchange", "cas"):
            update = self.use("update_half", F16, s.name, RESULT=result)
            result = f"{update}(a, b)"
        name = self.use(
            "atomic", s.type, s.name, where, OP=short, CAPITAL=short.title(), RESULT=result
        )
        pointer = f"{self.spelling.pointer.get(s.buffer.space, '')}{type_name(s.type)} *"
        return f"{name}(({pointer})&{element}, {', '.join(operands)})"

    def fail(self, check: ir.Check, saved: Sequence[str]) -> None:
        if check.fault is ir.EARLIER_FAULT:  # an atomic by every item would take milliseconds
            self.line("return;")
            return
        faults, types = self.unit.faults, tuple(value.type for value in check.saved)
        number = faults.setdefault((check.fault, types), len(faults))
        number = LOOP_ENDED - 1 if check.fault is ir.END_OF_LOOP else number
        with self.braces(f"if ({self.use('claim')}(status, {number}, tag))"):
            for word, (text, type) in enumerate(
                zip(saved, types, strict=True), STATUS_HEADER_WORDS
            ):
                bits = self.unit.reinterpret(text, type, unsigned(type))
                self.line(f"status[{word}] = {bits};")
        if check.stops:
            self.line("return;")

    def assign(self, targets: Sequence[ir.Value], values: Sequence[ir.Value]) -> None:
        """All at once: a loop's carried values may trade places."""
        texts = [self.as_like(value, target) for target, value in zip(targets, values, strict=True)]
        for n, (target, value) in enumerate(zip(targets, values, strict=True)):
            if value in targets[:n]:
                copy = self.fresh()
                self.line(f"{self.type_of(target)} {copy} = {texts[n]};")
                texts[n] = copy
        for target, text in zip(targets, texts, strict=True):
            if text != self.names[target]:
                self.line(f"{self.names[target]} = {text};")

    def branch(self, branch: ir.If) -> None:
        for result in branch.results:
            self.define(result, self.as_like(ir.constant(0, result.type), result))
        openings = f"if ({self.text(branch.condition)})", "else"
        for opening, side in zip(openings, branch.blocks, strict=True):
            if side is branch.then or side.statements or side.yields:
                with self.braces(opening):
                    self.block(side)
                    self.assign(branch.results, side.yields)

    def loop(self, loop: ir.Loop) -> None:
        self.start_loop(loop)
        span, header = loop.span, "for (;;)"
        if span:
            counter, start, _, step = self.names[span.counter], *map(self.text, span[1:])
            header = f"for ({counter} = {start}; {self.lasts(span)}; {counter} += {step})"
            header = self.spelling.unroll * _is_worth_unrolling(loop, span) + header
            if (copies := self.copies(loop, span)) > 1:
                header = f'_Pragma("GCC unroll {copies}") {header}'
        with self.braces(header):
            self.block(loop.head)
            if loop.head.yields[0] is not ir.TRUE:
                self.line(f"if (!{self.text(loop.head.yields[0])}) break;")
            self.block(loop.body)
            self.assign(loop.carried, loop.body.yields)
        self.names.update(zip(loop.results, map(self.text, loop.carried), strict=True))

    def copies(self, loop: ir.Loop, span: ir.Span) -> int:
        """Of its body, for the C compiler to make."""
        return 4 if _only_counts(loop, span) else 1

    def start_loop(self, loop: ir.Loop) -> None:
        for carried, initial in zip(loop.carried, loop.initial, strict=True):
            self.define(carried, self.as_like(initial, carried))
        if loop.span:
            self.define(loop.span.counter, self.as_like(loop.span.start, loop.span.counter))

    def lasts(self, span: ir.Span) -> str:
        counter, _, stop, step = map(self.text, span)
        sign = direction(span.step)
        if sign:
            return f"{counter} {'<' if sign > 0 else '>'} {stop}"
        return f"({step} > 0 ? {counter} < {stop} : {counter} > {stop})"

    def operation(self, op: ir.Op) -> str:
        name, type, args = op.name, op.type, list(map(self.text, op.args))
        narrow = f"({type_name(type)})" if type.itemsize < 4 and type != BOOL else ""
        match name:
            case "select":
                return f"{args[0]} ? {args[1]} : {args[2]}"
            case "cast":
                return f"({type_name(type)}){args[0]}"
            case "bitcast":
                return self.unit.reinterpret(args[0], op.args[0].type, type)
            case "not":
                return f"!{args[0]}" if type == BOOL else f"{narrow}~{args[0]}"
            case "and" if bound := _as_bound(op):
                return "(u64){} < (u64){}".format(*map(self.text, bound.args))
            case "neg" if type.kind == "f":
                return f"-{args[0]}"
            case "neg":
                name, args = "sub", ["0", *args]
        operation = OPERATIONS[name]
        if operation.template:
            return f"{self.use(operation.template, type)}({', '.join(args)})"
        if not operation.sign:
            function = self.spelling.maths.format(
                name=operation.function or name, f="f" * (type == F32)
            )
            if operation.cost == CALL:
                is_in_loop = op.at not in self.unit.called_once
                function = scalar_function(self.unit.prelude, op, function, is_in_loop)
            return f"{function}({', '.join(args)})"
        may_overflow = name in ("add", "sub", "mul", "shl") and (type.kind == "i" or narrow)
        if may_overflow and not self.spelling.signed_wraps:
            wide = "u64" if type.itemsize == 8 else "u32"
            wrapping = self.use("wrapping", type, name, WIDE=wide, SIGN=operation.sign)
            return f"{wrapping}({', '.join(args)})"
        text = f"{args[0]} {operation.sign} {args[1]}"
        return f"{narrow}({text})" if narrow else text


def _as_bound(both: ir.Op) -> ir.Op | None:
    """The second half of `0 <= i and i < extent`, which does for both if it is unsigned."""
    above, below = both.args
    if not (is_op(above, "le") and is_op(below, "lt")) or above.args != (ir.ZERO, below.args[0]):
        return None
    return below if isinstance(below.args[1], ir.Input) and below.args[1].name == "extent" else None


def _is_worth_unrolling(loop: ir.Loop, span: ir.Span) -> bool:
    """A short loop over a tile in local memory, whose addresses then cost nothing."""
    start, stop, step = map(known, span[1:])
    if None in (start, stop, step) or loop.head.statements:
        return False
    body, turns = loop.body.statements, len(range(start, stop, step))
    loads = [s for s in body if not isinstance(s, ir.Op)]
    reads_tile = all(isinstance(s, ir.Load) and s.buffer.space == "local" for s in loads)
    return bool(loads) and reads_tile and turns <= 32 and turns * len(body) <= _LARGEST_UNROLLED


def _only_counts(loop: ir.Loop, span: ir.Span) -> bool:
    """A CPU's loop that does so little to a thread's own copy that its own branch matters."""
    body = loop.body.statements
    stores = [s.buffer for s in body if isinstance(s, ir.Store)]
    is_short = len(body) <= 16 and known(span.step) == 1 and not any(s.blocks for s in body)
    return is_short and any(buffer.space == "frame" and buffer.is_divided for buffer in stores)


def direction(step: ir.Value) -> int:
    """The sign of a loop's step, or zero if it is not known."""
    has_positive_floor = is_op(step, "max") and (known(step.args[1]) or 0) > 0
    number = 1 if has_positive_floor else known(step)
    return 0 if number is None else 1 if number > 0 else -1
