"""The `triga` command. Each subcommand is a module; `common` holds what they share."""

import io
import os
import sys

import typer

from triga.cli import common
from triga.cli.bench import bench
from triga.cli.cache import cache
from triga.cli.devices import devices
from triga.cli.export import export
from triga.cli.hydro import animate, hydro
from triga.cli.lattice import lattice
from triga.cli.solve import solve
from triga.cli.supernova import supernova
from triga.cli.transport import transport

app = typer.Typer(
    help="Solvers written in plain Python, on the CPU's vector units, CUDA and OpenCL.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (hydro, animate, transport, supernova, solve, export, devices, cache):
    app.command()(command)
app.add_typer(lattice, name="lattice")
app.add_typer(bench, name="bench")


def main() -> None:
    """Runs the command line, and exits."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot spell
    try:
        app(prog_name="triga")
    except SystemExit as leaving:
        if (failure := flush_stdout()) is None or leaving.code:  # then it has been explained
            raise
    except OSError as error:  # a command reports on its own files, and prints after that
        failure = error
        flush_stdout()
    if isinstance(failure, BrokenPipeError):  # the reader has left
        sys.exit(common.FAILED)
    if failure:
        common.stop(common.FAILED, f"{failure.filename or 'standard output'}: {failure.strerror}")


def flush_stdout() -> OSError | None:
    """What cannot be written is dropped, or Python would complain of it again as it exits."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return error
    return None
