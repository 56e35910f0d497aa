"""Programs of whole arrays. Their oracle is NumPy.

They are written by trial: each piece is run at once, for every call that the kernel will get, and
is kept only if NumPy accepts it and rounds nothing. So the writer needs no rules of its own for
shapes and types. A few pieces are tried on the first call alone, and may fail in the others.
"""

import contextlib
import warnings
from typing import NamedTuple

import numpy as np

import triga as tg
from tests.fuzz import prelude
from tests.fuzz.statements import indented, listed

ARRAYS = "arrays"
SIZES = [2, 3, 3, 4, 4, 5, 6, 7, 9, 12, 17, 33, 70, 131]
KINDS = {"float64": 12, "float32": 4, "int64": 4, "int32": 2, "complex128": 2, "bool_": 1}
KINDS |= dict.fromkeys(["int8", "uint8", "int16", "uint16", "uint32", "uint64", "complex64"], 0.5)
SHAPES = ["n", "n", "m", "nm", "nm", "nm", "nn", "mn", "mk", "nmk", "knm", "n1", "1m", "km", ""]
SLICES = [":", ":", "1:", ":-1", "1:-1", "2:", ":-2", "::-1", "::2", "1::2", "-2::-1", ":0:-1"]
ODD_SLICES = [":2", "-2:", "1:4", "p:", ":p", "p:q", "q:p:-1", "::q", "p::q", "-99:99", "99::-3"]
ODD_SLICES += [":1", "p:p + 2", ":-p", "3:1"]
UNARY = [
    "-{}",
    "abs({})",
    "2 * {}",
    "({} + 1)",
    "({} / 2)",
    "(1 * {}) ** 2",
    "({} % 3)",
    "({} // 2)",
]
UNARY += ["~{}", "{}.copy()", "np.sign({})", "np.floor({})", "({} * p)", "np.conj({})"]
BINARY = ["({} + {})", "({} + {})", "({} - {})", "({} * {})", "np.maximum({}, {})", "({} ^ {})"]
BINARY += ["np.minimum({}, {})", "({} + 2 * {})", "({} & {})"]
RESHAPES = ["{}.T", "{}.ravel()", "{}.flatten()", "{}.reshape(-1)", "{}.reshape(-1, 1)"]
RESHAPES += ["{0}.reshape({0}.shape[::-1])", "{0}.reshape(len({0}), -1)", "{}.reshape(2, -1)"]
RESHAPES += ["{}.transpose(1, 2, 0)", "{}.ravel('F')", "np.diagonal({}, p)", "{}.diagonal()"]
RESHAPES += [
    "np.broadcast_to({0}, (2, *{0}.shape))",
    "{}.real",
    "{}.imag",
    "np.swapaxes({}, 0, -1)",
]
LIBRARY = ["np.cumsum({}, axis=-1)", "np.roll({}, p, 0)", "np.diff({})", "np.flip({})"]
LIBRARY += ["np.concatenate(({0}, {0}[1:]))", "np.sort({})", "np.stack(({0}, {0}[::-1]))"]
LIBRARY += ["np.clip({}, 0, 2)", "np.pad({}, 1)", "np.repeat({}, 2, axis=0)", "np.tile({}, 2)"]
LIBRARY += ["np.flatnonzero({})", "np.unique({})", "np.argmax({}, axis=0)", "np.triu({})"]
LIBRARY += ["np.zeros_like({})", "np.full({}.shape, p)", "np.arange(len({}))", "np.array({})"]
LARGEST, MOST_ELEMENTS, LONGEST = 2**13, 6000, 180


def is_exact(value, largest=LARGEST):
    """Whether its floats are so short that sums and products of a few of them are not rounded."""
    value = np.asarray(value)
    if value.dtype.kind not in "fc":
        return True
    is_short = (np.round(4 * value) == 4 * value).all() and (abs(value) <= largest).all()
    return value.dtype != np.float16 and bool(is_short)


def _is_modest(value):
    return np.size(value) <= 4 * MOST_ELEMENTS and is_exact(value)


class RejectedError(Exception):
    pass


class Term(NamedTuple):
    """An expression, with its value in each call."""

    text: str
    values: list

    def __format__(self, _):
        return self.text

    @property
    def shapes(self):
        return [np.shape(value) for value in self.values]

    @property
    def ndim(self):
        return np.ndim(self.values[0])

    @property
    def dtype(self):
        return np.asarray(self.values[0]).dtype


@contextlib.contextmanager
def _strictly():
    try:
        with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
            yield
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, Warning):
        raise RejectedError from None


class Arrays:
    def __init__(self, rng):
        self.rng, self.names, self.helpers = rng, 0, []
        self.oddness, self.kind = rng.choice([0.03, 0.1, 0.3]), self.draw(KINDS)
        self.calls = [self.numbers(SIZES), self.numbers(SIZES), self.numbers([0, 1, 1, 1, 2, 5])]
        self.tried = self.calls[: rng.choice([1, 2, 2, 3, 3, 3])]
        n, m, *rest = self.calls[0]  # Sizes near these mostly share its code, by formulas.
        self.calls += [(n + more, m + more, *rest) for more in (1, 2)]
        self.arguments = self.array_arguments() | {"p": "p", "q": "q"}
        # The variables in scope; those that may be written; and the counters of open loops.
        self.arrays = [name for name in self.arguments if name not in "pq"]
        self.writable, self.scalars, self.counters = [*self.arrays], [], []
        self.outer = []  # the arrays from outside the parallel loop that is being written
        self.done = []  # the statements that have brought the variables to where they are
        self.replay()

    def draw(self, weights):
        return self.rng.choices(list(weights), weights.values())[0]

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, choices):
        if not choices:
            raise RejectedError
        return self.rng.choice(choices)

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def numbers(self, sizes):
        """The lengths `n`, `m` and `k`, and the arguments `p` and `q`."""
        n, m, k = self.rng.choices(sizes, k=3)
        n, m = self.pick([(n, m), (m, n), (n, n)])
        if n * max(n, m) * min(k, 4) > MOST_ELEMENTS:
            n, m = min(n, 17), min(m, 70)
        return n, m, min(k, 4), self.pick([-3, -1, 0, 1, 1, 2, 2, 5]), self.pick([-2, -1, 1, 2, 3])

    def array_arguments(self):
        arguments, usual = {}, self.pick(SHAPES[:-1])
        is_shared = self.chance(0.25)
        for number in range(self.rng.randint(2, 4)):
            shape = usual if self.chance(0.55) else self.pick(SHAPES)
            shares = is_shared and number < 2
            kind = self.kind if shares or self.chance(0.75) else self.draw(KINDS)
            memory = f"memory(8 * {'*'.join(f'({n} + 1)' for n in shape or '1')}, np.{kind}, False"
            memory += f", {self.rng.randrange(1000)})"
            if shares:
                whole = f"memory(8 * (n + 1) * (n + m + 1) * 5 + 9 * m, np.{kind}, False, 0)"
                memory = "shared" if number else f"(shared := {whole})"
            order = list(range(len(shape)))[:: self.pick([1, 1, 1, -1])]
            steps = [self.pick([-1, 2]) if self.chance(self.oddness) else 1 for _ in shape]
            offset = self.pick([0, 0, 1, 2]) * shares
            arguments[f"a{number}"] = (
                f"view({memory}, [{listed(shape)}], {order}, {steps}, {offset})"
            )
        return arguments

    def text(self):
        body = self.block(self.rng.randint(2, 7), depth=0)
        made = [name for name in self.arrays if name not in self.arguments]
        results = [name for name in made + self.scalars if self.chance(0.3)]
        results += [f"{name}.copy()" for name in made if self.chance(0.3)] + made[-1:]
        with contextlib.suppress(RejectedError):
            results.append(self.expression(2).text)
        lines = [
            *(line for helper in self.helpers for line in [*helper, "\n"]),
            f"def kernel({listed(self.arguments)}):",
            *indented([*body, f"return ({listed(results)})"]),
            f"\n\nLAUNCH, HAZARD = None, {ARRAYS!r}\n\n",
            "def arguments(call=0):",
            f"    n, m, k, p, q = {self.calls}[call]",
            "    return (",
            *(f"        {code},  # {name}" for name, code in self.arguments.items()),
            "    )",
        ]
        return "\n".join(lines) + "\n"

    # Trials.

    def replay(self):
        self.spaces = []
        for call in self.tried:
            space = {"np": np, "tg": tg, **vars(prelude), **dict(zip("nmkpq", call, strict=True))}
            space |= {name: eval(code, space) for name, code in self.arguments.items()}
            with _strictly():
                for lines in self.helpers + self.done:
                    exec("\n".join(lines), space)
            self.spaces.append(space)

    def term(self, text):
        code = compile(text, "", "eval")
        with _strictly():
            values = [eval(code, space) for space in self.spaces]
            if len(text) < LONGEST and all(map(_is_modest, values)):
                return Term(text, values)
        raise RejectedError

    def run(self, *lines):
        self.done.append(lines)
        with _strictly():
            for space in self.spaces:
                exec("\n".join(lines), space)
                if not all(_is_modest(space[name]) for name in self.arrays + self.scalars):
                    raise RejectedError
        return list(lines)

    def retried(self, make, accepts=lambda _: True, tries=8):
        for _ in range(tries):
            with contextlib.suppress(RejectedError):
                if accepts(made := make()):
                    return made
        raise RejectedError

    @contextlib.contextmanager
    def undone(self):
        """What is written inside has been run only to find what may follow it."""
        names = "arrays", "writable", "scalars", "counters", "outer", "done"
        saved = {name: [*getattr(self, name)] for name in names}
        try:
            yield saved
        finally:
            is_changed = saved["done"] != self.done
            vars(self).update(saved)
            if is_changed:
                self.replay()

    # Expressions.

    def variable(self, names=None):
        names = self.arrays if names is None else names
        return self.term(self.pick(names[-2:] if self.chance(0.3) else names))

    def part(self, array, axis):
        if self.counters and self.chance(0.4):
            i = self.pick(self.counters)
            return self.pick([i, i, f"{i}:", f":{i}", f"{i} + 1:", f":{i} + 1", f"{i}:{i} + 2"])
        if self.chance(0.12):
            return self.pick(["0", "-1", "1", f"p % {array}.shape[{axis}]"])
        return self.pick(ODD_SLICES if self.chance(self.oddness) else SLICES)

    def view(self, names=None):
        array = self.variable(names)
        if self.chance(0.15):
            array = self.term(f"{array}.T")
        if self.chance(self.oddness / 2):
            array = self.reshaped(0, array)
        if self.chance(0.35):
            return array
        parts = [self.part(array, axis) for axis in range(array.ndim)]
        if self.chance(0.2):
            parts = [*parts[:-1], "..."] if self.chance(0.5) else parts[:1]
        if self.chance(0.15):
            parts.insert(self.rng.randint(0, len(parts)), "None")
        return self.term(f"{array}[{listed(parts) or '...'}]")

    def operand(self, depth, like):
        """Mostly of the same shape as `like`, and otherwise one that broadcasts to it."""
        is_same = self.chance(0.7)

        def fits(term):
            pairs = list(zip(term.shapes, like.shapes, strict=True))
            with _strictly():
                return all(a == b if is_same else np.broadcast_shapes(a, b) == b for a, b in pairs)

        if depth and self.chance(0.25):
            with contextlib.suppress(RejectedError):
                return self.retried(lambda: self.expression(depth), fits)
        if depth and self.chance(0.6):
            return self.retried(lambda: self.elementwise(depth, self.operand(depth - 1, like)))
        with contextlib.suppress(RejectedError):
            return self.retried(self.view, fits, 40)
        return self.pick([like, like, self.term(self.pick(["2", "1.5", "p", *self.scalars]))])

    def expression(self, depth):
        if depth == 0:
            return self.retried(self.view, lambda term: term.ndim)
        forms = {self.elementwise: 10, self.reduction: 3, self.product: 1.5, self.picked: 3}
        forms |= {self.reshaped: 2, self.from_library: 1.5, self.outer_product: 1}
        array = self.retried(lambda: self.expression(self.rng.randrange(depth)), lambda t: t.ndim)
        return self.retried(lambda: self.draw(forms)(depth, array))

    def elementwise(self, depth, x):
        if not isinstance(x.values[0], np.ndarray) and self.chance(0.9):
            return x
        if self.chance(0.06):
            kind = self.draw(KINDS)
            self.require_defined(x, np.dtype(getattr(np, kind)))
            return self.term(f"np.asarray({x}).astype(np.{kind})")
        if self.chance(0.25):
            return self.term(f"({self.pick(UNARY).format(x)})")
        y = self.operand(depth - 1, x)
        if self.chance(0.12):
            return self.term(f"np.where({self.mask(x)}, {x}, {y})")
        return self.term(self.pick(BINARY).format(*self.rng.sample([x, y], 2)))

    def require_defined(self, value, dtype):
        """C leaves open what becomes of a float that does not fit an integer."""
        if value.dtype.kind == "f" and dtype.kind in "iu" and dtype not in (np.int32, np.int64):
            raise RejectedError

    def outer_product(self, depth, x):
        y = self.expression(depth - 1)
        return self.term(self.pick(BINARY).format(f"{x}[..., None]", f"{y}"))

    def mask(self, like):
        x = self.retried(lambda: self.operand(0, like), lambda term: term.shapes == like.shapes)
        if x.dtype == bool and self.chance(0.8):
            return x
        other = self.operand(0, x) if self.chance(0.3) else self.pick(["0", "1", "p", "9"])
        tests = ["==", "!="] + [">", "<", ">="] * 2 * ("c" not in x.dtype.kind)
        return self.term(f"({x} {self.pick(tests)} {other})")

    def reduction(self, depth, x):
        how = self.draw({"sum": 8, "max": 2, "min": 2, "any": 1, "all": 1, "prod": 0.5})
        axes = self.rng.sample(range(-x.ndim, 0), self.rng.randint(1, x.ndim))
        options = self.pick([[], [f"axis={axes[0]}"], [f"axis={axes[0] + x.ndim}"]])
        options = [f"axis={tuple(axes)}"] if self.chance(0.15) else options
        options += ["keepdims=True"] * self.chance(0.3)
        if self.chance(self.oddness):
            options += ["initial=1"] * (how not in ("any", "all")) + [f"where={self.mask(x)}"]
        return self.term(f"{x}.{how}({listed(options)})")

    def product(self, depth, x):
        form = self.pick(["({} @ {})", "({} @ {})", "np.dot({}, {})"])
        return self.retried(lambda: self.term(form.format(x, self.view())), tries=25)

    def reshaped(self, depth, x):
        return self.term(self.pick(RESHAPES).format(x))

    def from_library(self, depth, x):
        return self.term(self.pick(LIBRARY).format(x))

    def indices(self, x, axis):
        """They repeat, and some are negative."""
        length = f"{x}.shape[{axis}]"
        if self.chance(0.15):
            return self.pick(["[0, -1, 0]", "[1, 0]", f"np.arange({length})[::-1]"])
        source = self.term(f"{self.expression(0)}.astype(np.{self.pick(['int64', 'int32'])})")
        return self.pick([f"{source} % {length}", f"{source} % {length} - {length}", f"{source}"])

    def key(self, x):
        """One that picks elements."""
        if self.chance(0.4):
            return self.mask(x).text
        parts = [self.part(x, axis) for axis in range(x.ndim)]
        for axis in self.rng.sample(range(x.ndim), min(x.ndim, self.pick([1, 1, 1, 2]))):
            if self.chance(0.3):
                parts[axis] = self.mask(self.term(f"np.arange({x}.shape[{axis}])")).text
            else:
                parts[axis] = self.indices(x, axis)
        return listed(parts) or "..."

    def picked(self, depth, x):
        return self.term(f"{x}[{self.key(x)}]")

    # Statements.

    def block(self, length, depth):
        forms = {self.define: 8, self.assign: 8, self.update: 5, self.scatter: 4, self.rebind: 3}
        forms |= {self.into_out: 1.5, self.under_one_mask: 2, self.swap: depth, self.helper: 1}
        if depth < 2:
            forms |= {self.branch: 2, self.loop: 3, self.parallel_loop: 2}
        lines = []
        for _ in range(5 * length):
            with contextlib.suppress(RejectedError):
                lines += self.statement(self.draw(forms), depth)
                length -= 1
            if length == 0:
                break
        return lines or ["pass"]

    def statement(self, form, depth):
        saved = [*self.arrays], [*self.writable], [*self.scalars], [*self.done]
        try:
            return form(depth)
        except RejectedError:
            is_changed = saved[-1] != self.done
            self.arrays, self.writable, self.scalars, self.done = saved
            if is_changed:
                self.replay()
            raise

    def bind(self, value):
        is_array = isinstance(value.values[0], np.ndarray)
        name = self.name("t" if is_array else "s")
        lines = self.run(f"{name} = {value}")
        (self.arrays if is_array else self.scalars).append(name)
        if is_array and self.is_own(self.term(name)):
            self.writable.append(name)
        return lines

    def is_own(self, array):
        """Whether the iteration that is being written, if any, is the only one to have it."""
        owners = [id(_owner(self.spaces[0][name])) for name in self.outer]
        return id(_owner(array.values[0])) not in owners

    def define(self, depth):
        return self.bind(self.expression(self.pick([0, 1, 1, 2, 2, 3])))

    def store(self, target, value):
        self.require_defined(value, target.dtype)
        if target.ndim == 1 and not value.text.endswith(")"):
            # NumPy misses some overlaps of vectors, where their strides differ.
            for to, source in zip(target.values, value.values, strict=True):
                if np.may_share_memory(to, source) and to.strides != source.strides[-1:]:
                    value = self.term(f"{value}.copy()")
                    break
        return self.run(f"{target}{'[...]' * (not target.text.endswith(']'))} = {value}")

    def assign(self, depth):
        target = self.view(self.writable)
        return self.store(target, self.operand(self.pick([0, 1, 2, 2]), target))

    def update(self, depth):
        target = self.view(self.writable)
        dots = "[...]" * (target.text not in self.arrays and not target.text.endswith("]"))
        value = self.operand(self.pick([0, 1, 2]), target)
        self.require_defined(value, target.dtype)
        return self.run(f"{target}{dots} {self.pick('++-*')}= {value}")

    def scatter(self, depth):
        target = self.picked(0, self.retried(lambda: self.view(self.writable), lambda t: t.ndim))
        value = self.operand(self.pick([0, 1]), target)
        if value.ndim and self.chance(0.5):
            value = self.term(f"np.arange({target}.size).reshape({target}.shape) % 50")
        self.require_defined(value, target.dtype)
        copy = ".copy()" * isinstance(value.values[0], np.ndarray)  # as for vectors in `store`
        return self.run(f"{target} {self.pick(['', '', '+', '*'])}= ({value}){copy}")

    def into_out(self, depth):
        target = self.view(self.writable)
        operands = [self.operand(self.pick([0, 0, 1]), target).text for _ in range(2)]
        options = [f"out={target}"] + [f"where={self.mask(target)}"] * self.chance(0.5)
        ufunc = self.pick(["add", "subtract", "multiply", "maximum"])
        return self.run(f"np.{ufunc}({listed(operands + options)})")

    def under_one_mask(self, depth):
        """Several uses of a mask, between which anything may change."""
        x = self.retried(lambda: self.view(self.writable), lambda term: term.ndim)
        lines = self.bind(self.mask(x))
        mask, y = self.arrays[-1], self.operand(0, x)
        lines += self.bind(self.elementwise(1, self.term(f"{y}[{mask}]")))
        gathered = self.variable(self.arrays[-1:])
        lines += self.block(1, 2) if self.chance(0.5) else []
        self.require_defined(gathered, x.dtype)
        if self.chance(0.3):
            return lines + self.bind(self.term(f"({gathered} + {x}[{mask}]).sum()"))
        return lines + self.run(f"{x}[{mask}] {self.pick(['', '+'])}= {gathered}")

    def rebind(self, depth):
        old = self.variable([name for name in self.arrays if name not in self.outer])

        def another():
            if self.chance(0.6):
                return self.elementwise(2, old)
            return self.expression(self.pick([0, 1]))

        return self.run(f"{old} = {self.retried(another, lambda new: self.is_like(new, old))}")

    def is_like(self, new, old):
        is_array = isinstance(new.values[0], np.ndarray)
        return is_array and (new.ndim, new.dtype) == (old.ndim, old.dtype) and self.is_own(new)

    def swap(self, depth):
        names = [name for name in self.writable if name not in self.outer]
        a = self.variable(names)
        b = self.retried(lambda: self.variable(names), lambda b: b.text != a.text)
        if not self.is_like(b, a):
            raise RejectedError
        return self.run(f"{a}, {b} = {b}, {a}")

    def condition(self):
        forms = ["p > 0", "q < p", f"{self.view()}.sum() != 1", f"{self.mask(self.view())}.any()"]
        forms += [f"{self.variable()}.size > 6"] + [f"{i} % 2" for i in self.counters] * 3
        return self.term(self.pick(forms))

    def inner(self, depth, counter=None):
        with self.undone():
            if counter:
                self.run(f"{counter} = {self.pick('01')}")
                self.counters.append(counter)
            return indented(self.block(self.rng.randint(1, 3), depth + 1))

    def branch(self, depth):
        lines = [f"if {self.condition()}:", *self.inner(depth)]
        return self.run(*lines, *(["else:", *self.inner(depth)] if self.chance(0.5) else []))

    def loop(self, depth):
        i = self.name("i")
        turns = self.pick(["2", "3", "p", "q + 2", f"min(len({self.variable()}), 4)"])
        body = self.inner(depth, i)
        if self.chance(0.2):
            leaving = [f"if {self.condition()}:", f"    {self.pick(['break', 'continue'])}"]
            body = indented(leaving) + body if self.chance(0.5) else body + indented(leaving)
        return self.run(f"for {i} in range({turns}):", *body)

    def parallel_loop(self, depth):
        """Each iteration makes a row of a new array, or a term of a sum."""
        rows = self.retried(self.variable, lambda term: term.ndim > 1)
        i, out = self.name("i"), self.name("t")
        with self.undone():
            self.outer, self.writable = [*self.arrays], []
            self.counters.append(i)
            self.run(f"{i} = 0")
            body = self.bind(row := self.term(f"{rows}[{i}]"))
            body += self.block(self.rng.randint(1, 3), depth + 1)
            value = self.operand(2, row) if self.chance(0.6) else self.expression(1)
            is_row = value.shapes == row.shapes
            body.append(f"{out}[{i}] = {value}" if is_row else f"{out}[{i}] = np.sum({value})")
            kind = (value if is_row else self.term(f"np.sum({value})")).dtype
        start = f"{out} = np.zeros({rows}.shape{'[0]' * (not is_row)}, np.{kind.type.__name__})"
        self.arrays.append(out)
        self.writable.append(out)
        return self.run(start, f"for {i} in tg.parallel(len({rows})):", *indented(body))

    def helper(self, depth):
        name, given = self.name("helper"), listed([*self.arrays, *self.scalars, *self.counters])
        with self.undone():
            body = self.block(self.rng.randint(0, 2) or 1, max(depth, 1))
            value = self.expression(1)
            if self.chance(0.4):
                early = self.retried(lambda: self.expression(1), lambda t: self.is_like(t, value))
                body += [f"if {self.condition()}:", f"    return {early}"]
        self.helpers.append([f"def {name}({given}, p, q):", *indented([*body, f"return {value}"])])
        self.run(*self.helpers[-1])
        result = self.name("t" if isinstance(value.values[0], np.ndarray) else "s")
        (self.arrays if result[0] == "t" else self.scalars).append(result)
        return self.run(f"{result} = {name}({given}, p, q)")


def _owner(array):
    return array if array.base is None else _owner(array.base)
