"""The derivative of each operation of the IR, for both modes.

A rule maps `t`, the tangent of one operand, to its share of the tangent of the result `r`. Nearly
all of them only scale or mask `t`, and so are their own transposes: the same rule maps the result's
cotangent to the operand's. Complex numbers are not conjugated on the way, as in JAX.

An operand is fetched only if a rule looks at it. That is how reverse mode learns what to save.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder
from triga.compiler.ir.operations import CHEAP, OPERATIONS
from triga.compiler.ir.types import F16, F32, Type


class Number:
    """An IR value with Python's arithmetic, so that a rule reads like its formula."""

    def __init__(self, build: Builder, type: Type, fetch: Callable[[], ir.Value]) -> None:
        self.build, self.type, self._fetch = build, type, fetch

    @cached_property
    def value(self) -> ir.Value:
        return self._fetch()

    def op(self, name: str, *others: Operand, type: Type | None = None) -> Number:
        like = next((x.type for x in others if isinstance(x, Number)), self.type)
        args = (x.value if isinstance(x, Number) else ir.constant(x, like) for x in others)
        value = self.build.op(name, self.value, *args, type=type)
        return Number(self.build, value.type, lambda: value)

    def of(self, number: complex) -> Number:
        return Number(self.build, self.type, lambda: ir.constant(number, self.type))

    def scale(self, factor: Number) -> Number:
        return self.op("scale", factor)

    def where(self, condition: Number) -> Number:
        return condition.op("select", self, 0)

    def __add__(self, other: Operand) -> Number:
        return self.op("add", other)

    def __sub__(self, other: Operand) -> Number:
        return self.op("sub", other)

    def __rsub__(self, other: float) -> Number:
        return self.of(other) - self

    def __mul__(self, other: Operand) -> Number:
        return self.op("mul", other)

    def __truediv__(self, other: Operand) -> Number:
        return self.op("div", other)

    def __rtruediv__(self, other: float) -> Number:
        return self.of(other) / self

    def __neg__(self) -> Number:
        return self.op("neg")

    def __lt__(self, other: Operand) -> Number:
        return self.op("lt", other)

    __radd__, __rmul__ = __add__, __mul__


Operand: TypeAlias = Number | complex
Rule: TypeAlias = Callable[..., Number]  # of `t`, `r` and the operands

_LN2, _LN10, _ERF = math.log(2), math.log(10), 2 / math.sqrt(math.pi)
_DIGAMMA_SERIES = 1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12


def _same(t: Number, *_: Number) -> Number:
    return t


def _negated(t: Number, *_: Number) -> Number:
    return -t


def _slope(slope: Callable[[Number, Number], Number]) -> tuple[Rule]:
    return (lambda t, r, x: t.scale(slope(x, r)),)


def _sign(x: Number) -> Number:
    """It is 1 at zero, so that `copysign(f(abs(x)), x)` is right there too."""
    return x.of(1).op("copysign", x)


def _picking(is_right: Callable[[Number, Number], Number]) -> tuple[Rule, Rule]:
    return (
        lambda t, r, x, y: t.where(is_right(x, y).op("not")),
        lambda t, r, x, y: t.where(is_right(x, y)),
    )


def _sharing(t: Number, r: Number, own: Number, other: Number) -> Number:
    """Of an extreme. Equal operands take half each."""
    return own.op("eq", other).op("select", t * 0.5, t).where(own.op("eq", r))


def _power_by_base(t: Number, r: Number, x: Number, y: Number) -> Number:
    is_flat = x.op("eq", 0).op("and", y.op("eq", 0))
    return t.scale(y * is_flat.op("select", x.of(1), x).op("pow", y - 1))


def _digamma(x: Number) -> Number:
    """Reflected to above 1/2, and moved on by ten to where the asymptotic series holds."""
    is_low = x < 0.5
    z = is_low.op("select", 1 - x, x)
    far, series = z + 10, x.of(0)
    for coefficient in reversed(_DIGAMMA_SERIES):
        series = (series + coefficient) / (far * far)
    total = far.op("log") - 0.5 / far - series
    for step in range(10):
        total -= 1 / (z + step)
    return total - (math.pi / ((x - x.op("rint")) * math.pi).op("tan")).where(is_low)


def _converted(t: Number, type: Type) -> Number:
    is_narrowed = t.type.kind == "c" and type.kind != "c"
    return (t.op("real") if is_narrowed else t).op("cast", type=type)


def _imaginary(t: Number, type: Type) -> Number:
    return t.of(0).op("complex", t, type=type)


_EXTREME = _sharing, lambda t, r, x, y: _sharing(t, r, y, x)
_REMAINDER = _same, lambda t, r, x, y: t.scale(((r - x) / y).op("rint"))

# Steps, whose derivative is zero wherever they have one.
FLAT = frozenset({"rint", "floor", "ceil", "trunc"})

RULES: dict[str, tuple[Rule | None, ...]] = {
    "add": (_same, _same),
    "sub": (_same, _negated),
    "neg": (_negated,),
    "rounded": (_same,),
    "mul": (lambda t, r, x, y: t.scale(y), lambda t, r, x, y: t.scale(x)),
    "scale": (lambda t, r, x, y: t.scale(y), lambda t, r, x, y: x.scale(t)),
    # One reciprocal serves both operands, and often a square root before them too.
    "div": (
        lambda t, r, x, y: t.scale(1 / y),
        lambda t, r, x, y: (-t).scale(x * (1 / y) * (1 / y)),
    ),
    "sqrt": (lambda t, r, x: t.scale(1 / r) * 0.5,),
    "select": (None, lambda t, r, c, x, y: t.where(c), lambda t, r, c, x, y: t.where(c.op("not"))),
    **dict.fromkeys(["max", "larger"], _picking(lambda x, y: x < y)),
    **dict.fromkeys(["min", "smaller"], _picking(lambda x, y: y < x)),
    **dict.fromkeys(["maximum", "minimum", "fmax", "fmin"], _EXTREME),
    "abs": (lambda t, r, x: t * _sign(x),),
    "copysign": (lambda t, r, x, y: t * (_sign(x) * _sign(y)), None),
    "nextafter": (_same, None),
    **dict.fromkeys(["fmod", "remainder"], _REMAINDER),
    "cast": (lambda t, r, x: _converted(t, r.type),),
    "real": (lambda t, r, z: t.op("real"),),
    "imag": (lambda t, r, z: t.op("imag"),),
    "complex": (lambda t, r, x, y: _converted(t, r.type), lambda t, r, x, y: _imaginary(t, r.type)),
    "exp": _slope(lambda x, r: r),
    "exp2": _slope(lambda x, r: r * _LN2),
    "expm1": _slope(lambda x, r: x.op("exp")),
    "log": _slope(lambda x, r: 1 / x),
    "log2": _slope(lambda x, r: (1 / _LN2) / x),
    "log10": _slope(lambda x, r: (1 / _LN10) / x),
    "log1p": _slope(lambda x, r: 1 / (1 + x)),
    "cbrt": _slope(lambda x, r: (1 / 3) / (r * r)),
    "sin": _slope(lambda x, r: x.op("cos")),
    "cos": _slope(lambda x, r: -x.op("sin")),
    "tan": _slope(lambda x, r: 1 + r * r),
    "asin": _slope(lambda x, r: 1 / ((1 - x) * (1 + x)).op("sqrt")),
    "acos": _slope(lambda x, r: -1 / ((1 - x) * (1 + x)).op("sqrt")),
    "atan": _slope(lambda x, r: 1 / (1 + x * x)),
    "sinh": _slope(lambda x, r: x.op("cosh")),
    "cosh": _slope(lambda x, r: x.op("sinh")),
    "tanh": _slope(lambda x, r: (1 - r) * (1 + r)),
    "asinh": _slope(lambda x, r: 1 / x.op("hypot", 1)),
    "acosh": _slope(lambda x, r: 1 / ((x - 1).op("sqrt") * (x + 1).op("sqrt"))),
    "atanh": _slope(lambda x, r: 1 / ((1 - x) * (1 + x))),
    "erf": _slope(lambda x, r: _ERF * (-x * x).op("exp")),
    "erfc": _slope(lambda x, r: -_ERF * (-x * x).op("exp")),
    "lgamma": _slope(lambda x, r: _digamma(x)),
    "tgamma": _slope(lambda x, r: r * _digamma(x)),
    "pow": (_power_by_base, lambda t, r, x, y: t.scale(r.scale(x.op("log")))),
    "atan2": (
        lambda t, r, y, x: t.scale(x / x.op("hypot", y) / x.op("hypot", y)),
        lambda t, r, y, x: t.scale(-y / x.op("hypot", y) / x.op("hypot", y)),
    ),
    "hypot": (lambda t, r, x, y: t.scale(x / r), lambda t, r, x, y: t.scale(y / r)),
    "tangent": (_same, None),
    **dict.fromkeys(["dual", "seed"], (None, _same, None)),
}

_TRANSPOSES: dict[str, tuple[Rule | None, ...]] = RULES | {
    "cast": (lambda t, r, x: _converted(t, x.type),),
    "real": (lambda t, r, z: _converted(t, z.type),),
    "imag": (lambda t, r, z: _imaginary(-t, z.type),),
    "complex": (lambda t, r, x, y: t.op("real"), lambda t, r, x, y: -t.op("imag")),
}


def is_decision(op: ir.Op) -> bool:
    """Whether it makes a step of a float, so that one bit of that can change much."""
    return op.name in FLAT or (op.args[0].type.kind in "fc" and op.type.kind not in "fc")


def share(
    build: Builder,
    op: ir.Op,
    position: int,
    derivative: ir.Value,
    fetch: Callable[[ir.Value], ir.Value],
    transposed: bool = False,
) -> ir.Value:
    """The rule for one operand. `fetch` gives the value of an operand, or of the operation."""
    # The steps of a long rule would overflow a float16, or round it too often.
    is_widened = transposed or (op.type == F16 and OPERATIONS[op.name].cost > CHEAP)

    def lazily(value: ir.Value, fetch: Callable[[ir.Value], ir.Value] = fetch) -> Number:
        if is_widened and value.type == F16:
            return Number(build, F32, lambda: build.cast(fetch(value), F32))
        return Number(build, value.type, lambda: fetch(value))

    rule = (_TRANSPOSES if transposed else RULES)[op.name][position]
    assert rule is not None
    result = rule(lazily(derivative, lambda given: given), *map(lazily, (op, *op.args))).value
    return build.cast(result, F16) if is_widened and not transposed else result
