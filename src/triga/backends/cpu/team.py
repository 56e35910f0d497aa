"""Builds and loads `watch.c` and `team.c`, which run a kernel on the CPU's threads."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from triga.backends.cpu.toolchain import Toolchain
from triga.backends.cpu.watch import watch
from triga.backends.host.threads import thread_count
from triga.errors import DeviceError

_OPENMP, _PLAIN = ("-fopenmp", "-pthread"), ("-pthread",)
_FIRST_PROCESS = os.getpid()
# These are called as Python's own C functions are: with the GIL held, and free to raise.
_Run = ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_char_p, ctypes.c_void_p)
_SetPython = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)


class Team:
    """Building starts at once and in the background, while the first kernel is compiled."""

    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain
        files = (Path(__file__).with_name(name) for name in ("watch.c", "team.c"))
        self._source = "".join(file.read_text(encoding="utf-8") for file in files)
        self._choices = (_PLAIN,) if toolchain.is_zig else (_OPENMP, _PLAIN)
        self._builder = threading.Thread(target=self._build, name="triga-build", daemon=True)
        self._builder.start()

    def runner(self, parallel: bool) -> Callable[[bytes, int], int]:
        """A new function that runs a kernel, given its block and the address of `triga_main`."""
        return _Run(("triga_run" if parallel else "triga_run_serially", self._library))

    def _build(self) -> None:
        with contextlib.suppress(DeviceError, OSError):  # loading will raise it
            self._toolchain.build(self._source, self._choices[0])

    @functools.cached_property
    def _library(self) -> ctypes.CDLL:
        self._builder.join()
        with _brief_spins():
            library = self._load()
            if os.getpid() != _FIRST_PROCESS:
                library.triga_forget_threads()
            library.triga_set_threads(thread_count())
        _SetPython(("triga_set_python", library))(ctypes.byref(watch))
        os.register_at_fork(after_in_child=library.triga_forget_threads)
        return library

    def _load(self) -> ctypes.CDLL:
        for flags in self._choices[:-1]:
            with contextlib.suppress(DeviceError):  # a compiler may lack OpenMP's library
                return self._toolchain.load(self._source, flags)
        return self._toolchain.load(self._source, self._choices[-1])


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
