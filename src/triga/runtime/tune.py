"""`tg.tune`: times a kernel under other schedules, or given choices, and keeps the quickest."""

from __future__ import annotations

import contextlib
import itertools
import json
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from triga.backends import cache
from triga.errors import DeviceError
from triga.runtime.array import Array, array, empty
from triga.runtime.kernel import Launcher, analysed, kernel, parts_of
from triga.runtime.launch.arguments import replace_arrays
from triga.runtime.launch.definition import Definition
from triga.runtime.memory import views
from triga.runtime.memory.section import section_of
from triga.runtime.scope import current
from triga.runtime.submit import wait

if TYPE_CHECKING:
    from triga.compiler import Analysis
    from triga.compiler.signature import Target
    from triga.compiler.specialisation import Specialisation

Choice: TypeAlias = dict[str, Any]

_OPTIONS = "group_size", "max_registers"
_FORMAT = "tuning 2"  # JSON: the number of the best combination, or the decisions of a schedule
_FEWEST_ROUNDS, _MOST_ROUNDS, _SECONDS_EACH = 3, 50, 0.05
_SEARCH_SECONDS = 20.0
_HOPELESS = 3.0  # times the quickest: more than noise explains
_LEAST_GAIN = 0.03  # a schedule that gains less may only have been lucky


class Tuned:
    """Stands in for a kernel: it has options of its own, and defaults for some constants."""

    def __init__(self, original: Definition, choice: Choice) -> None:
        options = dict(original.options)
        options["max_registers"] = choice.get("max_registers", options["max_registers"])
        size = choice.get("group_size", ())
        if not isinstance(size, tuple):  # as a group kernel's may be
            options["group_size"] = size
        self._twin, _, _ = parts_of(kernel(original.function, **options))
        self._names = original.parameters.names
        # The name of a schedule's decision says where it is made, so it is no identifier.
        self._twin.options["choices"] = tuple(c for c in choice.items() if not c[0].isidentifier())
        self._defaults = {name: value for name, value in choice.items() if name in self._names}

    def __call__(
        self, launcher: Launcher, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Launcher, dict[str, Any]]:
        """What to call in place of a launcher, and with which keywords."""
        _, grid, bound = parts_of(launcher)
        given = self._names[: len(bound) + len(args)]
        defaults = {name: value for name, value in self._defaults.items() if name not in given}
        return Launcher(self._twin, grid, bound), {**defaults, **kwargs}


def tune(
    k: Launcher, /, *args: Any, grid: Callable[..., Any] | None = None, **choices: Any
) -> dict[str, Any]:
    """Find the quickest way to run `k(*args)`, and return what was chosen as a dict.

    With no choices, this searches the schedules of the kernel's loops for about 20 seconds at
    most. The dict names the decisions that beat the compiler's own, so it may be empty.

    Otherwise it times every combination of the choices. A choice is a list of values for
    `group_size`, `max_registers` or a parameter annotated `tg.Const`. Other keywords go to the
    kernel. For a group kernel, pass `k[groups, size]`, or a function `grid` that takes the choices
    by name and gives `(groups, size)`.

    The arguments are left as they were. From then on, launches on the current device take the
    winner for whatever they leave out. It is kept on disk, so the same call in a later run times
    nothing. Combinations that are too large for the device are passed over.
    """
    if not isinstance(k, Launcher):
        raise TypeError(f"tg.tune takes a kernel that @tg.kernel has marked, not {k!r}")
    definition, own_grid, _ = parts_of(k)
    lists, keywords = _sort_out(definition, choices)
    if "group_size" in lists and own_grid is not None:
        raise TypeError(
            "the number of groups must follow their size: pass the kernel alone, and such as "
            "`grid=lambda group_size: (-(-n // group_size), group_size)`"
        )
    trials = [
        _Trial(k, dict(zip(lists, values, strict=True)), grid, args, keywords)
        for values in itertools.product(*lists.values())
    ]
    scope = current()
    winner = trials[0]
    if not scope.debug:  # where only the interpreter would be timed
        number, code = next(_fitting(trials, _Trial.code))
        operands = _Operands(k, args, keywords)
        devices = [(node.kind, node.backend.facts.name) for node in scope.nodes]
        choices_to_make = lists or trials[number].open_choices(), [t.grid for t in trials]
        key = _FORMAT, *code, repr((devices, operands.layouts, choices_to_make))
        if lists:
            winner = trials[_remembered(key, lambda: _race(trials, operands))]
        else:
            winner = winner.changed(_remembered(key, lambda: _search(trials[0], operands)))
    definition.tuned[scope.first] = winner.tuned
    return dict(winner.choice)


def _remembered(key: tuple[str, ...], find: Callable[[], Any]) -> Any:
    return json.loads(cache.fetch(key, ".tuning", lambda: json.dumps(find()).encode()).data)


def _sort_out(definition: Definition, given: Choice) -> tuple[dict[str, list[Any]], Choice]:
    """The lists to choose from, and the ordinary keywords."""
    names = definition.parameters.names
    constants = [names[number] for number in definition.constants]
    lists, keywords = {}, {}
    for name, value in given.items():
        if name in constants or name in _OPTIONS:
            lists[name] = list(value) if isinstance(value, list | tuple | range) else [value]
            if not lists[name]:
                raise ValueError(f"there are no values of `{name}` to choose from")
        elif name in names and not isinstance(value, list | range):
            keywords[name] = value
        else:
            tunable = ", ".join(f"`{each}`" for each in (*_OPTIONS, *constants))
            raise TypeError(
                f"`{name}` cannot be tuned, as it is no parameter annotated `tg.Const`. "
                f"This kernel has {tunable}"
            )
    return lists, keywords


class _Trial:
    def __init__(
        self,
        k: Launcher,
        choice: Choice,
        grid: Callable[..., Any] | None,
        args: Sequence[Any],
        keywords: Choice,
    ) -> None:
        k = k if grid is None else k[grid(**choice)]
        definition, self.grid, _ = parts_of(k)
        self.choice, self.tuned = choice, Tuned(definition, choice)
        self._kernel, self._args, self._keywords = k, args, keywords
        self._launcher, self._constants = self.tuned(k, (), {})

    def changed(self, changes: Choice) -> _Trial:
        return _Trial(self._kernel, self.choice | changes, None, self._args, self._keywords)

    def code(self) -> tuple[str, str]:
        """Its source, and its schedule, which also says how that is launched."""
        spec, analysis, target = self._analysed()
        return spec.program(analysis, target).source, spec.explain(analysis, target)

    def open_choices(self) -> Mapping[str, Sequence[Any]]:
        spec, analysis, target = self._analysed()
        return spec.choices(analysis, target)

    def _analysed(self) -> tuple[Specialisation, Analysis, Target]:
        call = analysed(self._launcher, self._args, self._keywords | self._constants)
        return call.compiled.spec, call.analysis, current().first.backend.target

    def seconds(self, operands: _Operands) -> float:
        operands.restore()
        wait()
        start = time.perf_counter()
        self._launcher(*operands.args, **operands.keywords, **self._constants)
        wait()
        return time.perf_counter() - start


class _Operands:
    """Copies of the arguments, which every trial finds on the device as the caller gave them.

    A copy has its axes in the original's order, on which the best schedule depends.
    """

    def __init__(self, k: Launcher, args: Sequence[Any], keywords: Choice) -> None:
        self._pairs: dict[int, tuple[Any, Array]] = {}
        self._originals: list[tuple[Array, Array]] = []
        definition, _, bound = parts_of(k)
        names = definition.parameters.names[len(bound) :]
        named = enumerate(zip(names, args, strict=False), len(bound))
        self.args = [
            value if number in definition.constants else replace_arrays(name, value, self._room_for)
            for number, (name, value) in named
        ]
        self.keywords = {
            n: replace_arrays(n, value, self._room_for) for n, value in keywords.items()
        }
        self.layouts = [(a.shape, section_of(a).view.strides) for _, a in self._pairs.values()]

    def restore(self) -> None:
        self._originals = self._originals or [
            (given if isinstance(given, Array) else array(given), copy)
            for given, copy in self._pairs.values()
        ]
        for original, copy in self._originals:
            copy[...] = original

    def _room_for(self, name: str, given: Any) -> Array:
        return self._pairs.setdefault(id(given), (given, _empty_like(given)))[1]


def _empty_like(given: Any) -> Array:
    from triga.runtime.launch.layouts import view_of

    order = np.argsort([-abs(stride) for stride in view_of(given).strides], kind="stable")
    packed = section_of(empty([given.shape[axis] for axis in order], given.dtype))
    return Array(packed.storage, views.transpose(packed.view, np.argsort(order).tolist()))


def _fitting(
    trials: Sequence[_Trial], attempt: Callable[[_Trial], Any]
) -> Iterator[tuple[int, Any]]:
    """The number and outcome of each trial that the device can hold. There must be one."""
    refusals = []
    for number, trial in enumerate(trials):
        try:
            yield number, attempt(trial)
        except DeviceError as error:
            refusals.append(error)
    if len(refusals) == len(trials):
        raise refusals[0]


def _search(start: _Trial, operands: _Operands) -> Choice:
    """Greedy: try the alternatives to one decision, keep the quickest, and go on to the next.

    A gain may open new decisions, and reopens the earlier ones. Each has had a turn before
    any has a second.
    """
    deadline = time.perf_counter() + _SEARCH_SECONDS
    best, decisions, seen = start, start.open_choices(), {start.code()}
    history: list[str] = []
    settled: set[str] = set()  # since the latest gain

    def rivals(name: str) -> Iterator[_Trial]:
        for value in decisions[name][1:]:
            if time.perf_counter() < deadline:
                with contextlib.suppress(DeviceError):
                    rival = best.changed({name: value})
                    if (code := rival.code()) not in seen:
                        seen.add(code)
                        rival.seconds(operands)  # which compiles it, before the deadline is seen
                        yield rival

    while waiting := [name for name in decisions if name not in settled]:
        history.append(name := min(waiting, key=history.count))
        field = [best, *rivals(name)]
        if len(field) > 1 and (number := _race(field, operands, head_start=_LEAST_GAIN)):
            best, decisions, settled = field[number], field[number].open_choices(), set()
        settled.add(name)
    changes, code = dict(best.choice), best.code()
    for name in best.choice:  # which a later gain may have undone
        others = {other: value for other, value in changes.items() if other != name}
        changes = others if start.changed(others).code() == code else changes
    return changes


def _race(trials: Sequence[_Trial], operands: _Operands, head_start: float = 0.0) -> int:
    """Rounds go through all the trials in turn, so that a passing load favours none.

    The first has a `head_start`, as a part of its time.
    """
    best = {number: math.inf for number, _ in _fitting(trials, lambda t: t.seconds(operands))}
    deadline = time.perf_counter() + _SECONDS_EACH * len(best)
    for done in range(_MOST_ROUNDS):
        if len(best) == 1 or (done >= _FEWEST_ROUNDS and time.perf_counter() > deadline):
            break
        best = {number: min(best[number], trials[number].seconds(operands)) for number in best}
        if done:
            limit = _HOPELESS * min(best.values())
            best = {number: seconds for number, seconds in best.items() if seconds <= limit}
    return min(best, key=lambda number: best[number] * (1 - head_start * (number == 0)))
