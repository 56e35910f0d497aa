"""Calls of the maths libraries, made so that a result does not depend on the schedule.

The functions of a CPU's vector library, glibc's libmvec, round otherwise than the scalar ones, and
those for one width of vector otherwise than those for another. So whatever a loop calls goes to the
function for a whole register, also from scalar code and from half-filled vectors.
"""

from __future__ import annotations

from triga.compiler.emit.prelude import Prelude
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.operations import CALL, OPERATIONS
from triga.compiler.ir.types import F32, F64, Type, short_name

_LETTERS = {16: "bn", 32: "d", 64: "e"}  # for the sizes of registers, in the x86 and the Arm ABIs
# The libraries miss exact values of these, as of `log10(1000)`, which programs often truncate.
_INEXACT, _INEXACT_ON_A_GPU = ("log10", "cbrt"), ("log2", "log10", "cbrt", "hypot", "pow")


def _symbols(name: str, type: Type, vector_bytes: int) -> list[str]:
    signature = f"{vector_bytes // type.itemsize}{'v' * OPERATIONS[name].arity}"
    return [f"_ZGV{c}N{signature}_{name}{'f' * (type == F32)}" for c in _LETTERS[vector_bytes]]


def vector_symbols(vector_bytes: int) -> list[str]:
    """The functions of libmvec that code for registers of this size could call."""
    calls = (name for name, operation in OPERATIONS.items() if operation.cost == CALL)
    return [s for name in calls for type in (F64, F32) for s in _symbols(name, type, vector_bytes)]


def called_once(body: ir.Block) -> set[ir.Location]:
    """The calls outside all loops. No schedule widens them, so they keep the scalar function."""

    def calls_in(*statements: ir.Statement) -> set[ir.Location]:
        ops = ir.find(ir.Block(statements), ir.Op)
        return {op.at for op in ops if OPERATIONS[op.name].cost == CALL}

    return calls_in(*body.statements) - calls_in(*ir.find(body, ir.Loop, ir.Parallel, ir.Groups))


def scalar_function(prelude: Prelude, op: ir.Op, plain: str, is_in_loop: bool) -> str:
    """What scalar code calls in place of the `plain` function."""
    if prelude.target.has_groups and op.name in _INEXACT_ON_A_GPU:
        return prelude.use("exact", op.type, op.name, CALL=plain)
    return (is_in_loop and vector_function(prelude, op, lanes=1)) or plain


def vector_function(prelude: Prelude, op: ir.Op, lanes: int) -> str | None:
    """The name of a function for so many lanes, if the library has the operation."""
    target, operands = prelude.target, "ab"[: len(op.args)]
    symbols = _symbols(op.name, op.type, target.vector_bytes)
    if not (symbol := next(filter(target.vector_functions.__contains__, symbols), None)):
        return None
    every = range(target.vector_bytes // op.type.itemsize)
    whole = prelude.use("register", op.type, BYTES=str(target.vector_bytes))
    kind = "mended" if op.name in _INEXACT else "native"
    words = {"SYMBOL": symbol, "OP": op.name, "PARAMETERS": ", ".join(whole for _ in operands)}
    function = prelude.use("libmvec", op.type, kind, op.name, **words)
    filled = (", ".join(f"{x}[{n % lanes}]" if lanes > 1 else x for n in every) for x in operands)
    own = f"{short_name(op.type)}{'v' * (lanes > 1)}"
    return prelude.use(
        "in_register",
        op.type,
        "vector" if lanes > 1 else "scalar",
        op.name,
        PARAMETERS=", ".join(f"{own} {x}" for x in operands),
        CALL=f"{function}({', '.join(f'({whole}){{{each}}}' for each in filled)})",
    )
