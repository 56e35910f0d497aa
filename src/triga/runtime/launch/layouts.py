"""Where the arrays of a launch lie, in the compiler's terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from triga.backends.base import MemoryView
from triga.backends.host import hostmem
from triga.compiler.signature import WIDEST_ACCESS, Layout
from triga.runtime.device_view import DeviceView
from triga.runtime.memory.dtypes import is_tidy
from triga.runtime.memory.lease import Use
from triga.runtime.memory.section import section_of


def view_of(array: Any) -> MemoryView:
    """Where any kind of array lies before it is moved. All windows of a storage count as one."""
    if isinstance(array, np.ndarray):
        return hostmem.view_of(array if is_tidy(array) else np.empty_like(array))
    if isinstance(array, MemoryView):
        return array
    if isinstance(array, DeviceView | Use):
        return array.memory
    section = section_of(array)
    return section.view._replace(buffer=section.storage.notional)


def layouts_of(views: Sequence[MemoryView]) -> tuple[Layout, ...]:
    """Label views by the memory that they are in: those whose bytes may overlap get one label."""
    spans = []
    for number, view in enumerate(views):
        memory, _, start, stop, *_ = view.placement()
        if start < stop:
            spans.append(((memory, start), (memory, stop), number))

    groups: list[list[int]] = []
    reach = (-1, 0)
    for first, last, number in sorted(spans):
        if first >= reach:
            groups.append([])
        groups[-1].append(number)
        reach = max(reach, last)
    labels = {number: min(group) for group in groups for number in group}
    return tuple(
        _layout(view, label := labels.get(number, number), view.address - views[label].address)
        for number, view in enumerate(views)
    )


def layouts_at_rest(arrays: Sequence[Any]) -> tuple[Layout, ...]:
    return layouts_of([view_of(array) for array in arrays])


def _layout(view: MemoryView, label: int, offset: int) -> Layout:
    strides = view.strides
    if min(view.shape, default=2) < 2:  # NumPy lets such an axis have any stride at all
        strides = tuple(
            s if s % view.dtype.alignment == 0 else view.dtype.itemsize for s in strides
        )
    return Layout(view.shape, strides, label, offset, math.gcd(view.address, WIDEST_ACCESS))
