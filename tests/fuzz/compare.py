"""Runs a program in Python and as a kernel, and says how the two disagree."""

import ast
import contextlib
import dataclasses
import math
import re
import runpy
import tempfile
import traceback
import warnings
import zlib
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import triga as tg
from tests.fuzz import derivatives
from tests.fuzz.arrays import ARRAYS, is_exact
from tests.fuzz.ir_interpreter import UndefinedError
from tests.fuzz.mixtures import MIXTURES
from tests.fuzz.nests import NESTS
from tests.fuzz.passes import Steps
from tests.fuzz.schedules import as_on_cuda, as_placed, at_random
from triga.compiler import RoomError
from triga.debug import interpret
from triga.errors import ClipError

# In place of a device: the IR after each step of the compiler, and as CUDA would be given it.
PASSES, CUDA_IR = "passes", "cuda-ir"
DERIVATIVES = "d/"  # before a device: the program's derivatives are judged there

# The error that a program with each hazard may raise.
MEANT = {
    "index": IndexError,
    "divisor": ZeroDivisionError,
    "raise": AssertionError,
    "unset": UnboundLocalError,
}

# The documented errors that the generator does not steer clear of.
FAIR_ERRORS = (
    "bits does not fit int64",  # Constants may multiply out to over 64 bits.
    "has grown past 64 bits",
    "too close to a float to compare",
    "is a function that only one path makes",
    "Another name may or may not see this write",
    "both chooses between arrays and uses the one",
    "a kernel can return only whole arguments",
    "one of several arrays on",
    "would miss a write to the first",  # The same, of arguments that overlap.
)


MOST_INTERPRETED = 150  # elements of one argument
FAIR_FOR_ARRAYS = (
    *FAIR_ERRORS,
    "Kernels do not have `.*` for complex|Complex numbers have no order",
    r"a boolean index of shape \([\d,]*\b0",  # NumPy lets an empty one have any shape.
    "contiguous",  # An argument is written, and reshaped.
    "the memory cap is",  # Time loops and scans run whole.
    r"Python integer -\d+ out of bounds for uint",  # which `np.where` alone lets wrap
)


class Fault(NamedTuple):
    kind: str
    details: str


def find_fault(text, devices):
    """How the first of `devices` to go wrong does so, or None if all agree with Python."""
    if devices[0].startswith(DERIVATIVES):
        return find_wrong_derivative(text, devices[0].removeprefix(DERIVATIVES))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(text)
        module = runpy.run_path(str(path))
        judges = dict.fromkeys(MIXTURES, _Mixture) | dict.fromkeys(NESTS, _Nest) | {ARRAYS: _Arrays}
        seed = zlib.crc32(ast.unparse(ast.parse(text).body[-1]).encode())  # which shrinking keeps
        program = judges.get(module["HAZARD"], _Program)(module, seed)
        if not program.is_valid():
            return Fault("invalid program", _describe(program.expected))
        for device in devices:
            with at_random(program.seed):
                where, fault = program.on(device)
            if fault:
                return Fault(f"{where}: {fault.kind}", fault.details)
    return None


def find_wrong_derivative(text, device):
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "program.py")).write_text(derivatives.widened(text))
        seed = zlib.crc32(ast.unparse(ast.parse(text).body[-1]).encode())
        try:
            with tg.on(device), at_random(seed):
                derivatives.judge(runpy.run_path(str(path)), seed)
        except derivatives.UnfitError:
            return None
        except Exception as error:
            return Fault(
                f"{type(error).__name__}: {re.sub('[0-9].*', '', str(error))[:40]!r}",
                traceback.format_exc(),
            )
    return None


class _Program:
    def __init__(self, module, seed):
        self.seed = seed
        self.function, self.launch = module["kernel"], module["LAUNCH"]
        self.arguments, self.hazard = module["arguments"], module["HAZARD"]
        self.fair_errors = [*FAIR_ERRORS, *["before it is set"] * (self.hazard == "unset")]
        # Of several iterations that raise, any may be reported.
        self.is_serial = not self.launch and "parallel" not in self.function.__code__.co_names
        self.expected = self.outcome(self.in_python)

    def in_python(self, *arguments):
        return interpret(self.function, arguments, *self.launch or (None, None))

    def is_valid(self):
        return type(self.expected) in (dict, OverflowError, MEANT.get(self.hazard))

    def on(self, device):
        self.device = device
        if device == PASSES:
            return self.after_each_step()
        if device == CUDA_IR:
            run = partial(as_on_cuda, self.function, self.launch, (1, 3, 132)[self.seed % 3])
            return device, self.judge(self.outcome(run))
        with _evenly(device):
            kernel = tg.kernel(self.function)
            return device, self.judge_launches(kernel[self.launch] if self.launch else kernel)

    def judge_launches(self, kernel):
        return self.judge(self.outcome(kernel))

    def after_each_step(self):
        steps = Steps(self.function, self.arguments(), self.launch, self.seed)
        try:
            for run in steps:
                outcome = self.outcome(run)
                if isinstance(outcome, OverflowError) and not steps.has_variant:
                    continue  # Only the analysis finds the last of the ints that are masked later.
                if self.launch and not steps.has_variant:
                    outcome = self.excusing_collisions(outcome)
                if fault := self.judge(outcome):
                    return steps.name, fault
        except Exception as error:
            return steps.name, self.judge(error)
        return steps.name, None

    def excusing_collisions(self, outcome):
        """Items that run in step lose each other's updates, until a variant makes those atomic."""
        if not (isinstance(outcome, dict) and isinstance(self.expected, dict)):
            return outcome
        return outcome | {name: self.expected[name] for name in outcome.keys() & {"bins", "sums"}}

    def outcome(self, run):
        """Every value that a run leaves behind, by name, or else the exception that it raised."""
        arguments = self.arguments()
        try:
            result = run(*arguments)
        except Exception as error:
            return error
        names = self.function.__code__.co_varnames
        return self.left_behind(dict(zip(names, arguments, strict=False)), result)

    def left_behind(self, named, result):
        return named | dict(_parts("result", result))

    def is_fair(self, outcome):
        return isinstance(outcome, Exception) and any(e in str(outcome) for e in self.fair_errors)

    def judge(self, actual):
        if self.is_fair(actual) or isinstance(self.expected, OverflowError):
            return None  # An int too large for NumPy may be one that the kernel never needs.
        return self.difference(actual)

    def difference(self, actual):
        if self.is_serial and type(actual) is type(self.expected) is AssertionError:
            return _difference({"message": actual.args[0]}, {"message": self.expected.args[0]})
        return _difference(actual, self.expected)


class _Mixture(_Program):
    """The kernel may refuse or overflow, unless it is a hash. Otherwise its value is Python's.

    If NumPy wrapped or overflowed on the way, the exact value is right too, and so is any blend of
    the two, so such a run proves nothing.
    """

    def in_python(self, *arguments):
        with np.errstate(all="raise"):
            return self.function(*arguments)

    def is_valid(self):
        return isinstance(self.expected, dict | OverflowError | FloatingPointError)

    def judge(self, actual):
        if isinstance(actual, Exception):
            if self.hazard == "hash":
                is_allowed = isinstance(actual, tg.CompileError) and self.is_fair(actual)
            else:
                is_allowed = isinstance(actual, tg.CompileError | OverflowError)
            return None if is_allowed else Fault(type(actual).__name__, _describe(actual))
        if isinstance(self.expected, Exception):
            return _difference(actual, self.expected) if self.hazard == "large" else None
        for name in ("out", "result"):
            given, right = (np.ravel(each[name]).tolist() for each in (actual, self.expected))
            if not all(map(self.agree, given, right)):
                return Fault("wrong value", f"{name} is {given}, not {right}")
        return None

    def agree(self, given, right):
        has_floats = self.hazard == "reals" and float in (type(given), type(right))
        return math.isclose(given, right, rel_tol=1e-5) if has_floats else given == right


class _Nest(_Program):
    """The kernel leaves what plain Python does, in the memory between an array's elements too."""

    def in_python(self, *arguments):
        with np.errstate(over="raise"):
            return self.function(*arguments)

    def left_behind(self, named, result):
        arrays = {name: a for name, a in named.items() if isinstance(a, np.ndarray)}
        around = {f"{name}.base": a.base for name, a in arrays.items() if a.base is not None}
        return arrays | around | {"result": np.array(() if result is None else result, complex)}

    def is_valid(self):
        return isinstance(self.expected, dict | IndexError | AssertionError | ArithmeticError)

    def is_exact(self):
        """Whether the values stayed so small that no grouping of a sum can round or wrap."""
        if not isinstance(self.expected, dict):
            return not isinstance(self.expected, ArithmeticError)
        memories = [values for name, values in self.expected.items() if name.endswith(".base")]
        limit = 2**17 if any(a.itemsize == 4 for a in memories) else 2**40
        return not any((abs(values) > limit).any() for values in self.expected.values())

    def may_conflict(self):
        """The generator takes the arguments to be apart when it calls a loop parallel."""
        arrays = [a for a in self.arguments() if isinstance(a, np.ndarray) and a.base is not None]
        overlap = len({id(a.base) for a in arrays}) < len(arrays)
        return not self.is_serial and (overlap or self.hazard == "conflict")

    def race(self):
        """The debugger's report of one, if any."""
        outcome = self.outcome(super().in_python)
        return str(outcome) if isinstance(outcome, ValueError) else None

    def depends_on_order(self):
        forwards = tg.parallel
        with mock.patch.object(tg, "parallel", lambda *extents: [*forwards(*extents)][::-1]):
            return _difference(self.outcome(self.in_python), self.expected)

    def judge(self, actual):
        fault = self.difference(actual)
        if isinstance(actual, dict | IndexError | OverflowError) and not self.is_exact():
            return None
        return self.judge_conflicts(actual, fault) if self.may_conflict() else fault

    def judge_conflicts(self, actual, fault):
        """The debugger says whether iterations conflict. The IR's interpreter cannot."""
        if isinstance(actual, ValueError | UndefinedError):
            return None if self.race() or isinstance(self.expected, Exception) else fault
        if not isinstance(actual, dict) or not (fault or self.depends_on_order()):
            return fault
        if not (race := self.race()):  # One of several stores is kept.
            return None if self.depends_on_order() else fault
        # An inner loop or a scan that may conflict stays serial, and so gives Python's answer.
        has_scan = any(n.startswith(("run", "count")) for n in self.function.__code__.co_varnames)
        may_be_serial = has_scan or " of iteration " in race
        if self.device in (PASSES, CUDA_IR) or (may_be_serial and not fault):
            return None
        is_retried = "compare-and-swap" in tg.kernel(self.function).explain(*self.arguments())
        return None if is_retried else Fault("missed conflict", race)

    def judge_launches(self, kernel):
        """With smaller sizes too, if any are arguments: later launches share an analysis."""
        given, first = self.arguments, self.expected
        fault = self.judge(self.outcome(kernel))
        for less in (1, 2, 3) if any(map(np.isscalar, given())) else ():
            self.arguments = lambda less=less: [_less(a, less) for a in given()]
            self.expected = self.outcome(self.in_python)
            fault = fault or self.judge(self.outcome(kernel))
        self.arguments, self.expected = given, first
        return fault


@contextlib.contextmanager
def _evenly(spec, cap=None):
    """Several devices get equal shares, or such small launches would be left to one."""
    shares = [1] * len(spec.split("+")) if "+" in spec else None
    with tg.on(spec, shares, cap), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "kernel .* cannot be split")
        yield


class _Arrays(_Program):
    """One kernel is called at several shapes. A device may have a cap, as in `sim@20000`."""

    def in_python(self, *arguments):
        with np.errstate(all="ignore", divide="raise"):
            return self.function(*arguments)

    def left_behind(self, named, result):
        around = {f"{name}.base": a.base for name, a in named.items() if isinstance(a, np.ndarray)}
        return around | {name: np.asarray(part) for name, part in _parts("result", result)}

    def is_valid(self):
        return isinstance(self.expected, dict)

    def on(self, device):
        self.device = device
        spec, _, cap = device.partition("@")
        if spec in (PASSES, CUDA_IR):
            run = partial(as_on_cuda, self.function, None, (1, 3, 132)[self.seed % 3])
            placed = partial(as_placed, self.function)
            return device, self.judge_launches(placed if spec == PASSES else run)
        with _evenly(spec, int(cap) if cap else None):
            return device, self.judge_launches(tg.kernel(self.function))

    def size(self):
        return max(map(np.size, self.arguments()))

    def judge_launches(self, kernel):
        given, first, fault = self.arguments, self.expected, None
        for call in range(5):
            self.arguments = partial(given, call)
            if self.device in (PASSES, CUDA_IR) and (call > 2 or self.size() > MOST_INTERPRETED):
                continue
            self.expected = self.outcome(self.in_python)
            if fault := self.judge(self.outcome(kernel)):
                fault = fault._replace(details=f"in call {call}: {fault.details}")
                break
        self.arguments, self.expected = given, first
        return fault

    def judge(self, actual):
        expected = self.expected
        if isinstance(actual, ClipError | RoomError) and self.device in (PASSES, CUDA_IR):
            return None  # The runtime would try again.
        if isinstance(actual, Exception) and re.search("|".join(FAIR_FOR_ARRAYS), str(actual)):
            return None
        if isinstance(expected, dict):
            return _difference(actual, expected) if all(map(is_exact, expected.values())) else None
        # Work on elements may be put off past a later error, and is dropped if nothing reads it.
        if isinstance(expected, ArithmeticError | IndexError) and "boolean" not in str(expected):
            if isinstance(actual, dict | ValueError | IndexError | ZeroDivisionError):
                return None
        if isinstance(expected, ValueError) and isinstance(actual, ValueError | IndexError):
            lines = (f"line {each.lineno}" for each in traceback.extract_tb(expected.__traceback__))
            if isinstance(actual, ValueError) or any(line in str(actual) for line in lines):
                return None
        return _difference(actual, expected)


def _less(argument, by):
    return max(argument - by, 0) if np.isscalar(argument) else argument


def _parts(name, value):
    """The numbers and arrays in a result, and the types of the records that hold them."""
    if not (isinstance(value, tuple) or dataclasses.is_dataclass(value)):
        yield name, value
        return
    yield f"type({name})", type(value).__name__
    for k, item in enumerate(value if isinstance(value, tuple) else vars(value).values()):
        yield from _parts(f"{name}[{k}]", item)


def _difference(actual, expected):
    if type(actual) is not type(expected):
        if isinstance(actual, Exception):  # With its gist, so that shrinking keeps to one error.
            gist = re.sub(r"`.*?`|\d+|\n.*", "", str(actual)).strip()[:40]
            return Fault(f"{type(actual).__name__} ({gist})", _describe(actual))
        return Fault("missed error", _describe(expected))
    for name, right in expected.items() if isinstance(expected, dict) else ():
        given = actual.get(name)
        if type(given) is not type(right) or np.asarray(given).dtype != np.asarray(right).dtype:
            return Fault("wrong type", f"{name} is {given!r}, not {right!r}")
        if np.shape(given) != np.shape(right):
            return Fault("wrong shape", f"{name} has {np.shape(given)}, not {np.shape(right)}")
        wrong = np.argwhere(np.atleast_1d((given != right) & ((given == given) | (right == right))))
        if len(wrong):
            at = tuple(wrong[0].tolist())
            values = f"{np.atleast_1d(given)[at]}, not {np.atleast_1d(right)[at]}"
            return Fault("wrong value", f"{name}{list(at)} is {values} ({len(wrong)} differ)")
    return None


def _describe(error):
    return "".join(traceback.format_exception(error, limit=-4))
