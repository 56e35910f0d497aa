"""A series of snapshots for ParaView and for yt, written while the run goes on.

Each rank copies its block and hands it to a thread, which writes files of its own. The index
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
from triga.hydro import fields, gdf, vtk
from triga.hydro.block import Band, Block
from triga.hydro.deck import Deck

INDEX = "Hydro.pvd"
NAME = re.compile(r"Hydro_(?P<number>\d{4,})(?P<rank>_\d{5,})?\.(?:p?vtr|gdf|h5)")
UNSHARED = "rank {} does not see the folder {} of rank 0: choose one that all ranks share"
ENTRY = re.compile(rf'<DataSet timestep="({vtk.TIME})" file="({NAME.pattern})"/>')


class Series:
    """All ranks make the same calls, and all raise if one cannot write."""

    def __init__(self, folder: Path, block: Block, deck: Deck) -> None:
        self.folder, self._block, self._deck = folder, block, deck
        self.listed: list[tuple[float, str]] = []
        self._count = 0
        self._rank = block.comm.rank if block.comm.size > 1 else None
        self._piece = vtk.Piece(block.rows, block.columns)
        self._pieces = block.comm.gather(self._piece)
        self._writer = ThreadPoolExecutor(1, "triga-snapshots")
        self._pending: tuple[float, Future[list[str]]] | None = None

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
                own_time = read_time(path)
                if own_time is not None and own_time > t:
                    path.unlink()
                    continue
                self._count = max(self._count, int(found["number"]))
                if own_time is not None and path.suffix != ".gdf" and not found["rank"]:
                    self.listed.append((own_time, path.name))
        self.listed.sort()
        if self.listed or (self.folder / INDEX).exists():
            self._write_index()

    def add(self, u: tg.Array, t: float) -> None:
        self.flush()
        copy = self._copied(u, np.float32)
        if u.dtype != copy.dtype and any(self._block.comm.allgather(_is_out_of_range(copy))):
            copy = self._copied(u, u.dtype)
        self._pending = t, self._writer.submit(self._write_piece, copy, t)

    def _copied(self, u: tg.Array, dtype: DTypeLike) -> Band:
        """The conserved fields, and then the others. A pressure needs all of the state's digits."""
        copy = np.empty((len(u) + 3, *self._block.shape), dtype)
        for rows, _ in self._block.bands():
            cells = u[:, rows].numpy()
            with np.errstate(all="ignore"):
                copy[:4, rows], copy[4:, rows] = cells[:4], fields.primitives(cells, self._deck)[1:]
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
            descriptions = writing.result()
        with mpi.together(block.comm):
            if block.is_root and block.comm.size > 1:
                self._list_pieces(t, descriptions)
            self.listed.append((t, self._name(".pvtr" if block.comm.size > 1 else ".vtr")))
            self._count += 1
            if block.is_root:
                self._write_index()

    def _name(self, suffix: str, rank: int | None = None) -> str:
        """One of the next snapshot's files: for a rank, or for all of them."""
        return f"Hydro_{self._count + 1:04}{'' if rank is None else f'_{rank:05}'}{suffix}"

    def _write_piece(self, copy: Band, t: float) -> list[str]:
        """Returns VTK's descriptions of the fields."""
        deck, rank = self._deck, self._rank
        primitives = dict(zip(fields.names(deck), [copy[0], *copy[4:]], strict=True))
        arrays = dict(zip(vtk.CONSERVED, copy[:4], strict=True))
        arrays["velocity"] = np.stack([copy[4], copy[5], np.zeros_like(copy[4])], axis=-1)
        arrays |= {name: primitives[name] for name in ["pressure", *deck.tracers]}
        with replacing(self.folder / self._name(".vtr", rank)) as file:
            file.writelines(vtk.rectilinear_grid(arrays, self._piece, deck.dx, t))
        if rank is None:
            gdf.write(self.folder / self._name(".gdf"), [(primitives, self._piece)], deck, t)
        else:
            gdf.write_piece(self.folder / self._name(".h5", rank), primitives, t)
        return [vtk.described(*each) for each in arrays.items()]

    def _list_pieces(self, t: float, descriptions: list[str]) -> None:
        def files(suffix: str) -> list[tuple[str, vtk.Piece]]:
            return [(self._name(suffix, rank), piece) for rank, piece in enumerate(self._pieces)]

        gdf.write(self.folder / self._name(".gdf"), files(".h5"), self._deck, t)
        with replacing(self.folder / self._name(".pvtr")) as file:
            whole = vtk.Piece(*map(range, self._block.grid.shape))
            file.write(vtk.list_of_pieces(files(".vtr"), whole, t, descriptions))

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
    return not (info.tiny <= abs(u[:4:3]).min() and max(u.max(), -u.min()) <= info.max)


def read_time(path: Path) -> float | None:
    """The time of any file of a snapshot, or None for another file."""
    if not NAME.fullmatch(path.name):
        return None
    return vtk.read_time(path) if path.suffix.endswith("vtr") else gdf.read_time(path)


def read_index(folder: Path) -> list[tuple[float, str]]:
    """The time and the file of each snapshot."""
    text = (folder / INDEX).read_text(encoding="latin-1")
    return [(float(t), name) for t, name, *_ in ENTRY.findall(text)]
