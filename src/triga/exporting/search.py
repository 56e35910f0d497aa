"""Decides which command lists an exported kernel gets.

A probe that no list serves gets one, until so many in a row are served that next to no launch of
their kind can be left. Analyses and compilations take time, so there is a budget for them. It is
counted, and not timed, so that an export can be repeated.
"""

from __future__ import annotations

import contextlib
import dataclasses
import warnings
from collections.abc import Hashable, Iterable, Sequence

from triga.compiler.signature import Target, no_routines
from triga.errors import ClipError, CompileError, DeviceError
from triga.exporting.family import Family
from triga.exporting.forms import Form
from triga.exporting.general import GeneralForms
from triga.exporting.interface import Example, Interface, Shapes
from triga.exporting.probes import FORTRAN, C, Probe, Probes
from triga.exporting.translations import Translations, kind_of

# An analysis costs 1 of the budget, and a program much more. A larger kernel than usual gets less.
BUDGET, _LEAST_BUDGET, _USUAL_STATEMENTS = 2400, 40, 40
_BUDGET_FOR_SPEED = 600  # if every schedule gives the same bits
_BUDGET_IF_RARE = 250  # for one kind of launches
_PROGRAM = 10
_SERVED_IN_A_ROW, _FUTILE_IN_A_ROW = 400, 30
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
                    self._probe(family, Probes(spec, example, self._target.has_groups))
                for each in own:
                    self._serve(family, each)
                break
            except ClipError as error:
                clipped |= error.places
        self.forms += family.in_order()
        self.is_exact = self.is_exact or family.is_exact

    def _probe(self, family: Family, probes: Probes) -> None:
        """Each kind of launch leaves a part of the budget to the kinds after it."""
        spent = self._cover(family, probes, probes.likeliest(), _LEAST_BUDGET)
        most = BUDGET if family.may_regroup else _BUDGET_FOR_SPEED
        left = min(BUDGET * _USUAL_STATEMENTS / family.statements, most) - spent
        common, rare = probes.kinds()
        for draw in (*common, *rare):
            allowed = left * 2 / 3 if draw in common else min(left / 2, _BUDGET_IF_RARE)
            left -= self._cover(family, probes, iter(draw, None), allowed)

    def _cover(self, family: Family, probes: Probes, drawn: Iterable[Probe], allowed: float) -> int:
        """Gives what it has spent."""
        spent = served = futile = 0
        for probe in drawn:
            if spent >= allowed or served == _SERVED_IN_A_ROW or futile == _FUTILE_IN_A_ROW:
                break
            served += 1
            if not family.spec.fits(probe.shapes) or family.serving(probe):
                continue
            served, known = 0, len(family.sources)
            futile = 0 if self._try(family, probes, probe) else futile + 1
            spent += 1 + _PROGRAM * (len(family.sources) - known)
        return spent

    def _try(self, family: Family, probes: Probes, probe: Probe) -> bool:
        """Adds its list, unless that would be refused, or serve only the probe's very lengths."""
        try:
            added = family.add(probe)
        except ClipError:
            if not family.forms:  # Otherwise few launches clip, and general forms take those.
                raise
            return False
        except (ValueError, *_REFUSALS) as error:
            self._races += [error] if isinstance(error, ValueError) and not probe.same else []
            return False
        if not (is_useful := any(map(family.serving, probes.nearby(probe)))):
            family.take_back(added)
        return is_useful

    def _serve(self, family: Family, example: Example) -> None:
        """An example gets the code that Python would run, even if that serves no other launch."""
        for order in (FORTRAN, C):
            probe = Probe(*example, (order,) * len(example.shapes), self._target.has_groups)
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
