"""What a run leaves behind: a folder that is its own, a summary and the final state."""

import contextlib
import fcntl
import itertools
import json
import os
import re
import signal
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from triga import interrupts, mpi
from triga.files import replacing
from triga.hydro import fields, snapshots
from triga.hydro.block import Band
from triga.hydro.solver import Solver

FORMAT_VERSION = 1  # of the summary and of a saved state
SUMMARY, PICTURE, CHECKPOINT = "run.json", "density.png", "checkpoint.h5"
_NAMES = "|".join(map(re.escape, (SUMMARY, PICTURE, CHECKPOINT, snapshots.INDEX)))
OURS = re.compile(rf"\.?(?:{_NAMES}|{snapshots.NAME.pattern})(?:\.partial\d*)?")


def claim_folder(folder: Path, *, overwrite: bool) -> Path:
    """Takes a folder for this run, by creating the summary: of two runs, only one can."""
    folder.mkdir(parents=True, exist_ok=True)
    require_writable(folder)
    earlier = _ours(folder)
    if earlier and not overwrite:
        advice = f"continue it with --restart {folder / CHECKPOINT}, "
        raise FileExistsError(
            f"{folder} holds the results of another run: "
            f"{advice * (folder / CHECKPOINT).exists()}choose another folder, or add --overwrite"
        )
    for path in earlier:
        path.unlink()
    (folder / SUMMARY).touch(exist_ok=False)
    return folder


def claim_new_folder(wanted: Path) -> Path:
    """Takes the first of `wanted`, `wanted-2`, `wanted-3`... that does not exist yet."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    return claim_folder(_new_folder(wanted), overwrite=False)


@contextlib.contextmanager
def replacing_results(folder: Path) -> Iterator[None]:
    """Moves earlier results aside, and removes them only if the block ends without an error.

    Otherwise they go back, unless the failed run has a checkpoint, which must stay where it is
    for that run to go on.
    """
    require_writable(folder)
    aside = _move_results(folder, "replaced")
    try:
        yield
    except BaseException:
        if aside and not (folder / CHECKPOINT).exists():
            with contextlib.suppress(OSError):  # the run's own error is the one to report
                if any(path.name != SUMMARY for path in _ours(folder)):
                    _move_results(folder, "failed")
                for path in _ours(folder):
                    path.unlink()
                _move(_ours(aside), folder)
                aside.rmdir()
        raise
    if aside:
        for path in _ours(aside):
            path.unlink()
        with contextlib.suppress(OSError):  # the user has put something there
            aside.rmdir()


def _ours(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if OURS.fullmatch(path.name)]


def _move_results(folder: Path, name: str) -> Path | None:
    """Moves a run's files, if there are any, to a new folder within theirs."""
    if not (paths := _ours(folder)):
        return None
    aside = _new_folder(folder / name)
    _move(paths, aside)
    return aside


def _move(paths: list[Path], folder: Path) -> None:
    for path in paths:
        path.rename(folder / path.name)


def _new_folder(wanted: Path) -> Path:
    folder, numbers = wanted, itertools.count(2)
    while True:
        try:
            folder.mkdir()
        except FileExistsError:
            folder = wanted.with_name(f"{wanted.name}-{next(numbers)}")
        else:
            return folder


@contextlib.contextmanager
def occupying(folder: Path) -> Iterator[None]:
    """Keeps other runs out of a folder. The lock ends with the process, however that ends."""
    folder.mkdir(parents=True, exist_ok=True)
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise FileExistsError(f"another run is still writing in {folder}") from None
        except OSError:
            pass  # some network file systems have no locks
        yield
    finally:
        os.close(handle)


def require_apart(path: Path, folder: Path) -> None:
    """Refuses a file of the user's that would take the place of something of the run's."""
    file, place = path.resolve(), folder.resolve()
    if place.is_relative_to(file) or (file.parent == place and OURS.fullmatch(file.name)):
        raise ValueError(f"the run needs the name {path} for itself: choose another")


def require_writable(folder: Path) -> None:
    try:
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")
    except PermissionError as error:
        raise ValueError(f"cannot write in {folder}: {error.strerror}") from None
    except OSError as error:
        if not folder.exists():
            raise ValueError(snapshots.UNSHARED.format(mpi.world().rank, folder)) from None
        raise OSError(error.errno, error.strerror, str(folder)) from None


def write_summary(folder: Path, summary: Mapping[str, object]) -> None:
    path = folder / SUMMARY
    text = json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=2)
    try:
        with replacing(path) as file:
            file.write(text.encode() + b"\n")
    finally:
        if path.is_file() and not path.stat().st_size:  # a run that cannot begin gives up its claim
            path.unlink()


def open_series(folder: Path, solver: Solver, start: float, *, overwrite: bool) -> snapshots.Series:
    """For a program that takes its own snapshots. Those up to the time `start` are of its run."""
    block = solver.block
    with mpi.together(block.comm):
        if block.is_root:
            with occupying(folder):
                require_writable(folder)
                times = [snapshots.read_time(path) for path in _ours(folder)]
                is_foreign = start < 0 and (folder / SUMMARY).exists()
                if not overwrite and (
                    is_foreign or any(t is not None and t > start for t in times)
                ):
                    raise FileExistsError(
                        f"{folder} holds results that this run would replace: choose another "
                        "folder, or pass overwrite=True to delete them. A series is continued only "
                        "from a checkpoint that is in its folder"
                    )
                write_summary(folder, {"settings": solver.deck.settings})
    series = snapshots.Series(folder, block, solver.deck)
    series.require_shared_folder()
    series.resume(start)
    return series


def save_state(path: Path, solver: Solver) -> None:
    """Writes what `np.savez` would, without ever holding the grid."""
    deck = solver.deck
    header = {"descr": np.dtype(deck.dtype).str, "fortran_order": False}
    numbers = {"t": solver.t, "nstep": solver.nstep, "format_version": FORMAT_VERSION}

    def take(bands: Iterator[Band]) -> None:
        with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
            with archive.open("u.npy", "w", force_zip64=True) as u:
                np.lib.format.write_array_header_1_0(u, {**header, "shape": deck.shape})
                for band in bands:
                    u.write(band.data)
            for name, value in numbers.items():
                with archive.open(f"{name}.npy", "w") as member:
                    np.save(member, value)

    with interrupts.held(signal.SIGTERM):  # the run is over, and this may be its only record
        solver.block.stream(fields.stored(solver.u), take)
