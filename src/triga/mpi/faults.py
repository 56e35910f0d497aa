"""Ends the whole job when a rank fails, with the cause printed once.

The other ranks may be anywhere: computing, waiting for this one, or failing in the same way. So a
rank that fails tells them all and listens for a moment. Of those that had heard nothing when they
failed, the lowest speaks. If every rank has failed they all exit in good order, and otherwise the
speaker aborts the job.
"""

from __future__ import annotations

import contextlib
import functools
import signal
import sys
import threading
import time
from collections.abc import Callable
from types import TracebackType
from typing import Any, NoReturn

from triga.mpi.launcher import Launch, find_launch

_TAG = 32767  # the highest that every MPI has, and so the least likely to be the program's
_LISTENING_SECONDS = 1.0
_FORWARDING_SECONDS = 0.2  # a launcher drops the output that it has not yet passed on
_EXITING_SECONDS = 4
_LAST_SECONDS = 30  # for an exit that is blocked where no Python code can run

_world: Any = None
_status = 0
_first_caller = threading.Lock()
ending = threading.Event()


def guard_job(world: Any) -> None:
    """From now on, ranks that fail can tell the others."""
    global _world
    _world = world
    catch_exceptions()
    _post_usher()


@functools.cache
def _post_usher() -> None:
    """Once all ranks have failed, a thread ends the job if this rank's way out is blocked.

    It starts now, since Python 3.12 starts no thread while it exits.
    """

    def usher() -> None:
        ending.wait()
        time.sleep(_EXITING_SECONDS)
        if is_guarded():
            _world.Abort(_status)

    with contextlib.suppress(RuntimeError):
        threading.Thread(target=usher, name="triga-mpi", daemon=True).start()


def is_guarded() -> bool:
    return _world is not None and not sys.modules["mpi4py.MPI"].Is_finalized()


@functools.cache
def catch_exceptions() -> None:
    show = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        speak = functools.partial(show, kind, error, trace)
        if _world is None and (launch := find_launch()):
            _die_unheard(launch, speak)
        end_job(functools.partial(_introduce, speak), 1)

    sys.excepthook = hook


def _die_unheard(launch: Launch, speak: Callable[[], object]) -> None:
    """Before MPI has started, only a death by a signal makes every launcher end the job.

    The ranks cannot agree on a speaker, so they take turns, and the first to die silences the rest.
    """
    if launch.rank:
        time.sleep(_LISTENING_SECONDS + _EXITING_SECONDS * launch.rank / launch.size)
    speak()
    _flush()
    time.sleep(_FORWARDING_SECONDS)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


def abort(message: str, status: int = 1) -> NoReturn:
    """End every rank with this exit status. The message is printed once, whichever ranks call."""
    end_job(lambda: print(message, file=sys.stderr), status)
    raise SystemExit(status)


def end_job(speak: Callable[[], object], status: int) -> None:
    """Return only if all ranks have failed, and each may be left to exit."""
    global _status
    if not is_guarded():
        speak()
        return
    with _first_caller:
        if ending.is_set():
            return
        failed = _compare_notes()
        is_speaker = _world.rank == min(failed, key=lambda rank: (not failed[rank], rank))
        if is_speaker:
            speak()
        _flush()
        if len(failed) < _world.size:
            time.sleep(_FORWARDING_SECONDS if is_speaker else _EXITING_SECONDS)
            _world.Abort(status)
        _status = status
        ending.set()
        signal.alarm(_LAST_SECONDS)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):  # closed, or its reader has left
            stream.flush()


def _introduce(speak: Callable[[], object]) -> None:
    print(f"Rank {_world.rank} of {_world.size} failed:", file=sys.stderr)
    speak()


def _compare_notes() -> dict[int, bool]:
    """The ranks that have failed, each with whether it was among the first."""
    failed: dict[int, bool] = {}

    def listen(seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while len(failed) < _world.size and time.monotonic() < deadline:
            while note := _world.improbe(tag=_TAG):
                failed.update(note.recv())
            time.sleep(1e-3)

    listen(0.01)
    own = {_world.rank: not failed}
    failed.update(own)
    sends = [_world.isend(own, rank, _TAG) for rank in range(_world.size) if rank != _world.rank]
    listen(_LISTENING_SECONDS)
    sends[0].Testall(sends)
    return failed
