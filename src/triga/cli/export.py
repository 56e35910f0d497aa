"""`triga export`: builds a library for C and Fortran from a file that lists its kernels."""

import runpy
import sys
import traceback
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

import triga as tg
from triga.cli import common

LISTING = "EXPORTS"


def export(
    path: Annotated[
        Path,
        typer.Argument(metavar="FILE.py", help=f"Sets {LISTING} = {{kernel: example arguments}}."),
    ],
    name: Annotated[str | None, typer.Option(help="Of the library; the file's by default.")] = None,
    folder: Annotated[Path, typer.Option("--folder", "-o", help="Where it goes.")] = Path("build"),
    device: Annotated[
        str, typer.Option(metavar="cpu|cuda|opencl", help="What it runs on.")
    ] = "cpu",
    quick: Annotated[bool, typer.Option("--quick", help="Compile less, for trying out.")] = False,
    as_json: common.Json = False,
    quiet: common.Quiet = False,
) -> None:
    """Build a library that C and Fortran call, with no Python."""
    name = path.stem if name is None else name
    with common.exiting(common.BAD_INPUT):
        kernels = read_listing(path)
    with common.exiting(common.FAILED), warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: common.say(f"warning: {message}")
        try:
            library = tg.export(name, kernels, folder, device, quick=quick)
        except (TypeError, ValueError, FileExistsError, tg.CompileError) as error:
            common.stop(common.BAD_INPUT, str(error))
    facts = {"library": library, "header": folder / f"{name}.h", "module": folder / f"{name}.f90"}
    lines = {key.capitalize(): each for key, each in facts.items()}
    common.report(
        {key: str(each) for key, each in facts.items()}, lines, as_json=as_json, quiet=quiet
    )


def read_listing(path: Path) -> Mapping[Any, Any]:
    """The file runs as a script does, but for its `__name__`."""
    path.open("rb").close()  # for the error, if there is no such file
    script = path.absolute()
    sys.path.insert(0, str(script.parent))
    try:
        variables = runpy.run_path(str(script), run_name="__triga_export__")
    except SyntaxError as error:
        raise ValueError(f"{error.filename}:{error.lineno}: {error.msg}") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(script)]
        raise ValueError(f"{path}{''.join(lines[-1:])}: {type(error).__name__}: {error}") from None
    found = {
        key: value
        for key, value in variables.items()
        if isinstance(value, Mapping) and (key.upper() == LISTING or lists_kernels(value))
    }
    named = [value for key, value in found.items() if key.upper() == LISTING]
    if len(choices := named or list(found.values())) != 1:
        problem = f"has several listings ({', '.join(found)})" if found else "lists no kernels"
        raise ValueError(f"{path} {problem}: set one, as in `{LISTING} = {{step: (out, u, 0.1)}}`")
    return choices[0]


def lists_kernels(mapping: Mapping[Any, Any]) -> bool:
    return bool(mapping) and all(isinstance(key, tg.Kernel) for key in mapping)
