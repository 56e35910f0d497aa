"""What the lattice commands share: their flags."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer


def option(flag: str, metavar: str, help: str) -> Any:
    return typer.Option(flag, metavar=metavar, help=help, show_default=False)


File = Annotated[Path, typer.Argument(metavar="FILE", help="NERSC, ILDG, MILC or Bridge++ text.")]
Dims = Annotated[str | None, option("--dims", "X,Y,Z,T", "The extents, if no file gives them.")]
Verify = Annotated[
    bool, typer.Option("--verify/--no-verify", help="Check the checksum and the header's values.")
]
Boundary = Annotated[
    str | None, option("--boundary", "X,Y,Z,T", "The quarks' phases. By default 1,1,1,-1.")
]


def read_dims(text: str | None) -> list[int] | None:
    try:
        return None if text is None else [int(n) for n in re.split(r"[\s,x×.]+", text.strip())]
    except ValueError:
        raise ValueError(f"--dims {text}: give four extents, as in 8,8,8,16") from None


def read_boundary(text: str | None) -> tuple[complex, ...] | None:
    try:
        phases = [complex(each.replace("i", "j")) for each in (text or "").split(",") if text]
    except ValueError:
        raise ValueError(f"--boundary {text}: give four phases, as in 1,1,1,-1") from None
    return tuple(phase if phase.imag else phase.real for phase in phases) or None


def choose(flag: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{flag} takes {' or '.join(map(str, choices))}, not {value!r}")
