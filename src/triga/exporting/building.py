"""Compiles a library, and writes its folder. Nothing there changes until all of it is built."""

from __future__ import annotations

import platform
import shlex
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from triga import files
from triga.backends.cpu import toolchain
from triga.backends.host.placement import own_cores
from triga.errors import DeviceError
from triga.exporting import fortran, header, names
from triga.exporting.devices import Destination
from triga.exporting.functions import Function, copying
from triga.exporting.header import MARK, filled
from triga.exporting.interface import Interface
from triga.exporting.search import Search
from triga.exporting.tables import Tables

_HIDDEN = "-fvisibility=hidden"  # so that two libraries in one program share nothing
# The runtime must be able to say that a processor is too old for the kernels.
_PORTABLE = ["-march=x86-64"] if platform.machine() == "x86_64" else []


def build(name: str, kernels: Mapping[Any, Any], folder: Path, device: str, quick: bool) -> Path:
    names.check_library(name)
    if not isinstance(kernels, Mapping):
        raise TypeError("give the kernels as a dict from each to a tuple of example arguments")
    if not kernels:
        raise ValueError("there are no kernels to export")
    destination = Destination(device)
    library = _Library(name, destination)
    _check_replaceable([folder / each for each in library.marked])
    interfaces = [Interface(key, examples, destination.kind) for key, examples in kernels.items()]
    names.check_kernels(name, [each.name for each in interfaces])
    folder.mkdir(parents=True, exist_ok=True)
    searches = {each: Search(each, destination.target, quick) for each in interfaces}
    functions = [Function(name, each, s.forms, s.is_exact) for each, s in searches.items()]
    with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=folder) as scratch:
        library.write(functions, Path(scratch))
        shutil.rmtree(folder / library.sources, ignore_errors=True)
        for made in Path(scratch).iterdir():
            made.replace(folder / made.name)  # A running program keeps the old library.
    return folder / f"lib{name}.so"


def _check_replaceable(paths: Sequence[Path]) -> None:
    """A user may well have a `heat.f90` or a `CMakeLists.txt` of their own there."""
    for path in paths:
        home = path.parent if path.name == "library.cmake" else path
        if home.exists() and not (path.is_file() and MARK.encode() in path.read_bytes()[:200]):
            raise FileExistsError(
                f"{home} was not written by an export, and would be replaced: choose another folder"
            )


class _Library:
    def __init__(self, name: str, destination: Destination) -> None:
        self._name, self._destination, self._compiler = name, destination, toolchain.current()
        self.sources, self._package = f"{name}_src", f"{name.lower()}-config.cmake"
        self._cmake = {
            "CMakeLists.txt": "CMakeLists.txt",
            self._package: "config.cmake",
            f"{self.sources}/library.cmake": "library.cmake",
        }
        self.marked = [f"{name}.h", f"{name}.f90", *self._cmake]

    def write(self, functions: Sequence[Function], folder: Path) -> None:
        name, destination, sources = self._name, self._destination, folder / self.sources
        outputs = (output for each in functions for output in each.outputs if output.ndim)
        returned = dict.fromkeys((output.type, output.ndim) for output in outputs)
        copies = {key: copying(*key, destination.target) for key in returned}
        tables = Tables(destination.kind, destination.images, copies)
        blanks = {"library": name, "types": filled("tables.h"), "tables": tables.text(functions)}
        units, runtime = list(tables.units.values()), destination.runtime()
        kernels = {f"{unit.name}.c": unit.source for unit in units if unit.is_on_host}
        in_c = {
            "tables.c": filled("tables.c", **blanks, **destination.facts()),
            **runtime,
            **kernels,
        }
        libraries = sorted({"m"}.union(*(unit.program.libraries for unit in units)), reverse=True)

        sources.mkdir()
        _write(folder / f"{name}.h", header.text(name, functions, destination.kind))
        _write(folder / f"{name}.f90", fortran.text(name, functions, destination.kind))
        self._write_cmake(folder, list(in_c), libraries)
        with ThreadPoolExecutor(own_cores()) as pool:
            on_device = [unit for unit in units if not unit.is_on_host]
            images = pool.map(destination.files, on_device)
            for made in list[Mapping[str, str | bytes]]([in_c, tables.constants, *images]):
                for file, contents in made.items():
                    _write(sources / file, contents)
            own = [_HIDDEN, *_PORTABLE * (not self._compiler.is_zig), "-pthread", *self._openmp()]
            jobs = [(text, own) for text in runtime.values()]
            jobs += [
                (text, [_HIDDEN] if destination.kind == "cpu" else own) for text in kernels.values()
            ]
            objects = list(
                pool.map(lambda job: self._compiler.build(job[0], job[1], ".o").data, jobs)
            )
        self._link(
            folder.absolute(), objects, [*own, *(f"-l{each}" for each in (*libraries, "dl"))]
        )

    def _link(self, folder: Path, objects: Sequence[bytes], flags: Sequence[str]) -> None:
        """It is never unloaded, as threads and a GPU's queue may outlive a call."""
        sources, file = folder / self.sources, f"lib{self._name}.so"
        with tempfile.TemporaryDirectory(prefix="triga-") as scratch:
            paths = [Path(scratch, f"{number}.o") for number in range(len(objects))]
            for path, contents in zip(paths, objects, strict=True):
                path.write_bytes(contents)
            inputs = ["-I", sources, sources / "tables.c", *paths]
            output = ["-shared", f"-Wl,-soname,{file}", "-Wl,-z,nodelete", "-o", folder / file]
            self._compiler.run([*map(str, inputs + output), *flags])

    def _openmp(self) -> list[str]:
        """If the compiler has it, so that the library shares the program's threads."""
        if self._destination.kind != "cpu" or self._compiler.is_zig:
            return []
        try:
            self._compiler.build("#include <omp.h>\nvoid *some = omp_in_parallel;", ["-fopenmp"])
        except DeviceError:
            return []
        return ["-fopenmp"]

    def _write_cmake(self, folder: Path, sources: Sequence[str], libraries: Sequence[str]) -> None:
        flags = (
            each if each == shlex.quote(each) else f"[=[{each}]=]" for each in self._compiler.flags
        )
        blanks = {
            "library": self._name,
            "package": self._package,
            "sources": "\n  ".join(sources),
            "flags": " ".join(flags),
            "libraries": " ".join(libraries),
            "has_threads": "ON" if self._destination.kind == "cpu" else "OFF",
        }
        for file, template in self._cmake.items():
            _write(folder / file, filled(template, **blanks))


def _write(path: Path, contents: str | bytes) -> None:
    with files.replacing(path, durable=False) as file:
        file.write(
            contents.encode(errors="backslashreplace") if isinstance(contents, str) else contents
        )
