"""Programs that tempt the compiler to lose a value to a type. Their oracle is plain Python.

They share the other programs' branches, loops and helpers, but nothing here is ever converted, and
the kind of every number is given as `int`, whatever its type turns out to be.
"""

import re

from tests.fuzz.statements import Place, Statements, indented
from tests.fuzz.values import INTEGERS, WIDE_FLOATS, Compound, Scope, Value, numbers, spelled

MASKS = [2**8 - 1, 2**31 - 1, 2**32 - 1, 2**48 - 1, 2**63 - 1]
LARGE = [2**31, 2**32 + 1, 3037000500, 2**53 + 1, 2**62, 2**63 - 1, 6364136223846793005]


class _Untyped(Statements):
    """A helper `value(i, ...)`, and a kernel that returns, stores or sums what it gives."""

    updates = "+"
    element, output = "a0[{}]", "np.int64"
    uses = ("return", "return", "store")

    def __init__(self, rng):
        super().__init__(rng, None)
        self.types, self.plainness = [int], 0.4
        self.compounds = [Compound("tuple", (int, int))] * self.chance(0.3)

    def parts(self):
        scope = Scope([Value("i", int)], [Value("a", int), Value("b", int)])
        helpers = [self.global_function(scope) for _ in range(self.chance(0.3))]
        place = Place(1, ("return",) * self.chance(0.3), int)
        body = self.declare(scope, self.leaf(scope))
        body += self.block(scope, place, self.rng.randint(0, 2))
        last = self.rng.choice(scope.variables[:3])
        for _ in range(2):  # Paths meet with this one, at least.
            meeting = self.rng.choice([self.branch, self.for_loop, self.assign])
            body += meeting(
                scope.nested(fixed=[*scope.fixed, *scope.variables], variables=[last]), place
            )
        body.append(f"return {self.last_use(last)}")
        helpers.append(["def value(i, a, b):", *indented(body)])
        n, loop = self.rng.choice([3, 5, 19]), "for i in tg.parallel(n):"
        call = f"value(i, {self.element.format('i')}, q)"
        arguments = {
            "a0": self.array(n),
            "q": self.scalar(),
            "out": f"np.zeros({n}, {self.output})",
        }
        return helpers, arguments, {
            "return": [f"return value(n, {self.element.format(1)}, q)"],
            "store": [loop, f"    out[i] = {call}"],
            "sum": ["total = 0", loop, f"    total += {call}", "return total"],
        }[self.rng.choice(self.uses)]  # fmt: skip

    def last_use(self, value):
        """Something that shows it if a value has been given too small a type."""
        return self.rng.choice(["{}", "{} * 100", "{} * 100 * 100 * 100", "{} - 100 - 100"]).format(
            value
        )

    def leaf(self, scope):
        if self.chance(0.25):
            return Value(f"({self.literal()})", int)
        return self.rng.choice(numbers(scope.variables + scope.fixed))

    def any(self, scope, depth=2):
        if depth <= 0 or self.chance(self.plainness):
            return self.leaf(scope)
        if self.chance(0.15) and (value := self.call(scope, depth - 1)):
            return value
        a, b, c = self.any(scope, depth - 1), self.any(scope, depth - 1), self.literal()
        form, test = self.pick(self.forms), self.condition(scope, 0)
        return Value(f"({form.format(a=a, b=b, c=c, test=test, k=self.rng.randint(1, 40))})", int)

    def condition(self, scope, depth=1):
        left, right = self.any(scope, depth), self.leaf(scope)
        return Value(f"({left} {self.rng.choice(['<', '>', '!='])} {right})", bool)

    def below(self, scope, limit, depth=1):
        counts = [v for v in scope.fixed if re.fullmatch(r"i|k\d+|turn\d+", v.code)]
        return f"(({self.rng.choice([*counts, 2])} + {self.rng.randrange(limit)}) % {limit})"

    def assign(self, scope, place, targets=None):
        if not scope.variables:
            return None
        target = self.rng.choice(targets or scope.variables)
        symbol = self.rng.choice(self.updates) if target.kind is int and self.chance(0.5) else ""
        return [f"{target} {symbol}= {self.typed(scope, target.kind)}"]

    def write_to_vector(self, scope, place):
        return None


# A product of two variables is always cut down, since in a loop its length would double each turn.
MEETINGS = dict.fromkeys(["{a} if {test} else {b}", "min({a}, {b})", "max({a}, {b})"], 2)
MEETINGS |= dict.fromkeys(["{a} or {b}", "{a} and {b}"], 0.5)
SUMS = {"{a} + {b}": 3, "{a} * {c}": 2}


class MixedIntegers(_Untyped):
    """Paths bring integers of different types."""

    forms = MEETINGS | SUMS | {"{a} - {b}": 2, "{a} // 3": 1, "{a} % 7": 1, "{a} >> 1": 1}
    updates = "+-"

    def literal(self):
        return self.rng.choice([*[0, 1, 3, 50, 100, True] * 3, -1, 200, 70000, 2**31, 2**53 + 1])

    def array(self, n):
        kind = self.rng.choice(INTEGERS + INTEGERS[:4])
        return f"(np.arange({n}) * 5 + {self.rng.randrange(30)}).astype({spelled(kind)})"

    def scalar(self):
        kind = self.rng.choice([*INTEGERS, *[int] * 8])
        large = [-5, 2**53 + 1] if kind is int else []
        return f"{spelled(kind)}({self.rng.choice([0, 3, 20, 100, *large])})"


class MixedReals(_Untyped):
    """Paths bring integers and floats. Nothing is negative, and no branch looks at such a value,
    so that an error of rounding stays small."""

    forms = MEETINGS | SUMS | {"{a} / 4": 1}
    output = "np.float64"

    def literal(self):
        return self.rng.choice([0, 1, 3, 200, 70000, 2**40 + 1, 0.1, 2.5, 1e-60, 1e60, True])

    def array(self, n):
        kind = self.rng.choice(INTEGERS + WIDE_FLOATS * 4)
        return f"(np.arange({n}) * 6.25).astype({spelled(kind)})"

    def scalar(self):
        kind = self.rng.choice([*INTEGERS, *WIDE_FLOATS * 2, *[int, float] * 4])
        large = {int: [1000, 2**40 + 1], float: [1e-60, 1e60]}.get(kind, [])
        return f"{spelled(kind)}({self.rng.choice([0, 3.1, 100, *large])})"

    def condition(self, scope, depth=1):
        return Value(f"({self.below(scope, self.rng.randint(2, 3))} == 1)", bool)


class LargeIntegers(_Untyped):
    """Python's ints, near the ends of 64 bits and beyond them."""

    forms = MEETINGS | SUMS | dict.fromkeys([
        "{a} - {b}", "-{a}", "abs({a})", "~{a}", "{a} << {k}", "{a} >> {k}", "{a} // ({c} or -1)",
        "{a} % ({c} or 7)", "{a} ^ {b}", "{a} & {b}", "{a} | {b}", "{a} * {b} % 1000000007",
        "{a} * {b} & {c}", "{a} ** 2 % 2 ** {k}", "({a} % 9) ** {k}", "sum(({a}, {b}, {c}))",
        "divmod({a}, -1)[0]", "int({a} > {b})",
    ], 1)  # fmt: skip
    updates = "+-^"
    uses = ("return", "return", "store", "sum")
    element = "int(a0[{}])"

    def literal(self):
        size = self.rng.choice(LARGE if self.chance(0.4) else [0, 1, 2, 3, 1000])
        return self.rng.choice([size, size, -size, ~size])

    def array(self, n):
        return f"sample(np.int64, ({n},), 1, {self.rng.randrange(999)})"

    def scalar(self):
        return self.literal()


class Hashes(LargeIntegers):
    """Whatever passes 64 bits is masked before anything looks at it, so nothing may raise."""

    updates = "^"
    uses = ("return", "store")

    def any(self, scope, depth=2):
        if depth <= 0:
            return self.leaf(scope)
        mask = self.rng.choice(MASKS)
        cut = f"& {mask}" if self.chance(0.7) or mask > 2**62 else f"% {mask + 1}"
        return Value(f"({self.unmasked(scope, depth)} {cut})", int)

    def literal(self):
        return self.rng.choice([*LARGE, 1, 31, -1])

    def last_use(self, value):
        return value

    def unmasked(self, scope, depth):
        if depth <= 0:
            return self.rng.choice(["{}", "{}", "({} >> 7)"]).format(self.leaf(scope))
        a, b = self.unmasked(scope, depth - 1), self.unmasked(scope, self.rng.randrange(depth))
        forms = ["{} * {}", "{} * {}", "{} + {}", "{} - {}", "{} ^ {}", "{} | {}", "{} << 13 ^ {}"]
        return f"({self.rng.choice(forms).format(a, b)})"


MIXTURES = {"integers": MixedIntegers, "reals": MixedReals, "large": LargeIntegers, "hash": Hashes}
