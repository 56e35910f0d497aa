"""The command lists of an exported kernel. `runtime/tables.h` says how a call picks one."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from triga.backends.base import MemoryView
from triga.backends.commands import FIRST_PARAMETER, CommandList, Launch
from triga.backends.formulas import LEAST, MOST, Number, as_function, hold, in_words
from triga.compiler import Analysis, Program, Translated
from triga.compiler.arrays.shapes import extents_of
from triga.compiler.general import Prelude
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import Type
from triga.compiler.signature import Triple
from triga.runtime.launch.linking import Linker, packer


class Symbol(int):
    """Stands in a list for a function, whose address only the finished library knows."""

    name: str


def _symbol(name: str, size: Triple) -> Symbol:
    symbol = Symbol()
    symbol.name = name
    return symbol


class Given:
    """A probe's arguments. Its arrays start at one address if they overlap at all."""

    def __init__(self, views: Sequence[MemoryView], scalars: Sequence[Any]) -> None:
        pairs = itertools.combinations(enumerate(views), 2)
        self.shared = {(m, n) for (m, a), (n, b) in pairs if a.address == b.address}
        self._words = [word for view in views for word in view.placement().words()]
        self._scalars, self.parameters = scalars, functools.cache(self._parameters)

    def _parameters(self, used: tuple[ir.Input, ...]) -> list[int]:
        packed = packer(used, [""] * len(self._scalars))(self._scalars)
        return [*[0] * FIRST_PARAMETER, *self._words, *memoryview(packed).cast("q")]


@dataclass(eq=False)
class Way:
    """A list, with the scalar in each of its slots, and the program that it launches."""

    commands: CommandList
    scalars: tuple[ir.Input, ...]
    program: Program | None = None
    needs: int = 0  # the libraries whose routines it calls
    lacks: int = 0  # those whose absence it makes up for
    is_aligned: bool = True
    size: int = 0  # of the probe that it came from
    lengths: Sequence[Number] = ()  # of the temporaries' axes, if it only works those out

    @functools.cached_property
    def _lengths(self) -> Callable[[Sequence[int]], Sequence[int] | None]:
        tested = [guard for guard in self.commands.guards if guard[1:] != (LEAST, MOST)]
        return as_function(tested, tuple(self.lengths))

    def bound(self, launch: Given) -> Sequence[int] | None:
        """Its `lengths`, or None if it does not serve the launch.

        The executor could tell that too, but it would need the export's C compiler.
        """
        if not launch.shared.isdisjoint(self.commands.apart):
            return None
        return self._lengths(launch.parameters(self.scalars))


class Host(NamedTuple):
    """A prelude, which gives so many `derived` scalars from number `first` on."""

    way: Way | None
    first: int
    derived: int


@dataclass(eq=False)
class Form:
    """A kernel with certain temporaries, and the ways to launch it."""

    spec: Translated
    prelude: Host
    ways: list[Way]
    sizing: Way | None = None
    rooms: Sequence[tuple[Type, int]] = ()  # with their numbers of axes
    guesses: bool = False
    watched: frozenset[int] | None = None  # in a general form, the arrays that have cells
    grain: int = 0
    equalities: frozenset[Any] = frozenset()  # of lengths, that it relies on
    may_overlap: bool = False
    is_example: bool = False


class WayLinker(Linker):
    def __init__(
        self, views: Sequence[MemoryView], scalars: Sequence[Any], keeps_free: bool = False
    ) -> None:
        super().__init__([view.placement() for view in views], scalars, keeps_free)

    def number(self, scalar: ir.Input) -> Any:
        return self._number(scalar)

    def require_alignments(self, alignments: Sequence[int]) -> None:
        """At least these, whereas Python makes another list for each."""
        for array, alignment in zip(self._arrays, alignments, strict=True):
            hold(array.address % alignment)

    def require_fixed(self, strides: Sequence[Sequence[int | None]]) -> None:
        """Those strides stay as they are now, which a variant has compiled in."""
        for array, fixed in zip(self._arrays, strides, strict=True):
            for stride, wanted in zip(array.strides, fixed, strict=True):
                if wanted is not None:
                    hold(stride)

    def require_lengths(self, shortest: Mapping[ir.Value, int]) -> None:
        lengths = extents_of([array.shape for array in self._arrays])
        for extent, least in shortest.items():
            self._guards.require(lengths[extent], least, math.inf)  # type: ignore[arg-type]

    def way(
        self, program: Program, analysis: Analysis, unseen: Mapping[ir.Value, Any] | None = None
    ) -> Way:
        commands = self.commands(program, analysis, _symbol, unseen or {})
        return Way(self.listed(commands, program), tuple(self._words), program)

    def general_way(
        self, program: Program, analysis: Analysis, scalars: Mapping[ir.Value, ir.Input]
    ) -> Way:
        """For an analysis that saw no lengths or strides, nor the inputs that some scalars give."""
        unseen = {value: self._number(scalar) for value, scalar in scalars.items()}
        for number, (array, unit) in enumerate(
            zip(self._arrays, program.address_units, strict=False)
        ):
            for axis, (length, stride) in enumerate(zip(array.shape, array.strides, strict=True)):
                unseen[ir.input_("extent", number, axis)] = length
                unseen[ir.input_("stride", number, axis)] = stride // unit
        return self.way(program, analysis, unseen)

    def sizing(self, lengths: Sequence[Number]) -> Way:
        """Its one command launches nothing, and only gives each length a slot."""
        words = list(map(in_words, lengths))
        launch = Launch(0, (0, 0, 0), (0, 0, 0), (), words)
        return Way(self.listed([launch], None), tuple(self._words), lengths=words)


def link_prelude(prelude: Prelude, views: Sequence[MemoryView], scalars: Sequence[Any]) -> Host:
    compiled = prelude.compiled()
    way = compiled and WayLinker(views, scalars).general_way(*compiled, {})
    return Host(way, prelude.first, len(prelude.values))
