"""Whole programs: the text of a module with a `kernel`, its `LAUNCH` and its `arguments()`."""

import math
import random

import numpy as np

from tests.fuzz.expressions import FLOATS, INTEGERS, TYPES, WHOLE, Helper, Scope, Value, spelled
from tests.fuzz.statements import BINS, Place, Statements, indented

PRELUDE = """\
import math

import numpy as np

import triga as tg
from tests.fuzz.programs import sample

STEPS = np.array([3, -1, 0, 300, 7], np.int16)
WEIGHTS = np.array([0.1, -2, np.inf, 0, 7.5], np.float32)
BITS = (1, 2, 4, -8, 2**40)


def whole(x):
    return int(x) if abs(x) < 1e6 else 1


def swap(tile, t, x, source):
    tile[t] = x
    tg.barrier()
    received = tile[source]
    tg.barrier()
    return received

"""
# In characters. The C compiler takes seconds over the few programs that would be longer.
LONGEST = [1500, 1500, 1500, 2000, 2000, 3500]
LENGTHS = [1, 2, 3, 5, 7, 9, 15, 16, 17, 19, 31, 33, 37, 64, 67]
GROUP_SIZES = [(1, 1, 1), (3, 1, 1), (7, 1, 1), (16, 1, 1), (19, 1, 1), (35, 1, 1), (5, 3, 1)]
GROUP_SIZES += [(2, 3, 2), (17, 2, 1)]


def generate(seed):
    rng = random.Random(seed)
    hazard = rng.choices([None, "index", "divisor"], [88, 8, 4])[0]
    in_groups, longest = rng.random() < 0.3, rng.choice(LONGEST)
    while len(text := _Program(rng, hazard).text(in_groups)) > len(PRELUDE) + longest:
        pass
    return text


def sample(kind, shape, step, seed):
    """An array of ordinary and extreme values, as a view with `step` along its last axis."""
    rng = np.random.default_rng(seed)
    shape = (*shape[:-1], shape[-1] * abs(step))
    if kind in FLOATS:
        ordinary, extreme = rng.normal(0, 30, shape), [0.0, -0.0, 1.0, 1e30, np.inf, np.nan]
    elif kind in INTEGERS:
        info = np.iinfo(kind)
        ordinary, extreme = rng.integers(-20, 60, shape), [0, info.min, info.max, info.max // 3]
    else:
        ordinary, extreme = rng.integers(0, 2, shape), [0]
    is_extreme = rng.random(shape) < rng.choice([0, 0.05, 0.3])
    values = np.where(is_extreme, rng.choice(np.array(extreme, kind), shape), ordinary.astype(kind))
    return values[..., ::step]


class _Program(Statements):
    def text(self, in_groups):
        self.arguments = {}
        self.scope = Scope(fixed=[Value("n", int)])
        helpers = [line for _ in range(self.rng.randint(0, 2)) for line in self.helper()]
        launch, shape, body = self.group_kernel() if in_groups else self.loop_kernel()
        self.add_outputs(shape)
        arguments = [f"{code},  # {name}" for name, code in self.arguments.items()]
        lines = [
            PRELUDE,
            *helpers,
            f"def kernel({', '.join(self.arguments)}):",
            *indented(["n = a0.shape[-1]", *body]),
            f"\n\nLAUNCH = {launch}\n\n",
            "def arguments():",
            *indented(["return (", *indented(arguments), ")"]),
        ]
        return "\n".join(lines) + "\n"

    def helper(self):
        parameters = [Value(self.name("y"), kind) for kind in self.rng.choices(TYPES, k=2)]
        results = self.rng.choices(TYPES, k=self.rng.choice([1, 1, 2]))
        scope = Scope(parameters, list(parameters), helpers=list(self.scope.helpers))
        place = Place(depth=2, exits=("return",), results=tuple(results))
        body = [*self.block(scope, place, self.rng.randint(1, 2)), self.returning(scope, results)]
        name = self.name("f")
        self.scope.helpers.append(Helper(name, [p.kind for p in parameters], results))
        return [f"def {name}({', '.join(map(str, parameters))}):", *indented(body), "\n"]

    def array(self, name, shape, kinds=(*INTEGERS, *FLOATS, *FLOATS)):
        kind, step = self.rng.choice(kinds), self.rng.choice([1, 1, 1, 2, -1])
        seed = self.rng.randrange(1000)
        self.arguments[name] = f"sample({spelled(kind)}, {shape}, {step}, {seed})"
        return Value(name, kind)

    def add_inputs(self, shape):
        kinds = [*INTEGERS, *FLOATS, *FLOATS, np.bool_]
        self.scope.inputs += [self.array(f"a{k}", shape, kinds) for k in range(3)]
        kind = self.rng.choice(TYPES)
        self.arguments |= {"p": self.rng.randint(-3, 9), "q": f"{spelled(kind)}(21 / 4)"}
        self.scope.fixed += [Value("p", int), Value("q", kind)]

    def add_outputs(self, shape):
        tables = {"ints": (shape, np.int64), "reals": (shape, np.float64)}
        tables |= {"bins": ((BINS,), self.bin_kind), "sums": ((BINS,), self.sum_kind)}
        for name, (rest, kind) in tables.items():
            if self.slots[name]:
                self.arguments[name] = f"np.full({(self.slots[name], *rest)}, 7, {spelled(kind)})"

    def indexed_scope(self, **changes):
        """The scope of one iteration, which may read the serial code's variables but not assign."""
        fixed = [*self.scope.fixed, *self.scope.variables, *[Value("i", int)] * 3]
        return self.scope.nested(fixed=fixed, variables=[], vectors=[], has_index=True, **changes)

    def outputs(self, scope):
        vectors = [Value(f"{v}[{k}]", v.kind) for v in scope.vectors for k in (0, 3)]
        return [self.output(scope, value) for value in scope.variables + vectors]

    def loop_kernel(self):
        shape = (*[self.rng.randint(1, 3)] * self.chance(0.3), self.rng.choice(LENGTHS))
        self.add_inputs(shape)
        self.scope.row = "0, " * (len(shape) - 1)
        body, results = [], []
        loops = self.rng.choice([1, 1, 1, 2])
        for _ in range(loops):
            body += self.block(self.scope, Place(depth=2), self.rng.choice([0, 0, 1, 2]))
            body += self.parallel_loop(shape, self.rng.randint(3, 7) // loops)
            results += [value for value, _ in self.reductions]
            self.scope.inputs.append(self.own)
            self.scope.fixed += [value for value, _ in self.reductions if value.kind in WHOLE]
        results += self.scope.variables
        return None, shape, [*body, f"return ({''.join(f'{value}, ' for value in results)}n,)"]

    def parallel_loop(self, shape, length):
        self.own, self.reductions = self.array(self.name("own"), shape), []
        starts = [self.new_reduction() for _ in range(self.rng.randint(0, 2))]
        extent = self.rng.choice(["n", "n", "n", "range(1, n)", "range(n - 1, -1, -2)"])
        header, scope = f"for i in tg.parallel({extent}):", self.indexed_scope()
        if len(shape) == 2:
            header, scope.row = f"for j, i in tg.parallel(len(a0), {extent}):", "j, "
            scope.fixed.append(Value("j", int))
        effects = (self.store, self.reduce, self.collide, *[self.atomic] * self.chance(0.3))
        place = Place(exits=("continue",), effects=effects)
        body = self.define(scope, place) + self.block(scope, place, length)
        for reduction in self.reductions:
            body += self.update(scope, *reduction)
        return [*starts, header, *indented(body + self.outputs(scope))]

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
        scope, effects = self.indexed_scope(), (self.store, self.atomic)
        scope.fixed += [Value("t", int), Value("g", int)]
        body += self.define(scope, Place())
        body += self.block(scope, Place(effects=effects, together=True), self.rng.randint(2, 5))
        body += self.block(scope, Place(exits=("return",), effects=effects), self.rng.randint(0, 2))
        return (groups, size), shape, body + self.outputs(scope)
