"""Decides which command lists an exported kernel gets. Each program costs a compilation, so the
probes stop once there are enough. That is counted, and not timed, so an export can be repeated."""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Hashable, Sequence

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.operations import CALL, OPERATIONS
from triga.compiler.signature import Target, no_routines
from triga.errors import ClipError, CompileError, DeviceError
from triga.exporting.family import Family
from triga.exporting.forms import Form
from triga.exporting.general import GeneralForms
from triga.exporting.interface import Example, Interface, Shapes
from triga.exporting.probes import FORTRAN, C, Probe, Probes
from triga.exporting.translations import Translations, kind_of

# For each translation of up to so many statements. A larger one gets fewer, down to a part of them.
MOST_PROGRAMS, MOST_ANALYSES, _USUAL_STATEMENTS, _LEAST_EFFORT = 24, 320, 400, 0.12
_EFFORT_FOR_SPEED = 0.4  # if every schedule gives the same bits
_EFFORT_ON_A_GPU = 1.5  # which has more schedules
_EXTRA_IF_ODD = 0.5  # of a program, as the code for tiny arrays is soon compiled
_FUTILE_ANALYSIS = 4  # What one counts for, if its list serves one size or needs one program more.
_REFUSALS = CompileError, DeviceError


class Search:
    """`forms` are in the order in which a call tries them."""

    def __init__(self, interface: Interface, target: Target, quick: bool) -> None:
        self._interface, self._target = interface, target
        self._groups, self._translations = (
            interface.grid and interface.grid[0],
            Translations(interface),
        )
        self._races: list[ValueError] = []
        self.forms: list[Form] = []
        self.is_exact: Sequence[bool] = ()

        translate, examples = self._translations.of, interface.examples
        families: dict[object, tuple[Shapes, Example, bool]] = {}
        widest: dict[object, tuple[Shapes, Example]] = {}
        for example in examples:
            widened = self._translations.widened(example.shapes)
            widest.setdefault(kind_of(translate(widened[-1])), (widened[-1], example))
            for shapes in widened:  # The first, if there are others, is only for the example.
                is_open = shapes is not widened[0] or shapes is widened[-1]
                families.setdefault(kind_of(translate(shapes)), (shapes, example, is_open))
        for kind, (shapes, example, is_open) in sorted(families.items(), key=lambda f: -len(f[0])):  # type: ignore[arg-type]
            own = [each for each in examples if kind_of(translate(each.shapes)) == kind]
            self._explore(shapes, example, own, is_open and not quick)
        if self._races and not self.forms:
            raise self._races[0]
        for shapes, example in widest.values():
            self._add_general(shapes, example)

    def _explore(
        self, shapes: Shapes, example: Example, own: Sequence[Example], is_open: bool
    ) -> None:
        clipped = frozenset[Hashable]()
        while True:
            spec = self._translations.of(shapes, clipped)
            family = Family(spec, example, self._target, self._groups)
            try:
                if is_open:
                    self._probe(family, Probes(spec, example))
                for each in own:
                    self._serve(family, each)
                break
            except ClipError as error:
                clipped |= error.places
        self.forms += family.in_order()
        self.is_exact = self.is_exact or family.is_exact

    def _probe(self, family: Family, probes: Probes) -> None:
        effort = _effort(family.spec.translation.body)
        effort *= _EFFORT_ON_A_GPU if self._target.has_groups else 1
        left, sources, spare = MOST_ANALYSES * effort, set[str](), 0.0
        for probe in probes.all(self._target.has_groups):
            if left <= 0:
                return
            if not family.spec.fits(probe.shapes) or family.serving(probe):
                continue
            left -= 1
            try:
                added = family.add(probe)
            except ClipError:
                if not family.forms:  # Otherwise few launches clip, and general forms take those.
                    raise
                continue
            except (ValueError, *_REFUSALS) as error:
                self._races += [error] if isinstance(error, ValueError) and not probe.same else []
                continue
            new = added.sources - sources
            is_affordable = not new or len(sources) < MOST_PROGRAMS * effort + spare
            if is_affordable and any(map(family.serving, probes.nearby(probe))):
                sources |= added.sources
                spare += _EXTRA_IF_ODD * len(new) * probe.is_odd
            else:
                family.take_back(added)
                left -= _FUTILE_ANALYSIS

    def _serve(self, family: Family, example: Example) -> None:
        """An example gets the code that Python would run, even if that serves no other launch."""
        for order in (FORTRAN, C):
            probe = Probe(*example, (order,) * len(example.shapes))
            try:
                known, added = family.serving(probe), family.add(probe._replace(is_example=True))
            except ValueError as race:
                self._races.append(race)
                continue
            if known and known.program and known.program.source in added.sources:
                family.take_back(added)

    def _add_general(self, shapes: Shapes, example: Example) -> None:
        portable = dataclasses.replace(self._target, has_routine=no_routines)
        general = GeneralForms(self._translations.clipping(shapes), example, portable, self._groups)
        try:
            self.forms += general.apart([[order] * len(shapes) for order in (FORTRAN, C)])
        except _REFUSALS as refusal:
            if not self.forms:
                raise
            warnings.warn(
                f"the exported `{self._interface.name}` will return an error for some sizes and"
                f" layouts, as no one code serves them all:\n{refusal}",
                stacklevel=5,
            )
        with contextlib.suppress(*_REFUSALS):  # A call then gets an error, as it may in Python.
            self.forms += general.overlapping()


def _effort(body: ir.Block) -> float:
    """A schedule decides how floats are summed, and whether the maths library takes vectors."""
    carried = (value.type for loop in ir.find(body, ir.Loop, ir.Parallel) for value in loop.carried)
    loaded = {load.buffer for load in ir.find(body, ir.Load) if load.buffer.space == "argument"}
    updated = (s.buffer.type for s in ir.find(body, ir.Store) if s.buffer in loaded)
    called = (op.type for op in ir.find(body, ir.Op) if OPERATIONS[op.name].cost >= CALL)
    has_choice = any(type.kind in "fc" for type in (*carried, *updated, *called))
    affordable = _USUAL_STATEMENTS / (1 + sum(1 for _ in ir.walk(body)))
    return max(min(affordable, 1 if has_choice else _EFFORT_FOR_SPEED), _LEAST_EFFORT)
