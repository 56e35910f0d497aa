"""`triga bench`: this machine's ceilings, and how near Triga comes to them.

`workloads` and `ceilings` say what is timed, `roofline` and `split` are the two commands, and
`charts` draws their results.
"""

import typer

from triga.cli.bench.roofline import roofline
from triga.cli.bench.split import split

bench = typer.Typer(rich_markup_mode=None)
bench.callback(invoke_without_command=True)(roofline)
bench.command()(split)
