"""What every command shares: its flags, its exit codes, and its way of talking.

A command that computes takes the flags below and runs inside `computing`. It reads its input
inside `checking_input`, where an error exits 2; a full disk, or an error anywhere else, exits 1.
Either way the user sees one message and no traceback. Results go to stdout, and all else to stderr.
Under a launcher every rank runs all of this, and each message is still printed once.
"""

import errno
import itertools
import json
import math
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, NoReturn

import numpy as np
import typer

import triga as tg
from triga import mpi
from triga.cli import energy
from triga.cli.tables import print_table

FAILED, BAD_INPUT, INTERRUPTED = 1, 2, 130
JSON_VERSION = 1
FULL_DISK = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
# Any other exception is a fault of ours, and keeps its traceback.
EXPECTED = (ValueError, OSError, MemoryError, ArithmeticError, tg.DeviceError)

Devices = Annotated[
    str | None,
    typer.Option("--devices", metavar="SPEC", help="Where to run: cpu, cuda, opencl:1, ..."),
]
Shares = Annotated[
    str | None,
    typer.Option("--shares", metavar="A,B", help="Each device's part of the work, as in 1,3."),
]
Memory = Annotated[
    str | None,
    typer.Option("--memory", metavar="SIZE", help="A cap on each device's memory, as in 8GiB."),
]
Trace = Annotated[
    Path | None,
    typer.Option("--trace", metavar="FILE", help="Record tasks and copies: .json, .png or .dot."),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Print only warnings and errors.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]


@contextmanager
def computing(
    devices: str | None,
    shares: str | None,
    memory: str | None,
    trace: Path | None,
    *,
    overwrite: bool = False,
    spreads: bool = False,
) -> Iterator[None]:
    """Runs the body on the devices that the flags ask for, and reports its warnings and errors.

    A command that `spreads` can work on several MPI ranks.
    """
    with exiting(FAILED), warnings.catch_warnings(), ExitStack() as stack:
        warnings.showwarning = lambda message, *_: say(f"warning: {message}")
        with checking_input():
            if (ranks := mpi.world().size) > 1 and not spreads:
                raise ValueError(
                    f"started on {ranks} MPI ranks, but this command cannot spread over ranks: "
                    "start one, and it will use every core"
                )
            if trace and not speaks():
                trace = trace.with_stem(f"{trace.stem}-rank{mpi.world().rank}")
            if trace and trace.suffix not in (".json", ".png", ".dot"):
                raise ValueError(f"--trace {trace}: the name must end in .json, .png or .dot")
            check_destination(trace, overwrite=overwrite)
            stack.enter_context(tg.on(devices, shares=read_shares(shares), memory=memory))
        if trace is None:
            yield
        else:
            with tg.trace() as recorded:
                yield
            recorded.save(trace)


@contextmanager
def checking_input() -> Iterator[None]:
    """Every rank must enter this, and none leaves it unless the input is good on all."""
    with exiting(BAD_INPUT), mpi.together():
        yield


@contextmanager
def exiting(status: int) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has left, and Typer knows to go quietly
    except EXPECTED as error:
        if isinstance(error, OSError) and error.strerror:
            cause = f"{error.filename or 'cannot go on'}: {error.strerror}"
            stop(FAILED if error.errno in FULL_DISK else status, cause)
        stop(status, str(error) or type(error).__name__)
    except KeyboardInterrupt:
        stop(INTERRUPTED, "interrupted")


def stop(status: int, message: str) -> NoReturn:
    mpi.abort(f"error: {message}", status)


def first_signal(caught: list[signal.Signals]) -> signal.Signals | None:
    """A signal that any rank has caught. All ranks must ask, so that all stop after one step."""
    return next(itertools.chain.from_iterable(mpi.world().allgather(caught[:1])), None)


def stop_by(number: signal.Signals, message: str) -> NoReturn:
    """Ends a run that has saved its work, with the status that a shell gives for the signal."""
    mpi.abort(f"stopped by {number.name} {message}", 128 + number)


def say(message: str) -> None:
    if speaks():
        print(message, file=sys.stderr)


def speaks() -> bool:
    """Under a launcher, the first rank speaks for all."""
    return bool(mpi.world().rank == 0)


def read_shares(text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(share) for share in text.split(",")]
    except ValueError:
        raise ValueError(f"--shares {text}: give a number for each device, as in 1,3") from None


def check_destination(path: Path | None, *, overwrite: bool) -> None:
    """Finds out before a run, not after it, that a file could not or should not be written."""
    if path is None:
        return
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a plain file")
    if path.exists() and not overwrite:
        raise ValueError(f"{path} exists: choose another name, or add --overwrite")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(Path(os.path.realpath(path)).parent, os.W_OK | os.X_OK):
        raise ValueError(f"cannot write {path}: its folder is not writable")
    if path.exists() and not os.access(path, os.W_OK):
        raise ValueError(f"cannot write {path}: it is read-only")


def check_apart(paths: Mapping[str, Path | None]) -> None:
    """Refuses two flags that name one file, since the second write would undo the first."""
    given = [(flag, path) for flag, path in paths.items() if path]
    for (flag, path), (other_flag, other) in itertools.combinations(given, 2):
        if os.path.realpath(path) == os.path.realpath(other):
            raise ValueError(f"{flag} and {other_flag} both name {path}: choose another name")


@contextmanager
def claiming(name: str, *suffixes: str) -> Iterator[Path]:
    """Takes the first of results/NAME, NAME-2... that is free with every one of these suffixes.

    All ranks are given that name with the first suffix. Rank 0 holds it by a hidden file, which of
    two runs only one can create. So a run that is killed leaves nothing that looks like a result.
    """
    with mpi.together():
        own = _claim(Path("results"), name, suffixes) if speaks() else None
    try:
        yield mpi.world().bcast(own)
    finally:
        if own:
            _token(own).unlink(missing_ok=True)


def _token(path: Path) -> Path:
    return path.with_name(f".{path.name}.claimed")


def _claim(folder: Path, name: str, suffixes: tuple[str, ...]) -> Path:
    folder.mkdir(exist_ok=True)
    stems = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
    while True:
        stem = next(stems)
        paths = [folder / f"{stem}{suffix}" for suffix in suffixes]
        with suppress(FileExistsError):
            _token(paths[0]).touch(exist_ok=False)
            if not any(map(Path.exists, paths)):  # only now, as another run may just have ended
                return paths[0]
            _token(paths[0]).unlink()


@contextmanager
def progress_bar(*, quiet: bool) -> Iterator[Callable[[float, str], None]]:
    """Gives a function to call with the part done and a note. The bar shows only on a terminal."""
    if quiet or not sys.stderr.isatty() or not speaks():
        yield lambda done, note: None
        return

    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        transient=True,
    ) as bar:
        task = bar.add_task("compiling", total=1)
        yield lambda done, note: bar.update(task, completed=done, description=note)


def report(
    facts: Mapping[str, Any], lines: Mapping[str, object], *, as_json: bool, quiet: bool
) -> None:
    """Prints a result: `facts` as JSON for programs, or `lines` as a table for people."""
    if not speaks():
        return
    if as_json:
        print_json(facts)
    elif not quiet:
        print_table({**lines, **(energy.lines(facts["energy"]) if "energy" in facts else {})})


def print_json(facts: Mapping[str, object]) -> None:
    print(json.dumps(for_json({"format_version": JSON_VERSION, **facts}), indent=2))


def for_json(value: object) -> object:
    """JSON has neither complex numbers, which become pairs, nor NaN, which becomes null."""
    if isinstance(value, dict):
        return {key: for_json(each) for key, each in value.items()}
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if isinstance(value, complex):
        value = value.real, value.imag
    if isinstance(value, tuple | list):
        return list(map(for_json, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
