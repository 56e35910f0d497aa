"""Compiled kernels on disk.

An entry is named by a hash of everything that went into it, so none is ever stale. It is written
under another name and then renamed, so writers need no lock, and it ends with a checksum, so a file
that was cut short is a miss. Loading an entry runs it, so entries live in a folder that only their
user can write to. A cache that cannot be trusted or written to is simply not used.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from triga.files import replacing

LIMIT = 1 << 30  # bytes; beyond this, the entries used longest ago are removed
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_WRITES_PER_TRIM = 64


class CacheEntry(NamedTuple):
    data: bytes
    path: Path | None  # of a file that starts with `data`; None if the cache could not hold it


class Usage(NamedTuple):
    entries: int
    nbytes: int


def folder() -> Path:
    """Where this user's entries are: inside `TRIGA_CACHE_DIR`, or the platform's usual place."""
    root = os.environ.get("TRIGA_CACHE_DIR")
    if not root:
        import platformdirs

        root = platformdirs.user_cache_dir("triga")
    return Path(root).expanduser().absolute() / f"kernels-{os.geteuid()}"


def usage() -> Usage:
    sizes = [status.st_size for _, status in _files()]
    return Usage(len(sizes), sum(sizes))


def clear() -> None:
    """Remove every entry. Programs that are running keep what they have loaded."""
    for path, _ in _files():
        path.unlink(missing_ok=True)


def fetch(ingredients: tuple[str, ...], suffix: str, build: Callable[[], bytes]) -> CacheEntry:
    """Return what `build` makes of these ingredients, calling it only on a miss."""
    place = folder()
    if not _is_private(place):
        return CacheEntry(build(), None)
    path = place / (hashlib.sha256(repr(ingredients).encode()).hexdigest()[:40] + suffix)
    if (data := _read(path)) is not None:
        return CacheEntry(data, path)
    data = build()
    return CacheEntry(data, path if _write(path, data) else None)


def cached(ingredients: Iterable[str], build: Callable[[], bytes]) -> bytes:
    """Return the bytes that `build()` gives, and keep them on disk beside the compiled kernels.

    `ingredients` are strings, and must hold all that the bytes depend on. A later call with the
    same ones, in any process, reads the bytes back. If they were removed or damaged, they are built
    again.
    """
    return fetch(tuple(ingredients), ".data", build).data


def _is_private(place: Path) -> bool:
    try:
        place.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = place.lstat()
    except OSError:
        return False
    return status.st_uid == os.geteuid() and not status.st_mode & 0o022


def _read(path: Path) -> bytes | None:
    try:
        content = path.read_bytes()
    except OSError:
        return None
    data, checksum = content[:-_CHECKSUM_BYTES], content[-_CHECKSUM_BYTES:]
    if hashlib.sha256(data).digest() != checksum:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # trimming goes by last use
    return data


def _write(path: Path, data: bytes) -> bool:
    checksum = hashlib.sha256(data).digest()
    try:
        with replacing(path, durable=False) as file:
            file.write(data + checksum)
        # Listing a full cache costs as much as compiling, so only a share of the writes do it.
        if checksum[0] % _WRITES_PER_TRIM == 0 or len(data) > LIMIT // 1024:
            _trim()
    except OSError:
        return False
    return True


def _trim() -> None:
    total = 0
    for path, status in sorted(_files(), key=lambda file: -file[1].st_mtime_ns):
        total += status.st_size
        if total > LIMIT:
            path.unlink(missing_ok=True)


def _files() -> list[tuple[Path, os.stat_result]]:
    files = []
    for path in folder().glob("*.*"):
        with contextlib.suppress(FileNotFoundError):  # another process may be trimming
            files.append((path, path.lstat()))
    return files
