"""Random statements. Each rule returns lines of code, or None where it does not apply."""

import itertools
from dataclasses import dataclass, replace

from tests.fuzz.expressions import Expressions
from tests.fuzz.values import (
    INTEGERS,
    REAL,
    WHOLE,
    Helper,
    Scope,
    Value,
    cast,
    form_of,
    numbers,
    parts,
    vector_of,
    vectors,
)

DEEPEST = 3


@dataclass(frozen=True)
class Place:
    """Where a statement stands, which decides what it may do."""

    depth: int = 0
    exits: tuple = ()  # Which of "break", "continue" and "return" may stand here.
    result: object = None  # The kind of what the function returns, if it returns anything.
    effects: tuple = ()  # The rules that make a result of the kernel.
    together: tuple = ()  # The rules for a whole group, if one is sure to be here.


def indented(lines):
    return ["    " + line for line in lines]


def listed(values):
    return ", ".join(map(str, values))


def _in_loop(place, *exits):
    return (*exits, "return", "return") if "return" in place.exits else exits


class Statements(Expressions):
    def __init__(self, rng, hazard):
        super().__init__(rng, hazard)
        self.numbers = itertools.count()

    def name(self, prefix):
        return f"{prefix}{next(self.numbers)}"

    def block(self, scope, place, length):
        rules = {self.define: 3, self.assign: 5, self.assign_several: 2, self.unpack: 1}
        rules |= {self.write_to_vector: 1.5, self.call_helper: 2, self.leave_if: 2.5}
        rules |= dict.fromkeys(place.effects, 1.5) | dict.fromkeys(place.together, 3)
        if place.depth < DEEPEST:
            rules |= {self.branch: 3, self.for_loop: 2, self.while_loop: 1, self.endless_loop: 1}
            rules |= {self.inner_function: 0.3, self.define_on_both_sides: 0.5}
        lines = []
        for _ in range(length):
            while not (statement := self.pick(rules)(scope, place)):
                pass
            lines += statement
        return lines

    def suite(self, scope, place, *counters, may_leave=0.25, **changes):
        """An indented block, which ends by leaving or else by changing an outer variable."""
        place = replace(place, **{"depth": place.depth + 1, "together": ()} | changes)
        inner = scope.nested(fixed=[*scope.fixed, *counters])
        lines = self.block(inner, place, self.rng.randint(0, 2))
        ending = self.chance(may_leave) and not place.together and self.leave(inner, place)
        if self.hazard == "unset" and not ending:
            outer, scope.variables = scope.variables, inner.variables
            return indented(lines + (self.assign(inner, place, outer) or ["pass"]))
        return indented(lines + (ending or self.assign(inner, place, scope.variables) or ["pass"]))

    # Assignments.

    def declare(self, scope, value):
        scope.variables.append(Value(self.name("x"), value.kind))
        return [f"{scope.variables[-1]} = {value}"]

    def define(self, scope, place):
        value = self.any(scope) if self.chance(0.3) else self.typed(scope, self.kind())
        return self.declare(scope, value)

    def assign(self, scope, place, targets=None):
        if not scope.variables:
            return None
        target = self.variable(targets or scope.variables)
        value = self.typed(scope, target.kind)
        symbols = "++-" + "^" * (target.kind in WHOLE) + "*" * (target.kind in INTEGERS)
        augments = target.kind in (*WHOLE, *REAL) and self.chance(0.7)
        return [f"{target} {self.rng.choice(symbols) * augments}= {value}"]

    def assign_several(self, scope, place):
        """Swaps, rotations and recurrences, of variables and of the elements of arrays."""
        places = scope.variables + numbers(vectors(scope.variables)[:1])[:2]
        if len(places) < 2:
            return None
        targets = self.rng.sample(places, min(len(places), self.rng.choice([2, 2, 3])))
        values = []
        for target, other in zip(targets, [*targets[1:], targets[0]], strict=True):
            fits = (
                other.kind == target.kind or form_of(other.kind) == form_of(target.kind) == "number"
            )
            moves = fits and self.chance(0.7)
            values.append(cast(other, target.kind) if moves else self.typed(scope, target.kind, 1))
        return [f"{listed(targets)} = {listed(values)}"]

    def unpack(self, scope, place):
        if not (kinds := [kind for kind in self.compounds if kind.form in ("tuple", "named")]):
            return None
        value, targets = self.typed(scope, self.rng.choice(kinds)), []
        for kind in value.kind.items:
            fresh = Value(self.name("x"), kind)
            targets.append(
                self.rng.choice([fresh, *(v for v in scope.variables if v.kind == kind)])
            )
            scope.variables += [fresh] * (targets[-1] is fresh)
        return [f"{listed(targets)} = {value}"]

    def write_to_vector(self, scope, place):
        if not (known := vectors(scope.variables)):
            return self.declare(scope, self.typed(scope, vector_of(self.element_kind()), 1))
        v = self.rng.choice(known)
        value, k = self.typed(scope, v.kind.items[0], 1), self.below(scope, 4)
        forms = [f"{v}[{k}] = {value}", f"{v}[{k}] += {value}"] * 2
        forms += [
            f"{v}[1:] = {v}[:-1]",
            f"{v}[::2] -= {value}",
            f"{v}[:] = {v}[[2, 0, 3, 3]] + {v}",
        ]
        return [self.rng.choice(forms)]

    # Branches and loops.

    def branch(self, scope, place):
        lines = [f"if {self.condition(scope)}:", *self.suite(scope, place)]
        if self.chance(0.15):
            lines += [f"elif {self.condition(scope)}:", *self.suite(scope, place)]
        return lines + self.otherwise(scope, place)

    def otherwise(self, scope, place):
        return ["else:", *self.suite(scope, place, may_leave=0.4)] if self.chance(0.35) else []

    def define_on_both_sides(self, scope, place):
        """A variable that is born in a branch. The other side may leave in place of setting it."""
        variable, test = Value(self.name("x"), self.kind()), self.condition(scope)
        sides = [[f"{variable} = {self.typed(scope, variable.kind)}"] for _ in range(2)]
        if self.chance(0.4) and not place.together and (leaving := self.leave(scope, place)):
            sides[self.rng.randrange(2)] = leaving
        scope.variables.append(variable)
        return [f"if {test}:", *indented(sides[0]), "else:", *indented(sides[1])]

    def loop_body(self, scope, place, *counters, exits=("break", "continue")):
        place = replace(place, exits=_in_loop(place, *exits))
        # A random condition mostly holds in the first turn or in none. This one holds midway.
        counter, early = [*scope.fixed, *counters][-1], []
        if counter.kind is int and self.chance(0.4):
            leaving = self.leave(scope, place)
            early = [f"if {counter} == {self.rng.randint(1, 3)}:", *indented(leaving)]
        return indented(early) + self.suite(scope, place, *counters, may_leave=0.08)

    def for_loop(self, scope, place):
        counter, count = Value(self.name("k"), int), self.below(scope, 6)
        bounds = self.rng.choice([count, count, f"{count}, -1, -2", f"{count}, 5", "2", "5"])
        targets, subject = [counter], f"range({bounds})"
        rows = [Value(f"{a}[{scope.row}: min(n, 4)]", a.kind) for a in scope.inputs[:1]]
        rows += [Value(v.code, v.kind.items[0]) for v in vectors(scope.variables)[:1]]
        if self.chance(0.3):
            kind = self.kind()
            pair = Value(f"({listed(self.typed(scope, kind, 0) for _ in range(2))})", kind)
            row = self.rng.choice([*rows, pair])
            item = Value(self.name("item"), row.kind)
            targets, subject = self.rng.choice([
                ([item], row), ([item], f"reversed({row})"), ([counter, item], f"enumerate({row})"),
            ])  # fmt: skip
        elif self.chance(0.2):  # The counter outlives the loop, and the body may change it.
            targets = [self.rng.choice([counter, *(v for v in scope.variables if v.kind is int)])]
        body = self.loop_body(scope, place, *targets)
        return [f"for {listed(targets)} in {subject}:", *body, *self.otherwise(scope, place)]

    def while_loop(self, scope, place):
        turn = Value(self.name("turn"), int)
        test = f"{turn} < {self.rng.randint(1, 4)}"
        test += f" and {self.condition(scope)}" if self.chance(0.5) else ""
        scope.fixed.append(turn)
        body = [f"    {turn} += 1", *self.loop_body(scope, place)]
        return [f"{turn} = 0", f"while {test}:", *body, *self.otherwise(scope, place)]

    def endless_loop(self, scope, place):
        """Somewhere in the body, before any `continue`, a count of the turns ends the loop."""
        turn = Value(self.name("turn"), int)
        scope.fixed.append(turn)
        before = self.loop_body(scope, place, exits=("break",)) if self.chance(0.4) else []
        (way_out,) = self.leave(scope, replace(place, exits=_in_loop(place, "break")))
        counting = [[f"{turn} += 1"], [f"if {turn} >= {self.rng.randint(1, 4)}:", f"    {way_out}"]]
        first, second = self.rng.sample(counting, 2)
        body = [*before, *indented(first + second), *self.loop_body(scope, place)]
        return [f"{turn} = 0", "while True:", *body]

    def leave(self, scope, place):
        exits = [*place.exits, *["raise"] * (self.hazard == "raise" and self.chance(0.4))]
        match self.rng.choice(exits or [None]):
            case "return":
                return [self.returning(scope, place)]
            case "raise":
                return [f"raise AssertionError({self.any(scope, 1)})"]
            case word:
                return word and [word]

    def leave_if(self, scope, place):
        if self.hazard == "raise" and self.chance(0.2):
            return [f"assert not {self.condition(scope)}, {self.any(scope, 1)}"]
        # At the top of a function, too much would be left untried.
        leaving = (place.depth or self.chance(0.3)) and self.leave(scope, place)
        return leaving and [f"if {self.condition(scope)}:", *indented(leaving)]

    def returning(self, scope, place):
        if not place.result:
            return "return"
        named = [part for part in parts(scope.variables) if part.kind == place.result]
        is_bare = named and self.chance(0.5)
        return f"return {self.variable(named) if is_bare else self.typed(scope, place.result, 1)}"

    # Helpers.

    def function(self, outer, scope, depth):
        """Define a helper for `outer`, whose body sees `scope` and its own parameters."""
        parameters = [Value(self.name("y"), self.kind()) for _ in range(self.rng.randint(1, 3))]
        scope.variables += parameters
        place = Place(depth, ("return",), parameters[0].kind if self.chance(0.5) else self.kind())
        body = [*self.block(scope, place, self.rng.randint(1, 2)), self.returning(scope, place)]
        outer.helpers.append(Helper(self.name("f"), [p.kind for p in parameters], place.result))
        return [f"def {outer.helpers[-1].name}({listed(parameters)}):", *indented(body)]

    def global_function(self, scope):
        return self.function(scope, Scope(helpers=list(scope.helpers)), 1)

    def inner_function(self, scope, place):
        if self.hazard == "unset":  # Python has another error for an inner function's unset names.
            return None
        lines = self.function(scope, scope.read_only(), max(place.depth, 1) + 1)
        return lines + self.declare(scope, self.invocation(scope, scope.helpers[-1], 1))

    def call_helper(self, scope, place):
        if not scope.helpers:
            return None
        return self.declare(scope, self.invocation(scope, self.rng.choice(scope.helpers), 1))
