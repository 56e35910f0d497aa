"""Masks and index arrays on a `tg.Array`.

The slices and integers of a key are applied first, as a view. So one kernel serves for them all.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from triga.runtime.array import Array, picks_elements
from triga.runtime.memory.views import position_on_axis
from triga.runtime.one_liners import one_liner, run


def gather(a: Array, key: Any) -> Any:
    text, operands = _split(a, key)
    return run(one_liner("gather", f"return x0[{text}]"), *operands)


def scatter(a: Array, key: Any, value: Any) -> None:
    """This also converts, where the key is `...` and the value has another dtype."""
    text, operands = _split(a, key)
    if not isinstance(value, Array | np.ndarray):
        value = np.array(value, a.dtype)[()]
    name = "convert" if key is ... else "scatter"
    run(one_liner(name, f"x0[{text}] = x{len(operands)}"), *operands, value)


def update(ufunc: np.ufunc, a: Any, key: Any, *b: Any) -> None:
    text, operands = _split(a, key)
    operands += [np.asarray(x) if isinstance(x, list | tuple) else x for x in b]
    rest = f", x{len(operands) - 1}" * len(b)
    statement = f"function.at(x0, ({text.replace(':', 'slice(None)')},){rest})"
    run(one_liner(f"{ufunc.__name__}_at", statement, ufunc), *operands)


def _split(a: Any, key: Any) -> tuple[str, list[Any]]:
    """What is left of the key, as text; and the view and the indices that x0, x1... stand for."""
    entries = [_index(entry) for entry in (key if isinstance(key, tuple) else (key,))]
    spare = a.ndim - sum(map(_axes_of, entries))
    if spare < 0:
        raise IndexError(f"the indices are too many for an array of shape {a.shape}")
    basic: list[Any] = []
    words, indices, axis = [], [], 0
    for entry in entries:
        if entry is ... or entry is None or isinstance(entry, slice):
            basic.append(entry)
            words.append("..." if entry is ... else ":")
        else:  # An integer stays too, since it has a say in where the axes of index arrays go.
            basic += [slice(None)] * _axes_of(entry)
            is_integer = not picks_elements(entry)
            indices.append(position_on_axis(entry, axis, a.shape[axis]) if is_integer else entry)
            words.append(f"x{len(indices)}")
        axis += spare if entry is ... else _axes_of(entry)
    return ", ".join(words), [a[(*basic,) if ... in basic else (*basic, ...)], *indices]


def _index(entry: Any) -> Any:
    if isinstance(entry, list | tuple | range):
        entry = np.asarray(entry) if len(entry) else np.empty(0, np.intp)
    if picks_elements(entry) and entry.dtype.kind not in "biu":
        raise IndexError(
            f"an array that is an index must hold integers or bools, not {entry.dtype}"
        )
    return entry


def _axes_of(entry: Any) -> int:
    if entry is None or entry is ...:
        return 0
    return int(entry.ndim) if picks_elements(entry) and entry.dtype.kind == "b" else 1
