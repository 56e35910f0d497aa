"""A series of snapshots for ParaView, written while the run goes on.

Each rank copies its block and hands it to a thread, which writes a file of its own. The index
gives the physical times. It is valid at every moment, and lists a snapshot only once all of its
files are whole.
"""

import contextlib
import re
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

import triga as tg
from triga import mpi
from triga.files import replacing
from triga.hydro import vtk
from triga.hydro.block import Band, Block

INDEX = "Hydro.pvd"
NAME = re.compile(r"Hydro_(?P<number>\d{4,})(?P<rank>_\d{5,})?\.p?vtr")
UNSHARED = "rank {} does not see the folder {} of rank 0: choose one that all ranks share"
ENTRY = re.compile(rf'<DataSet timestep="({vtk.TIME})" file="({NAME.pattern})"/>')


class Series:
    """All ranks make the same calls, and all raise if one cannot write."""

    def __init__(self, folder: Path, block: Block, dx: float) -> None:
        self.folder, self._block, self._dx = folder, block, dx
        self.listed: list[tuple[float, str]] = []
        self._count = 0
        self._dtype = np.dtype(np.float32)  # of the latest snapshot
        self._piece = vtk.Piece(block.rows, block.columns)
        self._pieces = block.comm.gather(self._piece)
        self._writer = ThreadPoolExecutor(1, "triga-snapshots")
        self._pending: tuple[float, Future[None]] | None = None

    def require_shared_folder(self) -> None:
        """Each rank writes its own piece, so a folder of the same name on each is not enough."""
        comm, name = self._block.comm, ""
        with contextlib.ExitStack() as probing:
            with mpi.together(comm):
                if self._block.is_root:
                    name = probing.enter_context(
                        tempfile.NamedTemporaryFile(dir=self.folder, prefix=".")
                    ).name
            sees = comm.allgather((self.folder / Path(comm.bcast(name)).name).exists())
        if not all(sees):
            raise ValueError(UNSHARED.format(sees.index(False), self.folder))

    def resume(self, t: float) -> None:
        """Takes over the folder's snapshots up to this time. Later ones are to be made again."""
        block = self._block
        with mpi.together(block.comm):
            if block.is_root:
                self._keep_until(t)
        self.listed, self._count = block.comm.bcast((self.listed, self._count))

    def _keep_until(self, t: float) -> None:
        """Asks the files and not the index, so that only what is surely later is removed."""
        for path in self.folder.iterdir():
            if found := NAME.fullmatch(path.name):
                own_time = vtk.read_time(path)
                if own_time is not None and own_time > t:
                    path.unlink()
                    continue
                self._count = max(self._count, int(found["number"]))
                if own_time is not None and not found["rank"]:
                    self.listed.append((own_time, path.name))
        self.listed.sort()
        if self.listed or (self.folder / INDEX).exists():
            self._write_index()

    def add(self, u: tg.Array, t: float) -> None:
        self.flush()
        copy = self._copied(u, np.float32)
        if u.dtype != copy.dtype and any(self._block.comm.allgather(_is_out_of_range(copy))):
            copy = self._copied(u, u.dtype)
        self._dtype = copy.dtype
        path = self.folder / self._name(self._block.comm.rank)
        self._pending = t, self._writer.submit(self._write_piece, path, copy, t)

    def _copied(self, u: tg.Array, dtype: DTypeLike) -> Band:
        copy = np.empty(u.shape, dtype)
        for rows, _ in self._block.bands():
            with np.errstate(over="ignore"):
                copy[:, rows] = u[:, rows].numpy()
        return copy

    def poll(self) -> None:
        """Lists the latest snapshot if every rank has written its piece."""
        if self._pending and all(self._block.comm.allgather(self._pending[1].done())):
            self.flush()

    def wait(self) -> None:
        """Lets this rank's writer finish. Unlike the other calls, it needs no other rank."""
        if self._pending:
            self._pending[1].exception()

    def flush(self) -> None:
        if self._pending is None:
            return
        self.wait()  # so that no rank is far behind one that has failed
        (t, writing), self._pending, block = self._pending, None, self._block
        block.comm.barrier()
        with mpi.together(block.comm):
            writing.result()
        name = self._name(None)
        with mpi.together(block.comm):
            if block.is_root and block.comm.size > 1:
                files = [(self._name(rank), piece) for rank, piece in enumerate(self._pieces)]
                with replacing(self.folder / name) as file:
                    whole = vtk.Piece(*map(range, block.grid.shape))
                    file.write(vtk.list_of_pieces(files, whole, t, self._dtype))
            self.listed.append((t, name))
            self._count += 1
            if block.is_root:
                self._write_index()

    def _name(self, rank: int | None) -> str:
        """The next snapshot's file for a rank, or for all of them."""
        stem = f"Hydro_{self._count + 1:04}"
        if self._block.comm.size == 1:
            return f"{stem}.vtr"
        return f"{stem}.pvtr" if rank is None else f"{stem}_{rank:05}.vtr"

    def _write_piece(self, path: Path, u: Band, t: float) -> None:
        with replacing(path) as file:
            file.writelines(vtk.rectilinear_grid(u, self._piece, self._dx, t))

    def _write_index(self) -> None:
        lines = [
            *['<?xml version="1.0"?>', '<VTKFile type="Collection" version="1.0">', "<Collection>"],
            *[f'<DataSet timestep="{t!r}" file="{name}"/>' for t, name in self.listed],
            *["</Collection>", "</VTKFile>\n"],
        ]
        with replacing(self.folder / INDEX) as file:
            file.write("\n".join(lines).encode())


def _is_out_of_range(u: Band) -> bool:
    """Whether a state, in its user's units, has overflowed, or has lost a density or an energy."""
    info = np.finfo(u.dtype)
    return not (info.tiny <= abs(u[::3]).min() and max(u.max(), -u.min()) <= info.max)


def read_index(folder: Path) -> list[tuple[float, str]]:
    """The time and the file of each snapshot."""
    text = (folder / INDEX).read_text(encoding="latin-1")
    return [(float(t), name) for t, name, *_ in ENTRY.findall(text)]
