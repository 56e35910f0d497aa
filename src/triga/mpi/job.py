"""This process as one rank of a job: its communicators, its errors and its exit."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import pickle
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.mpi import departures, exits, faults, launcher
from triga.mpi.channel import Channel, free_deserted_channels, leave_channels
from triga.ranks import births
from triga.runtime import conversation

_PATIENCE_SECONDS = 3.0
_WATCH_SECONDS = 2.0
_STARTING_SECONDS = 6
_TAGS = 30_000
_ALONE = launcher.Alone()


class Link(NamedTuple):
    """The conversations between the ranks of one communicator, which must never cross."""

    messages: Channel
    calls: Channel
    errors: Channel


def world() -> Any:
    """The communicator of all ranks: mpi4py's, or with no launcher a stand-in of one rank.

    The stand-in has `rank`, `size`, `barrier` and the collectives that take Python objects.
    """
    if not launcher.needs_mpi():
        return _ALONE
    mpi = _join()
    return _collectives(mpi).world if mpi.COMM_WORLD.size > 1 else mpi.COMM_WORLD


@contextlib.contextmanager
def together(comm: Any = None) -> Iterator[None]:
    """If the `with` block raises on any rank, raise on all. Every rank must enter it.

    This is for work that may fail on some ranks only, such as reading a file.
    """
    comm = world() if comm is None else comm
    if comm.size == 1:
        yield
        return
    channel = link(comm).errors
    try:
        yield
    except Exception as error:
        # The others may be waiting for this rank inside the block, and so never come.
        if not getattr(error, "_is_unshared", False):
            try:
                _share(channel, error)
            except TimeoutError:
                error.__dict__["_is_unshared"] = True
        raise
    if (theirs := _share(channel, None)) is not None:
        raise theirs


def link(comm: Any) -> Link:
    """The channels of a communicator. The first call is collective."""
    return _attach(_join(), comm)


@functools.cache
def _join() -> Any:
    is_first = "mpi4py.MPI" not in sys.modules
    with departures.starting():
        mpi = launcher.start_mpi()
    if mpi.COMM_WORLD.size > 1:
        faults.guard_job(mpi.COMM_WORLD)
        _watch_rank()
        _start_watcher(_watch)
        if is_first:  # then all ranks are here, and none can have left before it has channels
            _attach(mpi, mpi.COMM_WORLD)
    return mpi


@functools.cache
def _collectives(mpi: Any) -> departures.Collectives:
    collectives = departures.Collectives(mpi)

    def watch() -> None:
        try:
            collectives.watch()
        except ConnectionError as error:
            _end_with(error)

    _start_watcher(watch)
    return collectives


def _start_watcher(watch: Callable[[], None]) -> None:
    with contextlib.suppress(RuntimeError):  # Python 3.12 starts no thread while it exits
        threading.Thread(target=watch, name="triga-mpi", daemon=True).start()


def _attach(mpi: Any, comm: Any) -> Link:
    found: Link | None = comm.Get_attr(_link_key(mpi))
    if found is None:
        free_deserted_channels()
        if comm == mpi.COMM_WORLD:
            _collectives(mpi).open_channel()
        found = Link(*(Channel(comm) for _ in Link._fields))
        comm.Set_attr(_link_key(mpi), found)
    return found


@functools.cache
def _link_key(mpi: Any) -> Any:
    return mpi.Comm.Create_keyval(delete_fn=_detach)


def _detach(comm: Any, key: int, found: Link) -> None:
    """A communicator is being freed, perhaps by an exception on its way up, so this never waits."""
    if comm != world():  # whose channels serve until the very end
        conversation.say(functools.partial(_leave_link, found))


def _leave_link(link: Link) -> None:
    for channel in link:
        channel.end()


def _share(channel: Channel, error: Exception | None) -> Exception | None:
    """Tell the other ranks of this one's error, if any, and return the first of theirs."""
    channel.begin()
    patience = _PATIENCE_SECONDS if error else np.inf
    message = np.frombuffer(_pickled(error) if error else b"", np.uint8)
    others = [rank for rank in range(channel.size) if rank != channel.rank]
    tag = channel.office.count % _TAGS  # what a rank that gave up left unread must stay so
    # Sent before any wait, so that ranks which come after this one has given up still hear.
    pending = [each for rank in others for each in channel.send(message, rank, tag)]
    lengths = channel.allgather(np.array(message.size), patience)
    heard = {rank: np.empty(lengths[rank], np.uint8) for rank in others if lengths[rank]}
    pending += [each for rank in heard for each in channel.receive(heard[rank], rank, tag)]
    channel.wait(pending, patience)
    if not heard:
        return None
    first: Exception = pickle.loads(heard[min(heard)].tobytes())
    first.add_note(f"raised on rank {min(heard)}")
    return first


def _pickled(error: Exception) -> bytes:
    with contextlib.suppress(Exception):
        pickle.loads(message := pickle.dumps(error))
        return message
    return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))


def _watch() -> None:
    """An exchange that depends on failed work is skipped, and leaves the other ranks waiting.

    The program hears of that at its next wait, but it may be blocked in MPI before it gets there.
    """
    try:
        while True:
            time.sleep(_WATCH_SECONDS)
            conversation.wait()
    except Exception as error:
        time.sleep(_WATCH_SECONDS)
        _end_with(error)


@functools.cache
def _watch_rank() -> None:
    births.watch()
    exits.watch()
    atexit.register(_leave, os.getpid())


def _leave(pid: int) -> None:
    if pid != os.getpid():
        return
    if status := exits.status():
        _give_up(status)
    if not _is_running():
        return
    try:
        tg.wait()
    except Exception as error:
        _end_with(error)
    if not faults.ending.is_set():
        _collectives(sys.modules["mpi4py.MPI"]).announce_end()
        leave_channels()


def _is_running() -> bool:
    """Whether MPI is running on several ranks. The program itself may have started it."""
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not mpi.Is_initialized() or mpi.Is_finalized() or mpi.COMM_WORLD.size == 1:
        return False
    faults.guard_job(mpi.COMM_WORLD)
    return True


def _give_up(status: int) -> None:
    if not _is_running() and "mpi4py.MPI" not in sys.modules:
        # The others may be starting MPI, which waits for this rank too. Or they may never.
        signal.alarm(_STARTING_SECONDS)
        with contextlib.suppress(tg.DeviceError, SystemExit):
            _join()
        signal.alarm(0)
    faults.end_job(lambda: None, status)


def _end_with(error: Exception) -> None:
    """End the job for an error that the program never saw, and which gives it no exit status."""
    if not faults.ending.is_set():
        sys.excepthook(type(error), error, error.__traceback__)
        time.sleep(1)  # for the rank that speaks
        world().Abort(1)


if launcher.find_launch():
    faults.catch_exceptions()
    _watch_rank()
