"""`triga cache`: shows the compiled kernels on disk, or removes them."""

from typing import Annotated, Literal

import typer
from rich import filesize

from triga.backends import cache as kernel_cache
from triga.cli import common


def cache(
    action: Annotated[
        Literal["show", "clear"], typer.Argument(metavar="show|clear", help="What to do.")
    ] = "show",
    as_json: common.Json = False,
) -> None:
    """Show the cache of compiled kernels, or clear it."""
    with common.exiting(common.FAILED):
        if action == "clear":
            kernel_cache.clear()
        folder, (entries, size) = kernel_cache.folder(), kernel_cache.usage()
    facts = {"folder": str(folder), "entries": entries, "bytes": size, "limit": kernel_cache.LIMIT}
    lines = {
        "Folder": folder,
        "Entries": f"{entries:,}",
        "Size": f"{filesize.decimal(size)} of at most {filesize.decimal(kernel_cache.LIMIT)}",
    }
    common.report(facts, lines, as_json=as_json, quiet=False)
