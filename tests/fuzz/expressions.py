"""Random expressions, each with the type that NumPy will give it."""

from collections import defaultdict

import numpy as np

from tests.fuzz.values import (
    FLOATS,
    FORMS,
    INTEGERS,
    REAL,
    TYPES,
    WHOLE,
    Compound,
    Value,
    cast,
    combine,
    fitted,
    numbers,
    parts,
    spelled,
    vector_of,
    vectors,
)

FUSED = np.float32, np.float64, float  # Their products may join a sum with no rounding between.


class Expressions:
    """Each program has a style of its own: a few favourite rules and types, and a liking for bare
    names. With one style for all, every program is the same even mixture, in which no value is
    ever simply passed on and no two features of one sort meet."""

    def __init__(self, rng, hazard):
        self.rng = rng
        self.hazard = hazard  # The one kind of error that the program may raise, or None.
        self.taste = defaultdict(lambda: rng.choice([0.03, 1, 1, 4]))
        self.types = rng.choice([TYPES, [int], *([int, *rng.sample(TYPES, k)] for k in (1, 2))])
        self.plainness = rng.choice([0.05, 0.4, 0.7])  # How often an expression is a mere leaf.
        self.compounds = []
        for _ in range(rng.choice([0, 1, 1, 2])):
            self.compounds.append(self.new_compound())

    def chance(self, probability):
        return self.rng.random() < probability

    def pick(self, weighted):
        weights = [weight * self.taste[rule] for rule, weight in weighted.items()]
        return self.rng.choices(list(weighted), weights)[0]

    def variable(self, variables):
        """As in real code, one variable is at the centre of things: here the oldest."""
        return variables[0] if self.chance(0.4) else self.rng.choice(variables)

    def kind(self):
        return self.rng.choice(
            self.compounds if self.compounds and self.chance(0.4) else self.types
        )

    def element_kind(self, allowed=(*INTEGERS, *FLOATS, *FLOATS)):
        kinds = [np.dtype(kind).type for kind in self.types]
        return self.rng.choice([kind for kind in kinds if kind in allowed])

    def new_compound(self):
        form = self.rng.choice([*FORMS, "vector", "vector"])
        if form == "vector":
            return vector_of(self.element_kind())
        return Compound(form, (float, float) if form == "complex" else (self.kind(), self.kind()))

    def typed(self, scope, kind, depth=2):
        if isinstance(kind, Compound):
            return self.compound(scope, kind, depth)
        value = self.any(scope, depth)
        for _ in range(3):  # Prefer a value that loses little in the conversion.
            if (value.kind in REAL) != (kind in REAL) or (
                value.kind is not kind and self.chance(0.3)
            ):
                value = self.any(scope, depth)
        return cast(value, kind)

    def compound(self, scope, kind, depth):
        named = [part for part in parts(scope.variables) if part.kind == kind]
        helpers = [helper for helper in scope.helpers if helper.result == kind and helper.is_pure]
        if depth > 0 and helpers and self.chance(0.3):
            return self.invocation(scope, self.rng.choice(helpers), depth - 1)
        if depth > 0 and self.chance(0.15):
            first, second = (self.compound(scope, kind, depth - 1) for _ in range(2))
            return Value(f"({first} if {self.condition(scope, 0)} else {second})", kind)
        if not named or self.chance(0.3):
            items = [self.typed(scope, item, depth - 1) for item in kind.items]
            return Value(FORMS[kind.form][0].format(*items), kind)
        forms = {
            "named": ["{a}._replace(first={x})"],
            "dataclass": ["replace({a}, left={x})"],
            "complex": ["({a} + {b})", "({a} - {b})", "{a}.conjugate()", "(-{a})"],
            "vector": ["({a} + {b})", "({a} - {x})", "{a}.copy()", "{a}[::-1]"],
        }.get(kind.form, ["({x}, {a}[1])"])
        a, b = self.rng.choices(named, k=2)
        if self.chance(0.5):
            return a
        x = self.typed(scope, kind.items[0], depth - 1)
        return Value(self.rng.choice(forms).format(a=a, b=b, x=x), kind)

    def any(self, scope, depth=2):
        """A number."""
        if depth <= 0 or self.chance(self.plainness):
            return self.leaf(scope)
        return self.operation(scope, depth)

    def operation(self, scope, depth):
        while True:
            rule = self.pick({
                self.arithmetic: 8, self.division: 2, self.shift: 1, self.unary: 2, self.choice: 3,
                self.condition: 1, self.conversion: 1, self.product: 2, self.element: 3,
                self.call: 2, self.float_function: 1, self.vector_element: 2,
                self.guarded_element: 2, self.table_element: 0.5, self.mixed_choice: 1,
            })  # fmt: skip
            if value := rule(scope, depth - 1):
                return value

    def leaf(self, scope):
        if scope.inputs and self.chance(0.2):
            return self.element(scope, -1)
        if self.chance(0.12):
            literal = self.rng.choice([0, 1, 2, 3, 7, -5, 100, 2**31, 2**40 + 1, 0.1, -2.5, True])
            return Value(f"({literal})", type(literal))
        if scope.variables and (self.chance(0.7) or not scope.fixed):
            return self.rng.choice(numbers([self.variable(scope.variables)]))
        return self.rng.choice(numbers([self.rng.choice(scope.fixed)]))

    def operands(self, scope, depth):
        left, right = self.any(scope, depth), self.any(scope, self.rng.randint(0, max(depth, 0)))
        return fitted(left, right), fitted(right, left)

    def arithmetic(self, scope, depth):
        left, right = self.operands(scope, depth)
        symbol = self.rng.choice("+++--**&|^/")
        value = combine(left, symbol, right)
        rounded_product = value and symbol == "*" and value.kind in FUSED
        exact_in_python = symbol == "/" and {left.kind, right.kind} <= {int, bool}
        return None if rounded_product or exact_in_python else value

    def division(self, scope, depth):
        left, right = self.operands(scope, depth)
        if self.chance(0.5):
            signed = left.kind not in INTEGERS or np.iinfo(left.kind).min < 0
            right = Value(str(self.rng.choice([1, 2, 3, 8, 10, *[-1, -4, -7] * signed])), int)
        value = combine(left, self.rng.choice(["//", "%"]), right)
        if value.kind in REAL or (self.hazard == "divisor" and self.chance(0.3)):
            return value
        return Value(f"({value} if {right} else {spelled(value.kind)}(0))", value.kind)

    def shift(self, scope, depth):
        symbol = self.rng.choice(["<<", ">>", "**"])
        left = self.typed(scope, self.rng.choice(WHOLE), depth)
        limit = 4 if symbol == "**" else self.rng.choice([7, 70])
        right = Value(self.below(scope, limit, depth), int)
        return combine(left, symbol, right)

    def unary(self, scope, depth):
        value = self.any(scope, depth)
        if value.kind in (bool, np.bool_):
            return None
        forms = ["(-{})", "abs({})", *["(~{})"] * (value.kind in WHOLE)]
        return Value(self.rng.choice(forms).format(value), value.kind)

    def choice(self, scope, depth):
        first = self.any(scope, depth)
        second = self.typed(scope, first.kind, depth)
        if self.chance(0.5):
            return Value(f"({first} if {self.condition(scope, depth)} else {second})", first.kind)
        form = self.rng.choice(["min({}, {})", "max({}, {})", "({} and {})", "({} or {})"])
        return Value(form.format(first, second), first.kind)

    def mixed_choice(self, scope, depth):
        """Paths of different types meet, and the value is then converted to their common one."""
        first, second = self.any(scope, depth), self.any(scope, depth)
        if {first.kind, second.kind} & {int, float, bool}:
            return None
        kind = np.result_type(first.kind, second.kind).type
        test = self.condition(scope, depth)
        return Value(f"{spelled(kind)}({first} if {test} else {second})", kind)

    def condition(self, scope, depth=1):
        if depth > 0 and self.chance(0.3):
            first = self.condition(scope, depth - 1)
            second = cast(self.condition(scope, depth - 1), first.kind)
            if self.chance(0.2):
                return Value(f"(not {first})", bool)
            return Value(f"({first} {self.rng.choice(['and', 'or'])} {second})", first.kind)
        if self.chance(0.4):  # Comparisons of arbitrary values too often go all one way.
            return Value(f"({self.below(scope, self.rng.randint(2, 4), depth)} == 1)", bool)
        left, right = self.operands(scope, depth)
        return combine(left, self.rng.choice(["<", "<=", "==", "!=", ">"]), right)

    def conversion(self, scope, depth):
        return cast(self.any(scope, depth), self.rng.choice(self.types))

    def below(self, scope, limit, depth=1):
        """The code of a Python int from 0 up to `limit`, which is an int or a name."""
        if isinstance(limit, int) and self.chance(0.2):
            return str(self.rng.randrange(limit))
        return f"({self.typed(scope, int, depth)} % {limit})"

    def short(self, scope, kind, depth=1):
        """A float of at most six significant bits."""
        return Value(f"({spelled(kind)}({self.below(scope, 64, depth)} - 20) * 0.25)", kind)

    def product(self, scope, depth):
        a, b, c = (self.short(scope, self.rng.choice(REAL), depth - 1) for _ in range(3))
        if self.chance(0.2):
            part = self.rng.choice(["real", "imag"])
            return Value(f"((complex({a}, {b}) * complex({c}, 1.5)).{part} + 0.0)", float)
        product = combine(a, "*", b)
        if self.chance(0.3):  # The sums that fast math regroups.
            other = combine(Value(f"(-{c})", c.kind) if self.chance(0.5) else c, "*", b)
            product = combine(product, self.rng.choice("+-"), other)
        terms = self.rng.sample([product, self.typed(scope, product.kind, 0)], 2)
        return combine(terms[0], self.rng.choice("+-"), terms[1]) if self.chance(0.8) else product

    def float_function(self, scope, depth):
        x = self.typed(scope, self.rng.choice(FLOATS), depth)
        if self.chance(0.3):
            return Value(self.rng.choice([f"math.sqrt({x})", f"math.fabs({x})"]), float)
        if self.chance(0.2):
            rounding = self.rng.choice(["round", "math.floor", "math.ceil", "int"])
            return Value(f"{rounding}({self.short(scope, x.kind, depth)})", int)
        name = self.rng.choice(["sqrt", "floor", "ceil", "rint", "trunc", "isnan", "isfinite"])
        return Value(f"np.{name}({x})", np.bool_ if name.startswith("is") else x.kind)

    def element(self, scope, depth):
        if not scope.inputs:
            return None
        array, step = self.rng.choice(scope.inputs), self.rng.randint(1, 3)
        indices = ["0", "-1", "n // 2"]
        if scope.has_index:
            indices += [*["i"] * 6, f"(i + {step}) % n", f"(i - {step}) % n", "n - 1 - i"]
            indices += [f"min(i + {step}, n - 1)", f"max(i - {step}, 0)", "i // 2"]
            if self.hazard == "index" and self.chance(0.2):
                indices = [f"i + {step}", f"i - {step}"]
            elif self.chance(0.15):
                inside, zero = f"{array}[{scope.row}i + {step}]", f"{spelled(array.kind)}(0)"
                return Value(f"({inside} if i + {step} < n else {zero})", array.kind)
        gathers = depth >= 0 and self.chance(0.4)
        index = self.below(scope, "n", depth) if gathers else self.rng.choice(indices)
        return Value(f"{array}[{scope.row}{index}]", array.kind)

    def guarded_element(self, scope, depth):
        """An index that only its guard keeps in range, which tempts the compiler to prove it."""
        if not scope.inputs:
            return None
        array, k = self.rng.choice(scope.inputs), self.position(scope)
        forms = ["{a}{k}] if 0 <= {k} < n else {z}", "{z} if {k} >= n or {k} < 0 else {a}{k}]"]
        forms += ["{a}min(max(int({k}), 0), n - 1)]", "{a}{k} % n]"]
        forms += ["{a}{k} : {k} + 2][1] if 0 <= {k} < n - 1 else {z}"]
        if self.hazard == "index" and self.chance(0.5):
            forms = ["{a}{k}] if 0 <= {k} <= n else {z}", "{a}{k}] if -1 <= {k} < n else {z}"]
            forms += ["{a}{k}] if {k} < n else {z}", "{a}min(abs(int({k})), n)]"]
        parts = {"a": f"{array}[{scope.row}", "k": k, "z": f"{spelled(array.kind)}(0)"}
        return Value(f"({self.rng.choice(forms).format(**parts)})", array.kind)

    def position(self, scope):
        """A sum or product of integers that lies near the range of an index, or wraps into it."""
        known = [v for v in numbers(scope.fixed + scope.variables) if v.kind is int]
        a, b, c = self.rng.choice(known), self.rng.choice(known), self.rng.randint(1, 3)
        forms = [f"{a} + {c}", f"{a} - {b}", f"{c} * {a} - {b}", f"{a} * {b} - {c}", f"n - {a}"]
        forms += [f"({a} - {c}) // 2", f"({a} - {b}) % {c + 1} + {b}", f"({a} >> 1) ^ {c}"]
        value = Value(f"({self.rng.choice(forms)})", int)
        if self.chance(0.25):
            narrow = cast(value, self.rng.choice(INTEGERS[:6]))
            return Value(f"({narrow} + {self.rng.choice([1, 100])})", narrow.kind)
        return value

    def table_element(self, scope, depth):
        name, kind = self.rng.choice([("STEPS", np.int16), ("WEIGHTS", np.float32), ("BITS", int)])
        return Value(f"{name}[{self.below(scope, 5, depth)}]", kind)

    def vector_element(self, scope, depth):
        if not (known := vectors(scope.fixed + scope.variables)):
            return None
        vector = self.rng.choice(known)
        kind = vector.kind.items[0]
        if kind in INTEGERS and self.chance(0.3):
            form = self.rng.choice(["{0}.sum()", "{0}[1:].max()", "({0} @ {0}[::-1])"])
            return Value(form.format(vector), type(eval(form.format("v"), {"v": np.ones(4, kind)})))
        return Value(f"{vector}[{self.below(scope, 4, depth)}]", kind)

    def call(self, scope, depth):
        if not (helpers := [helper for helper in scope.helpers if helper.is_pure]):
            return None
        return self.rng.choice(numbers([self.invocation(scope, self.rng.choice(helpers), depth)]))

    def invocation(self, scope, helper, depth):
        arguments = [str(self.typed(scope, kind, depth)) for kind in helper.parameters]
        return Value(f"{helper.name}({', '.join(arguments)})", helper.result)
