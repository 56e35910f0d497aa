"""What a target cannot do, said in our own words before its compiler says it in its own."""

from __future__ import annotations

import math
from collections.abc import Sequence

from triga.compiler.diagnostics import refusal
from triga.compiler.emit.module import Function, buffers_of, padded_bytes
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.types import F64
from triga.compiler.signature import Target
from triga.errors import CompileError, DeviceError

STACK_BYTES = 1 << 20
GPU_PRIVATE_BYTES = 256 << 10
TABLE_BYTES = 63 << 10


def check(kernel: str, functions: Sequence[Function], target: Target) -> None:
    tables = {b for function in functions for b in buffers_of(function.body) if b.space == "table"}
    _check_memory(
        kernel,
        "tuples and global arrays",
        sum(map(padded_bytes, tables)),
        TABLE_BYTES,
        CompileError,
    )
    for function in functions:
        local, private = (
            sum(padded_bytes(b) for b in buffers_of(function.body) if b.space == space)
            for space in ("local", "private")
        )
        if not target.has_groups:
            _check_memory(kernel, "local and private arrays", local + private, STACK_BYTES)
            continue
        _check_memory(kernel, "local memory", local, target.local_bytes)
        _check_memory(kernel, "private arrays", private, GPU_PRIVATE_BYTES)
        _check_group(kernel, function, target)
        _check_features(function.body, target)


def _check_memory(
    kernel: str, what: str, needed: int, limit: int, error: type[Exception] = DeviceError
) -> None:
    if needed > limit:
        raise error(
            f"kernel `{kernel}` needs {needed:,} bytes for {what}, and the limit here is"
            f" {limit:,}. Use smaller arrays or groups, or pass the arrays as arguments."
        )


def _check_group(kernel: str, function: Function, target: Target) -> None:
    too_long = any(n > most for n, most in zip(function.size, target.max_group_shape, strict=True))
    if too_long or math.prod(function.size) > target.max_group_size:
        raise DeviceError(
            f"kernel `{kernel}` was launched in groups of {function.size}, but this device takes at"
            f" most {target.max_group_size} items, and {target.max_group_shape} by dimension."
        )


def _check_features(body: ir.Block, target: Target) -> None:
    for s in ir.walk(body):
        if not target.float64 and any(value.type == F64 for value in (*s.operands, *s.defined)):
            problem = "This device has no float64."
            advice = (
                "Use float32 arrays, NumPy's functions in place of `math`'s, or another device."
            )
        elif not target.atomics64 and isinstance(s, ir.Atomic) and s.type.itemsize == 8:
            problem = "This device has no 64-bit atomics (cl_khr_int64_base_atomics)."
            advice = "Update an array of a 32-bit type, or use another device."
        else:
            continue
        raise DeviceError(str(refusal(s.at, problem, advice)))
