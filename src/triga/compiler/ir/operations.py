"""The pure operations of the IR: one record for each, with all that the compiler needs of it.

Integers wrap. Where NumPy has the same operation, it is the definition. An analysis may know more
of some operations, but it must be right for those that it does not know.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from triga.compiler.ir import expansions, folding
from triga.compiler.ir.nodes import Constant, Op, Value, constant
from triga.compiler.ir.types import BOOL, OVERFLOWED, Type, component, limits

if TYPE_CHECKING:
    from triga.compiler.ir.builder import Builder

CHEAP, SLOW, CALL = 1, 8, 20  # costs, in additions: of a division, and of the maths library's work


class TypeRule(NamedTuple):
    """Whether the operands' types go with a result's, and the result's if nobody names it."""

    allows: Callable[[Sequence[Type], Type], bool]
    result: Callable[[Type], Type] = lambda operand: operand


ALIKE = TypeRule(lambda types, result: all(type == result for type in types))
PREDICATE = TypeRule(lambda types, result: types[0] == types[1] and result == BOOL, lambda _: BOOL)
CHOICE = TypeRule(lambda types, result: types == [BOOL, result, result])
ANY = TypeRule(lambda types, result: True)
SAME_SIZE = TypeRule(lambda types, result: types[0].itemsize == result.itemsize)
PART = TypeRule(lambda types, result: component(types[0]) == result, component)
FROM_PARTS = TypeRule(lambda types, result: types == [component(result)] * 2)


@dataclass(frozen=True)
class Operation:
    arity: int
    evaluate: Callable[..., Any] | None = None  # on constants, if all devices agree on its bits
    types: TypeRule = ALIKE
    cost: int = CHEAP

    # Folding. The three numbers hold only of integers and bools, and -1 has every bit set.
    commutes: bool = False
    neutral: int | None = None  # the right operand that leaves the left one as it is
    absorbing: int | None = None  # the right operand that is also the result
    of_equals: int | None = None  # the result if both operands are one value
    simplify: Callable[[Builder, Op], Value | None] | None = None  # any other rules

    # Reductions: the one that it continues and, if that is itself, the value that it starts from
    # and what an atomic leaves in an element that held `a`.
    reduction: str | None = None
    identity: float | None = None
    atomic: str = ""

    # Spelling. Unless it is expanded into others, it is C's `sign`, or a call of its `template`, or
    # of the maths library's `function`, which by default has the operation's name. On vectors, it
    # is the sign, the `instructions`, libmvec's if it costs a call, or the template after a "v".
    expand: Callable[[Builder, Op], Value | None] | None = None
    sign: str = ""
    template: str = ""
    function: str = ""
    instructions: tuple[str, str] | None = None  # the x86 rounding mode, and NEON's name for it


# For an operation on int64: the one that says whether it does not wrap.
FITS = {name: f"{name}_fits" for name in ("add", "sub", "mul", "shl")}
# For an `exact_` operation: the plain one, which it equals while nothing overflows.
WRAPPING = {f"exact_{name}": name for name in ("add", "sub", "mul")}


def _fits(operation: Callable[[int, int], int], commutes: bool = False) -> Operation:
    def evaluate(a: Any, b: Any) -> bool:
        return -(2**63) <= operation(int(a), int(b)) < 2**63

    return Operation(
        2, evaluate, PREDICATE, commutes=commutes, simplify=folding.fits, expand=expansions.fits
    )


def _exact(operation: Callable[[int, int], int], identity: int | None = None) -> Operation:
    def evaluate(a: Any, b: Any) -> int:
        result = operation(int(a), int(b))
        is_sound = OVERFLOWED not in (a, b) and -(2**63) <= result < 2**63
        return result if is_sound or (operation is operator.mul and result == 0) else OVERFLOWED

    return Operation(2, evaluate, identity=identity, expand=expansions.exact)


def _division(evaluate: Callable[..., Any] | None, remainder: bool, sign: str = "") -> Operation:
    simplify = folding.remainder if remainder else folding.quotient
    return Operation(2, evaluate, cost=SLOW, simplify=simplify, expand=expansions.divide, sign=sign)


_MAX = Operation(2, lambda a, b: b if a < b else a, template="max")
_MIN = Operation(2, lambda a, b: b if b < a else a, template="min")

# fmt: off
OPERATIONS: dict[str, Operation] = {
    "add": Operation(2, np.add, sign="+", commutes=True, neutral=0, simplify=folding.add,
                     reduction="add", identity=-0.0, atomic="a + b"),
    "sub": Operation(2, np.subtract, sign="-", neutral=0, of_equals=0, simplify=folding.subtract,
                     reduction="add"),
    "mul": Operation(2, np.multiply, sign="*", commutes=True, neutral=1, absorbing=0,
                     simplify=folding.multiply, reduction="mul", identity=1, atomic="a * b"),
    "div": Operation(2, np.divide, sign="/", cost=SLOW, simplify=folding.divide),
    "neg": Operation(1, np.negative, sign="-", simplify=folding.negate),
    "abs": Operation(1, np.absolute, function="fabs", simplify=folding.absolute,
                     expand=expansions.absolute),
    "fma": Operation(3),

    # Python's division; the hardware's, of operands that are not negative; the same of operands
    # that fit 32 bits; and `mod` of a dividend that is within one period of the range.
    "floordiv": replace(_division(np.floor_divide, False), expand=expansions.floor_divide),
    "mod": replace(_division(np.remainder, True), expand=expansions.modulo),
    "quot": _division(np.floor_divide, False, "/"),
    "rem": _division(np.remainder, True, "%"),
    "quot32": _division(None, False),
    "rem32": _division(None, True),
    "wrap": Operation(2, cost=SLOW, expand=expansions.wrap),

    "and": Operation(2, np.bitwise_and, sign="&", commutes=True, neutral=-1, absorbing=0,
                     simplify=folding.and_or, reduction="and", identity=-1, atomic="a & b"),
    "or": Operation(2, np.bitwise_or, sign="|", commutes=True, neutral=0, absorbing=-1,
                    simplify=folding.and_or, reduction="or", identity=0, atomic="a | b"),
    "xor": Operation(2, np.bitwise_xor, sign="^", commutes=True, neutral=0, of_equals=0,
                     reduction="xor", identity=0, atomic="a ^ b"),
    "not": Operation(1, np.invert, sign="~", simplify=folding.invert),
    "shl": Operation(2, np.left_shift, sign="<<", neutral=0, expand=expansions.shift),
    "shr": Operation(2, np.right_shift, sign=">>", neutral=0, expand=expansions.shift),
    "popcount": Operation(1, np.bitwise_count, template="popcount"),

    "lt": Operation(2, np.less, PREDICATE, sign="<", of_equals=False),
    "le": Operation(2, np.less_equal, PREDICATE, sign="<=", of_equals=True),
    "eq": Operation(2, np.equal, PREDICATE, sign="==", of_equals=True, commutes=True),
    "ne": Operation(
        2, np.not_equal, PREDICATE, sign="!=", of_equals=False, commutes=True,
        simplify=folding.unequal,
    ),
    "select": Operation(3, types=CHOICE, simplify=folding.select),

    # Python's own two, in whose reductions NaN is made to win; the same when written with `if`,
    # whose reductions go on ignoring NaN; and NumPy's four.
    "max": replace(_MAX, simplify=folding.idempotent, reduction="maximum"),
    "min": replace(_MIN, simplify=folding.idempotent, reduction="minimum"),
    "larger": replace(_MAX, reduction="larger", identity=-np.inf, atomic="a < b ? b : a"),
    "smaller": replace(_MIN, reduction="smaller", identity=np.inf, atomic="b < a ? b : a"),
    "maximum": Operation(2, np.maximum, expand=expansions.keeping_nan, reduction="maximum",
                         identity=-np.inf, atomic="a < b || b != b ? b : a"),
    "minimum": Operation(2, np.minimum, expand=expansions.keeping_nan, reduction="minimum",
                         identity=np.inf, atomic="b < a || b != b ? b : a"),
    "fmax": Operation(2, np.fmax, expand=expansions.ignoring_nan, reduction="fmax",
                      identity=np.nan, atomic="a < b || a != a ? b : a"),
    "fmin": Operation(2, np.fmin, expand=expansions.ignoring_nan, reduction="fmin",
                      identity=np.nan, atomic="b < a || a != a ? b : a"),

    "cast": Operation(1, types=ANY, simplify=folding.cast, expand=expansions.cast),
    "bitcast": Operation(1, types=SAME_SIZE, simplify=folding.bitcast),
    "from_half": Operation(1, np.float32, ANY, template="from_half"),  # see `lower.halves`
    "to_half": Operation(1, np.float16, ANY, template="to_half"),
    "real": Operation(1, np.real, PART, simplify=folding.part),
    "imag": Operation(1, np.imag, PART, simplify=folding.part),
    "complex": Operation(2, complex, FROM_PARTS),

    # Stands for a search for conflicts, until `lower.marks` spells that out.
    "unopposed": Operation(3, types=ANY),

    # These ask for derivatives, as `ir.marks` says. In a derivative, `scale` is a product that is
    # zero if its first factor is. None of the five outlasts `compiler.derivatives`.
    **dict.fromkeys(["primal", "tangent"], Operation(2, types=ANY, cost=0)),
    **dict.fromkeys(["dual", "seed"], Operation(3, types=ANY, cost=0)),
    "scale": Operation(2),
    # Its operand, which no sum may fuse with.
    "rounded": Operation(1, cost=0, expand=lambda build, op: op.args[0]),

    "add_fits": _fits(operator.add, commutes=True),
    "sub_fits": _fits(operator.sub),
    "mul_fits": _fits(operator.mul, commutes=True),
    "shl_fits": _fits(lambda a, b: a << (b if 0 <= b < 64 else 64)),
    "exact_add": _exact(operator.add, identity=0),
    "exact_sub": _exact(operator.sub),
    "exact_mul": _exact(operator.mul, identity=1),

    "sqrt": Operation(1, np.sqrt, cost=SLOW, instructions=("0", "fsqrt")),
    "rint": Operation(1, np.rint, instructions=("8", "frintn")),
    "floor": Operation(1, np.floor, instructions=("9", "frintm")),
    "ceil": Operation(1, np.ceil, instructions=("10", "frintp")),
    "trunc": Operation(1, np.trunc, instructions=("11", "frintz")),
    "copysign": Operation(2, np.copysign),
    **dict.fromkeys(["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt",
                     "sin", "cos", "tan", "asin", "acos", "atan",
                     "sinh", "cosh", "tanh", "asinh", "acosh", "atanh",
                     "erf", "erfc", "tgamma", "lgamma"], Operation(1, cost=CALL)),
    **dict.fromkeys(["pow", "atan2", "hypot", "fmod", "remainder", "nextafter"],
                    Operation(2, cost=CALL)),
}
# fmt: on

COMPARISONS = frozenset(
    n for n, each in OPERATIONS.items() if each.types is PREDICATE and each.sign
)
REDUCTIONS = frozenset(each.reduction for each in OPERATIONS.values() if each.reduction)
# A selection is a run of reductions that are joined together: its key, if it has one; the place of
# an iteration in the serial order, which breaks ties; and any companions. Each starts from this.
SELECTING = {"argmax": -np.inf, "argmin": np.inf, "first": np.inf, "last": -1, "with": 0}


def runs_of(reductions: Sequence[str]) -> list[slice]:
    """The stretches of a loop's reductions that cannot be joined, or kept, without each other."""
    starts = [
        n
        for n, name in enumerate(reductions)
        if name not in ("with", "mul.imag") and not (n and reductions[n - 1].startswith("arg"))
    ]
    return [slice(*ends) for ends in itertools.pairwise([*starts, len(reductions)])]


def fold(build: Builder, op: Op) -> Value | None:
    """A simpler value with the same bits, if there is one."""
    operation, left, right = OPERATIONS[op.name], op.args[0], op.args[-1]
    if isinstance(left, Constant):
        if operation.evaluate and isinstance(right, Constant):
            with np.errstate(all="ignore"):
                numbers = [arg.type.type(folding.known(arg)) for arg in op.args]
                return constant(operation.evaluate(*numbers), op.type)
        if operation.commutes:
            return build.op(op.name, right, left)
    if left.type.kind in "iub":
        if left is right and operation.of_equals is not None:
            return constant(operation.of_equals, op.type)
        if isinstance(right, Constant):
            is_all_ones = right.type.kind in "ub" and right.value == limits(right.type)[1]
            number = -1 if is_all_ones else right.value
            if number in (operation.neutral, operation.absorbing):
                return left if number == operation.neutral else right
    return operation.simplify(build, op) if operation.simplify else None


def identity(name: str, type: Type) -> Constant:
    """The value that a reduction starts from. A complex product is two: `mul.real`, `mul.imag`."""
    parts = SELECTING | {"mul.real": 1, "mul.imag": 0}
    value = parts[name] if name in parts else OPERATIONS[name].identity
    assert value is not None
    if type.kind not in "fc" and abs(value) == np.inf:
        return constant(limits(type)[value > 0], type)
    return constant(complex(value, value) if name == "add" and type.kind == "c" else value, type)
