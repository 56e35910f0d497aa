"""Prints a library's Fortran module.

It is plain Fortran 2008, and finds an array's strides from the addresses of its elements. So the
library needs nothing of any one compiler's descriptors, and no section is copied.
"""

from __future__ import annotations

import itertools
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from triga.compiler.ir.types import Type
from triga.exporting.functions import Argument, Function, type_code
from triga.exporting.header import filled
from triga.exporting.interface import MOST_AXES

_CODES = """BOOL INT8 INT16 INT32 INT64 UINT8 UINT16 UINT32 UINT64 FLOAT32 FLOAT64 COMPLEX64
    COMPLEX128 LOGICAL"""
_ON_ARRAYS = "enter", "exit", "update_host", "update_device"
_MOST_MIXED_INTS = 4  # Beyond so many, a call's integers are all of one kind.
_LEAST_RANKS = 4  # that can be entered, as a kernel may take a section of a larger array


class Kind(NamedTuple):
    """A type in Fortran. It has no unsigned integers, so the signed stand for those too."""

    declared: str
    size: int
    code: int  # as `array.h` has it

    @property
    def name(self) -> str:
        return f"{self.declared.partition('(')[0]}{self.size}"


def _code(name: str) -> int:
    return _CODES.split().index(name.removeprefix("TRIGA_")) + 1


_LOGICAL, _INT32 = (
    Kind("logical", 4, _code("LOGICAL")),
    Kind("integer(c_int32_t)", 4, _code("INT32")),
)


def _kind(type: Type) -> Kind:
    real = "c_float" if type.char in "fF" else "c_double"
    spellings = {"b": "logical(c_bool)", "f": f"real({real})", "c": f"complex({real}_complex)"}
    declared = spellings.get(type.kind, f"integer(c_int{8 * type.itemsize}_t)")
    return Kind(declared, type.itemsize, _code(type_code(type)))


def text(library: str, functions: Sequence[Function], device: str) -> str:
    interfaces, procedures = [], []
    arrays: dict[str, Kind] = {}
    for number, function in enumerate(functions):
        choices = list(_choices(function))
        names = (
            [f"triga_{number}_{n}" for n in range(len(choices))] if choices[1:] else [function.name]
        )
        interfaces += _binding(function, number) + _generic(function.name, names) * bool(
            choices[1:]
        )
        for name, kinds in zip(names, choices, strict=True):
            procedures += _wrapper(name, number, function, kinds)
            arrays |= {
                k.name: k
                for k, a in zip(kinds, function.arguments, strict=True)
                if a.ndim is not None
            }
    most = max((each.ndim or 0 for function in functions for each in function.arguments), default=0)
    ranks = range(min(max(most + 1, _LEAST_RANKS), MOST_AXES) + 1)
    pairs = list(itertools.product(arrays.values() or [_INT32], ranks))
    procedures += [line for pair in pairs for line in _describer(*pair)]
    for service in _ON_ARRAYS:
        names = [f"triga_{service}_{kind.name}_{rank}" for kind, rank in pairs]
        interfaces += _generic(f"{library}_{service}", names)
        procedures += [
            line
            for name, pair in zip(names, pairs, strict=True)
            for line in _service(name, service, *pair)
        ]
    module = filled(
        "module.f90",
        library=library,
        device=device,
        public="\n".join(f"  public :: {function.name}" for function in functions),
        interfaces="\n".join(interfaces),
        procedures="\n".join(procedures),
    )
    return "".join(map(_continued, module.splitlines()))


def _continued(line: str) -> str:
    if line.lstrip().startswith("!") or len(line) <= 100:
        return f"{line}\n"
    indent = " " * (len(line) - len(line.lstrip()) + 4)
    return (
        " &\n".join(textwrap.wrap(line, 98, subsequent_indent=indent, break_long_words=False))
        + "\n"
    )


def _choices(function: Function) -> Iterator[list[Kind]]:
    """The kinds of its arguments, for each procedure behind its name.

    A Python int may be of 32 or 64 bits, and arrays of bools of either kind of `logical`.
    """
    arguments = function.arguments
    ints = [n for n, each in enumerate(arguments) if each.is_python_int]
    narrow = [[], ints]
    if len(ints) <= _MOST_MIXED_INTS:
        narrow = [
            list(c) for count in range(len(ints) + 1) for c in itertools.combinations(ints, count)
        ]
    has_masks = any(each.type.kind == "b" and each.ndim is not None for each in arguments)
    for chosen, is_wide in itertools.product(narrow, [True, False][: 1 + has_masks]):
        yield [
            _INT32
            if n in chosen
            else _LOGICAL
            if each.type.kind == "b" and (is_wide or each.ndim is None)
            else _kind(each.type)
            for n, each in enumerate(arguments)
        ]


def _generic(name: str, procedures: Sequence[str]) -> list[str]:
    return [
        f"  interface {name}",
        *(f"    module procedure {each}" for each in procedures),
        "  end interface",
    ]


def _binding(function: Function, number: int) -> list[str]:
    names = [f"a{n}" for n in range(len(function.arguments))]
    lines = [
        f'function triga_{number}({", ".join(names)}) bind(C, name="{function.name}")',
        "  import",
    ]
    for name, each in zip(names, function.arguments, strict=True):
        declared = _kind(each.type).declared if each.ndim is None else "type(triga_array)"
        lines.append(f"  {declared}{'' if each.is_result else ', value'} :: {name}")
    lines += [f"  integer(c_int) :: triga_{number}", "end function"]
    return ["  interface", *(f"    {line}" for line in lines), "  end interface"]


def _axes(rank: int | None) -> str:
    return f"({', '.join(':' * rank)})" if rank else ""


def _wrapper(name: str, number: int, function: Function, kinds: Sequence[Kind]) -> list[str]:
    declarations, own, before, passed, after = [], ["integer(c_int) :: triga_status"], [], [], []
    for place, (each, kind) in enumerate(zip(function.arguments, kinds, strict=True)):
        declarations.append(
            f"{kind.declared}, {_attributes(each)} :: {each.name}{_axes(each.ndim)}"
        )
        if each.is_result and each.ndim and not each.is_sized_by_data:
            declarations.append(f"! {each.name} must have the result's shape already.")
        local, plain = f"triga_a{place}", _kind(each.type)
        passed.append(local)
        own.append(f"{plain.declared if each.ndim is None else 'type(triga_array)'} :: {local}")
        if each.ndim is None and each.is_result:
            after.append(f"if (triga_status == 0) {each.name} = {local}")
        elif each.ndim is None:
            before.append(f"{local} = {each.name}")
        elif not each.is_sized_by_data:
            before.append(f"call triga_{kind.name}_{each.ndim}({each.name}, {kind.code}, {local})")
        else:
            own.append(f"{plain.declared}, pointer :: {local}_data{_axes(each.ndim)}")
            before.append(f"{local} = triga_array(c_null_ptr, c_null_ptr, 0, 0, 0, 1)")
            after += [
                f"if (c_associated({local}%data)) then",
                f"  call c_f_pointer({local}%data, {local}_data, {local}%shape(1:{each.ndim}))",
                f"  {each.name} = {local}_data",
                f"  call triga_free({local}%data)",
                "end if",
            ]
    names = ", ".join([*(each.name for each in function.arguments), "stat"])
    call = f"triga_status = triga_{number}({', '.join(passed)})"
    body = [*declarations, "integer, intent(out), optional :: stat", *own, *before, call, *after]
    return _procedure(f"{name}({names})", [*body, "call triga_finish(triga_status, stat)"])


def _attributes(argument: Argument) -> str:
    if argument.ndim is None:
        return "intent(out)" if argument.is_result else "intent(in)"
    if argument.is_sized_by_data:
        return "allocatable, intent(inout)"
    return f"target, intent({'inout' if argument.is_written else 'in'})"


def _procedure(heading: str, body: Sequence[str]) -> list[str]:
    """It is recursive so that no compiler makes its variables static, which threads would share."""
    return [
        "",
        f"  recursive subroutine {heading}",
        *(f"    {line}" for line in body),
        "  end subroutine",
    ]


def _describer(kind: Kind, rank: int) -> list[str]:
    def element(second: int) -> str:
        index = ", ".join("2" if axis == second else "1" for axis in range(1, rank + 1))
        return f"c_loc(a({index}))" if rank else "c_loc(a)"

    body = [
        f"{kind.declared}, target, intent(in) :: a{_axes(rank)}",
        "integer, intent(in) :: code",
        "type(triga_array), intent(out) :: d",
        "d%data = c_null_ptr; d%buffer = c_null_ptr",
        f"d%type = code; d%ndim = {rank}; d%strides(1:{rank}) = {kind.size}",
        *[f"d%shape(1:{rank}) = shape(a, c_int64_t)", f"if (any(d%shape(1:{rank}) == 0)) return"]
        * bool(rank),
        f"d%data = {element(0)}",
        *(
            f"if (d%shape({n}) > 1) d%strides({n}) = triga_gap(d%data, {element(n)})"
            for n in range(1, rank + 1)
        ),
    ]
    return _procedure(f"triga_{kind.name}_{rank}(a, code, d)", body)


def _service(name: str, service: str, kind: Kind, rank: int) -> list[str]:
    intent = "inout" if service == "update_host" else "in" if service != "exit" else ""
    body = [
        f"{kind.declared}, target{f', intent({intent})' * bool(intent)} :: array{_axes(rank)}",
        "integer, intent(out), optional :: stat",
        "type(triga_array) :: d",
        f"call triga_{kind.name}_{rank}(array, {kind.code}, d)",
        f"call triga_finish(triga_{service}(d), stat)",
    ]
    return _procedure(f"{name}(array, stat)", body)
