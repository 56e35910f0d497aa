"""CUDA C to machine code. This needs NVRTC, but neither a driver nor a GPU."""

from __future__ import annotations

import functools
import re
from typing import Any

from triga.backends import cache
from triga.errors import DeviceError
from triga.vendor import toolkit

OPTIONS = ("--std=c++17", "-lineinfo")
# Before Volta, the lanes of a warp cannot wait for one another, which transactions need.
OLDEST_ARCHITECTURE = 70
INSTALL = "run `pip install 'triga[cuda13]'`, or `'triga[cuda12]'` if nvidia-smi shows CUDA 12"
USE_OPENCL = "use the GPU as `opencl`, after `pip install 'triga[opencl]'`"


def install(major: int) -> str:
    return f"run `pip install 'triga[cuda{major}]'`"


@functools.cache
def _library() -> Any:
    try:
        from cuda.bindings import nvrtc

        toolkit.load("nvrtc")
    except (ImportError, OSError, RuntimeError):
        raise DeviceError(f"NVRTC, which compiles CUDA kernels, is missing: {INSTALL}") from None
    return nvrtc


def architectures() -> list[int]:
    """The compute capabilities that both NVRTC and Triga know, such as 90 for 9.0."""
    return [n for n in _library().nvrtcGetSupportedArchs()[1] if n >= OLDEST_ARCHITECTURE]


def version() -> tuple[int, int]:
    _, major, minor = _library().nvrtcVersion()
    return major, minor


def nearest_architecture(architecture: int) -> int:
    """The newest that NVRTC knows, of those whose code runs on this compute capability."""
    known = [number for number in architectures() if number <= architecture]
    if not known:
        cure = install(12) if architecture >= OLDEST_ARCHITECTURE else USE_OPENCL
        raise DeviceError(
            f"this GPU has compute capability {architecture / 10}, and with the installed NVRTC "
            f"Triga needs {min(architectures()) / 10} or more: {cure}"
        )
    return max(known)


def flags_for(fast_math: bool) -> tuple[str, ...]:
    """The compiler fuses multiply-adds itself. A later flag overrides what fast math implies."""
    return ("--use_fast_math", "--fmad=false") if fast_math else ("--fmad=false",)


def compile_image(
    source: str, architecture: int, flags: tuple[str, ...] = (), as_ptx: bool = False
) -> bytes:
    """Return a cubin; or, for a GPU that is newer than NVRTC, PTX for the driver to finish."""
    nvrtc = _library()
    nearest = nearest_architecture(architecture)
    is_native = nearest == architecture and not as_ptx
    options = (f"-arch={'sm' if is_native else 'compute'}_{nearest}", *OPTIONS, *flags)

    def build() -> bytes:
        text = source.encode(errors="backslashreplace")
        _, program = nvrtc.nvrtcCreateProgram(text, b"kernel.cu", 0, [], [])
        try:
            encoded = [option.encode() for option in options]
            if nvrtc.nvrtcCompileProgram(program, len(encoded), encoded)[0]:
                log = _output(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
                raise DeviceError(f"NVRTC refused a kernel:\n{log[:4000]}")
            return _output(program, "CUBIN" if is_native else "PTX")
        finally:
            nvrtc.nvrtcDestroyProgram(program)

    return cache.fetch((str(version()), *options, source), ".cubin", build).data


@functools.cache
def parameter_sizes(source: str, architecture: int, name: str) -> list[int]:
    """The bytes in each parameter of a kernel, by its PTX. Drivers tell only from CUDA 12.4 on."""
    ptx = compile_image(source, architecture, as_ptx=True).decode(errors="replace")
    parameters = ptx.partition(f".entry {name}(")[2].partition(")")[0]
    # As in `.param .u64 .ptr .align 1 f_param_0` and `.param .align 8 .b8 f_param_1[16]`.
    declared = re.findall(r"\.[bfsu](\d+) [^,[]+(?:\[(\d+)\])?", parameters)
    return [int(bits) // 8 * int(count or 1) for bits, count in declared]


def _output(program: Any, what: str) -> bytes:
    nvrtc = _library()
    content = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
    getattr(nvrtc, f"nvrtcGet{what}")(program, content)
    return bytes(content)
