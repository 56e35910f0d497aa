"""A kernel as a function of the library: its forms, and the parameters that callers see."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from triga import language
from triga.compiler.frontend.outputs import Output
from triga.compiler.ir.types import F16, U16, Type
from triga.compiler.signature import Target, no_routines
from triga.exporting import names
from triga.exporting.forms import Form
from triga.exporting.general import GeneralForms
from triga.exporting.interface import Interface
from triga.exporting.probes import FORTRAN, C

_KINDS = {"b": "BOOL", "i": "INT", "u": "UINT", "f": "FLOAT", "c": "COMPLEX"}


def type_code(type: Type) -> str:
    """As `array.h` names it. A library's own float16 arrays need only their size."""
    type = U16 if type == F16 else type
    return f"TRIGA_{_KINDS[type.kind]}{8 * type.itemsize if type.kind != 'b' else ''}"


class Argument(NamedTuple):
    name: str
    type: Type
    ndim: int | None  # for a number
    is_written: bool = False
    is_result: bool = False
    is_python_int: bool = False
    is_sized_by_data: bool = False  # so that the library must allocate it


class Function:
    def __init__(
        self, library: str, interface: Interface, forms: Sequence[Form], is_exact: Sequence[bool]
    ) -> None:
        """`is_exact` says of each returned array whether the arguments' shapes decide its own."""
        self.interface, self.forms = interface, forms
        self.name = f"{library}_{interface.name}"
        self.outputs: tuple[Output, ...] = interface.first.translation.outputs
        self.written = frozenset().union(*(form.spec.written for form in self.forms))
        self.given = [each for each in interface.parameters if each.default is None]
        labels = [*(each.label for each in self.given), *(each.name for each in self.outputs)]
        mended = iter(names.mended(labels, [library, self.name]))
        self.arguments = [
            Argument(
                next(mended), type, ndim, ndim is not None and number in self.written, False, is_int
            )
            for _, type, number, ndim, is_int, _ in self.given
        ]
        for _, type, _, ndim, room in self.outputs:
            is_free = bool(ndim) and not (is_exact and is_exact[room])
            self.arguments.append(
                Argument(next(mended), type, ndim or None, True, True, False, is_free)
            )
        if half := next((each for each in self.arguments if each.type == F16), None):
            raise TypeError(
                f"`{interface.name}` cannot be exported, as `{half.name}` is float16, which"
                " standard C and Fortran lack. Pass float32, or pass the bits as uint16 and use"
                " `x[i].view(np.float16)`"
            )


def result_copy(result: Any, made: Any) -> None:
    for index in language.parallel(*result.shape):
        result[index] = made[index]


def copying(type: Type, ndim: int, target: Target) -> Function:
    """What hands a returned array over, from a temporary to wherever its caller wants it."""
    example = np.empty((2,) * ndim, type)
    interface = Interface((f"copy_{type.name}_{ndim}", result_copy), (example, example), "")
    portable = dataclasses.replace(target, has_routine=no_routines)
    general = GeneralForms(interface.first, interface.examples[0], portable, None)
    return Function("triga", interface, list(general.apart([[FORTRAN, C], [C, C]])), ())
