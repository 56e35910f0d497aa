"""From a function to its syntax tree, and from a changed tree back to a function."""

import ast
import copy
import functools
import inspect
from collections.abc import Sequence
from pathlib import Path
from types import CellType, CodeType, FrameType, FunctionType
from typing import NamedTuple, TypeAlias

from triga.errors import CompileError

Definition: TypeAlias = ast.FunctionDef | ast.Lambda

# The free variable through which a rewritten function reaches its list of hooks.
HOOKS = "__triga__"


class Line(NamedTuple):
    file: str
    number: int

    @classmethod
    def of(cls, frame: FrameType) -> "Line":
        return cls(frame.f_code.co_filename, frame.f_lineno)

    def __str__(self) -> str:
        return f"line {self.number} of {Path(self.file).name}"


def is_rewritten(code: CodeType) -> bool:
    return HOOKS in code.co_freevars


def definition_of(function: FunctionType) -> Definition:
    """A fresh syntax tree of its `def` or `lambda`."""
    code = function.__code__
    try:
        lines, _ = inspect.findsource(function)  # From its code, it would miss the prompt's.
    except OSError:
        lines = []
    candidates = _definitions("".join(lines)).get((code.co_name, code.co_firstlineno), [])
    candidates = [node for node in candidates if _may_define(node, code)]
    if not candidates:
        raise CompileError(
            f"Python has kept no source for `{code.co_name}`, which was defined in "
            f"{code.co_filename}. Define it in a file, in a notebook, or at the prompt of "
            "Python 3.13 or later."
        )
    return copy.deepcopy(candidates[-1])  # Of lambdas nested on one line, the innermost.


@functools.lru_cache(maxsize=32)
def _definitions(text: str) -> dict[tuple[str, int], list[Definition]]:
    """The functions of a file, outermost first, by their name and first line."""
    found: dict[tuple[str, int], list[Definition]] = {}
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Lambda):
            found.setdefault(("<lambda>", node.lineno), []).append(node)
        elif isinstance(node, ast.FunctionDef):
            first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
            found.setdefault((node.name, first), []).append(node)
    return found


def _may_define(node: Definition, code: CodeType) -> bool:
    """Tell apart lambdas that share a line, by the columns that their instructions came from."""
    if isinstance(node, ast.FunctionDef):
        return True
    start = node.body.lineno, node.body.col_offset
    end = node.body.end_lineno, node.body.end_col_offset
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if end_column
    ]
    return not spans or any(start <= first and last <= end for first, last in spans)


def compile_like(original: CodeType, definition: Definition) -> CodeType:
    """Compile a tree with the file name and free variables of `original`, and with `HOOKS`."""
    scope = ast.parse(f"def scope({', '.join((HOOKS, *original.co_freevars))}): pass")
    outer = scope.body[0]
    assert isinstance(outer, ast.FunctionDef)
    # The scope never runs, but decorators and defaults could add code objects of their own to it.
    definition.args.defaults = []
    definition.args.kw_defaults = [None] * len(definition.args.kwonlyargs)
    if isinstance(definition, ast.Lambda):
        outer.body = [ast.Expr(definition)]
    else:
        definition.decorator_list = []
        definition.name = "<rewritten>"  # Its own name may stand for a global inside it.
        outer.body = [definition]
    code = compile(ast.fix_missing_locations(scope), original.co_filename, "exec")
    for _ in ("scope", "definition"):
        code = [constant for constant in code.co_consts if isinstance(constant, CodeType)][-1]
    return code.replace(co_name=original.co_name, co_qualname=original.co_qualname)


def with_code(original: FunctionType, code: CodeType, hooks: Sequence[object]) -> FunctionType:
    """A function that runs `code` with the globals, closure and defaults of `original`."""
    cells = {**closure_of(original), HOOKS: CellType(hooks)}
    closure = tuple(cells[name] for name in code.co_freevars)
    function = FunctionType(code, original.__globals__, None, original.__defaults__, closure)
    function.__kwdefaults__ = original.__kwdefaults__
    return function


def closure_of(function: FunctionType) -> dict[str, CellType]:
    return dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
