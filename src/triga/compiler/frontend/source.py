"""Finds the syntax tree of a function, and makes sure that it is the one that Python is running."""

from __future__ import annotations

import ast
import inspect
import linecache
import threading
import warnings
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType
from typing import TypeAlias
from weakref import WeakKeyDictionary

from triga.compiler.frontend.lists import rebind_lists

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

_found: dict[str, WeakKeyDictionary[CodeType, Definition]] = {}
_parsing = threading.Lock()  # Python 3.11 may fail if two threads build syntax trees at once


class NoSourceError(Exception):
    """Its two arguments are the problem and the advice."""


def definition_of(function: FunctionType) -> Definition:
    code = function.__code__
    known = _found.setdefault(code.co_filename, WeakKeyDictionary())
    if code not in known:
        # Lines that were read before an edit may be the ones that are still running.
        with _parsing:
            try:
                known[code] = _read(function)
            except NoSourceError:
                linecache.checkcache(code.co_filename)
                known[code] = _read(function)
    return known[code]


def _read(function: FunctionType) -> Definition:
    code, name = function.__code__, function.__name__
    text = "".join(linecache.getlines(code.co_filename, function.__globals__) or _typed(function))
    if not text:
        raise NoSourceError(
            f"Python keeps no source for `{name}`, so it cannot be compiled.",
            "Define it in a file, in a notebook, or at the prompt of Python 3.13 or later.",
        )
    try:
        nodes = [node for node in _definitions(text) if _starts_as(node, code)]
        if nodes and _is_unchanged(code, text):
            found = _innermost_around(nodes, code)
            if isinstance(found, ast.FunctionDef):
                rebind_lists(found)
            return found
    except SyntaxError:
        pass
    raise NoSourceError(
        f"The source of `{name}` has changed since Python read it.",
        "Reload its module or start Python again.",
    )


def _typed(function: FunctionType) -> list[str]:
    """The input at the prompt that defined it, which Python keeps apart from files."""
    try:
        lines, _ = inspect.findsource(function)
    except OSError:
        return []
    name = function.__code__.co_filename
    if name != "<string>":  # which all that `exec` defines has too
        linecache.cache[name] = sum(map(len, lines)), None, lines, name  # for refusals to quote
    return lines


@lru_cache(maxsize=32)
def _definitions(text: str) -> list[Definition]:
    with warnings.catch_warnings(action="ignore"):
        tree = ast.parse(text)
    return [node for node in ast.walk(tree) if isinstance(node, Definition)]


def _starts_as(node: Definition, code: CodeType) -> bool:
    if isinstance(node, ast.Lambda):
        return code.co_name == "<lambda>" and node.lineno == code.co_firstlineno
    first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
    return (node.name, first) == (code.co_name, code.co_firstlineno)


def _innermost_around(nodes: list[Definition], code: CodeType) -> Definition:
    """Several lambdas may share a line. The columns of the instructions tell them apart."""
    spans = [(line, start) for line, _, start, end in code.co_positions() if line and start and end]

    def covers(node: Definition) -> bool:
        body = node.body if isinstance(node, ast.Lambda) else node
        first, last = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        return all(first <= span <= last for span in spans)

    around = [node for node in nodes if covers(node)] if len(nodes) > 1 else nodes
    if not around or (len(nodes) > 1 and not spans):
        raise NoSourceError(
            "This lambda cannot be told from another on its line.", "Give it a line of its own."
        )
    return max(around, key=lambda node: node.col_offset)


def _is_unchanged(code: CodeType, text: str) -> bool:
    # Notebook cells never change, and pytest's `@`-names mark code that no source would give.
    rewritten = any(name[0] == "@" for inner in _nested(code) for name in inner.co_names)
    if rewritten or not Path(code.co_filename).is_file():
        return True
    return _fingerprint(code) in _fingerprints(text)


@lru_cache(maxsize=32)
def _fingerprints(text: str) -> set[object]:
    with warnings.catch_warnings(action="ignore"):
        module = compile(text, "", "exec", dont_inherit=True)
    return {_fingerprint(code) for code in _nested(module) if code is not module}


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for item in code.co_consts:
        if isinstance(item, CodeType):
            yield from _nested(item)


def _fingerprint(code: CodeType) -> object:
    constants = tuple(
        _fingerprint(item) if isinstance(item, CodeType) else (type(item), item == item and item)
        for item in code.co_consts
    )
    return code.co_firstlineno, code.co_code, code.co_names, code.co_varnames, constants
