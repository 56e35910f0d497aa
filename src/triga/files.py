"""Files as Triga's solvers write and read them: whole or not at all, and text as UTF-8."""

import contextlib
import errno
import fcntl
import io
import itertools
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

__all__ = ["read_text", "replacing"]

_MOST_NAME_BYTES = 120  # of a file's name that go into its draft's; some file systems stop at 143


def read_text(path: str | os.PathLike[str], most_bytes: int | None = None) -> str:
    """Reads UTF-8, with or without a byte-order mark. Every kind of line end becomes "\\n".

    Anything else is a `ValueError` that names the file, the line and what to do. So is a file of
    more than `most_bytes`.
    """
    with Path(path).open("rb") as file:
        data = file.read(-1 if most_bytes is None else most_bytes + 1)
    if most_bytes is not None and len(data) > most_bytes:
        raise ValueError(f"{path} is too large: the limit is {most_bytes / 2**20:g} MiB")
    data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        # No text holds a zero, though UTF-8 allows it. It is made a byte that UTF-8 does not.
        return data.replace(b"\0", b"\xff").decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path}, line {line}: this is not a text file in UTF-8: save it as UTF-8"
        ) from None


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str], *, durable: bool = True) -> Iterator[BinaryIO]:
    """Gives a binary file that takes the place of `path` when the block ends without an error.

    Until then, and after any error, `path` is as it was. A write that fails, as on a full disk,
    raises an `OSError` that names `path` when the block ends. A `durable` file is on the disk by
    then, so that even a power cut leaves the old file or the new one.

    The new file has the old one's permissions, and a symbolic link still leads to it. A pipe or a
    device, such as /dev/stdout, is sent the contents once they are whole. The `name` of the file
    that is given is the path of its draft, or None in that case. The file has no descriptor, so
    give it to libraries as an object.
    """
    path = Path(path)
    with _naming(path):
        is_stream = _is_stream(path)
        target = Path(os.path.realpath(path))
    with contextlib.ExitStack() as cleanup:
        with _naming(path):
            draft = _sent_to(path) if is_stream else _renamed_to(target, durable)
            name, descriptor = cleanup.enter_context(draft)
        with _naming(path, only_unnamed=True), _writing(name, descriptor) as file:
            yield file
        with _naming(path):
            cleanup.close()


@contextlib.contextmanager
def _naming(path: Path, *, only_unnamed: bool = False) -> Iterator[None]:
    """Makes an error speak of the file that the user asked for, and not of its draft."""
    try:
        yield
    except OSError as error:
        if only_unnamed and error.filename:
            raise
        raise OSError(error.errno, error.strerror or str(error), str(path)) from None


class _Draft(io.FileIO):
    """A file that keeps its first failure for later, and drops whatever is written after it.

    Libraries cannot be trusted with a full disk. HDF5 crashes once a write has failed, and NumPy
    and Pillow overlook short writes if they are given a descriptor, so this file gives none.
    """

    failure: OSError | None = None

    def fileno(self) -> int:
        raise io.UnsupportedOperation("this file has no descriptor: call its write()")

    def write(self, data: Any) -> int:
        if self.failure is None:
            try:
                return super().write(data)
            except OSError as error:
                self.failure = error
        return memoryview(data).nbytes

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.failure = self.failure or error
            return size or 0


@contextlib.contextmanager
def _writing(name: Path | None, descriptor: int) -> Iterator[BinaryIO]:
    draft = _Draft(descriptor, "r+", closefd=False)
    draft.name = name
    try:
        with io.BufferedRandom(draft) as file:
            yield file
    except Exception:
        if draft.failure is None:  # or else that failure is the cause of this one
            raise
    if draft.failure:
        raise draft.failure


def _is_stream(path: Path) -> bool:
    """Whether something is at `path` that must be written to, and not replaced."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    return not stat.S_ISREG(status.st_mode) or _is_at(1, path) or _is_at(2, path)


@contextlib.contextmanager
def _sent_to(path: Path) -> Iterator[tuple[None, int]]:
    with path.open("ab") as stream, tempfile.TemporaryFile(buffering=0) as draft:
        yield None, draft.fileno()
        draft.seek(0)
        shutil.copyfileobj(draft, stream)


@contextlib.contextmanager
def _renamed_to(target: Path, durable: bool) -> Iterator[tuple[Path, int]]:
    draft, descriptor = _claim_draft(target)
    try:
        if target.exists():
            _inherit(descriptor, target)
        yield draft, descriptor
        if durable:
            os.fsync(descriptor)
        if not _is_at(descriptor, draft):
            raise OSError(errno.ENOENT, "another program removed it while it was being written")
        draft.replace(target)
        if durable:
            _sync_folder(target.parent)
    finally:
        with contextlib.suppress(OSError):
            if _is_at(descriptor, draft):
                draft.unlink()
        os.close(descriptor)


def _claim_draft(target: Path) -> tuple[Path, int]:
    """Creates a hidden file beside the target, under the first name that no other writer has.

    A writer locks its draft. So one that is not locked was left by a process that was killed, and
    is removed. Where the file system has no locks, none is removed.
    """
    stem = os.fsencode(target.name)[:_MOST_NAME_BYTES].decode(errors="ignore")
    names = (f".{stem}.partial{number or ''}" for number in itertools.count())
    while True:
        draft = target.with_name(next(names))
        _remove_if_abandoned(draft)
        try:
            descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666)
        except FileExistsError:
            continue
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        if _is_at(descriptor, draft):  # unless another writer came before the lock
            return draft, descriptor
        os.close(descriptor)


def _remove_if_abandoned(draft: Path) -> None:
    with contextlib.suppress(OSError), draft.open("r+b", buffering=0) as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if _is_at(file.fileno(), draft):
            draft.unlink()


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except OSError:
        return False


def _inherit(descriptor: int, old: Path) -> None:
    """Gives a draft the old file's owner and permissions, as far as this user may."""
    if not os.access(old, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    status = old.stat()
    for user, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with contextlib.suppress(OSError):
            os.fchown(descriptor, user, group)
    with contextlib.suppress(OSError):
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))


def _sync_folder(folder: Path) -> None:
    """Puts the file's new name on the disk, unless the folder cannot be read or synced at all."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP, errno.EBADF):
            raise
