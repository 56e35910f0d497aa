"""Builds and loads the C part of the runtime: the executor, the CPU's threads and the watchdog."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from triga.backends.cpu import toolchain
from triga.backends.cpu.watchdog import watchdog
from triga.backends.host.threads import thread_count
from triga.errors import DeviceError

_FILES = "queue.h", "watchdog.c", "team.c", "executor.c", "python.c", "links.c", "messages.c"
# The first kernel waits for this build, and more optimisation would gain it nothing.
_PLAIN = "-Og", "-pthread"
_OPENMP = *_PLAIN, "-fopenmp"
_FIRST_PROCESS = os.getpid()
_SetPython = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


class Library:
    """Building starts at once and in the background, while the first kernel is compiled."""

    def __init__(self, compiler: toolchain.Toolchain) -> None:
        self._toolchain = compiler
        files = (Path(__file__).with_name(name) for name in _FILES)
        self._source = "".join(file.read_text(encoding="utf-8") for file in files)
        self._choices = (_PLAIN,) if compiler.is_zig else (_OPENMP, _PLAIN)
        self._builder = threading.Thread(target=self._build, name="triga-build", daemon=True)
        self._builder.start()

    @functools.cached_property
    def run(self) -> int:
        return self.address_of("triga_run")

    def address_of(self, function: str) -> int:
        return ctypes.addressof(ctypes.c_char.in_dll(self._loaded, function))

    @functools.cached_property
    def _loaded(self) -> ctypes.CDLL:
        self._builder.join()
        with _brief_spins():
            library = self._load()
            if os.getpid() != _FIRST_PROCESS:
                library.triga_forget_threads()
            library.triga_set_threads(thread_count())
        _SetPython(("triga_set_python", library))(ctypes.byref(watchdog))
        os.register_at_fork(after_in_child=library.triga_forget_threads)
        return library

    def _build(self) -> None:
        with contextlib.suppress(DeviceError, OSError):  # loading will raise it
            self._toolchain.build(self._source, self._choices[0])

    def _load(self) -> ctypes.CDLL:
        for flags in self._choices[:-1]:
            with contextlib.suppress(DeviceError):  # a compiler may lack OpenMP's library
                return self._toolchain.load(self._source, flags)
        return self._toolchain.load(self._source, self._choices[-1])


_built_by = functools.cache(Library)


def current() -> Library:
    return _built_by(toolchain.current())


def warm_up() -> None:
    """A kernel is about to be compiled: start on what its first launch will need."""
    with contextlib.suppress(DeviceError):  # launching will raise it, after any CompileError
        current()


@contextlib.contextmanager
def _brief_spins() -> Iterator[None]:
    """Have OpenMP's idle threads sleep soon, unless the user has chosen. It asks once, on loading.

    By default they spin for milliseconds, which is what a launch then costs on busy cores.
    """
    settings = {"GOMP_SPINCOUNT": "3000", "KMP_BLOCKTIME": "1"}
    if any(name in os.environ for name in ("OMP_WAIT_POLICY", *settings)):
        settings = {}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
