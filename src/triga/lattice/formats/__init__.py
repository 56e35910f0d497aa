"""Gauge files. A header is checked against the file's size before anything large is allocated."""

import codecs
import contextlib
import hashlib
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from triga import mpi
from triga.lattice.formats import binary, bridge, lime, milc, nersc
from triga.lattice.formats.binary import Header, Links
from triga.lattice.geometry import LINK_BYTES, Four, Lattice, check_dims, spell

CHECKSUMS = {"nersc": binary.NERSC, "ildg": binary.SCIDAC, "milc": binary.MILC}
FRAMES = {"nersc": nersc.frame, "ildg": lime.frame}


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """Puts the file's name before what is wrong with it."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def size_of(path: Path) -> int:
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        raise ValueError("it is not a plain file")
    return status.st_size


def require_one_file(path: Path, comm: Any) -> None:
    """Each rank reads its own part, so all must find the same file, or copies of it.

    Files are taken to be one if they agree in inode, size and time of last change, which a copy
    cannot keep. Otherwise one rank reads the whole of each.
    """
    comm = mpi.world() if comm is None else comm
    own = None
    with contextlib.suppress(OSError, ValueError):  # reading it will say what is wrong
        own = size_of(path), path.stat().st_ino, path.stat().st_ctime_ns
    found = comm.allgather(own)
    if len(set(found)) == 1:
        return
    digest = None
    if own and found.index(own) == comm.rank:
        with contextlib.suppress(OSError), path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").digest()
    digests = comm.allgather(digest)
    for rank, theirs in enumerate(found):
        if digests[found.index(theirs)] != digests[0]:
            raise ValueError(
                f"ranks 0 and {rank} do not see the same file under this name: put it on a file "
                "system that all ranks share, or copy it to each"
            )


def read_header(path: Path, dims: Four | None) -> Header:
    size = size_of(path)
    with path.open("rb") as file:
        start = file.read(256).removeprefix(codecs.BOM_UTF8)
        file.seek(0)
        if start.lstrip().startswith(b"BEGIN_HEADER"):
            return nersc.read_header(file, size)
        if start.startswith(lime.MAGIC):
            return lime.read_header(file, size, dims)
        if start[:4] in milc.BYTE_ORDERS:
            return milc.read_header(file, size)
        if bridge.BEGINNING.match(start):
            return bridge.read_header(file, dims)
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("it is only a Git LFS pointer: fetch the file with `git lfs pull`")
    if start.startswith((b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"PK\x03\x04")):
        raise ValueError("it is compressed: unpack it first")
    raise ValueError(
        "it is in no format that Triga knows: NERSC, ILDG, MILC or Bridge++ text"
        if size
        else "it is empty"
    )


def read(path: Path, dims: Sequence[int] | None, verify: bool, comm: Any) -> tuple[Header, Links]:
    """The header, and this rank's links."""
    given = None if dims is None else check_dims(dims)
    require_one_file(path, comm)
    with mpi.together(comm):
        header = read_header(path, given)
    if given and given != header.dims:
        raise ValueError(f"its dimensions are {spell(header.dims)}, and not {spell(given)}")
    lattice = lattice_for(header, comm)
    if header.format == "bridge":
        return header, bridge.read_links(path, lattice)
    checked = header if verify else header._replace(checksum=None)
    return header, binary.read_links(path, checked, CHECKSUMS[header.format], lattice)


def lattice_for(header: Header, comm: Any) -> Lattice:
    lattice = Lattice(header.dims, comm)
    lattice.refuse_unless_it_fits(4 * LINK_BYTES, "cpu")
    lattice.refuse_unless_it_fits(2 * 4 * LINK_BYTES)  # as read, and as the kernels want them
    return lattice


def format_for(path: Path, format: str | None, precision: int, rows: int) -> str:
    """The format to write, if it can take these choices."""
    if format is None and path.suffix.lower() in (".milc", ".txt"):
        raise ValueError(f"{path} is named for a format that Triga cannot write: use nersc or ildg")
    format = format or ("ildg" if path.suffix.lower() in (".ildg", ".lime") else "nersc")
    if format.lower() not in FRAMES:
        raise ValueError(f"the format to write must be {' or '.join(FRAMES)}, not {format!r}")
    if precision not in (32, 64):
        raise ValueError(f"the precision must be 32 or 64, not {precision}")
    if rows != 3 and (rows, format.lower()) != (2, "nersc"):
        raise ValueError(f"a link is stored as 3 rows, or in NERSC as 2; not as {rows} in {format}")
    return format.lower()


def write(path: Path, header: Header, lattice: Lattice, links: NDArray[Any]) -> None:
    checksum, frame = CHECKSUMS[header.format], FRAMES[header.format]
    binary.write_links(path, header, checksum, lattice, links, frame)
