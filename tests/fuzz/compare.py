"""Runs a program in Python and as a kernel, and says how the two disagree."""

import dataclasses
import math
import runpy
import tempfile
import traceback
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

import triga as tg
from tests.fuzz.mixtures import MIXTURES
from tests.fuzz.passes import Steps
from triga.debug import interpret

# In place of a device: the IR after each step of the compiler.
PASSES = "passes"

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
    "a kernel can return only whole arguments",
    "one of several arrays on",
    "would miss a write to the first",  # The same, of arguments that overlap.
)


class Fault(NamedTuple):
    kind: str
    details: str


def find_fault(text, devices):
    """How the first of `devices` to go wrong does so, or None if all agree with Python."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(text)
        module = runpy.run_path(str(path))
        program = (_Mixture if module["HAZARD"] in MIXTURES else _Program)(module)
        if not program.is_valid():
            return Fault("invalid program", _describe(program.expected))
        for device in devices:
            where, fault = program.after_each_step() if device == PASSES else program.on(device)
            if fault:
                return Fault(f"{where}: {fault.kind}", fault.details)
    return None


class _Program:
    def __init__(self, module):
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
        with tg.on(device):
            kernel = tg.kernel(self.function)
            return device, self.judge(self.outcome(kernel[self.launch] if self.launch else kernel))

    def after_each_step(self):
        arguments = self.arguments()
        seed = zlib.crc32(arguments[0].tobytes())  # which shrinking leaves as it is
        steps = Steps(self.function, arguments, self.launch, seed)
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
        return dict(zip(names, arguments, strict=False)) | dict(_parts("result", result))

    def is_fair(self, outcome):
        return isinstance(outcome, Exception) and any(e in str(outcome) for e in self.fair_errors)

    def judge(self, actual):
        if self.is_fair(actual) or isinstance(self.expected, OverflowError):
            return None  # An int too large for NumPy may be one that the kernel never needs.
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
        if isinstance(actual, Exception):
            return Fault(type(actual).__name__, _describe(actual))
        return Fault("missed error", _describe(expected))
    for name, right in expected.items() if isinstance(expected, dict) else ():
        given = actual.get(name)
        if type(given) is not type(right) or np.asarray(given).dtype != np.asarray(right).dtype:
            return Fault("wrong type", f"{name} is {given!r}, not {right!r}")
        wrong = np.argwhere(np.atleast_1d((given != right) & ((given == given) | (right == right))))
        if len(wrong):
            at = tuple(wrong[0].tolist())
            values = f"{np.atleast_1d(given)[at]}, not {np.atleast_1d(right)[at]}"
            return Fault("wrong value", f"{name}{list(at)} is {values} ({len(wrong)} differ)")
    return None


def _describe(error):
    return "".join(traceback.format_exception(error, limit=-4))
