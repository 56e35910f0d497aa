"""Calls: of helpers, which are inlined, and of everything else that Python can call."""

from __future__ import annotations

import ast
import cmath
import dataclasses
import functools
import inspect
import math
import sys
from abc import abstractmethod
from types import BuiltinFunctionType, FunctionType, MethodType
from typing import Any

import numpy as np

from triga.compiler.frontend import (
    arrays,
    conversions,
    exports,
    mixed,
    registry,
    rules,
    storage,
)
from triga.compiler.frontend.arithmetic import COMPARISONS
from triga.compiler.frontend.context import Closure, Context, Frame
from triga.compiler.frontend.control import NOT_JUMPED
from triga.compiler.frontend.dicts import entries_of
from triga.compiler.frontend.liveness import liveness_of
from triga.compiler.frontend.outer_arrays import adopt
from triga.compiler.frontend.python_functions import single
from triga.compiler.frontend.registry import Handled
from triga.compiler.frontend.settings import as_dtype
from triga.compiler.frontend.source import Definition, NoSourceError, definition_of
from triga.compiler.frontend.values import (
    UNSET,
    Deferred,
    Kind,
    Method,
    Scalar,
    View,
    counted,
    describe,
    field_names,
    is_record_type,
    is_static,
    kind_of,
    make_record,
)
from triga.language.arrays import implementation_of, names_by_identity

DEEPEST_CALL = 40
_LIBRARY = (
    *("triga.compiler.frontend.", "triga.mpi.", "triga.language.replays"),
    *("triga.language.derivatives", "triga.linalg.implicit"),
    *("triga.language.random", "triga.language.arrays", "triga.language.messages"),
)
_OF_SCIPY = ("scipy.special", "scipy.linalg", "scipy.fft")
_ASYNC = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR

# Functions that only ever see dtypes and constants, and so run at compile time.
_ABOUT_TYPES = (
    *(np.dtype, np.finfo, np.iinfo),
    *(np.result_type, np.promote_types, np.issubdtype, np.can_cast),
)
_ON_CONSTANTS = (int, float, complex, round, pow, sorted, format, issubclass, *_ABOUT_TYPES)


def is_library(function: FunctionType) -> bool:
    return (function.__module__ or "").startswith(_LIBRARY)


def library_function(function: Any) -> Any:
    """What stands for one of NumPy's or SciPy's objects, if anything does."""
    name = getattr(function, "__name__", "")
    for module in _OF_SCIPY if name else ():
        is_there = getattr(sys.modules.get(module), name, None) is function
        if is_there and (written := implementation_of(f"{module}.{name}")):
            return written  # SciPy also has some of NumPy's own, such as `sinc`.
    return implementation_of(names_by_identity().get(id(function), ""))


def _is_foreign(function: Any) -> bool:
    """So that a call of a user's own helper does not load the library."""
    module = function.__module__ or "" if isinstance(function, FunctionType) else "numpy"
    return module.startswith(("numpy", "scipy"))


def _draws_random_numbers(function: Any) -> bool:
    return (getattr(function, "__module__", None) or "").startswith("numpy.random")


def _is_machinery(function: FunctionType) -> bool:
    return (function.__module__ or "").startswith(("numpy", "triga.runtime", "triga.backends"))


class Calls(Context):
    @abstractmethod
    def run_body(self, definition: Definition) -> Any:
        """Translate the body of the function whose frame is open, and give its result."""

    def call(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        function = self.usable(function)
        self.spend()
        if isinstance(function, Method):
            return self.call(function.function, function.receiver, *args, **keywords)
        if isinstance(function, Handled):
            return registry.invoke(self, function.handler, function.name, *args, **keywords)
        if isinstance(function, Closure):
            parent = function.parent
            given = self._bind(function.definition, function.defaults, args, keywords)
            return self._inline(parent.function, function.definition, given, parent)
        if (result := self._call_now(function, args, keywords)) is not UNSET:
            return result
        if handler := registry.handler_of(function):
            return registry.invoke(self, handler, function.__name__, *args, **keywords)
        if isinstance(function, np.ufunc):
            is_scalar = not function.signature and getattr(np, function.__name__, 0) is function
            if not is_scalar and (written := library_function(function)):
                return self.call_helper(written, args, keywords)
            return self._call_ufunc(function, *args, **keywords)
        if isinstance(function, np.vectorize) and not (function.signature or function.excluded):
            parts = [self.captures.attribute(function, name) for name in ("pyfunc", "otypes")]
            return self.call(self.call(np.vectorize, *parts), *args, **keywords)
        if isinstance(function, type) and function is not np.vectorize:
            return self._construct(function, args, keywords)
        if isinstance(function, MethodType):
            return self.call(function.__func__, function.__self__, *args, **keywords)
        if isinstance(function, functools.partial):
            bound = {name: adopt(self, value) for name, value in function.keywords.items()}
            return self.call(function.func, *adopt(self, function.args), *args, **bound | keywords)
        if isinstance(function, BuiltinFunctionType) and isinstance(function.__self__, str):
            names, values = list(keywords), keywords.values()
            return exports.now_or_later(
                self,
                lambda plain, named: function(*plain, **dict(zip(names, named, strict=True))),
                *(args, tuple(values)),
            )
        plain = getattr(function, "py_func", function)
        self.require_transparent(function)
        if _is_foreign(function) and (written := library_function(function)):
            return self.call_helper(written, args, keywords)
        if isinstance(plain, FunctionType) and not _is_machinery(plain):
            return self.call_helper(plain, args, keywords)
        name = f"`{function.__name__}`" if hasattr(function, "__name__") else describe(function)
        if _draws_random_numbers(function):
            self.refuse(
                f"A kernel cannot call {name}, since a generator's state cannot be shared.",
                "Use `tg.random.uniform(seed, counter)` or `tg.random.normal`, or draw the numbers"
                " before the launch.",
            )
        return self.refuse(
            f"A kernel cannot call {name}.",
            "It can call plain Python functions, `math`, and the functions of NumPy that the manual"
            " lists. Compute anything else before the launch, and pass it in.",
        )

    def _call_now(self, function: Any, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """The result of a pure function of constants. UNSET if it has to be translated."""
        of_math = isinstance(function, BuiltinFunctionType) and function.__self__ in (math, cmath)
        if not (of_math or any(function is known for known in _ON_CONSTANTS)):
            return UNSET
        if function in _ABOUT_TYPES:
            args = tuple(map(_for_its_type, args))
        if not is_static((args, tuple(keywords.values()))):
            return UNSET
        try:
            return function(*args, **keywords)
        except (ArithmeticError, TypeError, ValueError) as error:
            if registry.handler_of(function):
                return UNSET
            self.refuse(f"Python refuses this call: {error}.", "Check its arguments.", type(error))

    def _call_ufunc(
        self,
        ufunc: np.ufunc,
        *args: Any,
        out: Any = None,
        where: Any = True,
        dtype: Any = None,
        **others: Any,
    ) -> Any:
        if len(args) == ufunc.nin + 1 and out is None:
            args, out = args[:-1], args[-1]
        if others or len(args) != ufunc.nin or (ufunc.nout > 1 and out is not None):
            self.refuse(
                f"In a kernel `{ufunc.__name__}` takes {counted(ufunc.nin, 'operand')}, and then"
                " only `out`, `where` and `dtype`.",
                "Assign its result, or convert it, yourself.",
            )
        if getattr(np, ufunc.__name__, None) is not ufunc:
            self.refuse(f"Kernels do not have `{ufunc.__name__}`.", "Write it as a helper.")
        if dtype is not None:
            args = arrays.for_result_type(self, ufunc, args, as_dtype(self, dtype))
        where = where if where is True else storage.as_operand(self, where)
        function = functools.partial(arrays.apply_ufunc, self, ufunc, where=where)
        result = mixed.apply(self, function, *args, compares=ufunc in COMPARISONS)
        if out is None:
            return result
        arrays.deliver(self, place := arrays.as_output(self, out), result, where)
        return place

    def _construct(self, kind: type, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        if issubclass(kind, np.number | np.bool_) and len(args) == 1 and not keywords:
            if isinstance(args[0], tuple | list) or (isinstance(args[0], View) and args[0].axes):
                return self.call(np.array, args[0], kind)
            return conversions.as_kind(self, single(self, args[0]), Kind(np.dtype(kind), False))
        if issubclass(kind, BaseException) and not keywords:
            return Deferred(kind, args)
        names = field_names(kind) if is_record_type(kind) else ()
        if not names or hasattr(kind, "__post_init__"):
            self.refuse(
                f"A kernel cannot make a `{kind.__name__}`.",
                "It can make tuples, NamedTuples, and frozen dataclasses with no `__post_init__`.",
            )
        self.require_ordinary(kind, "__init__", "__new__")
        fields = _defaults_of(kind) | dict(zip(names, args, strict=False)) | keywords
        if (
            len(args) > len(names)
            or fields.keys() != set(names)
            or keywords.keys() & names[: len(args)]
        ):
            self.refuse(
                f"These are not the fields of `{kind.__name__}`.", f"Give {', '.join(names)}."
            )
        given = {*names[: len(args)], *keywords}
        return make_record(
            kind, [fields[n] if n in given else adopt(self, fields[n]) for n in names]
        )

    def call_helper(
        self, function: FunctionType, args: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        if (result := rules.call_by_rule(self, function, args, keywords)) is not UNSET:
            return result
        definition = self.definition(function)
        parameters = [arg.arg for arg in (*definition.args.posonlyargs, *definition.args.args)]
        defaults = dict(zip(parameters[::-1], (function.__defaults__ or ())[::-1], strict=False))
        defaults |= function.__kwdefaults__ or {}
        if defaults and not is_library(function):
            self.captures.attribute(function, "__defaults__")
            self.captures.attribute(function, "__kwdefaults__")
            for name in function.__kwdefaults__ or ():
                self.captures.variable(function.__kwdefaults__ or {}, name)
        adopted = {name: adopt(self, value) for name, value in defaults.items()}
        return self._inline(function, definition, self._bind(definition, adopted, args, keywords))

    def definition(self, function: FunctionType) -> Definition:
        if not is_library(function):
            self.captures.attribute(function, "__code__")
        # A kernel's own `yield` is refused where it stands.
        if function.__code__.co_flags & (_ASYNC | inspect.CO_GENERATOR * bool(self.frames)):
            self.refuse(
                f"`{function.__name__}` is a generator or a coroutine, which kernels do not have.",
                "Return a tuple, or write the loop where it is called.",
            )
        try:
            return definition_of(function)
        except NoSourceError as missing:
            self.refuse(*missing.args)

    def _bind(
        self,
        definition: Definition,
        defaults: dict[str, Any],
        args: tuple[Any, ...],
        keywords: dict[str, Any],
    ) -> dict[str, Any]:
        spec = definition.args
        positional = [arg.arg for arg in (*spec.posonlyargs, *spec.args)]
        named = {arg.arg for arg in (*spec.args, *spec.kwonlyargs)}
        given = dict(zip(positional, args, strict=False))
        spare = {name: value for name, value in keywords.items() if name not in named}
        faults = [f"`{name}` is given twice" for name in keywords if name in given]
        faults += [f"there is no parameter `{name}`" for name in spare if not spec.kwarg]
        faults += ["there are too many arguments"] * (
            len(args) > len(positional) and not spec.vararg
        )
        given = defaults | given | {name: keywords[name] for name in keywords if name in named}
        faults += [f"`{name}` is missing" for name in sorted({*positional, *named} - given.keys())]
        if faults:
            self.refuse(f"This call does not fit: {faults[0]}.", f"It takes ({ast.unparse(spec)}).")
        if spec.vararg:
            given[spec.vararg.arg] = args[len(positional) :]
        if spec.kwarg:
            given[spec.kwarg.arg] = entries_of(spare)
        return given

    def _inline(
        self,
        function: FunctionType,
        definition: Definition,
        arguments: dict[str, Any],
        parent: Frame | None = None,
    ) -> Any:
        if len(self.frames) >= DEEPEST_CALL:
            self.refuse(
                f"Calls are nested {DEEPEST_CALL} deep here, as in a recursion that only ends at"
                " run time.",
                "Write it as a loop, with a small array for a stack if it needs one.",
            )
        liveness, at = liveness_of(definition), self.build.at
        variables = dict.fromkeys(sorted(liveness.locals), UNSET) | arguments | NOT_JUMPED
        caller = at if self.frames else None
        self.frames.append(
            Frame(function, liveness, variables, parent, caller, is_library(function))
        )
        try:
            return self.run_body(definition)
        finally:
            self.frames.pop()
            self.build.at = at


def _for_its_type(value: Any) -> Any:
    if isinstance(value, Scalar):
        return kind_of(value).sample()
    return value.dtype if isinstance(value, View) else value


def _defaults_of(kind: Any) -> dict[str, Any]:
    if not dataclasses.is_dataclass(kind):
        return dict(kind._field_defaults)
    fields = dataclasses.fields(kind)
    return {
        field.name: field.default for field in fields if field.default is not dataclasses.MISSING
    }
