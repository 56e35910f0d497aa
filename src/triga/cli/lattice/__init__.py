"""`triga lattice`, whose subcommands are the modules here."""

import typer

from triga.cli.lattice.files import convert, info
from triga.cli.lattice.langevin import langevin
from triga.cli.lattice.pion import pion

lattice = typer.Typer(
    help="Lattice QCD: gauge files, the pion, and complex Langevin.", no_args_is_help=True
)
for command in (info, convert, pion, langevin):
    lattice.command()(command)
