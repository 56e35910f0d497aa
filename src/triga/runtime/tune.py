"""`tg.tune`: times a kernel under each combination of some choices, and keeps the quickest."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from triga.backends import cache
from triga.errors import DeviceError
from triga.runtime.array import Array, array, empty
from triga.runtime.kernel import Launcher, kernel, parts_of
from triga.runtime.launch.arguments import replace_arrays
from triga.runtime.launch.definition import Definition
from triga.runtime.scope import current
from triga.runtime.submit import wait

Choice: TypeAlias = dict[str, Any]

_OPTIONS = "group_size", "max_registers"
_FORMAT = "tuning 1"
_FEWEST_ROUNDS, _MOST_ROUNDS, _SECONDS_EACH = 3, 50, 0.05


class Tuned:
    """Stands in for a kernel: it has a group size of its own, and defaults for some constants."""

    def __init__(self, original: Definition, choice: Choice) -> None:
        options = dict(original.options)
        options["max_registers"] = choice.get("max_registers", options["max_registers"])
        size = choice.get("group_size", ())
        if not isinstance(size, tuple):  # as a group kernel's may be
            options["group_size"] = size
        self._twin, _, _ = parts_of(kernel(original.function, **options))
        self._names = original.parameters.names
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
    """Time `k(*args)` under every combination of choices, and return the quickest as a dict.

    A choice is a list of values for `group_size`, `max_registers` or a parameter annotated
    `tg.Const`. Other keywords go to the kernel. For a group kernel, pass `k[groups, size]`, or a
    function `grid` that takes the choices by name and gives `(groups, size)`.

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
        source = next(_fitting(trials, _Trial.source))[1]
        operands = _Operands(k, args, keywords)
        devices = [(node.kind, node.backend.facts.name) for node in scope.nodes]
        key = _FORMAT, source, repr((devices, operands.shapes, lists, [t.grid for t in trials]))
        entry = cache.fetch(key, ".tuning", lambda: b"%d" % _race(trials, operands))
        winner = trials[int(entry.data)]
    definition.tuned[scope.first] = winner.tuned
    return dict(winner.choice)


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
        self._args, self._keywords = args, keywords
        self._launcher, self._constants = self.tuned(k, (), {})

    def source(self) -> str:
        spec = current().first.backend.spec
        return self._launcher.source(spec, *self._args, **self._keywords, **self._constants)

    def seconds(self, operands: _Operands) -> float:
        operands.restore()
        wait()
        start = time.perf_counter()
        self._launcher(*operands.args, **operands.keywords, **self._constants)
        wait()
        return time.perf_counter() - start


class _Operands:
    """Copies of the arguments, which every trial finds on the device as the caller gave them."""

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
        self.shapes = [copy.shape for _, copy in self._pairs.values()]

    def restore(self) -> None:
        self._originals = self._originals or [
            (given if isinstance(given, Array) else array(given), copy)
            for given, copy in self._pairs.values()
        ]
        for original, copy in self._originals:
            copy[...] = original

    def _room_for(self, name: str, given: Any) -> Array:
        return self._pairs.setdefault(id(given), (given, empty(given.shape, given.dtype)))[1]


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


def _race(trials: Sequence[_Trial], operands: _Operands) -> int:
    """Rounds go through all the trials in turn, so that a passing load favours none."""
    best = {number: math.inf for number, _ in _fitting(trials, lambda t: t.seconds(operands))}
    deadline = time.perf_counter() + _SECONDS_EACH * len(best)
    for done in range(_MOST_ROUNDS if len(best) > 1 else 0):
        if done >= _FEWEST_ROUNDS and time.perf_counter() > deadline:
            break
        best = {number: min(best[number], trials[number].seconds(operands)) for number in best}
    return min(best, key=best.__getitem__)
