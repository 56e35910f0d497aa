"""Builds and loads `team.c`, which runs the chunks of a parallel loop on the CPU's threads."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Iterator
from pathlib import Path

from triga.backends.threads import thread_count
from triga.backends.toolchain import Toolchain
from triga.errors import DeviceError

_OPENMP, _PLAIN = ("-fopenmp", "-pthread"), ("-pthread",)
_FIRST_PROCESS = os.getpid()


class Team:
    """Building starts at once and in the background, while the first kernel is compiled."""

    def __init__(self, toolchain: Toolchain) -> None:
        self._toolchain = toolchain
        self._source = Path(__file__).with_suffix(".c").read_text(encoding="utf-8")
        self._choices = (_PLAIN,) if toolchain.is_zig else (_OPENMP, _PLAIN)
        self._builder = threading.Thread(target=self._build, name="triga-build", daemon=True)
        self._builder.start()

    def dealer(self, parallel: bool) -> int:
        """The address of a function for a kernel's `deal` parameter."""
        function = self._library.triga_deal if parallel else self._library.triga_deal_serially
        return ctypes.cast(function, ctypes.c_void_p).value or 0

    def _build(self) -> None:
        with contextlib.suppress(DeviceError):
            self._toolchain.build(self._source, self._choices[0])

    @functools.cached_property
    def _library(self) -> ctypes.CDLL:
        self._builder.join()
        with _brief_spins():
            library = self._load()
            if os.getpid() != _FIRST_PROCESS:
                library.triga_forget_threads()
            library.triga_set_threads(thread_count())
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
