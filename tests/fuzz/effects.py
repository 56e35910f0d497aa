"""The statements by which a kernel leaves results: stores, reductions, updates and collectives."""

import re

import numpy as np

from tests.fuzz.statements import Statements
from tests.fuzz.values import FLOATS, INTEGERS, REAL, WHOLE, WIDE_FLOATS, Value, cast

BINS = 5


class Effects(Statements):
    def __init__(self, rng, hazard):
        super().__init__(rng, hazard)
        self.slots = dict.fromkeys(["ints", "reals", "int_notes", "real_notes", "bins", "sums"], 0)
        self.bin_kind, self.sum_kind = rng.choice(INTEGERS), rng.choice(WIDE_FLOATS)
        self.reductions = []  # Those of the loop that is being written, with their operators.
        self.own = None  # An array in which each iteration has an element to itself.
        self.tile_kind = rng.choice([*INTEGERS, *FLOATS])

    def slot(self, table):
        self.slots[table] += 1
        return self.slots[table] - 1

    def note(self, scope, place, value=None):
        """In serial code, add a value to an element of its own."""
        value = value or self.any(scope, 1)
        table, kind = ("real_notes", np.float64) if value.kind in REAL else ("int_notes", np.int64)
        return [f"{table}[{self.slot(table)}] += {cast(value, kind)}"]

    def output(self, scope, value):
        table, kind = ("reals", np.float64) if value.kind in REAL else ("ints", np.int64)
        stored = cast(value, kind) if value.kind is np.uint64 else value
        return f"{table}[{self.slot(table)}, {scope.row}i] = {stored}"

    def store(self, scope, place):
        if self.chance(0.5):
            return [self.output(scope, self.any(scope))]
        element = Value(f"{self.own}[{scope.row}i]", self.own.kind)
        if self.chance(0.3):
            return self.declare(scope, element)
        return [f"{element} {self.rng.choice(['', '+', '-'])}= {self.typed(scope, element.kind)}"]

    def new_reduction(self):
        kind = self.rng.choice(self.types)
        symbols = ["min", "max"] if kind is np.float16 else ["+", "+", "-", "min", "max"]
        symbols = symbols + ["*", "&", "|", "^"] if kind in WHOLE else symbols
        symbol = self.rng.choice(["and", "or"] if kind in (bool, np.bool_) else symbols)
        name, start = self.name("r"), -1 if symbol == "&" else self.rng.randint(0, 3)
        start = cast(Value(str(start), int), kind)
        if kind in (*INTEGERS, *FLOATS) and self.chance(0.3):
            self.reductions.append((Value(f"{name}[1]", kind), symbol))
            return f"{name} = np.full(2, {start})"
        self.reductions.append((Value(name, kind), symbol))
        return f"{name} = {start}"

    def update(self, scope, target, symbol):
        """One of the spellings of an update whose order does not matter."""
        sums_floats = target.kind in REAL and symbol in "+-"
        value = self.short(scope, target.kind) if sums_floats else self.typed(scope, target.kind)
        if target.code.endswith("]") and target.kind in REAL:
            # Whether NaN wins in an element that only one iteration meets is left open.
            value = self.short(scope, target.kind)
        if symbol == "*":
            value = f"({value} % 3 - 1 | 1)" if target.kind is int else f"({value} | 1)"
        first, second = (value, target) if symbol != "-" and self.chance(0.3) else (target, value)
        if symbol in ("min", "max"):
            return [f"{target} = {symbol}({first}, {second})"]
        if symbol in ("and", "or"):  # A value that may raise must not depend on a short circuit.
            held = self.name("b")
            return [f"{held} = {value}", f"{target} = {target} {symbol} {held}"]
        spellings = [f"{target} = {first} {symbol} {second}", f"{target} {symbol}= {value}"]
        return [self.rng.choice(spellings)]

    def reduce(self, scope, place):
        return self.update(scope, *self.rng.choice(self.reductions)) if self.reductions else None

    def bin(self, scope):
        table, kind = self.rng.choice([("bins", self.bin_kind), ("sums", self.sum_kind)])
        key = self.rng.choice([self.below(scope, BINS), f"i % {BINS}", f"i * {BINS} // n"])
        return Value(table, kind), f"{self.slot(table)}, {key}"

    def collide(self, scope, place):
        table, index = self.bin(scope)
        symbols = ["+", "-", "min", "max", *"*&|^" * (table.kind in INTEGERS)]
        element, symbol = Value(f"{table}[{index}]", table.kind), self.rng.choice(symbols)
        # The compiler cannot tell that two statements' indices are equal if a loop makes them.
        if self.chance(0.6) or re.search(r"\*\*|\bf\d", index):
            return self.update(scope, element, symbol)
        held, operand = self.name("held"), self.short if table.kind in REAL else self.typed
        if symbol in ("min", "max"):
            test = f"{self.condition(scope, 0)} and {held} {'<>'[symbol == 'max']} {element}"
            offer = f"{held} = {operand(scope, table.kind)}"
            return [offer, f"if {test}:", f"    {element} = {held}"]
        headers = f"if {self.condition(scope)}", f"for _ in range({self.below(scope, 4)})"
        step = f"    {held} {symbol}= {operand(scope, table.kind)}"
        return [f"{held} = {element}", f"{self.rng.choice(headers)}:", step, f"{element} = {held}"]

    def atomic(self, scope, place):
        return [self.atomic_call(scope, *self.bin(scope))]

    def atomic_call(self, scope, array, index):
        names = ["add", "sub", "min", "max", *["and_", "or_", "xor"] * (array.kind in INTEGERS)]
        names = ["min", "max"] if array.kind is np.float16 else names
        value = (self.short if array.kind in REAL else self.typed)(scope, array.kind)
        return f"tg.atomic.{self.rng.choice(names)}({array}, ({index}), {value})"

    # What only a whole group may do. `t` is an item's flat number, and `size` their count.

    def exchange(self, scope, place):
        value, source = self.typed(scope, self.tile_kind), self.below(scope, "size")
        source = self.rng.choice([source, "size - 1 - t", "(t + 1) % size"])
        if self.chance(0.4):
            return self.declare(scope, Value(f"swap(tile, t, {value}, {source})", self.tile_kind))
        received = self.declare(scope, Value(f"tile[{source}]", self.tile_kind))
        return [f"tile[t] = {value}", "tg.barrier()", *received, "tg.barrier()"]

    def local_atomic(self, scope, place):
        tile = Value("tile", self.tile_kind)
        update = self.atomic_call(scope, tile, self.below(scope, "min(size, 3)"))
        lines = ["tile[t] = t % 7", "tg.barrier()", f"if {self.condition(scope)}:", f"    {update}"]
        total = Value("(tile[t % min(size, 3)] + 0)", tile.kind)
        return [*lines, "tg.barrier()", *self.declare(scope, total), "tg.barrier()"]

    def collective(self, scope, place):
        word = self.rng.choice(["sum", "scan", "min", "max", "broadcast", "shuffle", "ballot"])
        x = self.any(scope, 1)
        if word == "ballot" and x.kind in INTEGERS and self.chance(0.5):
            value = Value(f"tg.subgroup.match({x})", np.uint32)
        elif word == "ballot":
            value = Value(f"tg.subgroup.ballot({self.condition(scope)})", np.uint32)
        elif word == "shuffle":
            lane = self.below(scope, "min(32, size - t // 32 * 32)")
            value = Value(f"tg.subgroup.shuffle({x}, {lane})", x.kind)
        elif word == "broadcast":
            value = Value(f"tg.group.broadcast({x}, {self.uniform()} % size)", x.kind)
        elif x.kind in REAL:  # Adding zero hides which of two zeros an extreme happened to keep.
            x = self.short(scope, x.kind) if word in ("sum", "scan") else x
            value = Value(f"(tg.group.{word}({x}) + 0.0)", x.kind)
        else:
            counts = x.kind not in WHOLE and word in ("sum", "scan")
            value = Value(f"tg.group.{word}({x})", int if counts else x.kind)
        return self.declare(scope, value)

    def uniform(self):
        return f"({self.rng.choice(['p', 'g', 'n + g', 'p * g'])} + {self.rng.randint(0, 3)})"

    def group_control(self, scope, place):
        if place.depth >= 2:
            return None
        turn = Value(self.name("turn"), int)
        if self.chance(0.3):
            return [f"if {self.uniform()} % 2:", *self.suite(scope, place, together=place.together)]
        body = self.suite(scope, place, turn, together=place.together)
        if self.chance(0.4):
            leave = self.rng.choice(["break", "continue"])
            body += [f"    if ({turn} + {self.uniform()}) % 2:", f"        {leave}"]
            body += self.suite(scope, place, together=place.together)
        if self.chance(0.5):
            return [f"for {turn} in range({self.uniform()} % 3):", *body]
        return [f"{turn} = 0", f"while {turn} < {self.uniform()} % 3:", f"    {turn} += 1", *body]
