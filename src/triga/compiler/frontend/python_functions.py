"""Python's built-in functions, and those of `math`, `cmath` and `operator`."""

from __future__ import annotations

import cmath
import dataclasses
import functools
import math
import operator
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from triga.compiler.frontend import (
    arithmetic,
    arrays,
    containers,
    conversions,
    dicts,
    exports,
    library,
    mixed,
    series,
    storage,
)
from triga.compiler.frontend.context import Context
from triga.compiler.frontend.registry import builtin, helper
from triga.compiler.frontend.values import (
    Deferred,
    Function,
    Kind,
    LongList,
    Scalar,
    View,
    counted,
    describe,
    field_names,
    is_number,
    is_record_type,
    is_static,
    items_of,
    kind_of,
    make_record,
    number,
    own_method,
    python_type,
)
from triga.compiler.frontend.views import load
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import BOOL, C128, F64, I64

INT, FLOAT, COMPLEX = Kind(I64, True), Kind(F64, True), Kind(C128, True)


def operate(context: Context, ufunc: np.ufunc, *args: Any) -> Any:
    """An operator, on operands of any kind."""
    left, right = context.usable(args[0]), context.usable(args[-1])
    if all(map(is_number, args)) and ufunc is not np.matmul:
        return mixed.apply_operator(context, ufunc, *args)
    function: Callable[..., Any] = arithmetic.OPERATORS.get(ufunc, operator.matmul)
    # An array on the left asks no record on the right, but one on the left is asked first.
    for name, pair in _special_methods(function, args) if not isinstance(left, View) else ():
        if items_of(pair[0]) is not None and own_method(type(pair[0]), name):
            return context.call(context.captures.attribute(type(pair[0]), name), *pair)
    is_square = ufunc is np.power and type(right) is int and right == 2
    if is_square and isinstance(left, View) and left.dtype == np.bool_:
        return arrays.apply_ufunc(context, np.square, left)  # as NumPy does, which gives int8
    if any(isinstance(arg, View) for arg in args) or ufunc is np.matmul:
        return arrays.apply_ufunc(context, ufunc, *args)
    if ufunc is np.not_equal and any(own_method(type(arg), "__eq__") for arg in args):
        return _not(context, operate(context, np.equal, *args))
    context.require_immutable(args)
    if isinstance(left, str | Deferred) and ufunc in (np.add, np.remainder):
        return exports.now_or_later(context, function, left, right)
    if isinstance(left, LongList) and ufunc is np.multiply:
        return context.call(containers.repeated, left, right)
    if isinstance(left, tuple | list) and ufunc is np.multiply:
        may_grow = isinstance(left, list) and isinstance(right, Scalar)
        if may_grow and series.is_long(context, series.make_range(context, right)):
            return context.call(containers.repeated, left, right)
        context.spend(0, expected=len(left) * context.static_int(right, "The number of repeats"))
        return left * context.static_int(right, "The number of repeats")
    if isinstance(left, tuple) and isinstance(right, tuple) and not is_static(args):
        if ufunc is np.add:
            return left + right
        if ufunc in (np.equal, np.not_equal):
            pairs = [operate(context, np.equal, a, b) for a, b in zip(left, right, strict=False)]
            equal = len(left) == len(right) and _all(context, pairs)
            return equal if ufunc is np.equal else _not(context, equal)
    if ufunc is np.add and all(python_type(arg) is list for arg in args) and not is_static(args):
        return context.call(containers.extended, context.call(list, left), right)
    try:
        if is_static(args):
            return function(*args)
    except TypeError:
        pass
    if ufunc in (np.equal, np.not_equal) and any(map(_is_unlike_all, args, args[::-1])):
        return ufunc is np.not_equal
    return context.refuse(
        f"This operator does not work on {' and '.join(map(describe, args))}.",
        "Apply it to numbers or arrays.",
    )


def _is_unlike_all(one: Any, other: Any) -> bool:
    """Whether their types alone make the two unequal."""
    is_sequence = isinstance(one, str | tuple | list) and type(other) in (int, float, Scalar)
    return one is None or (is_sequence and (isinstance(one, str) or kind_of(other).weak))


def _special_methods(function: Any, args: tuple[Any, ...]) -> list[tuple[str, tuple[Any, ...]]]:
    name = function.__name__.rstrip("_")
    return [(f"__{name}__", args), *[(f"__r{name}__", args[::-1])] * (len(args) == 2)]


def truth(context: Context, value: Any) -> ir.Value:
    value = _len(context, value) if isinstance(value, dicts.Entries | LongList) else value
    if isinstance(context.usable(value), View):
        value = context.call(containers.only_truth, value) if value.axes else single(context, value)
    elif isinstance(value, tuple | list) or (is_static(value) and not is_number(value)):
        context.require_ordinary(value, "__bool__", "__len__")
        context.require_immutable(() if isinstance(value, tuple | list) else value)
        value = bool(value)
    return conversions.truth(context, value)


def single(context: Context, value: Any) -> Any:
    """A number, or the one in an array with no axes."""
    if isinstance(value, View) and value.axes:
        context.refuse(
            "An array stands where one number is needed.",
            "Pick an element, or use `.any()`, `.all()` or `.sum()`.",
        )
    return load(context, value) if isinstance(value, View) else value


for _ufunc, _function in [*arithmetic.OPERATORS.items(), (np.matmul, operator.matmul)]:
    builtin(_function)(lambda context, *args, ufunc=_ufunc: operate(context, ufunc, *args))
builtin(abs)(lambda context, x, /: operate(context, np.absolute, x))
builtin(pow)(lambda context, base, exp: operate(context, np.power, base, exp))
builtin(bool, operator.truth)(lambda context, x, /: number(truth(context, x)))
builtin(int)(lambda context, x, /: conversions.as_kind(context, single(context, x), INT))
builtin(float)(lambda context, x, /: conversions.as_kind(context, single(context, x), FLOAT))
builtin(operator.index)(lambda context, x, /: number(conversions.index(context, x)))
builtin(range)(series.make_range)
builtin(tuple)(lambda context, items=(), /: tuple(series.unpack(context, items)))
builtin(type)(lambda context, x, /: python_type(context.usable(x)))
builtin(str)(lambda context, x, /: exports.now_or_later(context, str, x))
builtin(repr)(lambda context, x, /: exports.now_or_later(context, repr, x))
builtin(callable)(lambda context, x, /: isinstance(x, Function) or callable(x))
builtin(slice)(lambda context, *bounds: slice(*bounds))


builtin(dicts.fields_of)(lambda context, entries: dicts.fields_of(entries))


@builtin(dict)
def _dict(context: Context, items: Any = (), /, **named: Any) -> dicts.Entries:
    given = items.items() if isinstance(items, dicts.Entries) else series.unpack(context, items)
    pairs = [series.unpack(context, pair) for pair in given]
    keys = [pair[0] for pair in pairs if len(pair) == 2]
    if len(keys) < len(pairs) or not is_static(keys) or any(type(key) is list for key in keys):
        context.refuse_unknown(
            "A dict is made of pairs, whose keys must be known at compile time.",
            "Use strings, or an array.",
        )
    return dicts.entries_of(dict(pairs) | named)


@builtin(operator.not_)
def _not(context: Context, x: Any, /) -> Any:
    return number(context.build.op("not", truth(context, x)))


@builtin(isinstance)
def _isinstance(context: Context, value: Any, kinds: Any, /) -> bool:
    try:
        return issubclass(python_type(context.usable(value)), kinds)
    except TypeError:
        context.refuse("`isinstance` needs a class to compare with.", "Name one, or a tuple.")


@builtin(complex)
def _complex(context: Context, real: Any = 0.0, imag: Any = None) -> Any:
    if imag is None:
        return conversions.as_kind(context, single(context, real), COMPLEX)
    parts = (conversions.stored(context, part, F64) for part in (real, imag))
    return number(context.build.op("complex", *parts, type=C128))


@builtin(library.compose)
def _compose(context: Context, real: Any, imag: Any) -> Any:
    part = conversions.common_kind(real, imag).type
    parts = (conversions.operand(context, value, part) for value in (real, imag))
    return number(context.build.op("complex", *parts, type=np.result_type(part, 1j)), weak=False)


@builtin(library.popcount)
def _popcount(context: Context, x: Any) -> Any:
    value = conversions.operand(context, x, kind_of(x).type)
    return number(context.build.op("popcount", value), weak=False)


@builtin(divmod)
def _divmod(context: Context, a: Any, b: Any, /) -> Any:
    return operate(context, np.floor_divide, a, b), operate(context, np.remainder, a, b)


def _rounded(context: Context, ufunc: np.ufunc, x: Any) -> Any:
    def rounded(x: Any) -> Any:
        if conversions.require_number(context, x).type.kind == "f":
            x = arithmetic.apply_ufunc(context, ufunc, x)
        return conversions.as_kind(context, x, INT)

    return mixed.apply(context, rounded, x)


builtin(math.floor)(lambda context, x, /: _rounded(context, np.floor, x))
builtin(math.ceil)(lambda context, x, /: _rounded(context, np.ceil, x))
builtin(math.trunc)(lambda context, x, /: _rounded(context, np.trunc, x))
builtin(round)(lambda context, number: _rounded(context, np.rint, number))


def _is_long(context: Context, items: Any) -> bool:
    """Whether it is an array or a list with too many items to write out."""
    if not (isinstance(items, View) and items.axes):
        return isinstance(items, LongList)
    return storage.private_shape(context, storage.settled(context, items.shape[:1])) is None


def _extreme(name: str) -> Callable[..., Any]:
    def handler(context: Context, *args: Any) -> Any:
        if len(args) == 1 and _is_long(context, args[0]):
            return context.call(
                containers.largest if name == "max" else containers.smallest, args[0]
            )
        items = series.unpack(context, args[0]) if len(args) == 1 else args
        if not items:
            context.refuse(f"`{name}` of nothing has no value.", "Give it at least one number.")
        numbers = (single(context, item) for item in items)
        return functools.reduce(functools.partial(mixed.extreme, context, name), numbers)

    return handler


builtin(min)(_extreme("min"))
builtin(max)(_extreme("max"))


@builtin(sum)
def _sum(context: Context, items: Any, /, start: Any = 0) -> Any:
    add = functools.partial(operate, context, np.add)
    if isinstance(items, LongList):
        return context.call(containers.folded, operator.add, items, start)
    if _is_long(context, items):
        type = context.call(np.result_type, start, items)
        return add(start, context.call(np.sum, items, 0, type))
    return functools.reduce(add, series.unpack(context, items), start)


@builtin(math.prod)
def _product(context: Context, items: Any, /, *, start: Any = 1) -> Any:
    if _is_long(context, items):
        return context.call(containers.folded, operator.mul, items, start)
    multiply = functools.partial(operate, context, np.multiply)
    return functools.reduce(multiply, series.unpack(context, items), start)


@builtin(all)
def _all(context: Context, items: Any, /) -> Any:
    if _is_long(context, items) and (items := storage.as_view(context, items)).ndim == 1:
        return number(truth(context, context.call(np.all, items)))
    return number(context.build.all(truth(context, x) for x in series.unpack(context, items)))


@builtin(any)
def _any(context: Context, items: Any, /) -> Any:
    if _is_long(context, items) and (items := storage.as_view(context, items)).ndim == 1:
        return number(truth(context, context.call(np.any, items)))
    return _not(context, _all(context, [_not(context, x) for x in series.unpack(context, items)]))


@builtin(len)
def _len(context: Context, items: Any, /) -> Any:
    context.require_ordinary(items, "__len__")
    return series.series_of(context, items).length


@builtin(print)
def _print(
    context: Context, *args: Any, sep: Any = " ", end: Any = "\n", flush: Any = False
) -> None:
    def show(sep: Any, end: Any, flush: Any, *items: Any) -> None:
        print(*items, sep=sep, end=end, flush=flush)

    exports.emit_print(context, Deferred(show, (sep, end, flush, *args)))


@builtin(warnings.warn)
def _warn(context: Context, message: Any, category: Any = None, stacklevel: Any = 1) -> None:
    """As a line is printed: by Python, once the kernel has ended."""
    exports.emit_print(context, Deferred(warnings.warn, (message, category, stacklevel)))


@builtin(breakpoint)
def _breakpoint(context: Context) -> None:
    context.refuse("A compiled kernel cannot stop.", 'Run it under `with tg.on("debug"):`.')


@builtin(dataclasses.replace)
def replace_fields(context: Context, record: Any, /, **changes: Any) -> Any:
    names = field_names(type(record)) if is_record_type(type(record)) else ()
    if not names:
        context.refuse(
            f"Only a record has fields to replace, not {describe(context.usable(record))}.",
            "Pass a NamedTuple, or a dataclass that is declared with `frozen=True`.",
        )
    if dataclasses.is_dataclass(record):
        context.require_ordinary(record, "__init__", "__post_init__")
    if unknown := changes.keys() - set(names):
        context.refuse(f"This record has no field `{min(unknown)}`.", f"It has {', '.join(names)}.")
    pairs = zip(names, items_of(record) or (), strict=True)
    return make_record(type(record), [changes.get(name, item) for name, item in pairs])


def _in_kind(kind: Kind, function: Any) -> Callable[..., Any]:
    """A function of `math` or `cmath`: it widens its arguments, and gives Python's own numbers."""

    def handler(context: Context, *args: Any) -> Any:
        if kind == INT:  # A conversion would truncate a float.
            args = tuple(number(conversions.index(context, x, "This argument")) for x in args)
        widened = (conversions.as_kind(context, single(context, arg), kind) for arg in args)
        result = context.call(function, *widened)
        if isinstance(result, tuple):
            return tuple(map(arithmetic.weaken, result))
        return result if kind_of(result).weak else arithmetic.weaken(result)

    return handler


def _library_call(name: str, count: int) -> Callable[..., Any]:
    def handler(context: Context, *args: Any) -> Any:
        if len(args) != count:
            context.refuse(
                f"This function takes {counted(count, 'argument')}.", "Give it that many."
            )
        return number(context.build.op(name, *(conversions.stored(context, x, F64) for x in args)))

    return handler


def _predicate(test: np.ufunc) -> Callable[..., Any]:
    def handler(context: Context, x: Any, /) -> Any:
        ask = functools.partial(arithmetic.apply_ufunc, context, test)
        answer = mixed.apply(context, ask, single(context, x))
        return conversions.as_kind(context, answer, Kind(BOOL, True))

    return handler


_ELEMENTARY = ["sqrt", "exp", "sin", "cos", "tan", "sinh", "cosh", "tanh"]
for _name in _ELEMENTARY:
    builtin(getattr(cmath, _name))(_in_kind(COMPLEX, getattr(np, _name)))
for _name in [
    *_ELEMENTARY,
    *["cbrt", "exp2", "expm1", "log2", "log10", "log1p", "fabs", "copysign", "fmod", "modf"],
    *["degrees", "radians", "nextafter", "asin", "acos", "atan", "atan2"],
    *["asinh", "acosh", "atanh"],
]:
    builtin(getattr(math, _name))(_in_kind(FLOAT, getattr(np, _name)))
for _name, _c_name in [("erf",) * 2, ("erfc",) * 2, ("lgamma",) * 2, ("gamma", "tgamma")]:
    builtin(getattr(math, _name))(_library_call(_c_name, 1))
for _name in ["isnan", "isinf", "isfinite"]:
    builtin(getattr(math, _name), getattr(cmath, _name))(_predicate(getattr(np, _name)))
builtin(math.remainder)(_library_call("remainder", 2))
builtin(math.pow)(_in_kind(FLOAT, np.power))
builtin(math.log)(_in_kind(FLOAT, library.logarithm))
builtin(math.hypot)(_in_kind(FLOAT, library.hypotenuse))
builtin(math.ldexp)(_in_kind(FLOAT, library.ldexp))
builtin(math.gcd)(_in_kind(INT, library.gcd))
builtin(math.lcm)(_in_kind(INT, library.lcm))
builtin(math.factorial)(_in_kind(INT, library.factorial))
builtin(math.comb)(_in_kind(INT, library.combinations))
builtin(math.isqrt)(_in_kind(INT, library.isqrt))
builtin(cmath.log)(_in_kind(COMPLEX, library.logarithm))
builtin(cmath.phase)(_in_kind(COMPLEX, library.angle))
helper(cmath.rect, library.from_polar)
helper(math.isclose, library.isclose)
