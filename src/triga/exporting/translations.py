"""The translations of a kernel that a library holds, which differ in the lengths compiled in.

The front end takes a short axis for a constant wherever that gains something, and some kernels
need it to. An example's lengths must not limit a library, so they are lengthened where they can be.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Hashable, Iterable

from triga.compiler import Translated
from triga.compiler.analysis.windows import require_whole_windows
from triga.compiler.ir import nodes as ir
from triga.errors import ClipError, CompileError
from triga.exporting.interface import Interface, Shapes
from triga.runtime.launch.arguments import describe_array

_LONG_AXIS, _SHORT_AXIS = 1000, 8


class Translations:
    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._translated = functools.cache(self._translate)

    def of(self, shapes: Shapes, clipped: frozenset[Hashable] = frozenset()) -> Translated:
        return self._translated(shapes, clipped)

    def _translate(self, shapes: Shapes, clipped: frozenset[Hashable]) -> Translated:
        first = self._interface.first
        if shapes == self._interface.examples[0].shapes and not clipped:
            return first
        if _looks(spec := self._interface.translate(shapes, clipped)) != _looks(first):
            raise CompileError(
                f"What `{self._interface.name}` returns depends on the lengths of its examples."
                " Export it once for each."
            )
        return spec

    def widened(self, shapes: Shapes) -> list[Shapes]:
        """Shapes for which fewer and fewer lengths are compiled in, starting with these.

        Next comes one that keeps only the short axes, such as the last of `positions[n, 3]`.
        """
        kernel = self.of(shapes).translation
        fixed = {key: n for key, n in sorted(kernel.fixed_extents.items()) if key[0] < len(shapes)}
        longest = max((n for shape in shapes for n in shape), default=0)
        # A length of 1 may have been dropped, and equal lengths often have to stay so.
        free = {key for key, n in fixed.items() if n != 1 or not kernel.assumptions}
        long = {key for key in free if fixed[key] >= min(longest, _SHORT_AXIS + 1)}
        alike = [{key for key in free if fixed[key] == n} for n in sorted({*fixed.values()})]
        found, done = {kind_of(self.of(shapes)): shapes}, set[tuple[int, ...]]()
        for step in [long, free, *alike[::-1], *({key} for key in sorted(free))]:
            with contextlib.suppress(CompileError):
                if not step <= done:
                    wider = _with_long_axes(shapes, done | step)
                    found.setdefault(kind_of(self.of(wider)), wider)
                    done |= step
        ordered = [found[kind] for kind in sorted(found, key=len, reverse=True)]
        return ordered[:2] + ordered[2:][-1:]

    def clipping(self, shapes: Shapes) -> Translated:
        """With every slice clipped that some launch might clip, if the kernel can do with that."""
        spec, clipped = self.of(shapes), frozenset[Hashable]()
        while True:
            body = spec.translation.body
            try:
                require_whole_windows(body, ir.find(body, ir.Check))
            except ClipError as error:
                with contextlib.suppress(CompileError):
                    if not error.places <= clipped:
                        spec = self.of(shapes, clipped := clipped | error.places)
                        continue
            return spec


def all_shapes(spec: Translated, shapes: Shapes) -> Shapes:
    """With those of the global arrays that it reads."""
    return (*shapes, *(describe_array(array)[1] for array in spec.outer_arrays))


def kind_of(spec: Translated) -> frozenset[Hashable]:
    """Equal for translations that serve the same shapes."""
    outcomes = [each.outcome for each in spec.translation.assumptions]
    return frozenset([*spec.translation.fixed_extents.items(), *enumerate(outcomes)])


def _looks(spec: Translated) -> object:
    """What a caller could tell it by."""
    outputs = [(each.name, each.type, each.ndim) for each in spec.translation.outputs]
    return outputs, [id(array) for array in spec.outer_arrays]


def _with_long_axes(shapes: Shapes, axes: Iterable[tuple[int, ...]]) -> Shapes:
    wider = [list(shape) for shape in shapes]
    for number, axis in axes:
        wider[number][axis] += _LONG_AXIS
    return tuple(map(tuple, wider))
