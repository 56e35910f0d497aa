"""Numbers and tables, as people read them."""

import itertools
import math
from collections.abc import Mapping


def figure(value: float) -> str:
    """Three digits or more, and never an exponent."""
    return f"{value:,.{max(2 - math.floor(math.log10(value or 1)), 0)}f}"


def print_table(lines: Mapping[str, object], indent: str = "") -> None:
    width = max(map(len, lines), default=0)
    for label, value in lines.items():
        print(f"{indent}{label:<{width}}  {value}")


def print_columns(rows: list[list[str]], alignments: str) -> None:
    """A row may leave out its last columns."""
    widths = [max(map(len, column)) for column in itertools.zip_longest(*rows, fillvalue="")]
    for row in rows:
        print("  ".join(map("{:{}{}}".format, row, alignments, widths)).rstrip())
