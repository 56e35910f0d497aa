"""Runs a program in Python and as a kernel, and says how the two disagree."""

import dataclasses
import runpy
import tempfile
import traceback
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

import triga as tg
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

# The documented refusals that the generator does not steer clear of.
FAIR_REFUSALS = (
    "bits does not fit int64",  # Constants may multiply out to over 64 bits.
    "is a function that only one path makes",
    "Another name may or may not see this write",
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
        program = _Program(runpy.run_path(str(path)))
        if type(program.expected) not in (dict, MEANT.get(program.hazard)):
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
        self.refusals = [*FAIR_REFUSALS, *["before it is set"] * (self.hazard == "unset")]
        # Of several iterations that raise, any may be reported.
        self.is_serial = not self.launch and "parallel" not in self.function.__code__.co_names
        groups, size = self.launch or (None, None)
        self.expected = self.outcome(lambda *args: interpret(self.function, args, groups, size))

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
                if fault := self.judge(self.outcome(run)):
                    return steps.name, fault
        except Exception as error:
            return steps.name, self.judge(error)
        return steps.name, None

    def outcome(self, run):
        """Every value that a run leaves behind, by name, or else the exception that it raised."""
        arguments = self.arguments()
        try:
            result = run(*arguments)
        except Exception as error:
            return error
        names = self.function.__code__.co_varnames
        return dict(zip(names, arguments, strict=False)) | dict(_parts("result", result))

    def judge(self, actual):
        if isinstance(actual, Exception) and any(r in str(actual) for r in self.refusals):
            return None
        if self.is_serial and type(actual) is type(self.expected) is AssertionError:
            return _difference({"message": actual.args[0]}, {"message": self.expected.args[0]})
        return _difference(actual, self.expected)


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
