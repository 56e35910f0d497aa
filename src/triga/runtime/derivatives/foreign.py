"""What the operations of JAX and PyTorch share: a call with that library's arrays taken out."""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterator, Sequence
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from triga.language import derivatives as words
from triga.language.derivatives import mapped
from triga.runtime.array import Array
from triga.runtime.derivatives.kernels import Function, Size, kept, leading, parameters_of
from triga.runtime.scope import parse_size


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found


def is_numeric(leaf: Any) -> bool:
    return isinstance(leaf, Array | np.ndarray | np.number | np.bool_ | int | float | complex)


class _Hole:
    pass


def hollowed(value: Any, is_array: Callable[[Any], bool]) -> tuple[Any, list[Any]]:
    """The value with holes for these leaves, and the leaves."""
    shell = mapped(lambda leaf: _Hole if is_array(leaf) else leaf, value)
    return shell, [leaf for leaf in leaves(value) if is_array(leaf)]


def filled(shell: Any, arrays: Sequence[Any]) -> Any:
    rest: Iterator[Any] = iter(arrays)
    return mapped(lambda leaf: next(rest) if leaf is _Hole else leaf, shell)


def by_position(f: Function, args: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
    bound = inspect.Signature(parameters_of(f, len(args))).bind(*args, **keywords)
    if named := [
        name
        for name in keywords
        if bound.signature.parameters[name].kind == inspect.Parameter.KEYWORD_ONLY
    ]:
        raise TypeError(f"`{named[0]}` is keyword-only: fix it with functools.partial")
    bound.apply_defaults()
    return bound.args


class Call(NamedTuple):
    """`shell` is the arguments, with a hole for each of the library's arrays."""

    f: Function
    shell: tuple[Any, ...]
    memory: int | None

    @property
    def kernel(self) -> Any:
        """It takes None and then the arguments, and leaves those as they were."""
        return leading(words.value_of, self.f, len(self.shell))

    def for_later(self) -> Call:
        """With its own copies of the arrays that are not the library's, which may be refilled."""
        return self._replace(shell=kept(self.f, self.shell))

    def reversed(self, wanted: Sequence[bool]) -> tuple[Function, Callable[[Any], list[Any]]]:
        """A function of the cotangent and the arguments, which can be differentiated again; and how
        to get from its result to a cotangent or None for each hole."""
        holes = itertools.count()
        numbered = [
            [next(holes) if x is _Hole else None for x in leaves(arg)] for arg in self.shell
        ]
        positions = tuple(
            n for n, own in enumerate(numbered) if any(k is not None and wanted[k] for k in own)
        )

        def spread(bars: Any) -> list[Any]:
            pairs = zip((k for n in positions for k in numbered[n]), leaves(bars), strict=True)
            found = dict(pairs)
            return [found[k] if is_wanted else None for k, is_wanted in enumerate(wanted)]

        return leading(words.vjp_of, self.f, len(self.shell), positions, self.memory), spread


def _operation(library: str, f: Function, memory: Size) -> Function:
    call, limit = import_module(f"{__package__}.{library}").call, parse_size(memory)
    parameters_of(f)  # which refuses what has no derivative

    def operation(*args: Any, **keywords: Any) -> Any:
        return call(f, by_position(f, args, keywords), limit)

    return functools.update_wrapper(operation, f, updated=())


def as_jax(f: Function, *, memory: Size = None) -> Function:
    """Wrap `f` as a function of JAX's arrays, for `jax.grad`, `jax.jit` and `jax.vmap`.

    `f` is a kernel, or a plain function that could be one. `memory` is as in `tg.grad`.
    """
    return _operation("xla", f, memory)


def as_torch(f: Function, *, memory: Size = None) -> Function:
    """Wrap `f` as a function of PyTorch's tensors, which autograd can differentiate.

    `f` is a kernel, or a plain function that could be one. `memory` is as in `tg.grad`.
    """
    return _operation("pytorch", f, memory)
