"""Loop nests of every shape, over arrays in every layout. Their oracle is plain Python.

A nest is written freely, so many of its loops have dependences that the compiler must find. Every
access is logged, and a loop may become a `tg.parallel` only if the log of its body shows that its
iterations cannot conflict. The data are small whole numbers, so any grouping of a sum is exact.
"""

import math
import re
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tests.fuzz.statements import indented, listed

# The most iterations of an innermost loop. The interpreter of the IR is too slow for the second.
# In the third, any loop may be parallel, so that the kernel must notice its conflicts.
NESTS = {"nest": 100, "large-nest": 40_000, "conflict": 400}
SIZES = [2, 3, 3, 4, 5, 5, 7, 8, 9, 16, 17, 31, 32, 33, 37, 64, 67, 130, 257, 1025, 4099, 20011]
HAZARDS = {None: 70, "index": 8, "overlap": 14, "nan": 8, "raise": 5, "mixed types": 10}
KINDS = {"np.float64": 8, "np.float32": 6, "np.int64": 3, "np.int32": 3, "np.complex128": 5}
# Some moves need a nest of just the right shape, which chance alone would seldom write.
THEMES = {None: 8, "stencil": 2, "contraction": 2, "scatter": 1, "ragged": 1, "in place": 2}
THEMES |= {"sweep": 2, "several sums": 2}
COUNTERS = "ijklm"
UPDATES = {
    "+": ["{0} += {1}", "{0} += {1}", "{0} += {1}", "{0} -= {1}", "{0} = {1} + {0}"],
    "max": ["{0} = max({0}, {1})", "{0} = max({1}, {0})", "if {1} > {0}: {0} = {1}"],
    "min": ["{0} = min({0}, {1})", "{0} = np.minimum({0}, {1})"],
}
# These look like reductions, and are none.
RECURRENCES = ["{0} = {1} - {0}", "{0} = (2 * {0} + {1}) % 7", "{0} = max({0} + {1}, {1})"]
RECURRENCES += ["{0} = {1}", "if {1} > 1: {0} = {1}", "{0} += {1} if {0} < 5 else -{1}"]


class Counter(NamedTuple):
    """It stays in `range(least, size)`, and the kernel calls that size `bound`."""

    name: str
    extent: str
    size: int
    bound: str
    least: int = 0
    owners: frozenset = frozenset()  # of ragged rows: the row's counter, and the rows' starts
    is_rectangular: bool = True


class Index(NamedTuple):
    """It stays below `limit`, and no two turns of a loop in `separates` give it one value."""

    text: str
    limit: int
    separates: frozenset = frozenset()


class Access(NamedTuple):
    name: str
    how: str  # "make", "read", "write", "position", "scan" or one of the `UPDATES`
    index: tuple = ()


@dataclass
class Array:
    """Its shape grows to hold every index that it is given."""

    name: str
    axes: tuple  # the counters that first indexed it
    shape: list
    is_written: bool


@dataclass(frozen=True)
class Scope:
    counters: tuple = ()
    values: list = field(default_factory=list)  # the variables that may be read
    duties: tuple = ()  # functions of a scope, whose lines an innermost loop must have

    @property
    def turns(self):
        return math.prod(max(counter.size, 1) for counter in self.counters)


class Nest:
    def __init__(self, rng, sort):
        self.rng, self.most_turns, self.is_reckless = rng, NESTS[sort], sort == "conflict"
        self.hazard, self.kind = self.draw(HAZARDS), self.draw(KINDS)
        self.is_float = "float" in self.kind
        self.zero = rng.choice([f"{self.kind}(0)", "0.0" if self.is_float else "0"])
        self.parallelism = rng.choice([0, 0] * (not self.is_reckless) + [0.4, 0.7, 1])
        self.oddness = rng.choice([0, 0.05, 0.15, 0.3])  # the moves fire most on plain nests
        self.theme = self.draw(THEMES | {"in place": 20} if self.is_reckless else THEMES)
        self.is_in_place = self.theme == "in place"  # as an elimination works
        self.arrays, self.tables, self.sizes, self.log, self.names = [], {}, {}, [], 0

    def draw(self, weights):
        return self.rng.choices(list(weights), weights.values())[0]

    def chance(self, probability, *themes):
        """It is nearly certain in a nest with one of these themes."""
        return self.rng.random() < (0.9 if themes and self.theme in themes else probability)

    def is_odd(self, times=1):
        return self.chance(times * self.oddness)

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def parts(self):
        """The kernel's arguments, by name, and its body."""
        scope = Scope()
        depth = self.draw({1: 2, 2: 8, 3: 7, 4: 1})
        body = self.block(scope, max(depth, 3) if self.theme == "contraction" else depth)
        arguments, sizes = self.array_arguments() | self.tables, []
        by_argument = self.chance(0.3)
        for name, size in self.sizes.items():
            axes = [(a.name, k) for a in self.arrays for k, n in enumerate(a.shape) if n == size]
            if axes and not by_argument:
                sizes.append("{} = {}.shape[{}]".format(name, *self.rng.choice(axes)))
            elif self.chance(0.2):
                sizes.append(f"{name} = {size}")
            else:
                arguments[name] = size
        return arguments, sizes + body + [f"return {listed(scope.values)}"] * bool(scope.values)

    def is_usable(self, text):
        """Complex numbers have no order. An array for several ragged loops may fill the memory."""
        if "complex" in self.kind and re.search(r"max|min|abs|[<>]|\) % 7", text):
            return False
        sizes = [_room(array, [1] * len(array.shape)) for array in self.arrays]
        return 0 < max(sizes, default=0) < 10 * self.most_turns + 9999

    # Loops.

    def block(self, scope, depth):
        """Statements, with loops that go this deep."""
        if depth == 0:
            return self.innermost(scope)
        lines = self.statement(scope) if self.is_odd() else []
        counters = self.counters(scope, depth)
        for turn in range(self.draw({1: 12, 2: 3, 3: 1})):
            if turn and self.chance(0.3):  # Otherwise the loops match, and might be fused.
                counters = self.counters(scope, self.rng.randint(1, depth))
            forms = {self.loops: 10, self.reduction: 6, self.position: 1, self.scan: 1.5}
            forms |= {
                self.compaction: 0.5,
                self.recurrence: 8 * self.oddness,
                self.scratch: 4 * self.oddness,
            }
            if self.chance(0, "stencil", "contraction", "scatter"):
                is_sum = self.theme == "contraction" and depth == len(counters)
                forms = {self.reduction if is_sum else self.loops: 1}
            lines += self.draw(forms)(scope, counters, depth - len(counters))
        return lines + (self.statement(scope) if self.is_odd() else [])

    def counters(self, scope, depth):
        """For one or more loops that stand directly in each other."""
        outer, count = len(scope.counters), self.rng.randint(1, depth)
        if self.chance(0, "contraction"):
            count = max(depth - 1, 1)
        for left in range(depth, depth - count, -1):
            scope = replace(scope, counters=(*scope.counters, self.counter(scope, left)))
        return scope.counters[outer:]

    def counter(self, scope, loops_left):
        name, room = COUNTERS[len(scope.counters)], self.most_turns // scope.turns
        if scope.counters and self.chance(0.06 + self.oddness / 2, "ragged"):
            return self.dependent_counter(name, self.rng.choice(scope.counters), room)
        share = room ** (1 / loops_left) * self.rng.choice([1, 1, 2, 4, 100])
        fitting = [size for size in (1, *SIZES) if size <= max(min(share, room), 2)]
        size = self.rng.choice(self.rng.choice([fitting[-3:], fitting[-3:], fitting]))
        size = self.rng.choice([0, 1]) if self.chance(0.04) else size
        self.sizes[n := f"n{size}"] = size
        extents = {(n, 0): 10, (f"1, {n} - 1", 1): 2, (f"1, {n}", 1): 1}
        for other in (f"{n} - 1, -1, -1", 0), (f"0, {n}, 2", 0), (f"{n} - 1, 1, -3", 2):
            extents[other] = 8 * self.oddness
        extent, least = self.draw(extents)
        return Counter(name, extent, size, n, least)

    def dependent_counter(self, name, outer, room):
        """A triangle, a band, or ragged rows."""
        i, n = outer.name, outer.bound
        if outer.size <= 2 * room and self.chance(0.55):
            extents = [f"{i} + 1", i, f"{i}, {n}", f"{i} + 1, {n}", f"{i}, -1, -1"]
            extents.append(f"max({i} - 2, 0), min({i} + 3, {n})")
            return Counter(name, self.rng.choice(extents), outer.size, n, is_rectangular=False)
        total = outer.size * self.rng.randint(1, max(min(room, 70), 1))
        starts = self.table("starts", "row_starts", outer.size, total)
        extent = f"{starts}[{i}], {starts}[{i} + 1]"
        return Counter(name, extent, total, str(total), 0, frozenset([i, starts]), False)

    def loops(self, scope, counters, depth):
        inner, start = (
            Scope(scope.counters + counters, [*scope.values], scope.duties),
            len(self.log),
        )
        lines = self.block(inner, depth)
        if self.is_odd(0.5):
            lines = [f"if {self.condition(inner)}:", *indented(lines)]
        elif self.is_odd(0.5):
            lines = [f"if {self.condition(inner)}:", "    continue", *lines]
        if self.hazard == "raise" and self.chance(0.5):
            where = " ".join(f"{{{counter.name}}}" for counter in inner.counters)
            test = f"{self.load(inner)} < 3 or {self.condition(inner)}"
            lines.insert(self.rng.choice([0, len(lines)]), f'assert {test}, f"{where}"')
        if breaks := self.is_odd(0.2):
            lines += [f"if {self.condition(inner)}:", "    break"]
        joined = []  # the counters of the `tg.parallel` that is being gathered
        for counter in reversed(counters):
            is_parallel = self.chance(self.parallelism) and not (breaks and counter is counters[-1])
            is_parallel = is_parallel and self.is_independent(counter, self.log[start:])
            can_join = is_parallel and all(each.is_rectangular for each in joined)
            if joined and not (can_join and self.chance(0.8)):
                lines, joined = _parallel(joined, lines), []
            if is_parallel:
                joined.insert(0, counter)
            else:
                lines = [f"for {counter.name} in range({counter.extent}):", *indented(lines)]
        return _parallel(joined, lines) if joined else lines

    def is_independent(self, counter, log):
        """Whether each thing that the loop changes is private, a reduction, or kept apart."""
        # NaN wins a parallel minimum or maximum, where Python's answer depends on the order.
        reductions = [{"+"}, {"position"}] + [{"min"}, {"max"}] * (self.hazard != "nan")
        # What a scan adds may not depend on its running value, through an array either.
        changed = {access.name for access in log if access.index and access.how != "read"}
        reductions += [{"scan"}] * all(a.name not in changed for a in log if a.how == "read")
        for name in {access.name for access in log if access.how != "read"}:
            accesses = [access for access in log if access.name == name]
            hows = {access.how for access in accesses}
            axes = map(set, zip(*(access.index for access in accesses), strict=False))
            is_apart = any(len(one) == 1 and counter.name in one.pop().separates for one in axes)
            is_apart |= self.is_reckless and self.hazard != "nan" and bool(accesses[0].index)
            if not ("make" in hows or hows in reductions or is_apart):
                return False
        return True

    # Loops that carry a variable.

    def variable(self, scope, stem, start=None):
        start = start or (self.expression(scope, 0) if self.chance(0.25) else self.zero)
        self.log.append(Access(name := self.name(stem), "make"))
        return name, [f"{name} = {start}"]

    def carrying(self, scope, counters, depth, duty, *names):
        """The loops, with one more duty, and then a use of the variables that they carry."""
        lines = self.loops(replace(scope, duties=(*scope.duties, duty)), counters, depth)
        scope.values.extend(names)
        for name in names if scope.counters else ():
            value = name if self.chance(0.6) else f"{name} + {self.expression(scope, 1)}"
            lines += self.statement(scope, value)
        return lines

    def update(self, target, how, value):
        return [self.rng.choice(UPDATES[how]).format(target, value)]

    def reduction(self, scope, counters, depth):
        (name, start), how = self.variable(scope, "total"), self.draw({"+": 6, "max": 1, "min": 1})
        form = self.rng.choice(UPDATES[how])  # `max` and `if` treat NaN differently

        def duty(inner):
            self.log.append(Access(name, how))
            return [form.format(name, self.expression(inner))]

        return start + self.carrying(scope, counters, depth, duty, name)

    def position(self, scope, counters, depth):
        best, start = self.variable(scope, "best")
        where, nowhere = self.variable(scope, "at", "-1")
        beats = self.rng.choice([">", ">", "<", ">=", "<="])

        def duty(inner):
            self.log += [Access(best, "position"), Access(where, "position")]
            place = self.index(inner, self.rng.choice(inner.counters[len(scope.counters) :])).text
            x = self.name("x")
            test = f"if {x} {beats} {best}:"
            return [f"{x} = {self.expression(inner)}", test, f"    {best}, {where} = {x}, {place}"]

        return start + nowhere + self.carrying(scope, counters, depth, duty, best, where)

    def scan(self, scope, counters, depth):
        (name, start), how = self.variable(scope, "run"), self.draw({"+": 4, "max": 1})

        def duty(inner):
            self.log.append(Access(name, "scan"))
            steps = [self.update(name, how, self.expression(inner)), self.statement(inner, name)]
            return [line for step in self.rng.sample(steps, 2) for line in step]

        return start + self.carrying(scope, counters, depth, duty, name)

    def compaction(self, scope, counters, depth):
        name, start = self.variable(scope, "count", "0")

        def duty(inner):
            self.log.append(Access(name, "scan"))
            within = inner.counters[len(scope.counters) :]
            place = Index(name, inner.turns // scope.turns, frozenset(c.name for c in within))
            index = [*(_moved(counter, 0) for counter in scope.counters), place]
            self.arrays.append(
                Array(self.name("out"), tuple(i.text for i in index), [0] * len(index), True)
            )
            store = f"{self.element(self.arrays[-1], index, 'write')} = {self.expression(inner)}"
            return [f"if {self.condition(inner)}:", *indented([store, f"{name} += 1"])]

        return start + self.carrying(scope, counters, depth, duty, name)

    def recurrence(self, scope, counters, depth):
        name, start = self.variable(scope, "state")

        def duty(inner):
            self.log.append(Access(name, "write"))
            return [self.rng.choice(RECURRENCES).format(name, self.expression(inner, 1))]

        return start + self.carrying(scope, counters, depth, duty, name)

    def scratch(self, scope, counters, depth):
        """An array that the kernel makes."""
        name, start = self.variable(scope, "own", f"np.zeros(3, {self.kind})")

        def duty(inner):
            self.log.append(Access(name, "write"))
            place = f"{name}[{self.rng.choice(inner.counters).name} % 3]"
            return [f"{place} {self.rng.choice(['=', '+='])} {self.expression(inner, 1)}"]

        return start + self.carrying(scope, counters, depth, duty, f"{name}[0]", f"{name}[2]")

    # Statements.

    def innermost(self, scope):
        lines = []
        if self.chance(0.15):
            name, lines = self.variable(scope, "t", self.expression(scope))
            scope.values.append(name)
        lines += [line for duty in scope.duties for line in duty(scope)]
        for _ in range((not scope.duties) + self.chance(0.1 + self.oddness, "several sums")):
            lines += self.statement(scope)
        return lines

    def statement(self, scope, value=None):
        """A store or an update, of an element that may be another iteration's too."""
        axes = self.order(scope.counters)
        is_shared = (
            self.chance(0.3 * (self.theme != "stencil"), "scatter", "several sums")
            and value is None
        )
        if is_shared or self.is_odd(0.5):
            axes = axes[: self.rng.randint(0, len(axes) - 1)] if self.chance(0.3) and axes else axes
            axes = self.without_one(axes)
        array, axes = self.array_for(scope, axes, is_written=True)
        index = self.indices(scope, array, axes)
        if is_shared and scope.counters and self.chance(0.25, "scatter"):
            index[0] = self.looked_up(self.rng.choice(scope.counters), may_repeat=True)
        how = self.draw({"+": 8, "max": 1, "min": 1}) if is_shared or self.chance(0.2) else "write"
        target, value = self.element(array, index, how), value or self.expression(scope)
        if how != "write":
            return self.update(target, how, value)
        if axes and self.chance(0.05 + self.oddness, "sweep"):  # or a wavefront, or a shift
            value = f"{self.element(array, self.shifted(axes), 'read')} + {value}"
        return [f"{target} = {value}"]

    # Values.

    def condition(self, scope):
        i, j = (self.rng.choice(scope.counters).name for _ in range(2))
        if self.chance(0.5):
            return f"{self.load(scope)} > {self.rng.randint(-1, 2)}"
        return self.rng.choice([f"{i} < {j}", f"({i} + {j}) % 2 == 0", f"{i} > 1", f"{i} == 2"])

    def expression(self, scope, depth=2):
        if depth == 2 and scope.counters and self.chance(0.5, "stencil", "contraction"):
            is_stencil = self.chance(0.3 * (self.theme != "contraction"), "stencil")
            return self.stencil(scope) if is_stencil else self.contraction(scope)
        if depth == 0 or not scope.counters or self.chance(0.25 * depth):
            if scope.values and self.chance(0.3):
                name = self.rng.choice(scope.values)
                self.log.append(Access(name, "read"))
                return name
            if scope.counters and self.is_odd(0.5):
                return f"{self.kind}({self.rng.choice(scope.counters).name} % 5)"
            return self.load(scope)
        forms = [
            "({} + {})",
            "({} - {})",
            "{} * {}",
            "abs({} - {})",
            "max({}, {})",
            "(2 * {} - {})",
        ]
        if self.is_odd():
            forms = [f"({{}} if {self.condition(scope)} else {{}})"]
        return self.rng.choice(forms).format(*(self.expression(scope, depth - 1) for _ in range(2)))

    def contraction(self, scope):
        """Two operands, each of which does without another of the outer counters."""
        outer = scope.counters[-3:-1] if self.chance(0.75) else scope.counters
        absent = self.rng.sample([*outer, None, None][: max(len(outer), 2)], 2)
        operands = [self.load(scope, [c for c in scope.counters if c != a]) for a in absent]
        return self.draw({"{} * {}": 5, "({} + {})": 1, "({} - {}) ** 2": 1}).format(*operands)

    def stencil(self, scope):
        array, axes = self.array_for(scope, self.order(scope.counters), is_written=False)
        points = [self.shifted(axes) for _ in range(self.rng.randint(2, 6))]
        if self.chance(0.5):  # A star.
            arms = [(c, by) for c in axes for by in (-1, 1) if self.chance(0.9)] + [(None, 0)]
            points = [[_moved(c, 1 - c.least + by * (c is a)) for c in axes] for a, by in arms]
        return f"({' + '.join(self.element(array, index, 'read') for index in points)})"

    def load(self, scope, axes=None):
        if axes is None:
            axes = self.without_one(scope.counters) if self.chance(0.3) else scope.counters
        array, axes = self.array_for(scope, self.order(axes), is_written=False)
        return self.element(array, self.indices(scope, array, axes), "read")

    # Arrays and indices.

    def order(self, counters):
        shuffled = self.rng.sample(counters, len(counters))
        return self.rng.choice([list(counters), list(counters), list(counters)[::-1], shuffled])

    def without_one(self, counters):
        dropped = counters and self.rng.choice(counters)
        return [counter for counter in counters if counter != dropped]

    def array_for(self, scope, axes, is_written):
        """An old array or a new one, and the counters to index it with."""
        named = {counter.name: counter for counter in scope.counters}
        if self.is_in_place and len(axes) > 2:
            axes = self.rng.sample(axes, 2)
        old = [a for a in self.arrays if len(a.axes) == len(axes)]
        reuse = 0.85 if self.is_in_place else 0.15 + self.oddness + 0.15 * (not is_written)
        if old and self.chance(reuse):
            array = self.rng.choice(old)
            if self.chance(0.4 if self.is_in_place else 0.7) and named.keys() >= set(array.axes):
                axes = [named[name] for name in array.axes]
            array.is_written |= is_written
            return array, axes
        name, names = self.name("out" if is_written else "a"), tuple(c.name for c in axes)
        self.arrays.append(Array(name, names, [0] * max(len(axes), 1), is_written))
        return self.arrays[-1], axes

    def element(self, array, index, how):
        array.shape = [max(n, each.limit) for n, each in zip(array.shape, index, strict=True)]
        self.log.append(Access(array.name, how, tuple(index)))
        return f"{array.name}[{listed(each.text for each in index)}]"

    def indices(self, scope, array, axes):
        return [self.index(scope, counter) for counter in axes] or [Index("0", 1)]

    def index(self, scope, counter):
        i, size, apart = counter.name, counter.size, frozenset([counter.name])
        if not self.is_odd():
            return _moved(counter, 0)
        other = self.rng.choice(scope.counters)
        forms = [
            _moved(counter, self.rng.randint(-counter.least, 2)),
            Index(f"{counter.bound} - 1 - {i}", size, apart),
            Index(f"2 * {i} + {self.rng.randint(0, 1)}", 2 * size, apart),
            Index(f"({i} + 1) % {counter.bound}", size, apart),
            Index(f"{i} // 2", (size + 1) // 2),
            Index(f"{i} + {other.name}", size + other.size, frozenset([max(i, other.name)])),
            Index("1", 2),
        ]
        if other != counter and size * other.size <= self.most_turns:
            flat = f"{other.name} * {counter.bound} + {i}"
            forms.append(Index(flat, size * other.size, apart | {other.name}))
        if self.chance(0.2):
            return self.looked_up(counter, may_repeat=self.chance(0.5))
        return self.rng.choice(forms)

    def shifted(self, axes):
        """A neighbour: along one axis, or now and then along several."""
        along = self.rng.choice(axes)
        moves = [self.rng.randint(-c.least, 2) * (c is along or self.chance(0.2)) for c in axes]
        return list(map(_moved, axes, moves))

    def looked_up(self, counter, may_repeat):
        i, size = counter.name, counter.size
        if may_repeat:
            limit = self.rng.choice([1, 3, 10, 300])
            return Index(f"{self.table('bins', 'places', size, limit)}[{i}]", limit)
        return Index(f"{self.table('order', 'shuffled', size)}[{i}]", size, frozenset([i]))

    def table(self, stem, function, *sizes):
        name = self.name(stem)
        self.tables[name] = f"{function}({listed([*sizes, self.rng.randrange(1000)])})"
        return name

    def array_arguments(self):
        if self.hazard == "index":
            shape = self.rng.choice(self.arrays).shape
            axis = self.rng.randrange(len(shape))
            shape[axis] = max(shape[axis] - self.rng.choice([1, 1, 2]), 0)
        sharing = []
        if self.hazard == "overlap":
            written = [array for array in self.arrays if array.is_written] or self.arrays
            sharing = [self.rng.choice(written), self.rng.choice(self.arrays)]
        usual = self.rng.choice(["C", "C", "Fortran", None])
        arguments, shared = {}, None
        for array in self.arrays:
            is_mixed = self.hazard == "mixed types" and "complex" not in self.kind
            # A store that may not fit an integer has a check, and so is no plain update.
            kind = self.rng.choice([*KINDS][: 4 - 2 * array.is_written]) if is_mixed else self.kind
            values = f"{kind}, {self.hazard == 'nan' and self.is_float}"
            order, steps = self.layout(array, usual)
            room, offset = _room(array, steps), 0
            memory = f"memory({room}, {values}, {self.rng.randrange(1000)})"
            if array in sharing:
                room = max(_room(each, [2] * len(each.shape)) for each in sharing)
                memory, shared = shared or f"(shared := memory({room}, {values}, 0))", "shared"
                offset = self.rng.choice([0, 0, 1, 2])
            arguments[array.name] = f"view({memory}, {array.shape}, {order}, {steps}, {offset})"
        return arguments

    def layout(self, array, usual):
        """The axes from the slowest to the fastest, and the step along each."""
        axes = list(range(len(array.shape)))
        order = {"C": axes, "Fortran": axes[::-1]}.get(usual) or self.rng.sample(axes, len(axes))
        steps = [-1, -1, 2, -2] + [0] * (not array.is_written)
        return order, [self.rng.choice(steps) if self.is_odd() else 1 for _ in axes]


def _moved(counter, by):
    text = f"{counter.name} {'+-'[by < 0]} {abs(by)}" if by else counter.name
    return Index(text, counter.size + max(by, 0), counter.owners | {counter.name})


def _parallel(counters, lines):
    extents = [f"range({c.extent})" if "," in c.extent else c.extent for c in counters]
    header = f"for {listed(c.name for c in counters)} in tg.parallel({listed(extents)}):"
    return [header, *indented(lines)]


def _room(array, steps):
    """Its elements, those between them, and some to spare."""
    return 2 + math.prod(max(n * abs(s), 1) for n, s in zip(array.shape, steps, strict=True))
