"""One short driver for each kind of device. `base` states what they all promise."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from triga.backends.base import Backend


_MODULES = {"cpu": "cpu.backend", "cuda": "cuda.backend", "opencl": "opencl", "sim": "sim"}


def backend_class(kind: str) -> type[Backend]:
    """Import the driver for "cpu", "sim", "cuda" or "opencl". Nothing else loads its libraries."""
    driver: type[Backend] = importlib.import_module(f"{__name__}.{_MODULES[kind]}").BACKEND
    return driver
