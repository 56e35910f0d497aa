"""Gives memory to the temporaries that are stored.

One of a small constant shape becomes a private array. Any other becomes a further argument, which
the launch provides with room for the largest shape that it may take. Temporaries share an argument
if their lives do not meet, and their shapes differ along one axis at most, so that it is no larger
than they are together. In a parallel loop, each iteration has a layer of one.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from triga.compiler.arrays.outline import Outline
from triga.compiler.arrays.shapes import Dimension
from triga.compiler.frontend.storage import LARGEST_PRIVATE_ARRAY
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import form_of
from triga.compiler.ir.builder import Values
from triga.compiler.ir.evaluation import given, worked_out
from triga.compiler.ir.folding import known
from triga.compiler.ir.positions import product, ravel
from triga.compiler.ir.rewriter import Rewriter

# What one temporary needs: along each axis, the product of some dimensions.
Need: TypeAlias = list[list[Dimension]]


class RoomError(Exception):
    """Only the data told a temporary's shape, and the launch had guessed too small a one."""

    def __init__(self, room: int, shape: Sequence[int]) -> None:
        super().__init__(room, shape)
        self.room, self.shape = room, tuple(shape)


@dataclass
class Room:
    """One of the further arguments."""

    buffer: ir.Buffer
    needs: list[Need]
    kind: Hashable  # of the temporaries that may share it
    lengths: Sequence[Hashable]  # theirs, roughly, with None for the one axis where they may differ
    busy_until: float
    loop: ir.Parallel | None = None  # the outermost one whose iterations have a layer each


@dataclass(frozen=True)
class _Place:
    buffer: ir.Buffer
    layers: tuple[ir.Parallel, ...] = ()
    flattened: tuple[ir.Value, ...] | None = None  # its lengths, if it has a single index


class Placement:
    """The `returned` temporaries get the first rooms, in their order."""

    def __init__(self, block: ir.Block, returned: Sequence[ir.Buffer], first_number: int) -> None:
        self.block, self._outline, self._first = block, Outline(block), first_number
        self._places: dict[ir.Buffer, _Place] = {}
        self.rooms: list[Room] = []
        self._for_routines = ir.routine_arrays(block)  # whose addresses a library may need
        self.temporaries = self._outline.temporaries()
        for buffer in dict.fromkeys([*returned, *self.temporaries]):
            self._place(buffer, buffer in returned)

    def _place(self, buffer: ir.Buffer, is_returned: bool) -> None:
        outline = self._outline
        births = [s for s in outline.writes[buffer] if isinstance(s, ir.Allocate)]
        if not births:  # so nothing gets as far as returning it
            self._places[buffer] = _Place(self._room(buffer, [[]], object(), (), 0, math.inf))
            return
        birth, uses = births[0], [*outline.writes[buffer], *outline.reads[buffer]]
        uses.remove(birth)
        lengths = birth.lengths
        is_plain = len(births) == 1 and all(outline.precedes(birth, use) for use in uses)
        numbers = [known(length) for length in lengths]
        size = math.inf if None in numbers else math.prod(numbers)
        size = math.inf if buffer in self._for_routines or self._is_shared(birth) else size
        if is_plain and not is_returned and size <= LARGEST_PRIVATE_ARRAY:
            private = replace(buffer, space="private", size=max(int(size), 1))
            self._places[buffer] = _Place(private, flattened=lengths)
            return
        layers = tuple(loop for loop in outline.loops[birth] if isinstance(loop, ir.Parallel))
        own: Need = [[(buffer, axis)] for axis in range(len(lengths))]
        # Where several lengths change, as in an FFT, the largest of each would be far too much.
        is_flat = is_plain and not is_returned and sum(not _formula(n) for n in lengths) > 1
        need: Need = [[(loop.id, axis)] for loop in layers for axis in range(len(loop.counts))]
        need += [[dimension for (dimension,) in own]] if is_flat else own
        if is_plain and not layers:
            life = outline.start[birth], max(outline.reach(birth, use) for use in (birth, *uses))
        else:
            outermost = [(*outline.loops[s], s)[0] for s in (birth, *uses)]
            life = (
                min(map(outline.start.__getitem__, outermost)),
                max(map(outline.end.__getitem__, outermost)),
            )
        about = tuple(map(_about, lengths))
        is_packed = is_flat or buffer in self._for_routines
        kind = buffer.type, is_flat, about if is_packed else len(about)
        room = self._room(buffer, need, object() if is_returned or layers else kind, about, *life)
        if layers:
            self.rooms[-1].loop = layers[0]
        self._places[buffer] = _Place(room, layers, lengths if is_flat else None)

    def _is_shared(self, birth: ir.Allocate) -> bool:
        """Whether a parallel loop reads and writes it. Only an argument can be watched for that."""
        outline = self._outline

        def regions(accesses: Sequence[ir.Statement]) -> set[ir.Statement | None]:
            return {
                next((x for x in outline.loops[s] if isinstance(x, ir.Parallel)), None)
                for s in accesses
            }

        both = regions(outline.writes[birth.buffer]) & regions(outline.reads[birth.buffer])
        return bool(birth.lengths) and regions([birth]) == {None} and both - {None} != set()

    def _room(
        self,
        buffer: ir.Buffer,
        need: Need,
        kind: Hashable,
        about: Sequence[Hashable],
        first: int,
        last: float,
    ) -> ir.Buffer:
        for room in self.rooms:
            if room.kind == kind and room.busy_until < first:
                common = [a if a == b else None for a, b in zip(room.lengths, about, strict=True)]
                if common.count(None) <= 1:
                    room.needs.append(need)
                    room.lengths, room.busy_until = common, last
                    return room.buffer
        number = self._first + len(self.rooms)
        argument = ir.Buffer(
            f"temporary {len(self.rooms) + 1}", "argument", buffer.type, number=number
        )
        self.rooms.append(Room(argument, [need], kind, about, last))
        return argument

    def body(self, guessed: Collection[int]) -> ir.Block:
        """The kernel, with checks that the rooms of these numbers are large enough."""
        checked = {self.rooms[number].buffer: number for number in guessed}
        return _Placer(self._places, checked).run(self.block)


def _about(length: ir.Value) -> Hashable:
    """Equal for lengths that differ by a constant, as those of `a` and `a[1:]` do."""
    terms = frozenset((_formula(value) or value, weight) for value, weight in form_of(length).terms)
    return terms or length


def _formula(value: ir.Value) -> Hashable:
    """Equal for values that are made alike from the launch's inputs. None for any others."""
    leaf: Callable[[ir.Value], Hashable] = given
    return worked_out(value, leaf, lambda op, args: (op.name, *args), depth=12)


class _Placer(Rewriter):
    def __init__(self, places: dict[ir.Buffer, _Place], checked: dict[ir.Buffer, int]) -> None:
        super().__init__()
        self.places, self.checked = places, checked

    def buffer(self, old: ir.Buffer) -> ir.Buffer:
        return self.places[old].buffer if old in self.places else old

    def index(self, access: ir.Access) -> Values:
        index = super().index(access)
        if (place := self.places.get(access.buffer)) is None:
            return index
        if place.flattened is not None:
            index = [ravel(self.build, index, self.values(place.flattened))]
        return [*self.values(c for loop in place.layers for c in loop.counters), *index]

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Allocate):
            self._allocate(self.places[s.buffer], self.values(s.lengths))
            return ()
        if isinstance(s, ir.Parallel) and ir.ONE in s.counts:
            # An axis of one iteration, as broadcasting leaves, would mislead the schedule.
            self.mapping |= {
                c: ir.ZERO for c, n in zip(s.counters, s.counts, strict=True) if n is ir.ONE
            }
            s = s.with_axes([axis for axis, n in enumerate(s.counts) if n is not ir.ONE])
            if not s.counts:
                self.bind(s.carried, self.values(s.initial))
                return self.inline(s.body)
        return super().rewrite(s)

    def _allocate(self, place: _Place, lengths: Values) -> None:
        build, buffer = self.build, place.buffer
        if buffer.space == "private":
            build.declare(buffer)
        if buffer not in self.checked:
            return
        shape = self.values(count for loop in place.layers for count in loop.counts)
        shape += lengths if place.flattened is None else [product(build, lengths)]
        extents = (ir.input_("extent", buffer.number, axis) for axis in range(len(shape)))
        fits = build.all(build.op("le", *pair) for pair in zip(shape, extents, strict=True))
        number = self.checked[buffer]

        def error(saved: Sequence[Any]) -> Exception:
            return RoomError(number, [int(length) for length in saved])

        build.check(fits, ir.Fault("a temporary has room", error), shape)
