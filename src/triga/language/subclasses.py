"""Whether a subclass of an array or a number still means what its base does.

A kernel sees only the elements of an array, or the value of a number. So a subclass that gives its
own meaning to anything that a kernel could do, as `np.matrix` does to `*`, has to be refused.
"""

from __future__ import annotations

import enum
import functools
from typing import Any

import numpy as np

_NUMPY_NUMBERS = [np.dtype(code).type for code in np.typecodes["AllInteger"] + "fdFD"]
_BASES: tuple[type, ...] = (np.ndarray, *_NUMPY_NUMBERS, bool, int, float, complex)
# Their own methods only keep track of a file, of named fields or of names.
_FAITHFUL = (np.memmap, np.recarray, enum.Enum, enum.IntEnum, enum.Flag, enum.IntFlag)
# What may be replaced with no effect on any number.
_INCIDENTAL = frozenset(
    """__array_finalize__ __array_priority__ __class_getitem__ __copy__ __deepcopy__ __delattr__
    __dir__ __doc__ __format__ __getnewargs__ __getstate__ __hash__ __init__ __init_subclass__
    __module__ __new__ __reduce__ __reduce_ex__ __repr__ __setattr__ __setstate__ __sizeof__ __str__
    dump dumps tofile""".split()  # noqa: SIM905
)


def objection_to(value: object) -> str | None:
    """Why a kernel cannot take this array or number, if its class is a reason."""
    kind: Any = type(value)
    return _objection(kind) if isinstance(value, _BASES) else None


@functools.lru_cache(maxsize=256)
def _objection(kind: type) -> str | None:
    if kind in _BASES:  # and so `np.ma` need not be loaded, which takes 10 ms
        return None
    if issubclass(kind, np.ma.MaskedArray):
        return "a masked array, and its mask would be ignored: use `.filled()`"
    base = next(base for base in _BASES if issubclass(kind, base))
    added = kind.__mro__[: kind.__mro__.index(base)]
    own = {
        name
        for each in added
        for name, member in vars(each).items()
        if not any(member is vars(faithful).get(name) for faithful in _FAITHFUL)
    }
    if not (changed := own.intersection(dir(base)) - _INCIDENTAL):
        return None
    name = "__mul__" if "__mul__" in changed else min(changed)
    convert = "np.asarray" if base is np.ndarray else base.__name__.strip("u0123456789")
    return (
        f"of the class `{kind.__name__}`, whose own `{name}` would be ignored: if its plain"
        f" numbers are what you mean, use `{convert}(...)` of it"
    )
