"""The `triga` command. Each subcommand is a module; `common` holds what they share."""

import io
import sys

import typer

from triga.cli.bench import bench
from triga.cli.cache import cache
from triga.cli.devices import devices
from triga.cli.hydro import animate, hydro
from triga.cli.lattice import lattice
from triga.cli.solve import solve
from triga.cli.transport import transport

app = typer.Typer(
    help="Solvers written in plain Python, on the CPU's vector units, CUDA and OpenCL.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (hydro, animate, transport, solve, devices, cache):
    app.command()(command)
app.add_typer(lattice, name="lattice")
app.add_typer(bench, name="bench")


def main() -> None:
    """Runs the command line, and exits."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot spell
    app(prog_name="triga")
