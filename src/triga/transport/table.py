"""Reads a star's table, as programs print one and as people and spreadsheets save one.

The layout is read generously and the numbers strictly: what could mean two things is an error that
names its line. No unit is ever guessed.
"""

import csv
import math
import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from triga.files import read_text
from triga.transport import units

LARGEST_FILE = 2**25  # bytes
LONGEST_LINE = 10_000  # characters
LONGEST_PREAMBLE = 1000  # lines

NAMES = {
    "radius": "radius|rad|r",
    "density": "density|dens|rho|ρ",
    "temperature": "temperature|temp|t",
    "chemical_potential": r"chem(?:ical|\.)?[ _-]?pot(?:ential|\.)?|(?:mu|μ)(?:_?(?:nu|ν)_?e?)?",
    "velocity": "(?:radial[ _])?(?:velocity|vel)|[uv](?:_?r)?",
    "electron_fraction": r"electron[ _-]?frac(?:tion|\.)?|y_?e|y_{e}",
}
STATIC_STAR = "radius", "density", "temperature", "chemical_potential"
BRACKETED = r"[\[(][^\[\]()]*[\])]"
# Where blanks separate the columns, a name keeps its second word and its unit.
WORD = re.compile(
    rf'(?:"[^"]*"|(?:chem\S{{0,4}} pot|electron frac|radial vel)[^\s\[(]*|[^\s\[(]+)'
    rf"(?:\s*{BRACKETED})?|{BRACKETED}"
)
# In Fortran's fixed widths, a negative number touches the exponent of the one before it.
TOUCHING = re.compile(r"(?<=[\d.][edq][+-]\d\d)(?=-\d?\.)|(?<=\d[+-]\d{3})(?=-\d?\.)")
BLANKS = " "
DELIMITERS = ";", "\t", ",", "|", BLANKS
# A spreadsheet's #N/A or #DIV/0! begins no comment, or its row would be dropped in silence.
COMMENT = re.compile(r"""\s*"?(?!#N/A|#[A-Z/0]{3,}[!?])(?:[#!%]+|//|```)""")
# Fortran may write D or Q for E, and leaves the letter out of an exponent of three digits.
NUMBER = re.compile(r"([+-]?(?:\d++[.,]?\d*|[.,]\d+))(?:[edq]([+-]?\d+)|([+-]\d{3}))?", re.ASCII)
MAYBE_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


class Line(NamedTuple):
    where: str
    text: str  # in lower case, and without the mark of a comment
    is_comment: bool


class Header(NamedTuple):
    line: Line
    delimiter: str
    width: int
    columns: list[tuple[str, int, str]]  # a quantity, its position and any unit

    @property
    def quantities(self) -> list[str]:
        return [quantity for quantity, _, _ in self.columns]

    def pick(self, cells: list[str]) -> list[str] | None:
        """A row's cells in the columns that matter, if it is as wide as the header."""
        if len(cells) < self.width or any(cells[self.width :]):
            return None
        return [cells[position] for _, position, _ in self.columns]


class Cell(NamedTuple):
    line: Line
    quantity: str
    text: str

    def error(self, complaint: str) -> ValueError:
        name = self.quantity.replace("_", " ")
        return ValueError(f"{self.line.where}: the {name} {self.text[:40]!r} {complaint}")


def read_table(
    path: Path,
    stated: Mapping[str, str | None],
    decimal: str | None = None,
    quantities: Sequence[str] = STATIC_STAR,
) -> NDArray[np.float64]:
    """Rows of these quantities, of which the first is the radius, in the solver's units.

    `stated` has the unit of each, where the problem's file gives one.
    """
    lines = list(lines_of(path))
    header = check_header(find_header(lines, quantities), quantities, path)
    body = [line for line in lines[lines.index(header.line) + 1 :] if line.text != header.line.text]
    below, body = units_below(header, body)
    factors = [
        unit_factor(quantity, (own, under), stated.get(quantity), header.line)
        for (quantity, _, own), under in zip(header.columns, below, strict=True)
    ]
    data = [line for line in body if not line.is_comment]
    return values_of(list(cells_of(*without_padding(header, data))), factors, decimal, path)


def values_of(
    rows: list[list[Cell]], factors: Sequence[float], decimal: str | None, path: Path
) -> NDArray[np.float64]:
    if len(rows) < 2:
        raise ValueError(f"{path} needs at least two rows of numbers, and has {len(rows)}")
    check_decimal_marks([cell for row in rows for cell in row], decimal)
    table = np.array([list(map(value_of, row, factors)) for row in rows])
    for k in np.flatnonzero(np.diff(table[:, 0]) <= 0)[:1]:
        complaint = f"follows {rows[k][0].text[:40]!r}, but radii must increase from the centre"
        raise rows[k + 1][0].error(complaint)
    return table


def lines_of(path: Path) -> Iterator[Line]:
    for number, text in enumerate(read_text(path, LARGEST_FILE).split("\n"), start=1):
        if not text.strip(' \t;,"|-=`\x1a\ufeff\xa0'):  # an empty row, or a rule
            continue
        where, mark = f"{path}, line {number}", COMMENT.match(text)
        if len(text) > LONGEST_LINE:
            raise ValueError(f"{where} is longer than {LONGEST_LINE:,} characters")
        text = text[mark.end() :].lstrip() if mark else re.split(r"\s[#!]", text)[0]
        if not text.isascii():  # a power stays apart from its base, so that 10² is no 102
            text = unicodedata.normalize("NFKC", re.sub("[⁰¹²³⁴-⁹⁻]+", r"^\g<0>", text))
        yield Line(where, text.casefold().replace("−", "-").strip(" "), bool(mark))


def split(text: str, delimiter: str) -> list[str]:
    if delimiter == BLANKS:
        cells = WORD.findall(TOUCHING.sub(" ", text))
    else:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip().strip("\"'").strip() for cell in cells]


def as_header(line: Line, delimiter: str, quantities: Sequence[str]) -> Header:
    cells, columns = split(line.text, delimiter), []
    for quantity in quantities:
        name, named = NAMES[quantity], []
        for position, cell in enumerate(cells):
            found = re.fullmatch(rf"(?:{name})(?:\s*({BRACKETED})|[ _/]+(?:in )?(.+))?", cell)
            if found and (not found[2] or units.factor(quantity, found[2])):
                named.append((quantity, position, found[1] or found[2] or ""))
        # Beside T [MeV], t [s] is something else.
        columns += [
            each for each in named if not each[2] or units.factor(quantity, each[2])
        ] or named
    width = max((position + 1 for position, cell in enumerate(cells) if cell), default=0)
    return Header(line, delimiter, width, columns)


def find_header(lines: list[Line], quantities: Sequence[str]) -> Header | None:
    """The line that names most columns. A title or a comment may name them too, but comes first."""
    best, most = None, 1
    for line in lines[:LONGEST_PREAMBLE]:
        numbers = sum(bool(NUMBER.fullmatch(word)) for word in re.split(r'[\s;,|"]+', line.text))
        if most == len(quantities) <= numbers and not line.is_comment:
            break
        header = max((as_header(line, each, quantities) for each in DELIMITERS), key=count_named)
        is_outranked = best and line.is_comment and not best.line.is_comment
        if count_named(header) >= most + bool(is_outranked):
            best, most = header, count_named(header)
    return best


def check_header(header: Header | None, quantities: Sequence[str], path: Path) -> Header:
    if header is None:
        example = ", ".join(map(units.heading, quantities))
        raise ValueError(f"{path} has no header: above the numbers, put a line such as `{example}`")
    where = header.line.where
    for quantity in quantities:
        if (found := header.quantities.count(quantity)) != 1:
            fault = "several columns" if found else "no column"
            name = quantity.replace("_", " ")
            raise ValueError(f"{where}: the header has {fault} for the {name}")
    if {"log", "log10", "lg", "ln"} & set(split(header.line.text, header.delimiter)):
        raise ValueError(f"{where}: give the quantities themselves, not their logarithms")
    return header


def count_named(header: Header) -> int:
    return len(set(header.quantities))


def row_of_units(header: Header, line: Line) -> list[str] | None:
    for delimiter in DELIMITERS:
        cells = header.pick(split(line.text, delimiter))
        named = zip(header.quantities, cells or (), strict=False)
        if any(units.factor(q, cell) for q, cell in named if not units.is_pure_number(q)):
            return cells
    return None


def units_below(header: Header, body: list[Line]) -> tuple[list[str], list[Line]]:
    """The row of units, or blanks, and the lines after it. Only comments may come before it."""
    for k, line in enumerate(body):
        if row := row_of_units(header, line):
            return row, body[k + 1 :]
        if not line.is_comment:
            break
    return [""] * len(header.columns), body


def unit_factor(quantity: str, in_table: tuple[str, str], stated: str | None, line: Line) -> float:
    """A unit may stand beside a name, below it and in the problem, and all must agree."""
    name, choices = quantity.replace("_", " "), units.choices(quantity)
    beside, below = (unit if unit != "-" else "" for unit in in_table)
    if beside and below and units.factor(quantity, beside) != units.factor(quantity, below):
        raise ValueError(
            f"{line.where}: the {name} is in {beside[:40]}, but the row below says {below[:40]}"
        )
    written = beside or below
    if not written and not stated and not units.is_pure_number(quantity):
        raise ValueError(
            f"{line.where}: the {name} has no unit. Write one of {choices} in brackets after its "
            f"name, or set star.{quantity}_unit"
        )
    factor = units.factor(quantity, written or stated or "")
    if factor is None:
        raise ValueError(f"{line.where}: the {name} is in {written[:40]}, and must be in {choices}")
    if stated and units.factor(quantity, stated) != factor:
        raise ValueError(
            f"{line.where}: the {name} is in {written[:40]}, but star.{quantity}_unit is {stated}"
        )
    return factor


def without_padding(header: Header, lines: list[Line]) -> tuple[Header, list[Line]]:
    """Runs of tabs only align the columns, if without them every row is as wide as the header."""
    top, *rows = (
        line._replace(text=re.sub("\t[\t ]*", "\t", line.text).rstrip())
        for line in (header.line, *lines)
    )
    if header.delimiter == "\t" and all(r.text.count("\t") == top.text.count("\t") for r in rows):
        return as_header(top, "\t", header.quantities), rows
    return header, lines


def delimiter_of(header: Header, lines: list[Line]) -> str:
    """The rows settle the delimiter, which may not be the header's if that is a comment."""

    def rows_read(delimiter: str) -> int:
        for count, line in enumerate(lines):
            cells = header.pick(split(line.text, delimiter))
            if cells is None or not all(map(NUMBER.fullmatch, cells)):
                return count
        return len(lines)

    def is_evident(delimiter: str) -> bool:
        """Then an empty cell is a fault, and no reason to try blanks, which would close the gap."""
        return delimiter != BLANKS and any(header.pick(split(x.text, delimiter)) for x in lines)

    evident = next(filter(is_evident, (header.delimiter, ";", "\t")), None)
    return evident or max(dict.fromkeys((header.delimiter, *DELIMITERS)), key=rows_read)


def cells_of(header: Header, lines: list[Line]) -> Iterator[list[Cell]]:
    delimiter = delimiter_of(header, lines)
    names = split(header.line.text, header.delimiter)
    rows = [split(line.text, delimiter) for line in lines]
    shortest = min(map(len, rows), default=0)
    nameless = [k for k in range(1, header.width) if not names[k]]  # the first may number the rows
    for line, cells in zip(lines, rows, strict=True):
        is_ragged = len(cells) > max(shortest, header.width)
        if (picked := header.pick(cells)) is None or is_ragged:
            hint = ". With decimal commas, separate them by semicolons" * (
                delimiter == "," and len(cells) > header.width
            )
            raise ValueError(
                f"{line.where}: the header has {header.width} columns, and this {len(cells)}{hint}"
            )
        for k in nameless:
            if NUMBER.fullmatch(cells[k]):
                raise ValueError(f"{line.where}: column {k + 1} has a number, but no name")
        yield [Cell(line, *each) for each in zip(header.quantities, picked, strict=True)]


def check_decimal_marks(cells: list[Cell], decimal: str | None) -> None:
    """In 1,250 or 1.250 the mark may separate thousands, unless the other numbers rule that out."""
    for cell in cells:
        if not NUMBER.fullmatch(cell.text):
            raise cell.error("is not a number")
    points, commas = ([cell for cell in cells if mark in cell.text] for mark in ".,")
    if decimal and (others := commas if decimal == "." else points):
        raise others[0].error(f"does not fit star.decimal = {decimal!r}")
    ambiguous = [cell for cell in commas + points if MAYBE_THOUSANDS.fullmatch(cell.text)]
    if ambiguous and commas and points:
        raise ambiguous[0].error("is ambiguous, since the table has both points and commas")
    if ambiguous and ambiguous == commas and not decimal:
        raise ambiguous[0].error(
            "could have a decimal comma or a comma for thousands: remove commas for thousands, or "
            'set star.decimal = ","'
        )


def number_in(text: str) -> float:
    digits = NUMBER.fullmatch(text)
    assert digits is not None
    return float(f"{digits[1].replace(',', '.')}e{digits[2] or digits[3] or 0}")


def value_of(cell: Cell, factor: float) -> float:
    value = factor * number_in(cell.text)
    if value < 0 and cell.quantity not in ("chemical_potential", "velocity"):
        raise cell.error("is negative")
    if value == 0 and cell.quantity == "temperature":
        raise cell.error("must be above zero")
    if cell.quantity == "electron_fraction" and not 0 < value <= 1:
        raise cell.error("must be above 0, and at most 1")
    if cell.quantity == "velocity" and abs(value) >= units.LIGHT_SPEED:
        raise cell.error("is faster than light")
    if not math.fabs(value) < 1e30:
        raise cell.error("is far too large")
    return value
