"""Takes a call's arguments apart: into keys for the caches, its arrays, and its scalars.

`flatten` runs at every launch and judges nothing. Only when its key is new does `describe` walk the
same arguments again, slowly, to tell the compiler about them or to say what is wrong with one.
"""

from __future__ import annotations

import copy
import dataclasses
import enum
import functools
import inspect
import sys
import types
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from triga.language import is_const, replays
from triga.language.messages import Recordlike
from triga.language.subclasses import objection_to
from triga.runtime.array import Array, stand_in
from triga.runtime.borrowing import check_numpy
from triga.runtime.device_view import DeviceView
from triga.runtime.memory.dtypes import SUPPORTED, native
from triga.runtime.memory.section import section_of

if TYPE_CHECKING:
    from triga.compiler import Translated
    from triga.compiler.signature import Argument

_PYTHON_SCALARS: tuple[type, ...] = (bool, int, float, complex)
SCALARS: frozenset[type] = frozenset(
    [*_PYTHON_SCALARS, *(np.dtype(code).type for code in "?bhilqBHILQefdFD")]
)
_PLAIN_CONSTANTS = {types.FunctionType, types.NoneType, np.ufunc, str, type}
_ndarray = np.ndarray


class ConstValue:
    """Wraps the value of a parameter or a field that is annotated `tg.Const`."""

    __slots__ = ("value",)

    def __init__(self, value: object) -> None:
        self.value = value


class Parameters:
    """Puts a call's arguments in the order of the function's parameters."""

    def __init__(self, function: Callable[..., Any], only_named: bool = False) -> None:
        """With `only_named`, no call may put anything into a `**parameter`."""
        self._name = function.__name__
        declared = inspect.signature(function).parameters.values()
        kept = [p for p in declared if not (only_named and p.kind is p.VAR_KEYWORD)]
        self._signature = inspect.Signature(kept)
        self.all = list(self._signature.parameters.values())
        self.names = [parameter.name for parameter in self.all]
        self._keywords = [p.name for p in self.all if p.kind is p.KEYWORD_ONLY]
        self._defaults = {p.name: p.default for p in self.all if p.default is not p.empty}
        self._is_ordinary = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in self.all)
        is_positional = all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in self.all)
        self.count = len(self.all) if is_positional else -1  # of a call that is in order already
        self._ends_open = bool(self.all) and self.all[-1].kind is inspect.Parameter.VAR_POSITIONAL

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """One value for each parameter, with a `*parameter` spread out in its place."""
        if self._ends_open and not kwargs and len(args) >= len(self.names) - 1:
            return args
        if self._is_ordinary and len(args) <= len(self.names):
            rest, given = self.names[len(args) :], self._defaults | kwargs
            if all(name in rest for name in kwargs) and all(name in given for name in rest):
                return *args, *[given[name] for name in rest]
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}(): {error}") from None
        bound.apply_defaults()
        return *bound.args, *bound.kwargs.values()

    def call(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        """The reverse of `bind`."""
        if not self._keywords:
            return function(*values)
        split = len(values) - len(self._keywords)
        return function(*values[:split], **dict(zip(self._keywords, values[split:], strict=True)))


def flatten(
    values: Iterable[Any], key: list[Any], sizes: list[Any], arrays: list[Any], scalars: list[Any]
) -> None:
    """`key` tells a case from others, and `sizes` a plan."""
    for value in values:
        kind = type(value)
        if kind is Array:
            section = section_of(value)
            key.append(section.kind)
            sizes.append(section.shape)
            arrays.append(value)
        elif kind is _ndarray:
            key.append((value.dtype, value.ndim, value.flags.num))
            sizes += value.shape, value.strides
            arrays.append(value)
        elif kind in SCALARS:
            key.append(kind)
            scalars.append(value)
        elif kind is ConstValue:
            key.append((ConstValue, constant_key(value.value)))
        elif kind in _PLAIN_CONSTANTS:
            key.append((ConstValue, (kind, value)))
        elif (items := _items(value)) is not None:
            key.append((kind, len(items)))
            flatten(items, key, sizes, arrays, scalars)
        elif isinstance(value, Recordlike):
            flatten((value.as_record(),), key, sizes, arrays, scalars)
        elif isinstance(value, replays.Replayable):
            key.append(kind)
            scalars.append(value)
        elif kind is DeviceView:
            key.append((kind, value.dtype, len(value.shape)))
            sizes.append(value.shape)
            arrays.append(value)
        elif (plain := _plain(value)) is not value:
            flatten((plain,), key, sizes, arrays, scalars)
        else:
            key.append((ConstValue, constant_key(value)) if _is_constant(value) else kind)


def complete_arrays(spec: Translated, arrays: list[Any]) -> None:
    """Add the arrays that the kernel reads from globals, and check what it takes for granted."""
    for number in spec.contiguous:
        if not _is_contiguous(arrays[number]):
            raise ValueError(
                f"{spec.name} reshapes `{spec.array_names[number]}` and writes to it, so that must"
                " be contiguous in C's order. Pass its `np.ascontiguousarray`, or use `.flat`"
            )
    for number in spec.written if spec.tables else ():
        is_numpy = type(arrays[number]) is np.ndarray
        if is_numpy and any(np.may_share_memory(arrays[number], t) for t in spec.tables):
            raise ValueError(
                f"{spec.name} writes to `{spec.array_names[number]}`, and reads the same memory"
                " as a global array, which is compiled in and would miss the writes: pass that"
                " array as an argument too"
            )
    flatten(spec.outer_arrays, [], [], arrays, [])


def _is_contiguous(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return array.flags.c_contiguous
    return bool((section_of(array).view if type(array) is Array else array.memory).is_packed)


def describe(name: str, value: Any, arrays: Iterable[Any]) -> Argument:
    """What the compiler needs to know of one argument. `arrays` iterates over `flatten`'s."""
    from triga.compiler import signature

    if isinstance(value, ConstValue):
        if not _is_hashable(constant_key(value.value)):
            raise TypeError(
                f"argument `{name}` is a tg.Const, and a {type(value.value).__name__} can change "
                "after it is compiled in: pass a number, a tuple or another immutable value"
            )
        return signature.ConstantArgument(value.value)
    if isinstance(value, Recordlike):
        value = value.as_record()
    if isinstance(value, replays.Replayable):
        value = replays.Recording(0)
    if (items := _items(value)) is not None:
        labelled = zip(_labels(name, value), items, strict=True)
        parts = tuple(describe(label, item, arrays) for label, item in labelled)
        return signature.RecordArgument(type(value), parts)
    check(name, value)
    if _is_array(value):
        array = next(iter(arrays))
        return signature.ArrayArgument(native(array.dtype, f"argument `{name}`"), len(array.shape))
    if isinstance(value, np.generic) and type(value) in SCALARS:
        return signature.ScalarArgument(native(value.dtype).type)
    if isinstance(value, _PYTHON_SCALARS):
        return signature.ScalarArgument(type(_plain(value)))
    return signature.ConstantArgument(value)


def describe_array(array: Any) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """The type and shape of an array that a kernel finds outside itself."""
    plain = _plain(array)
    return native(plain.dtype, "This array"), plain.shape


def identify(argument: Argument) -> Hashable:
    """Equal for two arguments exactly when one compiled kernel serves both."""
    from triga.compiler import signature

    if isinstance(argument, signature.ConstantArgument):
        return ConstValue, constant_key(argument.value)
    if isinstance(argument, signature.RecordArgument):
        return argument.kind, *map(identify, argument.items)
    return argument


def replace_arrays(name: str, value: Any, replace: Callable[[str, Any], Any]) -> Any:
    """Check an argument, and rebuild it with `replace(name, array)` for each array in it."""
    if isinstance(value, ConstValue):
        return value.value
    if isinstance(value, Recordlike):
        return value.as_record()
    if (items := _items(value)) is None:
        check(name, value)
        return replace(name, _plain(value)) if _is_array(value) else value
    labelled = zip(_labels(name, value), items, strict=True)
    parts = [replace_arrays(label, item, replace) for label, item in labelled]
    if isinstance(value, tuple):
        return tuple.__new__(type(value), parts)
    result = copy.copy(value)
    for field, part in zip(dataclasses.fields(value), parts, strict=True):
        object.__setattr__(result, field.name, part)
    return result


def check(name: str, value: Any) -> None:
    """Refuse what a kernel cannot take."""
    what = f"argument `{name}`"
    if why := objection_to(value):
        raise TypeError(f"{what} is {why}")
    if isinstance(value, np.ndarray):
        check_numpy(what, value)
    elif isinstance(value, np.generic) and type(value) not in SCALARS and not _is_constant(value):
        raise TypeError(f"{what} has dtype {value.dtype}; Triga supports {SUPPORTED}")
    elif isinstance(value, replays.Replayable):
        raise TypeError(f"{what} is a recording, which only a compiled kernel can replay")
    elif isinstance(value, list | range):
        raise TypeError(f"{what} is a {type(value).__name__}: pass `np.array({name})`, or a tuple")
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        raise TypeError(f"{what} is a dataclass that can change: declare it with `frozen=True`")
    elif not (_is_array(value) or _is_constant(value) or isinstance(value, tuple(SCALARS))):
        raise TypeError(
            f"{what} is a {type(value).__name__}, which a kernel cannot take: pass arrays, "
            "numbers, functions, or tuples and frozen dataclasses of them"
            + ". For a kernel in an ordinary class, use `@staticmethod`"
            * (name == "self")
        )


def constant_key(value: Any) -> Any:
    """Tells apart what Python's `==` does not, such as 1 and 1.0, or 0.0 and -0.0."""
    kind = type(value)
    if kind is int or kind is bool or kind is str:
        return kind, value
    if isinstance(value, np.ndarray | np.generic):
        return kind, value.dtype, value.shape, value.tobytes()
    if isinstance(value, float | complex):
        return kind, repr(value)
    if _is_array(value):  # which is read at each launch, and lives as long as its kernel
        return kind, id(value)
    if (items := _items(value)) is not None:
        return kind, *[
            constant_key(item.value if type(item) is ConstValue else item) for item in items
        ]
    return kind, value


def _is_hashable(value: object) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _is_array(value: Any) -> bool:
    return hasattr(type(value), "__dlpack__") and not isinstance(value, np.generic)


def _is_constant(value: Any) -> bool:
    kinds = (str, np.dtype, enum.Enum, types.ModuleType, types.NoneType)
    return (isinstance(value, kinds) or callable(value)) and _is_hashable(value)


@functools.lru_cache(maxsize=256)
def _is_foreign(kind: type) -> bool:
    ours = np.ndarray | np.generic | Array | DeviceView
    return hasattr(kind, "__dlpack__") and not issubclass(kind, ours)


def _plain(value: Any) -> Any:
    """A subclass's instance as its base class, and another library's array as one of ours."""
    if _is_foreign(value.__class__):
        return stand_in(value)
    if objection_to(value):
        return value  # for `check` to refuse
    if isinstance(value, np.ndarray):
        return np.asarray(value)
    if isinstance(value, np.generic):
        return value
    return next((kind(value) for kind in _PYTHON_SCALARS if isinstance(value, kind)), value)


class _Fields(NamedTuple):
    names: tuple[str, ...]
    constant: frozenset[str]


@functools.lru_cache(maxsize=1024)
def _fields(kind: Any) -> _Fields | None:
    if issubclass(kind, tuple):
        names = getattr(kind, "_fields", ())
    elif dataclasses.is_dataclass(kind) and kind.__dataclass_params__.frozen:  # type: ignore[union-attr]
        names = tuple(field.name for field in dataclasses.fields(kind))
    else:
        return None
    constant = set()
    for base in kind.__mro__:
        namespace = getattr(sys.modules.get(base.__module__), "__dict__", None)
        for name, annotation in inspect.get_annotations(base).items():
            if is_const(getattr(annotation, "__forward_arg__", annotation), namespace):
                constant.add(name)
    return _Fields(names, frozenset(constant))


def _items(value: Any) -> Sequence[Any] | None:
    """The items of a record, or None for anything else."""
    fields = _fields(value.__class__)
    if fields is None:
        return None
    if isinstance(value, tuple) and not fields.constant:
        return value
    return [
        ConstValue(getattr(value, name)) if name in fields.constant else getattr(value, name)
        for name in fields.names
    ]


def _labels(name: str, record: Any) -> list[str]:
    fields = _fields(record.__class__)
    if fields and (fields.names or not isinstance(record, tuple)):
        return [f"{name}.{field}" for field in fields.names]
    return [f"{name}[{index}]" for index in range(len(record))]
