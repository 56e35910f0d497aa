"""The front end's entry: a kernel and the types of its arguments in, IR out."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from triga.compiler.diagnostics import refusal
from triga.compiler.frontend import launches, views
from triga.compiler.frontend.captures import Captures
from triga.compiler.frontend.context import (
    Assumption,
    NotConstantError,
    UndecidedError,
    Unreachable,
)
from triga.compiler.frontend.exports import LOG_LENGTH, Export
from triga.compiler.frontend.outer_arrays import adopt
from triga.compiler.frontend.outputs import Output, Outputs
from triga.compiler.frontend.statements import Statements
from triga.compiler.frontend.values import (
    PYTHON_TYPES,
    Scalar,
    field_names,
    make_record,
    map_items,
)
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Draft
from triga.compiler.ir.requests import IDENTITY
from triga.compiler.ir.types import U32, U64, component
from triga.compiler.reports import Message
from triga.compiler.signature import (
    Argument,
    ArrayArgument,
    ConstantArgument,
    DescribeArray,
    Options,
    ScalarArgument,
    Triple,
)
from triga.errors import CompileError


@dataclass(frozen=True)
class Translation:
    name: str
    body: ir.Block
    arrays: tuple[ir.Buffer, ...]
    scalar_names: tuple[str, ...]
    fixed_extents: dict[tuple[int, ...], int]
    assumptions: tuple[Assumption, ...]
    kept_apart: frozenset[tuple[ir.Buffer, ir.Buffer]]
    captures: Captures
    result: Message | None
    result_buffer: ir.Buffer | None
    messages: tuple[Message, ...]
    outer_arrays: tuple[Any, ...]  # the last of `arrays`, which the kernel found for itself
    tables: tuple[np.ndarray[Any, Any], ...]
    returned: tuple[ir.Buffer, ...] = ()  # the temporaries that are part of the result
    contiguous: frozenset[int] = frozenset()  # the arguments that must be packed in C's order
    outputs: tuple[Output, ...] = ()  # the parts of the result, if it is exported
    exchanged: tuple[int, ...] = ()  # those that other ranks get parts of
    has_mixed_dtypes: bool = False  # whether paths bring arrays that then get a common one


def translate(
    function: FunctionType,
    arguments: Sequence[Argument],
    shapes: Sequence[tuple[int, ...]],
    group_size: Triple | None,
    options: Options,
    describe_array: DescribeArray,
) -> Translation:
    has_copied_arguments = False

    def attempt(copies_arguments: bool, split: frozenset[ast.stmt] = frozenset()) -> Translation:
        nonlocal has_copied_arguments
        translator = _Translator(function, shapes, options, describe_array)
        translator.copies_arguments, translator.split_statements = copies_arguments, split
        try:
            return translator.translate(function, arguments, group_size)
        except UndecidedError as undecided:
            if undecided.statement and undecided.statement not in split:
                return attempt(copies_arguments, split | {undecided.statement})
            raise refusal(
                undecided.at,
                "This statement both chooses between arrays and uses the one that it chose.",
                "Assign that array to a variable first.",
            ) from None
        except NotConstantError as wanting:
            raise wanting.args[0] from None
        except RecursionError:
            at, advice = translator.build.at, "Flatten its longest chain of `elif`s."
            raise refusal(at, "This kernel is nested too deeply.", advice) from None
        finally:
            has_copied_arguments |= translator.has_copied_arguments

    try:
        return attempt(copies_arguments=True)
    except CompileError:
        if not has_copied_arguments:
            raise
    return attempt(copies_arguments=False)


@dataclass
class _Pending:
    constant: Any


def _frozen(constant: Any) -> Any:
    """A kernel is kept under a constant's contents, so a later change to it must not show."""
    return constant.copy() if isinstance(constant, np.ndarray) else map_items(constant, _frozen)


class _Translator(Statements):
    def translate(
        self, function: FunctionType, arguments: Sequence[Argument], size: Triple | None
    ) -> Translation:
        self.scalar_names: list[str] = []
        declared = inspect.signature(function, follow_wrapped=False).parameters.values()
        parameters = [each for each in declared if each.kind != each.VAR_KEYWORD]
        args: list[Any] = []
        keywords = {}
        pairs = zip(arguments, parameters, strict=True)
        given = [self._stand_in(argument, parameter.name) for argument, parameter in pairs]
        # Only now, as an array in a constant must be numbered after those that are arguments.
        for parameter, value in zip(parameters, map(self._with_constants, given), strict=True):
            if parameter.kind == parameter.KEYWORD_ONLY:
                keywords[parameter.name] = value
            else:
                args += value if parameter.kind == parameter.VAR_POSITIONAL else [value]
        export = buffer = None
        run = functools.partial(self.call_helper, function, tuple(args), keywords)
        with self.build.inside(Draft()) as draft, suppress(Unreachable):
            if size is not None:
                counts = [ir.input_("num_groups", d) for d in range(3)]
                launches.run_groups(self, counts, size, run)
            elif (result := run()) is not None:
                export, buffer = self._hand_back(result)
        if self.messages:
            self.build.store(LOG_LENGTH, [ir.ZERO], ir.constant(0, U32))
        self.build.adopt(draft)
        if ir.messages(body := self.build.draft.close()):
            self.scalar_names.append(IDENTITY)
        return Translation(
            self.kernel_name,
            body,
            tuple(view.buffer for view in self.arguments),
            tuple(self.scalar_names),
            self.fixed_extents,
            tuple(self.assumptions),
            frozenset(self.kept_apart),
            self.captures,
            export.message() if export else None,
            buffer,
            tuple(self.messages),
            tuple(self.outer_arrays),
            tuple(self.tables),
            tuple(export.returned) if export else (),
            frozenset(self.contiguous),
            tuple(export.outputs) if isinstance(export, Outputs) else (),
            tuple(self.exchanged),
            self.has_mixed_dtypes,
        )

    def _hand_back(self, result: Any) -> tuple[Export, ir.Buffer]:
        export = (Outputs if self.options.is_exported else Export)(self, result, is_result=True)
        buffer = ir.Buffer("result", "frame", U64, max(len(export.saved), 1))
        export.store(buffer, ir.ZERO)
        return export, buffer

    def _stand_in(self, argument: Argument, name: str) -> Any:
        if isinstance(argument, ConstantArgument):
            return _Pending(argument.value)
        if isinstance(argument, ScalarArgument):
            return self._scalar(argument.kind, name)
        if isinstance(argument, ArrayArgument):
            return views.new_argument(self, name, argument.dtype, argument.ndim)
        fields = [f".{field}" for field in field_names(argument.kind)]
        labels = fields or [f"[{position}]" for position in range(len(argument.items))]
        pairs = zip(argument.items, labels, strict=True)
        return make_record(
            argument.kind, [self._stand_in(item, name + label) for item, label in pairs]
        )

    def _with_constants(self, value: Any) -> Any:
        if isinstance(value, _Pending):
            return adopt(self, _frozen(value.constant))
        return map_items(value, self._with_constants)

    def _scalar(self, kind: type, name: str) -> Scalar:
        type, number = np.dtype(PYTHON_TYPES.get(kind, kind)), len(self.scalar_names)
        self.scalar_names.append(name)
        value: ir.Value = ir.input_("scalar", number, type=type)
        if type.kind == "c":
            parts = (ir.input_("scalar", number, part, type=component(type)) for part in (0, 1))
            value = self.build.op("complex", *parts, type=type)
        return Scalar(value, weak=kind in PYTHON_TYPES)
