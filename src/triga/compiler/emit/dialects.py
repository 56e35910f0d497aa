"""How the three dialects differ."""

from __future__ import annotations

from dataclasses import dataclass

from triga.compiler.ir.nodes import Space
from triga.compiler.signature import Dialect


@dataclass(frozen=True)
class Spelling:
    templates: tuple[str, ...]  # the files, in the order that they are searched
    kernel: str  # takes the group's size as x, y and z
    restrict: str
    pointer: dict[Space, str]  # the qualifier of a pointer into each space
    storage: dict[Space, str]  # of an array that is declared there
    long: str  # the suffix of a 64-bit literal
    maths: str  # takes the function's name, and "f" for single precision
    local_id: str  # these two take the dimension as d, and as a letter
    group_id: str
    barrier: str
    fence: str
    signed_wraps: bool
    capped_kernel: str = ""  # takes the most registers that an item may have
    unroll: str = ""
    takes_offsets: bool = False  # an array is passed as a buffer and an offset into it


SPELLINGS: dict[Dialect, Spelling] = {
    "c": Spelling(
        templates=("x86", "vector", "half", "c", "common"),
        kernel="static void",
        restrict="restrict",
        pointer={},
        storage={"table": "static const "},
        long="LL",
        maths="__builtin_{name}{f}",
        local_id="",
        group_id="",
        barrier="",
        fence="__atomic_thread_fence(__ATOMIC_SEQ_CST);",
        signed_wraps=True,
    ),
    "cuda": Spelling(
        templates=("cuda", "common"),
        kernel='extern "C" __global__ void __launch_bounds__({x} * {y} * {z})',
        restrict="__restrict__",
        pointer={},
        storage={"table": "__constant__ const ", "local": "__shared__ "},
        long="LL",
        maths="{name}{f}",
        local_id="threadIdx.{letter}",
        group_id="blockIdx.{letter}",
        barrier="__syncthreads();",
        fence="__threadfence();",
        signed_wraps=False,
        capped_kernel='extern "C" __global__ void __maxnreg__({registers})',
        unroll='_Pragma("unroll") ',
    ),
    "opencl": Spelling(
        templates=("opencl", "common"),
        kernel="__kernel __attribute__((reqd_work_group_size({x}, {y}, {z}))) void",
        restrict="restrict",
        pointer={"argument": "__global ", "frame": "__global ", "local": "__local "},
        storage={"table": "__constant ", "local": "__local "},
        long="L",
        maths="{name}",
        local_id="get_local_id({d})",
        group_id="get_group_id({d})",
        barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
        fence="device_fence();",
        signed_wraps=False,
        takes_offsets=True,
    ),
}
