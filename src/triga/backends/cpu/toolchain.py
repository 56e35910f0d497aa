"""Finds a C compiler, asks what it will target, and turns C into loaded libraries."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib.util
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from triga.backends import cache
from triga.errors import DeviceError

if TYPE_CHECKING:
    from triga.compiler.signature import Target

# The compiler fuses multiply-adds itself, and integers wrap as they do in NumPy.
# Not -fno-trapping-math: with it GCC turns (double)(long)x into trunc(x), which can give -0.0.
FLAGS = (
    "-O2",
    "-march=native" if platform.machine().lower() in ("x86_64", "amd64") else "-mcpu=native",
    "-fwrapv",
    "-ffp-contract=off",
    "-fno-math-errno",
    "-fno-strict-aliasing",
    "-fPIC",
    "-w",
)
_AVX512 = {"__AVX512F__", "__AVX512DQ__", "__AVX512BW__", "__AVX512VL__"}


def current() -> Toolchain:
    return _toolchain(os.environ.get("TRIGA_CC", "").strip())


@functools.cache
def _toolchain(override: str) -> Toolchain:
    if override:
        try:
            words = shlex.split(override)
        except ValueError as error:
            raise DeviceError(f"TRIGA_CC is not a command ({error}): {override}") from None
        if shutil.which(words[0]) is None:
            raise DeviceError(f"TRIGA_CC names {words[0]!r}, which is not a program on the PATH")
        return Toolchain(words)
    for name in ("cc", "gcc", "clang"):
        if shutil.which(name):
            return Toolchain([name])
    if importlib.util.find_spec("ziglang"):
        return Toolchain([sys.executable, "-m", "ziglang", "cc"])
    raise DeviceError(
        "kernels on the CPU need a C compiler, and none was found: install GCC or Clang, "
        "or run `pip install 'triga[cc]'`, or name one in TRIGA_CC"
    )


class Toolchain:
    def __init__(self, words: Sequence[str]) -> None:
        # The user's trailing flags go after ours, so that they win.
        split = max(i for i, word in enumerate(words) if not word.startswith("-")) + 1
        self._command = [*words[:split], *FLAGS, *words[split:]]
        self.flags = self._command[split:]
        self.name = shlex.join(words)
        self.is_zig = any("zig" in Path(word).name for word in words[:split])

    @functools.cached_property
    def _definitions(self) -> list[str]:
        """Asked for late, so that the first build can do it in the background."""
        return sorted(self.run(["-dM", "-E", "-x", "c", os.devnull]).splitlines())

    @functools.cached_property
    def _macros(self) -> set[str]:
        return {line.split()[1] for line in self._definitions if line.startswith("#define ")}

    @functools.cached_property
    def _identity(self) -> tuple[str, ...]:
        return *self._command, *self._definitions, *platform.libc_ver(), *_processor()

    @property
    def vector_bytes(self) -> int:
        return 64 if self._macros >= _AVX512 else 32 if "__AVX2__" in self._macros else 16

    @functools.cached_property
    def target(self) -> Target:
        from triga.compiler.signature import Target

        return Target(
            "c",
            has_groups=False,
            fma=bool(self._macros & {"__FMA__", "__ARM_FEATURE_FMA", "__FP_FAST_FMA"}),
            vector_bytes=self.vector_bytes,
            cache_bytes=_last_level_bytes() or Target.cache_bytes,
            vector_functions=self._vector_functions(),
        )

    def load(self, source: str, flags: Sequence[str] = ()) -> ctypes.CDLL:
        """Compile C, unless the cache has it, and load the result."""
        entry = self.build(source, flags)
        if entry.path is not None:
            # The file may have been trimmed since, or be on a disk that runs no programs.
            with contextlib.suppress(OSError):
                return ctypes.CDLL(str(entry.path))
        with tempfile.TemporaryDirectory(prefix="triga-") as scratch:
            path = Path(scratch, "kernel.so")
            path.write_bytes(entry.data)
            try:
                return ctypes.CDLL(str(path))
            except OSError as error:
                raise DeviceError(f"cannot load what `{self.name}` built: {error}") from None

    def build(
        self, source: str, flags: Sequence[str] = (), suffix: str = ".so"
    ) -> cache.CacheEntry:
        """A shared library, or with the suffix ".o" an object file."""

        def compile_file() -> bytes:
            with tempfile.TemporaryDirectory(prefix="triga-") as scratch:
                text, made = Path(scratch, "kernel.c"), Path(scratch, f"kernel{suffix}")
                text.write_text(source, encoding="utf-8", errors="backslashreplace")
                kind = "-c" if suffix == ".o" else "-shared"
                self.run([kind, "-pipe", str(text), "-o", str(made), *flags])
                return made.read_bytes()

        return cache.fetch((*self._identity, *flags, source), suffix, compile_file)

    def _vector_functions(self) -> frozenset[str]:
        from triga.compiler import vector_symbols

        if self.is_zig:  # it links against its own description of the C library
            return frozenset()
        try:
            library = ctypes.CDLL("libmvec.so.1")
        except OSError:
            return frozenset()
        if not Path(self.run(["-print-file-name=libmvec.so"]).strip()).is_absolute():
            return frozenset()
        return frozenset(s for s in vector_symbols(self.vector_bytes) if hasattr(library, s))

    def run(self, arguments: Sequence[str]) -> str:
        result = subprocess.run(
            [*self._command, *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode:
            raise DeviceError(
                f"the C compiler `{self.name}` failed with status {result.returncode}:\n"
                + result.stderr[:4000]
            )
        return result.stdout


def _processor() -> tuple[str, ...]:
    """The processor's name and features: a home folder is often shared by unlike machines."""
    facts = cpu_info()
    return platform.machine(), *(facts.get(key, "") for key in ("model name", "flags", "Features"))


def _last_level_bytes() -> int:
    """Of all the level-3 caches together; zero where the system does not say."""
    sizes = {}
    with contextlib.suppress(OSError, ValueError):
        for folder in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index3"):
            kibibytes = int((folder / "size").read_text().strip().removesuffix("K"))
            sizes[(folder / "shared_cpu_list").read_text()] = kibibytes << 10
    return sum(sizes.values())


@functools.cache
def cpu_info() -> dict[str, str]:
    """What Linux says about the first processor; nothing on other systems."""
    facts = {}
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
        for line in lines:
            if not line.strip():
                break
            key, _, value = line.partition(":")
            facts[key.strip()] = value.strip()
    return facts
