"""Whole programs: the text of a module with a `kernel`, its `LAUNCH` and its `arguments()`."""

import itertools
import math
import random
from dataclasses import replace

import numpy as np

from tests.fuzz.arrays import ARRAYS, Arrays
from tests.fuzz.derivatives import SMOOTH, Smooth
from tests.fuzz.effects import BINS, Effects
from tests.fuzz.mixtures import MIXTURES
from tests.fuzz.nests import NESTS, Nest
from tests.fuzz.statements import Place, indented, listed
from tests.fuzz.values import (
    FLOATS,
    INTEGERS,
    WHOLE,
    Scope,
    Value,
    numbers,
    spelled,
    vector_of,
)

IMPORTS = """\
import math
from dataclasses import replace

import numpy as np

import triga as tg
from tests.fuzz.prelude import BITS, STEPS, WEIGHTS, Box, Pair, ordered, sample, swap, whole
from tests.fuzz.prelude import reverse_in_groups

"""
NEST_IMPORTS = """\
import numpy as np

import triga as tg
from tests.fuzz.prelude import memory, places, row_starts, shuffled, view

"""
# In characters. The C compiler takes seconds over the few programs that would be longer.
LONGEST = [1200, 1500, 1500, 2000, 2000, 3500]
LENGTHS = [1, 2, 3, 3, 4, 5, 5, 7, 7, 9, 9, 15, 16, 17, 19, 33, 67]
GROUP_SIZES = [(1, 1, 1), (3, 1, 1), (7, 1, 1), (16, 1, 1), (19, 1, 1), (35, 1, 1), (5, 3, 1)]
GROUP_SIZES += [(2, 3, 2), (17, 2, 1), (32, 1, 1)]
HAZARDS = {None: 75, "index": 7, "divisor": 3, "raise": 10, "unset": 5}
SORTS = {"serial": 45, "loop": 38, "group": 17}
TIME = "time"  # One more sort: parallel loops in serial ones, with arrays that change places.


def generate(seed, sort=None):
    """A program of one of the `SORTS`, or of any other sort that is asked for."""
    rng = random.Random(seed)
    if sort == ARRAYS:
        return NEST_IMPORTS + Arrays(rng).text()
    if sort == SMOOTH:
        return Smooth(rng).text()
    hazard, drawn = (rng.choices(list(each), each.values())[0] for each in (HAZARDS, SORTS))
    longest = len(IMPORTS) + rng.choice(LONGEST) * (2 if sort == TIME else 1)
    for attempt in itertools.count():
        rng = random.Random(f"{seed} {attempt}")
        if sort in NESTS:
            nest = Nest(rng, sort)
            text = _module([], *nest.parts(), None, sort)
            if not nest.is_usable(text):
                continue
        elif sort in MIXTURES:
            text = _module(*MIXTURES[sort](rng).parts(), None, sort)
        else:
            text = (_TimeLoops if sort == TIME else _Program)(rng, hazard).text(sort or drawn)
        if len(text) <= longest:
            return text


def _module(helpers, arguments, body, launch, hazard):
    lines = [
        NEST_IMPORTS if hazard in NESTS else IMPORTS,
        *(line for helper in helpers for line in [*helper, "\n"]),
        f"def kernel({listed(arguments)}):",
        *indented(["n = a0.shape[-1]"] * (hazard not in NESTS) + body),
        f"\n\nLAUNCH, HAZARD = {launch}, {hazard!r}\n\n",
        "def arguments():",
        "    return (",
        *(f"        {code},  # {name}" for name, code in arguments.items()),
        "    )",
    ]
    return "\n".join(lines) + "\n"


class _Program(Effects):
    def text(self, sort):
        self.arguments = {}
        self.scope = Scope(fixed=[Value("n", int)])
        helpers = [self.global_function(self.scope) for _ in range(self.rng.choice([0, 0, 1, 2]))]
        launch, shape, body = getattr(self, f"{sort}_kernel")()
        self.add_outputs(shape)
        return _module(helpers, self.arguments, body, launch, self.hazard)

    def sample(self, kind, shape):
        step, seed = self.rng.choice([1, 1, 1, 2, -1]), self.rng.randrange(1000)
        return f"sample({spelled(kind)}, {shape}, {step}, {seed})"

    def array(self, name, shape, kinds=(*INTEGERS, *FLOATS, *FLOATS)):
        kind = self.rng.choice(kinds) if self.chance(0.3) else self.element_kind(kinds)
        self.arguments[name] = self.sample(kind, shape)
        return Value(name, kind)

    def add_inputs(self, shape):
        kinds = [*INTEGERS, *FLOATS, *FLOATS, np.bool_]
        self.scope.inputs += [self.array(f"a{k}", shape, kinds) for k in range(2)]
        self.scope.row = "0, " * (len(shape) - 1)
        kind = self.rng.choice(self.types)
        self.arguments |= {"p": self.rng.randint(-3, 9), "q": f"{spelled(kind)}(21 / 4)"}
        self.scope.fixed += [Value("p", int), Value("q", kind)]

    def add_vectors(self):
        """Two short arguments that serial code uses like its own arrays. They may overlap."""
        kind = self.element_kind()
        self.arguments["u"] = f"(both := {self.sample(kind, (8,))})[:4]"
        self.arguments["w"] = f"both[{self.rng.choice(['4:', '4:', '2:6', ':4'])}]"
        if self.chance(0.6):
            self.arguments["w"] += ".copy()"
        self.scope.variables += [Value(name, vector_of(kind)) for name in "uw"]

    def add_outputs(self, shape):
        tables = {"ints": (shape, np.int64), "reals": (shape, np.float64)}
        tables |= {"int_notes": ((), np.int64), "real_notes": ((), np.float64)}
        tables |= {"bins": ((BINS,), self.bin_kind), "sums": ((BINS,), self.sum_kind)}
        for name, (rest, kind) in tables.items():
            if self.slots[name]:
                self.arguments[name] = f"np.full({(self.slots[name], *rest)}, 7, {spelled(kind)})"

    def indexed_scope(self, outer):
        return outer.read_only(*[Value("i", int)] * 3, has_index=True)

    def shown(self, scope):
        """Some number of each variable, so that few of them are dead."""
        return [self.rng.choice(numbers([variable])) for variable in scope.variables]

    def outputs(self, scope):
        """Most operations are hidden by those around them, so some are also stored as they are."""
        rule = self.rng.choice([self.division, self.shift, self.product])
        values = [*self.shown(scope), self.operation(scope, 1), rule(scope, 0)]
        return [self.output(scope, value) for value in values]

    def begin_serially(self, shape):
        self.add_inputs(shape)
        if self.chance(0.2):
            self.add_vectors()
        return Place(exits=("return",), result=self.kind(), effects=(self.note,))

    def end_serially(self, place, values):
        notes = [line for value in values for line in self.note(self.scope, place, value)]
        return [*notes, self.returning(self.scope, place)]

    def serial_kernel(self):
        shape = (self.rng.choice(LENGTHS),)
        place = self.begin_serially(shape)
        body = self.declare(self.scope, self.typed(self.scope, place.result))
        body += self.define(self.scope, place)
        body += self.block(self.scope, place, self.rng.randint(2, 5))
        return None, shape, body + self.end_serially(place, self.shown(self.scope))

    def loop_kernel(self):
        shape = (*[self.rng.randint(1, 3)] * self.chance(0.3), self.rng.choice(LENGTHS))
        place, body, totals = self.begin_serially(shape), [], []
        loops = self.rng.choice([1, 1, 1, 2])
        for _ in range(loops):
            body += self.block(self.scope, place, self.rng.choice([0, 0, 1, 2]))
            body += self.parallel_loop(shape, self.scope, place, self.rng.randint(3, 7) // loops)
            totals += [value for value, _ in self.reductions]
            self.scope.inputs.append(self.own)
            self.scope.fixed += [value for value, _ in self.reductions if value.kind in WHOLE]
        return None, shape, body + self.end_serially(place, totals + self.shown(self.scope))

    def parallel_loop(self, shape, outer, outside, length):
        self.own, self.reductions = self.array(self.name("own"), shape), []
        starts = [self.new_reduction() for _ in range(self.rng.randint(0, 2))]
        extent = self.rng.choice(["n", "n", "n", "range(1, n)", "range(n - 1, -1, -2)"])
        header, scope = f"for i in tg.parallel({extent}):", self.indexed_scope(outer)
        if len(shape) == 2:
            header, scope.row = f"for j, i in tg.parallel(len(a0), {extent}):", "j, "
            scope.fixed.append(Value("j", int))
        effects = (self.store, self.reduce, self.collide, *[self.atomic] * self.chance(0.3))
        place = Place(exits=("continue",), effects=effects)
        body = self.define(scope, place) + self.block(scope, place, length)
        for reduction in self.reductions:
            body += self.update(scope, *reduction)
        loop = [header, *indented(body + self.outputs(scope))]
        if self.chance(0.2):
            test = f"if {self.condition(outer)}:"
            mine = self.own, self.reductions  # the other side may have loops too
            loop = [test, *indented(loop), *self.otherwise(outer, outside)]
            self.own, self.reductions = mine
        return starts + loop

    def group_kernel(self):
        groups, size = (self.rng.randint(1, 2), 1, 1), self.rng.choice(GROUP_SIZES)
        shape = (math.prod(groups + size),)
        self.add_inputs(shape)
        self.own = self.array("own", shape)
        body = [
            f"tile = tg.local_array({math.prod(size)}, {spelled(self.tile_kind)})",
            "size, g = tg.local_size(0) * tg.local_size(1) * tg.local_size(2), tg.group_id(0)",
            "t = tg.local_id(0)",
        ]
        if size[1] > 1:
            body.append(f"t += {size[0]} * (tg.local_id(1) + {size[1]} * tg.local_id(2))")
        body.append("i = g * size + t" if size[1] > 1 else "i = tg.global_id(0)")
        scope, effects = self.indexed_scope(self.scope), (self.store, self.atomic, self.collide)
        scope.fixed += [Value("t", int), Value("g", int)]
        body += self.define(scope, Place())
        together = (self.exchange, self.collective, self.local_atomic, self.group_control)
        body += self.block(scope, Place(effects=effects, together=together), self.rng.randint(2, 5))
        body += self.block(scope, Place(exits=("return",), effects=effects), self.rng.randint(0, 2))
        return (groups, size), shape, body + self.outputs(scope)


class _TimeLoops(_Program):
    """The names in `grids` always stand for different arrays, so no sweep has a race."""

    def time_kernel(self):
        self.shape = (self.rng.choice(LENGTHS[:-3]),)
        place, body = self.begin_serially(self.shape), []
        # A variable that is one of several arguments cannot also be an array that the kernel made.
        body += [f"{name} = {name}.copy()" for name in "uw" if name in self.arguments]
        self.grids = [f"g{k}" for k in range(self.rng.choice([2, 2, 3]))]
        for name in self.grids:
            length, seed = self.rng.choice([4, 4, 9, 66]), self.rng.randrange(1000)
            self.arguments[name] = f"sample(np.int32, ({length},), 1, {seed})"
            body += [f"{name} = {name}[{self.rng.choice(['1:', '::-1'])}]"] * self.chance(0.2)
        body += ["kept = g0", *self.declare(self.scope, self.typed(self.scope, int, 0))]
        effects = (self.note, self.any_loop, self.sweep, self.exchange_arrays, self.use_array)
        place = replace(place, effects=effects)
        body += self.block(self.scope, place, self.rng.randint(0, 1))
        loop = self.rng.choice([self.for_loop, self.for_loop, self.while_loop, self.endless_loop])
        body += loop(self.scope, place)
        body += self.block(self.scope, place, self.rng.randint(0, 2))
        ends = [Value(f"{name}[-1]", np.int32) for name in (*self.grids, "kept")]
        return None, self.shape, body + self.end_serially(place, ends + self.shown(self.scope))

    def loop_body(self, scope, place, *counters, **exits):
        lines = super().loop_body(scope, place, *counters, **exits)
        if self.sweep not in place.effects or (place.depth and self.chance(0.4)):
            return lines
        inner, place = scope.nested(), replace(place, depth=place.depth + 1)
        first = self.rng.choice([self.sweep, self.sweep, self.any_loop])(inner, place)
        swap = indented(self.exchange_arrays(scope, place))
        return indented(first) + (swap + lines if self.chance(0.5) else lines + swap)

    def any_loop(self, scope, place):
        lines = self.parallel_loop(self.shape, scope, place, 1)
        return lines + [line for r, _ in self.reductions for line in self.note(scope, place, r)]

    def sweep(self, scope, place):
        (target, source), total = self.rng.sample(self.grids, 2), self.name("total")
        first = self.rng.choice(["0", "1", self.below(scope, 3)])
        if self.chance(0.25):
            return [f"reverse_in_groups[len({target}) // 3 + {first}, 3]({target}, {source})"]
        lines = [
            f"{total} = 0",
            f"for i in tg.parallel(range({first}, len({target}))):",
            f"    {target}[i] {self.rng.choice('+ ')}= {source}[(i + 1) % len({source})] // 2 + 1",
        ]
        if self.chance(0.5):
            scope.fixed.append(Value(total, int))
            lines.append(f"    {total} += int({target}[i]) % 5")
        return lines

    def exchange_arrays(self, scope, place):
        a, b = self.rng.sample(self.grids, 2)
        rotated = [*self.grids[1:], self.grids[0]]
        forms = [f"{a}, {b} = {b}, {a}", f"{listed(self.grids)} = {listed(rotated)}"] * 2
        forms += [f"{a}, {b} = ordered({a}, {b}, {self.condition(scope, 0)})"]
        forms += [f"kept = {a}"] * (len(self.grids) == 2)
        turned = f"{b}[::-1]" if len(self.grids) == 2 else b  # or there are too many arrangements
        forms += [f"{a}, {b} = ({a}, {b}) if {a}[0] < {b}[1] else ({turned}, {a})"]
        forms += [f"{a}, {b} = {b}[int(len({b}) > 3) :], {a}"]
        return [self.rng.choice(forms)]

    def use_array(self, scope, place):
        name = self.rng.choice([*self.grids, "kept"])
        element = Value(f"{name}[{self.below(scope, 3)}]", np.int32)
        if self.chance(0.5):
            return self.declare(scope, element)
        return [f"{element} += {self.typed(scope, np.int32, 1)}"]
