"""NumPy's functions of whole arrays, written in the kernel language and inlined as helpers.

They stand on the few `primitives` that the compiler knows. Each module is loaded when a kernel
first calls a function that the compiler does not know by itself.
"""

from __future__ import annotations

import functools
import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from triga.language.arrays.registry import IMPLEMENTATIONS


def implementation_of(name: str) -> Callable[..., Any] | None:
    """Of a name such as "numpy.roll", "ndarray.std", "ufunc.outer" or "scipy.special.erf"."""
    _load()
    return IMPLEMENTATIONS.get(name)


@functools.cache
def names_by_identity() -> dict[int, str]:
    """Of NumPy's own objects, since their `__name__` and `__module__` vary between releases."""
    _load()
    found = {}
    for name in IMPLEMENTATIONS:
        module, _, last = name.rpartition(".")
        if name.startswith("numpy.") and hasattr(home := importlib.import_module(module), last):
            found[id(getattr(home, last))] = name
    return found


@functools.cache
def _load() -> None:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
