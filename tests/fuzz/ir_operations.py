"""What the IR's operations and collectives compute, on arrays with an element for each lane."""

import functools
import itertools

import numpy as np

from triga.compiler.ir import operations
from triga.compiler.ir.items import SUBGROUP


def _divide_as(bits, divide):
    """Hardware division, which takes its operands as unsigned numbers of at most `bits`."""

    def apply(a, b):
        unsigned = f"u{min(a.itemsize, bits // 8)}"
        return divide(a.astype(unsigned), b.astype(unsigned))

    return apply


def _larger(a, b):
    return np.where(a < b, b, a)


def _smaller(a, b):
    return np.where(b < a, b, a)


def _complex(real, imag):
    return np.stack([real, imag], axis=-1).view(f"c{2 * real.itemsize}")[:, 0]


def _shift_as_hardware(shift):
    return lambda value, count: shift(value, count & (8 * value.itemsize - 1))


def _fits(operation):
    def apply(a, b):
        exact = operation(a.astype(object), b.astype(object))
        return np.asarray((exact >= _LEAST) & (exact < -_LEAST))

    return apply


def _exactly(operation):
    """The least int64 stands for a total that has overflowed, and stays."""

    def apply(a, b):
        is_sound = _fits(operation)(a, b) & (a != _LEAST) & (b != _LEAST)
        return np.where(is_sound, operation(a, b), _LEAST)

    return apply


_LEAST = -(2**63)
_GROWING = {"add": np.add, "sub": np.subtract, "mul": np.multiply}

# The operations that rest on a proof give a wrong answer, as on a device, if the proof was wrong.
OPERATIONS = {name: o.evaluate for name, o in operations.OPERATIONS.items() if o.evaluate} | {
    "max": _larger,
    "larger": _larger,
    "min": _smaller,
    "smaller": _smaller,
    "complex": _complex,
    "select": np.where,
    "cast": lambda value: value,  # Every result is converted to its operation's type.
    "fma": lambda a, b, c: a * b + c,  # The generator's products are never rounded.
    "quot": _divide_as(64, np.floor_divide),
    "rem": _divide_as(64, np.remainder),
    "quot32": _divide_as(32, np.floor_divide),
    "rem32": _divide_as(32, np.remainder),
    "wrap": lambda a, period: np.where(a < 0, a + period, np.where(a < period, a, a - period)),
    "unopposed": lambda place, *_: np.full(place.shape, True),  # Random kernels have no conflicts.
    "pow": np.power,
    "fmod": np.fmod,
    "shl_fits": _fits(lambda a, count: a << np.where(count < 0, 64, np.minimum(count, 64))),
    **{f"{name}_fits": _fits(operation) for name, operation in _GROWING.items()},
    **{f"exact_{name}": _exactly(operation) for name, operation in _GROWING.items()},
}

# What is left for the emitters, once `expand` has spelled out where Python and C disagree.
_SPELLED_OUT = {"floordiv", "mod", "maximum", "minimum", "fmax", "fmin", "quot32", "rem32", "wrap"}
C_OPERATIONS = {name: each for name, each in OPERATIONS.items() if name not in _SPELLED_OUT} | {
    "shl": _shift_as_hardware(np.left_shift),
    "shr": _shift_as_hardware(np.right_shift),
}


def collective(name, values, other=None):
    """What each item of a group receives."""
    items = np.arange(len(values))
    subgroup, lane = np.divmod(items, SUBGROUP)

    def lanes_where(holds):
        return (holds & (subgroup[:, None] == subgroup)) @ (1 << lane)

    if name.startswith("scan."):
        return np.array([*itertools.accumulate(values, OPERATIONS[name[5:]])], values.dtype)
    match name:
        case "broadcast":
            return values[other]
        case "shuffle":
            return values[subgroup * SUBGROUP + other]
        case "ballot":
            return lanes_where(values)
        case "match":
            return lanes_where(values[:, None] == values)
        case "agree":
            return lanes_where((values & other)[:, None] == values & other)
    return np.full(len(values), functools.reduce(OPERATIONS[name], values))
