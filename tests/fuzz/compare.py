"""Runs a program on a device and in the interpreter, and shrinks one on which they disagree."""

import ast
import runpy
import tempfile
import traceback
from pathlib import Path
from typing import NamedTuple

import numpy as np

import triga as tg
from triga.debug import interpret

# The only errors that a generated program is meant to raise.
MEANT = (IndexError, ZeroDivisionError)


class Fault(NamedTuple):
    kind: str
    details: str


def find_fault(text, devices):
    """How the first of `devices` to go wrong does so, or None if all agree with the interpreter."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "program.py")
        path.write_text(text)
        module = runpy.run_path(str(path))
        function, launch = module["kernel"], module["LAUNCH"]
        groups, size = launch or (None, None)
        expected = _outcome(lambda *args: interpret(function, args, groups, size), module)
        if isinstance(expected, Exception) and not isinstance(expected, MEANT):
            return Fault("invalid program", _describe(expected))
        for device in devices:
            with tg.on(device):
                kernel = tg.kernel(function)
                actual = _outcome(kernel[launch] if launch else kernel, module)
            if isinstance(actual, tg.CompileError) and "bits does not fit int64" in str(actual):
                return None  # Constants that multiply out to over 64 bits are rightly refused.
            if fault := _difference(actual, expected):
                return Fault(f"{device}: {fault.kind}", fault.details)
    return None


def _outcome(run, module):
    """Every value that a run leaves behind, by name, or else the exception that it raised."""
    arguments = module["arguments"]()
    try:
        results = run(*arguments) or ()
    except Exception as error:
        return error
    names = module["kernel"].__code__.co_varnames
    return dict(zip(names, arguments, strict=False)) | {
        f"result {k}": result for k, result in enumerate(results)
    }


def _difference(actual, expected):
    if type(actual) is not type(expected):
        if isinstance(actual, Exception):
            return Fault(type(actual).__name__, _describe(actual))
        return Fault("missed error", _describe(expected))
    for name, right in expected.items() if isinstance(expected, dict) else ():
        given = actual.get(name)
        if type(given) is not type(right):
            return Fault("wrong type", f"{name} is {given!r}, not {right!r}")
        wrong = np.argwhere(np.atleast_1d((given != right) & ((given == given) | (right == right))))
        if len(wrong):
            at = tuple(wrong[0].tolist())
            values = f"{np.atleast_1d(given)[at]}, not {np.atleast_1d(right)[at]}"
            return Fault("wrong value", f"{name}{list(at)} is {values} ({len(wrong)} differ)")
    return None


def _describe(error):
    return "".join(traceback.format_exception(error, limit=-4))


def shrink(text, fault, find, attempts):
    """Delete statements, last first, as long as `find(text)` gives the same kind of fault."""
    tree = ast.parse(text)
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    for block, statement in _deletable([f for f in functions if f.name == "kernel"]):
        if (attempts := attempts - 1) < 0:
            break
        position = block.index(statement)
        block[position : position + 1] = [ast.Pass()] * (len(block) == 1)
        found = find(ast.unparse(tree))
        if found and found.kind == fault.kind:
            fault = found
        else:
            block[position : position + isinstance(block[0], ast.Pass)] = [statement]
    return ast.unparse(tree) + "\n", fault


def _deletable(block):
    for statement in block[::-1]:
        counts_turns = isinstance(statement, ast.AugAssign) and "turn" in ast.dump(statement.target)
        if not counts_turns and not isinstance(statement, ast.FunctionDef):
            yield block, statement
        if statement in block:
            yield from _deletable(getattr(statement, "orelse", []))
            yield from _deletable(getattr(statement, "body", []))
