"""What differs between the libraries for the CPU, for CUDA and for OpenCL."""

from __future__ import annotations

import contextlib
import dataclasses
import platform
import sys
from pathlib import Path
from typing import Any

from triga import backends
from triga.backends.cpu import toolchain
from triga.backends.cuda import nvrtc
from triga.compiler import Program
from triga.compiler.signature import no_routines
from triga.errors import DeviceError
from triga.exporting.family import Routines
from triga.exporting.header import RUNTIME
from triga.exporting.tables import Unit, quoted
from triga.ranks.place import RANK_VARIABLES
from triga.runtime.kernel import target_of
from triga.runtime.memory import nodes
from triga.runtime.scope import Device
from triga.vendor import toolkit

_BACKENDS = Path(backends.__file__).parent
_SHARED = [
    _BACKENDS / "cpu/queue.h",
    *(RUNTIME / name for name in ("array.h", "tables.h", "unwatched.c")),
    *(_BACKENDS / "cpu" / name for name in ("team.c", "executor.c")),
    *(RUNTIME / name for name in ("threads.c", "messages.c", "operands.c", "pool.c")),
]
_OWN = {
    "cpu": ("requests.c", "host.c", "host_routines.c"),
    "cuda": ("requests.c", "packing.c", "device.c", "cuda.c", "cuda_routines.c"),
    "opencl": ("packing.c", "device.c", "opencl.c"),
}
_DRIVERS = {"cuda": "cuda/queue.c", "opencl": "opencl.c"}
_OPENBLAS = "scipy.libs/libscipy_openblas-*.so"
_LONG_PROGRAM = 20_000  # letters
_MANY_THREADS = 64  # The library may well run on a larger machine than this one.


class Destination:
    """A GPU need not be here. If it is, the code is that which Python would run on it."""

    def __init__(self, device: str | Device) -> None:
        spec = device.spec if isinstance(device, Device) else device
        self.kind = spec.partition(":")[0] if isinstance(spec, str) else ""
        if self.kind not in _OWN:
            raise ValueError(f'kernels are exported for "cpu", "cuda" or "opencl", not {device!r}')
        target = target_of(spec)
        self._backend: Any = None
        with contextlib.suppress(DeviceError):
            self._backend = nodes.resolve(spec)[0].backend
        if self.kind == "cuda":
            nvrtc.architectures()  # which raises, before any work, if there is no NVRTC
        routines = no_routines if self.kind == "opencl" else Routines(self.kind)
        threads = _MANY_THREADS if self.kind == "cpu" else target.threads
        self.target = dataclasses.replace(target, has_routine=routines, threads=threads)

    def images(self, program: Program) -> tuple[str | None, str]:
        """The driver soon compiles a short program's PTX, so only a long one gets machine code."""
        if self.kind != "cuda":
            return None, "cl"
        return "cubin" if self._backend and len(program.source) > _LONG_PROGRAM else None, "ptx"

    def runtime(self) -> dict[str, str]:
        """The C files that every library for this device has."""
        files = {
            "runtime.c": [
                *_SHARED,
                *(RUNTIME / name for name in (*_OWN[self.kind], "forms.c", "calls.c")),
            ]
        }
        if self.kind in _DRIVERS:
            files["driver.c"] = [_SHARED[0], _BACKENDS / _DRIVERS[self.kind]]
        return {
            name: "\n".join(
                f"/* ---- {each.name} ---- */\n{each.read_text(encoding='utf-8')}" for each in parts
            )
            for name, parts in files.items()
        }

    def files(self, unit: Unit) -> dict[str, bytes]:
        """A GPU's program as text, and as whatever its driver loads."""
        name, program, _ = unit
        source = program.source.encode(errors="backslashreplace")
        if self.kind == "opencl":
            return {f"{name}.cl": source}
        flags, oldest = nvrtc.flags_for(program.fast_math), min(nvrtc.architectures())
        ptx = nvrtc.compile_image(program.source, oldest, flags, as_ptx=True).rstrip(b"\0")
        files = {f"{name}.cu": source, f"{name}.ptx": ptx}
        if self.images(program)[0]:
            files[f"{name}.cubin"] = nvrtc.compile_image(
                program.source, self._backend.architecture, flags
            )
        return files

    def facts(self) -> dict[str, str]:
        """The blanks of `runtime/tables.c` that make its `Build`."""
        tests = [f'__builtin_cpu_supports("{name}")' for name in self._features()]
        is_opencl = self.kind == "opencl" and self._backend
        return {
            "processor": "\n    && ".join(tests) or "1",
            "device_name": quoted(self._backend.device.name if is_opencl else ""),
            "is_for_gpu": str(int(self.target.runs_items_together)),
            "rank_variables": ", ".join([*map(quoted, RANK_VARIABLES), "0"]),
            "fallbacks": ", ".join([*map(quoted, self._fallbacks()), "0"]),
        }

    def _features(self) -> list[str]:
        """Those that the kernels' text asks for by name."""
        if self.kind != "cpu" or platform.machine() != "x86_64" or toolchain.current().is_zig:
            return []
        wide = {64: ["avx512f", "avx512dq", "avx512bw", "avx512vl"], 32: ["avx2"]}
        return [*wide.get(self.target.vector_bytes, []), *["fma"] * self.target.fma]

    def _fallbacks(self) -> list[str]:
        """Python's packages may hold the only copy of a library that this machine has."""
        if self.kind == "opencl" and self._backend:
            home = Path(sys.modules["pyopencl"].__path__[0])
            copies = [*home.glob(".libs/libOpenCL*"), *home.parent.glob("pyopencl.libs/libOpenCL*")]
            drivers = home.glob(".libs/libpocl*")
            return list(map(str, [copies[0], home, *drivers])) if copies else []
        if self.kind == "cuda":
            names = "cublas", "cusolver", "cufft"
            return [str(file) for name in names for file in toolkit.wheel_files(name)]
        folders = [Path(each).absolute() for each in sys.path if self.kind == "cpu"]
        return [str(file) for folder in folders for file in sorted(folder.glob(_OPENBLAS))]
