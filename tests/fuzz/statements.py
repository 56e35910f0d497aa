"""Random statements. Each rule returns lines of code, or None where it does not apply."""

import itertools
import re
from dataclasses import dataclass, replace

import numpy as np

from tests.fuzz.expressions import (
    FLOATS,
    INTEGERS,
    REAL,
    TYPES,
    WHOLE,
    Expressions,
    Value,
    cast,
    spelled,
)

BINS = 5


@dataclass(frozen=True)
class Place:
    """Where a statement stands, which decides what it may do."""

    depth: int = 0
    exits: tuple = ()  # The statements that may leave the block early.
    results: tuple = ()  # The types that a helper returns.
    effects: tuple = ()  # The rules that make a result of the kernel.
    together: bool = False  # Whether a whole group is sure to be here.


def indented(lines):
    return ["    " + line for line in lines]


class Statements(Expressions):
    def __init__(self, rng, hazard):
        super().__init__(rng, hazard)
        self.numbers = itertools.count()
        self.slots = {"ints": 0, "reals": 0, "bins": 0, "sums": 0}
        self.bin_kind, self.sum_kind = rng.choice(INTEGERS), rng.choice(FLOATS)
        self.reductions = []  # Those of the loop that is being written, with their operators.
        self.own = None  # An array in which each iteration has an element to itself.
        self.tile_kind = rng.choice([*INTEGERS, *FLOATS])

    def name(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def slot(self, table):
        self.slots[table] += 1
        return self.slots[table] - 1

    def block(self, scope, place, length):
        rules = {self.define: 4, self.assign: 5, self.unpack: 1, self.vector: 1.5}
        rules |= dict.fromkeys(place.effects, 1.5)
        if place.depth < 3:
            rules |= {self.branch: 3, self.for_loop: 1.2, self.while_loop: 1.2}
        if place.exits:
            rules[self.leave] = 2.5 if place.depth or place.results else 0.3
        if place.together:
            rules |= {self.exchange: 3, self.collective: 4, self.local_atomic: 1}
            rules[self.group_control] = 3 * (place.depth < 2)
        lines = []
        for _ in range(length):
            while not (statement := self.pick(rules)(scope, place)):
                pass
            lines += statement
        return lines

    def suite(self, scope, place, **changes):
        inner = replace(place, **{"depth": place.depth + 1, "together": False} | changes)
        scope = scope.nested()
        lines = self.block(scope, inner, self.rng.randint(1, 2))
        # A block that only defines variables would be dead code.
        return indented(lines + (self.assign(scope, inner, scope.variables[:3]) or []))

    def declare(self, scope, value):
        scope.variables.append(Value(self.name("x"), value.kind))
        return [f"{scope.variables[-1]} = {value}"]

    def define(self, scope, place):
        return self.declare(scope, self.any(scope))

    def assign(self, scope, place, targets=None):
        if not scope.variables:
            return None
        target = self.rng.choice(targets or scope.variables)
        value = self.typed(scope, target.kind)
        symbols = ["+", "-", "*", "^", "+"] if target.kind in WHOLE else ["+", "-"]
        augments = target.kind in (*WHOLE, *REAL) and self.chance(0.8)
        return [f"{target} {self.rng.choice(symbols) * augments}= {value}"]

    def unpack(self, scope, place):
        several = [helper for helper in scope.helpers if len(helper.results) > 1]
        if several and self.chance(0.6):
            helper = self.rng.choice(several)
            call = self.invocation(scope, helper, 1)
            targets = [Value(self.name("x"), kind) for kind in helper.results]
            scope.variables += targets
            return [f"{', '.join(map(str, targets))} = {call}"]
        if len(scope.variables) < 2:
            return None
        a, b = self.rng.sample(scope.variables, 2)
        swapped = f"({cast(b, a.kind)}, {cast(a, b.kind)})"
        if self.chance(0.5):
            swapped += f" if {self.condition(scope, 0)} else ({a}, {self.typed(scope, b.kind, 1)})"
        return [f"{a}, {b} = {swapped}"]

    def vector(self, scope, place):
        if not scope.vectors or self.chance(0.15):
            kind = self.rng.choice([*INTEGERS, *FLOATS])
            items = ", ".join(str(self.typed(scope, kind, 0)) for _ in range(4))
            made = self.rng.choice([f"np.array([{items}])", f"np.ones(4, {spelled(kind)})"])
            scope.vectors.append(Value(self.name("v"), kind))
            return [f"{scope.vectors[-1]} = {made}"]
        v = self.rng.choice(scope.vectors)
        value, k = self.typed(scope, v.kind, 1), self.below(scope, 4)
        forms = [f"{v}[{k}] = {value}", f"{v}[{k}] += {value}"] * 2
        forms += [
            f"{v}[1:] = {v}[:-1]",
            f"{v}[::2] -= {value}",
            f"{v}[:] = {v}[[2, 0, 3, 3]] + {v}",
        ]
        return [self.rng.choice(forms)]

    def branch(self, scope, place):
        lines = [f"if {self.condition(scope)}:", *self.suite(scope, place)]
        if self.chance(0.15):
            lines += [f"elif {self.condition(scope)}:", *self.suite(scope, place)]
        return lines + (["else:", *self.suite(scope, place)] if self.chance(0.4) else [])

    def loop_body(self, scope, place, counter):
        exits = ("break", "continue", *(exit for exit in place.exits if exit == "return"))
        return self.suite(scope.nested(fixed=[*scope.fixed, counter]), place, exits=exits)

    def for_loop(self, scope, place):
        counter, count = Value(self.name("k"), int), self.below(scope, 5)
        bounds = self.rng.choice([count, count, f"{count}, -1, -2", f"{count}, 5", "2"])
        return [f"for {counter} in range({bounds}):", *self.loop_body(scope, place, counter)]

    def while_loop(self, scope, place):
        turn = Value(self.name("turn"), int)
        test = f"{turn} < {self.rng.randint(1, 4)} and {self.condition(scope)}"
        body = [f"    {turn} += 1", *self.loop_body(scope, place, turn)]
        return [f"{turn} = 0", f"while {test}:", *body]

    def leave(self, scope, place):
        statement = self.rng.choice(place.exits)
        if statement == "return":
            statement = self.returning(scope, place.results)
        return [f"if {self.condition(scope)}:", f"    {statement}"]

    def returning(self, scope, kinds):
        return "return " + ", ".join(str(self.typed(scope, kind, 1)) for kind in kinds)

    # Effects.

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
        kind = self.rng.choice(TYPES)
        symbols = ["+", "+", "-", "min", "max"]
        symbols = symbols + ["*", "&", "|", "^"] if kind in WHOLE else symbols
        symbol = self.rng.choice(["and", "or"] if kind in (bool, np.bool_) else symbols)
        self.reductions.append((Value(self.name("r"), kind), symbol))
        start = -1 if symbol == "&" else self.rng.randint(0, 3)
        return f"{self.reductions[-1][0]} = {cast(Value(str(start), int), kind)}"

    def update(self, scope, target, symbol):
        """One of the spellings of an update whose order does not matter."""
        sums_floats = target.kind in REAL and symbol in "+-"
        value = self.short(scope, target.kind) if sums_floats else self.typed(scope, target.kind)
        if target.code.endswith("]") and target.kind in REAL:
            # Whether NaN wins in an element that only one iteration meets is left open.
            value = self.short(scope, target.kind)
        if symbol == "*":
            value = f"({value} | 1)"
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
        if word == "ballot":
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
        turn = Value(self.name("turn"), int)
        if self.chance(0.3):
            return [f"if {self.uniform()} % 2:", *self.suite(scope, place, together=True)]
        body = self.suite(scope.nested(fixed=[*scope.fixed, turn]), place, together=True)
        if self.chance(0.4):
            leave = self.rng.choice(["break", "continue"])
            body += [f"    if ({turn} + {self.uniform()}) % 2:", f"        {leave}"]
            body += self.suite(scope, place, together=True)
        if self.chance(0.5):
            return [f"for {turn} in range({self.uniform()} % 3):", *body]
        return [f"{turn} = 0", f"while {turn} < {self.uniform()} % 3:", f"    {turn} += 1", *body]
