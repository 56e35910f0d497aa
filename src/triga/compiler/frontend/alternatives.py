"""Numbers whose type depends on the path that was taken.

After `x = t if late else a[i]`, Python has a float on one path and a float32 on the other. A kernel
keeps one value in the common type, which is all that most code needs. But that type would round
`t`, and would wrap a Python int that met a uint8. So the number also remembers its *alternatives*:
what such a path really brought, and a flag that says whether it was taken. On that path the value
is the alternative, rounded or wrapped. Whatever nobody looks at is pruned.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from triga.compiler.frontend.values import Alternative, Kind, Scalar, kind_of, number
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder
from triga.compiler.ir.types import F16, U64, Type, component, holds, is_integer, limits


def alternatives_of(value: Any) -> tuple[Alternative, ...]:
    return value.alternatives if isinstance(value, Scalar) else ()


def plain(value: Any) -> Any:
    """The number on the paths where no alternative is taken."""
    return dataclasses.replace(value, alternatives=()) if alternatives_of(value) else value


def with_alternatives(value: ir.Value, weak: bool, alternatives: Iterable[Alternative]) -> Any:
    possible = tuple(each for each in alternatives if each.taken is not ir.FALSE)
    return Scalar(value, weak, possible) if possible else number(value, weak)


def paths(build: Builder, value: Any) -> list[Alternative]:
    """Everything that a number may be: its alternatives, and then itself."""
    others = alternatives_of(value)
    none_taken = build.all(build.op("not", each.taken) for each in others)
    return [*others, Alternative(kind_of(value), none_taken, plain(value))]


def own_number(build: Builder, value: Scalar, alternative: Alternative) -> Any:
    """What an alternative is, in its own type."""
    if alternative.number is not None:
        return alternative.number
    return number(build.cast(value.value, alternative.kind.type), alternative.kind.weak)


def meeting_kind(*numbers: Any) -> Kind:
    """The common type. NumPy's for int64 and uint64 is a float, but those stay integers here."""
    kinds = [kind_of(value) for value in numbers]
    type = np.result_type(*(kind.sample() for kind in kinds))
    if type.kind == "f" and all(kind.type.kind in "biu" for kind in kinds):
        type = U64
    return Kind(type, all(kind.weak for kind in kinds))


def is_held(alternative: Alternative, type: Type) -> bool:
    """Whether the common value, of this type, equals the alternative exactly."""
    given = alternative.number
    if given is None or (holds(type, alternative.kind.type) and isinstance(given, Scalar)):
        return True
    if isinstance(given, Scalar):
        return False
    given = given.item() if isinstance(given, np.generic) else given
    if type.kind in "biu":
        return bool(limits(type)[0] <= given <= limits(type)[1])
    return abs(given) < 2**1023 and bool(ir.constant(given, type).value == given)


def stands_for(kind: Kind, value: Any) -> bool:
    """Whether a plain number can simply be converted, and needs no alternative."""
    own = kind_of(value)
    if own == kind:
        return True
    if own.weak and not kind.weak and kind.type.kind in "biu":
        return False  # Python's integers do not wrap, and its bools add up
    if holds(kind.type, own.type):
        return True
    return not is_integer(kind.type) and own.weak and is_modest_literal(value, kind.type)


def is_modest_literal(value: Any, type: Type) -> bool:
    """Whether it is known, and a float type both reaches it and can count up to it by ones.

    Such a literal takes the type that it meets, so a float32 kernel stays float32. A float16 has
    too few digits for that, unless it holds the literal exactly.
    """
    if type == F16:
        is_known = not isinstance(value, Scalar) and not 2**16 < abs(value) < math.inf
        return is_known and (value != value or ir.constant(value, type).value == value)
    if isinstance(value, Scalar):
        return value.is_literal
    info = np.finfo(component(type))
    sizes = abs(value.real), abs(value.imag)
    largest, least = 2 ** (info.nmant + 1), float(info.smallest_normal)
    return not any(0 < size < least or largest < size < math.inf for size in sizes)


def is_large_literal(alternative: Alternative, type: Type) -> bool:
    """Whether it is a constant such as 1e10, which a float type reaches but cannot count up to.

    It is followed only while that is free, at compile time. After that it takes the float type.
    One with more digits than that type has, such as 1700000001.0, is data and is kept.
    """
    if type.char not in "fdFD" or not isinstance(alternative.number, float | complex):
        return False
    given = alternative.number
    return 1 < abs(given) <= float(np.finfo(type).max) and complex(str(type.type(given))) == given


def without_large_literals(value: Any) -> Any:
    if not alternatives_of(value):
        return value
    kept = (each for each in value.alternatives if not is_large_literal(each, value.value.type))
    return with_alternatives(value.value, value.weak, kept)
