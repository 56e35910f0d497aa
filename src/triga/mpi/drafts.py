"""One file that all ranks write at once, whole or not at all.

Rank 0 owns the draft, as any single writer would, and gives it its name at the end. Each other rank
opens the same draft and writes its own pieces there. One that cannot, as on a machine with a disk
of its own, sends its pieces to rank 0.
"""

import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from triga import files
from triga.mpi import job

Piece: TypeAlias = tuple[int, Any]  # an offset, and bytes or a contiguous array to put there


class Draft:
    """A file that is being written by the ranks of a communicator."""

    def __init__(self, path: Path, file: BinaryIO | None, comm: Any) -> None:
        self.file = file  #: on rank 0, for what it writes alone, such as a header; else None
        self._path, self._comm = path, comm

    def write(self, pieces: Iterable[Piece]) -> None:
        """Writes each rank's pieces, taking one at a time. If any rank fails, all raise."""
        comm, name = self._comm, self._shared_name()
        senders = sum(comm.allgather(not (self.file or name)))
        relay = comm.Dup() if senders else None  # so that the program's messages are left alone
        with job.together(comm):
            try:
                if self.file:
                    _put_as_owner(self.file, pieces, _received(relay, senders))
                elif name:
                    self._put_beside_owner(name, pieces)
                else:
                    _send(relay, pieces)
            finally:
                comm.barrier()  # a rank that has failed waits for those that are still writing
                if relay is not None:
                    relay.Free()

    def _shared_name(self) -> Path | None:
        """The name of rank 0's draft, if this rank finds that very file under it."""
        own = None
        if self.file:
            self.file.flush()
            own = self.file.name, _identity(self.file.name)
        name, identity = self._comm.bcast(own)
        return name if identity and identity == _identity(name) else None

    def _put_beside_owner(self, name: Path, pieces: Iterable[Piece]) -> None:
        try:
            with os.fdopen(os.open(name, os.O_WRONLY), "wb") as file:
                _put(file, pieces)
                file.flush()
                os.fsync(file)  # rank 0 can sync only what its own machine wrote
        except OSError as error:
            if error.filename not in (None, str(name)):
                raise
            raise OSError(error.errno, error.strerror, str(self._path)) from None


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], comm: Any = None) -> Iterator[Draft]:
    """As `files.replacing`, for a file that all ranks write together. Every rank must enter it.

    It gives a draft, whose `write` takes this rank's pieces, as pairs of an offset and bytes or a
    contiguous array. On rank 0 its `file` is the draft as a plain file, for a header, and elsewhere
    None. The draft takes the place of rank 0's `path` only if the block ends without an error on
    all.
    """
    comm = job.world() if comm is None else comm
    with contextlib.ExitStack() as writing:
        with job.together(comm):
            file = writing.enter_context(files.replacing(path)) if comm.rank == 0 else None
        with job.together(comm):
            yield Draft(Path(path), file, comm)
        with job.together(comm):
            writing.close()  # which is when a write of rank 0's that has failed raises


def _identity(name: str | Path | None) -> tuple[int, int, int] | None:
    """What tells a file from one of the same name on another disk."""
    with contextlib.suppress(OSError):
        if name and os.access(name, os.W_OK):
            status = Path(name).stat()
            return status.st_ino, status.st_size, status.st_ctime_ns
    return None


def _put(file: BinaryIO, pieces: Iterable[Piece]) -> None:
    for offset, values in pieces:
        file.seek(offset)
        file.write(values)


def _put_as_owner(file: BinaryIO, own: Iterable[Piece], relayed: Iterable[Piece]) -> None:
    try:
        _put(file, own)
    finally:  # the senders are waiting, whatever has happened here
        _put(file, relayed)


def _send(relay: Any, pieces: Iterable[Piece]) -> None:
    try:
        for offset, values in pieces:
            # Synchronous, so that pieces never pile up in rank 0's memory.
            relay.ssend((offset, memoryview(values).tobytes()), 0)
    finally:
        relay.send(None, 0)


def _received(relay: Any, senders: int) -> Iterator[Piece]:
    for _ in range(senders):
        yield from iter(relay.recv, None)
