"""Prints code that was written for one lane as code for all the lanes of a vector.

A uniform value stays a scalar, and so does a linear one, which is held as its first lane's value.
Only varying values are vectors, and varying bools are masks. A varying branch runs each side that
some lane takes, under a mask, and a varying loop turns until no lane is left in it. An access whose
address is linear is one vector load or store.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from triga.compiler.analysis.variance import Variance
from triga.compiler.emit.maths import vector_function
from triga.compiler.emit.records import CACHE_LINE, Record, find_records
from triga.compiler.emit.scalar import Emitter, Unit, direction
from triga.compiler.emit.stencils import trailing_loads
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import constant_difference, form_of
from triga.compiler.ir.folding import is_op, known
from triga.compiler.ir.operations import CALL, COMPARISONS, OPERATIONS
from triga.compiler.ir.types import BOOL, F32, F64, I32, I64, U32, U64, Type, short_name

PREFETCH_BYTES = 2048
_SMALL_STENCIL = 64  # statements
_LIGHT_WORK = 4  # operations on vectors, for each load
_LONGEST_ADDRESS = 1000  # in letters


class VectorEmitter(Emitter):
    def __init__(self, unit: Unit, block: ir.Block, prefetches: bool) -> None:
        super().__init__(unit, block)
        self._prefetches = prefetches
        self.lanes, self.lane_bytes = unit.prelude.lanes, unit.prelude.lane_bytes
        self.variance = Variance(block, {ir.input_("lane"): 1})
        self.stride = self.variance.stride
        self.mask: str | None = None  # while all lanes are on
        self.is_nearly_linear, self.spacing = cache(self._is_nearly_linear), cache(self._spacing)
        # The rows that are prefetched, while in a loop that moves along by whole vectors.
        self._rows: list[tuple[int, ir.Value]] | None = None
        self._records: dict[ir.Statement, Record] = {}
        self._asked: set[object] = set()  # the rows that a loop prefetches for the next vector
        self._trailing: set[ir.Load] = set()
        self._row_counters: set[ir.Value] = set()
        self._ahead: dict[ir.Statement, str] = {}  # a pointer for each record's first access
        self._loop: ir.Loop | None = None  # the innermost around the statement
        self._partners: dict[ir.Statement, ir.Store] = {}
        self._write_only: set[int] = set()
        if ir.input_("streaming") in ir.uses(block):
            stores, reads = ir.find(block, ir.Store), ir.find(block, ir.Load, ir.Atomic)
            arguments = {s.buffer.number for s in stores if s.buffer.space == "argument"}
            self._write_only = arguments - {s.buffer.number for s in reads}
        self.use("vectors")
        self.use("masks")

    def lines(self) -> list[str]:
        ending = [f"    if (streaming) {self.use('end_streams')}();"] if self._write_only else []
        return [*super().lines(), *ending]

    def text(self, value: ir.Value) -> str:
        return "(i64)0" if value is ir.input_("lane") else super().text(value)

    def type_of(self, value: ir.Value) -> str:
        if self.stride(value) is not None:
            return super().type_of(value)
        return "mask" if value.type == BOOL else f"{short_name(value.type)}v"

    def vector(self, value: ir.Value) -> str:
        stride, text = self.stride(value), self.text(value)
        if stride is None:
            return text
        if value.type == BOOL:
            return f"EVERY({text})"
        return (
            f"{self.use('ramp', I64)}({text}, {stride})"
            if stride
            else f"{self.use('splat', value.type)}({text})"
        )

    def as_like(self, value: ir.Value, model: ir.Value) -> str:
        return self.vector(value) if self.stride(model) is None else self.text(value)

    def in_lane(self, value: ir.Value) -> str:
        """The value of lane `l`."""
        stride, text = self.stride(value), self.text(value)
        if stride is None:
            return f"({self.lanes_on(text)} >> l & 1)" if value.type == BOOL else f"{text}[l]"
        return f"({text} + {stride} * (i64)l)" if stride else text

    @property
    def on(self) -> str:
        return self.mask or "EVERY(1)"

    def lanes_on(self, mask: str) -> str:
        return f"{self.use('lanes_on')}({mask})"

    def blend(self, mask: str, type: Type, yes: str, no: str) -> str:
        if type == BOOL:
            return f"({mask} & {yes}) | (~{mask} & {no})"
        return f"{self.use('select', type)}({mask}, {yes}, {no})"

    @contextmanager
    def under(self, mask: str) -> Iterator[None]:
        outer, self.mask = self.mask, mask
        yield
        self.mask = outer

    def narrowed(self, condition: str) -> str:
        name = self.fresh("on")
        self.line(f"mask {name} = {f'{self.mask} & ' if self.mask else ''}{condition};")
        return name

    def operation(self, op: ir.Op) -> str:
        if self.stride(op) is not None:
            return super().operation(op)
        name, type, source = op.name, op.type, op.args[-1].type
        if name in COMPARISONS:
            return self._comparison(name, *op.args)
        if name == "cast" and self.stride(op.args[0]) and type in (I32, U32):
            return f"{self.use('ramp', type)}({self.text(op.args[0])}, {self.stride(op.args[0])})"
        if name == "select" and self.variance.is_uniform(op.args[0]):
            return (
                f"{self.text(op.args[0])} ? {self.vector(op.args[1])} : {self.vector(op.args[2])}"
            )
        args = list(map(self.vector, op.args))
        match name:
            case "select":
                return self.blend(args[0], type, args[1], args[2])
            # In one step, GCC goes lane by lane.
            case "cast" if type.kind == "f" and source.itemsize < 4:
                return f"CONVERT(CONVERT({args[0]}, i32v), {self.type_of(op)})"
            case "cast" if (source, type) == (F32, F64):
                return f"{self.use('vdouble', type)}({args[0]})"
            case "cast" if (source, type) == (I64, F64):
                return f"{self.use('from_long', type)}({args[0]})"
            case "cast" if source.kind == "f" and type == I64:
                wide = args[0] if source == F64 else f"{self.use('vdouble', F64)}({args[0]})"
                return f"{self.use('to_long', F64)}({wide})"
            case "cast":
                return f"CONVERT({args[0]}, {self.type_of(op)})"
            case "bitcast":
                return f"({self.type_of(op)}){args[0]}"
            case "fma":
                for n, factor in enumerate(op.args[:2]):
                    if is_op(factor, "neg"):
                        args[n] = self.vector(factor.args[0])
                        return f"{self.use('vfnma', type)}({', '.join(args)})"
            case "mul" if type == U64 and all(map(_fits_32_bits, op.args)):
                return f"{self.use('wide_product', type)}({', '.join(args)})"
            case "quot" | "rem" if known(op.args[1]) is None or type == U64:
                quotient = f"{self.use('vquot', type)}({', '.join(args)})"
                return quotient if name == "quot" else f"{args[0]} - {quotient} * {args[1]}"
        operation = OPERATIONS[name]
        if sign := operation.sign:
            return f" {sign} ".join(args) if len(args) == 2 else sign + args[0]
        if operation.cost == CALL:
            return self._library_call(op, args)
        if operation.instructions:
            mode, neon = operation.instructions
            return f"{self.use('vexact', type, name, OP=name, MODE=mode, ARM=neon)}({args[0]})"
        return f"{self.use(f'v{operation.template or name}', type)}({', '.join(args)})"

    def _comparison(self, name: str, left: ir.Value, right: ir.Value) -> str:
        a, b = self.stride(left), self.stride(right)
        if a is not None and b is not None and self.lane_bytes == 4:  # 64-bit lanes would not fit
            gap = f"{self.use('gap')}({self.text(left)}, {self.text(right)})"
            ramp = f"{self.use('ramp', I32)}({gap}, {a - b})"
            return f"{self.use('compare', I32, name)}({ramp}, (i32v){{0}})"
        return f"{self.use('compare', left.type, name)}({self.vector(left)}, {self.vector(right)})"

    def _library_call(self, op: ir.Op, args: list[str]) -> str:
        if self.mask:  # what idle lanes hold may send the whole vector down a slow path
            one = self.vector(ir.constant(1, op.type))
            args = [self.blend(self.mask, op.type, arg, one) for arg in args]
        if not (name := vector_function(self.unit.prelude, op, self.lanes)):
            self.unit.notes[op.at, f"`{op.name}` is called lane by lane"] = None
            kind = "binary" if len(args) == 2 else "unary"
            name = self.use("vlibrary", op.type, kind, op.name, OP=op.name)
        return f"{name}({', '.join(args)})"

    def block(self, block: ir.Block) -> None:
        # The two parts of complex numbers are stored side by side.
        effects = [s for s in block.statements if not isinstance(s, ir.Op)]
        for first, second in zip(effects, effects[1:] if self.mask is None else (), strict=False):
            if (
                isinstance(first, ir.Store)
                and isinstance(second, ir.Store)
                and first not in self._partners
            ):
                adjacent = constant_difference(second.index[0], first.index[0]) == 1
                if first.buffer is second.buffer and adjacent and self.stride(first.index[0]) == 2:
                    self._partners |= {first: second, second: first}
        super().block(block)

    def statement(self, s: ir.Statement) -> None:
        if isinstance(s, ir.Load | ir.Store) and self._prefetches:
            self._prefetch(s)
            self._prefetch_next_rows(s)
        match s:
            case ir.Load() if self.stride(s) is None:
                self.define(s, self._load(s))
            case ir.Store() if not self.variance.is_uniform(*s.operands):
                self._store(s)
            case ir.Atomic():
                self._atomic_in_lanes(s)
            case ir.Check() if not self.variance.is_uniform(*s.operands):
                failing = self.lanes_on(self.narrowed(f"~{self.vector(s.condition)}"))
                with self.braces(f"if (SELDOM({failing}))"):
                    self.line(f"int l = __builtin_ctz({failing});")
                    self.fail(s, list(map(self.in_lane, s.saved)))
            case ir.If() if not self.variance.is_uniform(s.condition):
                self._masked_branch(s)
            case ir.Loop() if not self.variance.turns_together(s):
                self._masked_loop(s)
            case _:
                super().statement(s)

    def loop(self, loop: ir.Loop) -> None:
        outer, self._loop = (self._rows, self._loop), loop
        self._rows = [] if loop.span and known(loop.span.step) == self.lanes else None
        if self._rows is not None:
            self._records |= find_records(loop, self.stride)
            self._trailing |= trailing_loads(loop, self._row_counters)
        elif loop.span and known(loop.span.step) == 1:
            self._row_counters.add(loop.span.counter)
        super().loop(loop)
        self._rows, self._loop = outer

    def copies(self, loop: ir.Loop, span: ir.Span) -> int:
        """A small stencil in the cache spends a tenth of its time on its counter and pointers."""
        body = list(ir.walk(loop.body))
        is_small_stencil = len(body) <= _SMALL_STENCIL and not self._trailing.isdisjoint(body)
        is_innermost = self._rows is not None and not ir.find(loop.body, ir.Loop)
        return 2 if is_small_stencil and is_innermost else super().copies(loop, span)

    def _may_stream(self, access: ir.Access) -> bool:
        return self._rows is not None and access.buffer.number in self._write_only

    def _prefetch(self, access: ir.Load | ir.Store) -> None:
        """Ask ahead along each row of an argument, as the hardware stops at every page's end."""
        (index,), buffer = access.index, access.buffer
        if self._rows is None or buffer.space != "argument" or self.stride(index) != 1:
            return
        if self._may_stream(access) or access in self._trailing:
            return
        if record := self._records.get(access):
            self._prefetch_next(record, access)
            return
        rows = (other for number, other in self._rows if number == buffer.number)
        if all(constant_difference(index, other) is None for other in rows):
            self._rows.append((buffer.number, index))
            ahead = f"{self.text(index)} + {PREFETCH_BYTES // buffer.type.itemsize}"
            ask = self.use("prefetch_for_reduction") if self._only_reads() else "__builtin_prefetch"
            is_stencil = self._write_only and self._trailing
            test = f"if ({self.use('stencil_prefetches')}(streaming)) " if is_stencil else ""
            self.line(f"{test}{ask}({self.unit.buffer_name(buffer)} + ({ahead}));")

    def _prefetch_next_rows(self, access: ir.Load | ir.Store) -> None:
        """Where each lane walks along a row of its own, ask for the rows of the next vector, one
        in each turn. The hardware follows too few rows at once, and finds short ones too late."""
        (index,), loop = access.index, self._loop
        if not (loop and loop.span and self.mask is None and access.buffer.space == "argument"):
            return
        slope = dict(form_of(index).terms).get(loop.span.counter, 0) * (known(loop.span.step) or 0)
        if (
            abs(slope) != 1
            or self.stride(index) is not None
            or not (spacing := self.spacing(index))
        ):
            return
        if (row := (loop, access.buffer, form_of(index).terms)) not in self._asked:
            self._asked.add(row)
            lane = f"({self.lanes} + ({self.text(loop.span.counter)} & {self.lanes - 1}))"
            place = f"{spacing[0]} + {spacing[1]} * {lane}"
            self.line(f"__builtin_prefetch({self.unit.buffer_name(access.buffer)} + ({place}));")

    def _only_reads(self) -> bool:
        """Whether the loop is so light that the processor runs far ahead with its loads."""
        assert self._loop is not None
        body = self._loop.body
        work = sum(self.stride(op) is None for op in ir.find(body, ir.Op))
        is_light = work <= _LIGHT_WORK * len(ir.find(body, ir.Load))
        return is_light and not ir.find(body, ir.Store, ir.Atomic)

    def _prefetch_end(self, address: str) -> None:
        """A streamed row's last line goes through the cache, and all later stores wait for it."""
        assert self._loop is not None
        assert self._loop.span is not None
        counter, start, stop, _ = map(self.text, self._loop.span)
        with self.braces(f"if (SELDOM({counter} == {start}) && streaming)"):
            self.line(f"__builtin_prefetch({address} + {stop} - {start});")

    def _prefetch_next(self, record: Record, access: ir.Access) -> None:
        """Each turn asks for as much of the next record as it takes of this one."""
        first, buffer = record.accesses[0], access.buffer
        if access is first:
            along = f"{len(record.accesses) - 1} * {self.text(record.counter)} + {record.start}"
            place = f"{self.text(first.index[0])} + {self.text(record.stride)} + {along}"
            self._ahead[first] = name = self.fresh("ahead")
            self.line(f"const void *{name} = {self.unit.buffer_name(buffer)} + ({place});")
        offset = record.accesses.index(access) * self.lanes * buffer.type.itemsize
        if offset % CACHE_LINE == 0:
            self.line(f"{self.use('prefetch_here')}({self._ahead[first]}, {offset});")

    def _element_in_lane(self, access: ir.Access) -> str:
        spacing = self.spacing(access.index[0])
        place = "{} + {} * l".format(*spacing) if spacing else self.in_lane(access.index[0])
        return f"{self.unit.buffer_name(access.buffer)}[{place}]"

    def _spacing(self, value: ir.Value) -> tuple[str, str] | None:
        """The first lane's value and the step to the next, if all steps are equal.

        That holds for a linear value times a stride that only the launch knows. Such an address is
        quicker to work out for each lane than to take out of a vector.
        """
        if (stride := self.stride(value)) is not None:
            return self.text(value), f"(i64){stride}"
        if not is_op(value, "add", "sub", "mul") or value.type != I64:
            return None
        left, right = map(self.spacing, value.args)
        if not (left and right) or sum(map(len, (*left, *right))) > _LONGEST_ADDRESS:
            return None
        sign = OPERATIONS[value.name].sign
        first = f"({left[0]} {sign} {right[0]})"
        if value.name != "mul":
            return first, f"({left[1]} {sign} {right[1]})"
        if self.variance.is_uniform(value.args[1]):
            return first, f"({left[1]} * {right[0]})"
        return (
            (first, f"({left[0]} * {right[1]})")
            if self.variance.is_uniform(value.args[0])
            else None
        )

    def _is_nearly_linear(self, value: ir.Value) -> bool:
        """Whether it is linear but for wraps and clamps, and so usually a plain run."""
        if self.stride(value) is not None:
            return self.stride(value) in (0, 1)
        if not isinstance(value, ir.Op) or value.name in ("mul", "shl", "shr"):
            return False
        return all(map(self.is_nearly_linear, value.args))

    def _load(self, load: ir.Load) -> str:
        (index,), type, base = load.index, load.type, self.unit.buffer_name(load.buffer)
        stride, first = self.stride(index), f"{base} + {self.text(index)}"
        if stride == 1 and self.mask is None:
            return f"*(const {short_name(type)}u *)({first})"
        if stride == 1:
            return f"{self.use('load', type)}({first}, {self.mask})"
        if stride == -1 and self.mask is None:
            return f"{self.use('load_backwards', type)}({first})"
        if stride == 2 and self.mask is None:
            return f"{self.use('load_evens', type)}({first})"
        self._note(load, f"`{load.buffer.name}` is gathered")
        if self.mask is None and (spacing := self.spacing(index)):
            return f"{self.use('load_spaced', type)}({base} + {spacing[0]}, {spacing[1]})"
        at = self.vector(index)
        gathered = f"{self.use('gather', type)}({base}, {at}, {self.on})"
        if stride or not self.is_nearly_linear(index):
            return gathered
        self.unit.notes.pop((load.at, f"`{load.buffer.name}` is gathered"), None)
        run = f"{self.use('load', type)}({base} + {at}[0], {self.on})"
        return f"{self.use('is_run')}({at}, {self.on}) ? {run} : {gathered}"

    def _store(self, store: ir.Store) -> None:
        (index,), type, base = store.index, store.buffer.type, self.unit.buffer_name(store.buffer)
        stride, first = self.stride(index), f"{base} + {self.text(index)}"
        if partner := self._partners.get(store):
            if constant_difference(index, partner.index[0]) == 1:
                values = f"{self.vector(partner.value)}, {self.vector(store.value)}"
                self.line(f"{self.use('store_pairs', type)}({first} - 1, {values});")
        elif stride == 1 and self.mask is None and self._may_stream(store):
            self._prefetch_end(first)
            self.line(
                f"{self.use('stream', type)}({first}, {self.vector(store.value)}, streaming);"
            )
        elif stride == 1 and self.mask is None:
            self.line(f"*({short_name(type)}u *)({first}) = {self.vector(store.value)};")
        elif stride == 1:
            self.line(
                f"{self.use('store', type)}({first}, {self.vector(store.value)}, {self.mask});"
            )
        else:
            self.unit.notes[store.at, f"`{store.buffer.name}` is scattered"] = None
            self._lane_by_lane(f"{self._element_in_lane(store)} = {self.in_lane(store.value)};")

    def _atomic_in_lanes(self, s: ir.Atomic) -> None:
        self._note(s, "this update is atomic")
        call = self.atomic(s, self._element_in_lane(s), list(map(self.in_lane, s.args)))
        if self._uses[s]:
            self.define(s, "{0}")
            call = f"{self.names[s]}[l] = {call}"
        self._lane_by_lane(f"{call};", s.buffer.is_divided or s.buffer.space == "local")

    def _note(self, access: ir.Access, text: str) -> None:
        if access.buffer.space != "frame" and not access.buffer.is_divided:  # the compiler's own
            self.unit.notes[access.at, text] = None

    def _lane_by_lane(self, statement: str, is_short: bool = True) -> None:
        every = f"{'UNROLLED ' * is_short}for (int l = 0; l < {self.lanes}; l++)"
        self.line(f"{f'EACH_LANE({self.lanes_on(self.mask)})' if self.mask else every} {statement}")

    def _masked_branch(self, branch: ir.If) -> None:
        condition = self.vector(branch.condition)
        sides = [(branch.then, condition), (branch.otherwise, f"~{condition}")]
        sides.sort(key=lambda side: bool(side[0].statements))  # an empty side needs no branch
        idle, blending = sides[0][0], False
        for result, value in zip(branch.results, idle.yields, strict=True):
            self.define(result, "{0}" if idle.statements else self.vector(value))
        for side, taken in sides:
            if side.statements:
                mask = self.narrowed(taken)
                with self.braces(f"if ({self.lanes_on(mask)})"), self.under(mask):
                    self.block(side)
                    for result, value in zip(branch.results, side.yields, strict=True):
                        name, new = self.names[result], self.vector(value)
                        new = self.blend(taken, result.type, new, name) if blending else new
                        self.line(f"{name} = {new};")
            blending = True

    def _masked_loop(self, loop: ir.Loop) -> None:
        """Lanes that have left go on computing, unseen: only the results are blended, which keeps
        the blends off the chain that each turn waits for."""
        self.start_loop(loop)
        rows, self._rows = self._rows, None
        for result, initial in zip(loop.results, loop.initial, strict=True):
            self.define(result, self.vector(initial))
        mask, span = self.narrowed("EVERY(1)"), loop.span

        def go_on_where(condition: str) -> None:
            self.line(f"{mask} &= {condition};")
            self.line(f"if (!{self.lanes_on(mask)}) break;")

        with self.braces("for (;;)"), self.under(mask):
            if span and self.variance.is_uniform(*span):
                self.line(f"if (!({self.lasts(span)})) break;")
            elif span:
                go_on_where(self._lanes_left(span))
            self.block(loop.head)
            if loop.head.yields[0] is not ir.TRUE:
                go_on_where(self.vector(loop.head.yields[0]))
            self.block(loop.body)
            for result, value in zip(loop.results, loop.body.yields, strict=True):
                name = self.names[result]
                self.line(f"{name} = {self.blend(mask, result.type, self.vector(value), name)};")
            self.assign(loop.carried, loop.body.yields)
            if span:
                self.line(f"{self.names[span.counter]} += {self.as_like(span.step, span.counter)};")
        self._rows = rows

    def _lanes_left(self, span: ir.Span) -> str:
        rising = self._comparison("lt", span.counter, span.stop)
        falling = self._comparison("lt", span.stop, span.counter)
        if sign := direction(span.step):
            return rising if sign > 0 else falling
        forward = self._comparison("lt", ir.ZERO, span.step)
        return self.blend(forward, BOOL, rising, falling)


def _fits_32_bits(value: ir.Value) -> bool:
    if isinstance(value, ir.Constant):
        return bool(value.value < 2**32)
    return is_op(value, "cast") and value.args[0].type == U32
