"""The syntax of a deck: a Fortran namelist, as people really write them for Hydro.

Hydro's own readers take each line alone and skip what they do not know, so real decks hold prose,
`#` comments and misspelt groups that a strict namelist library rejects. This reader is as generous
with the layout, and strict with values: what could mean two things is an error that names its line.
"""

import math
import re
import warnings
from collections.abc import Container, Iterator
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

from triga.files import read_text

LARGEST_DECK = 2**20  # bytes
LONGEST_LINE = 1000  # characters, comments apart

QUOTED = r"""'[^']*'|"[^"]*"|[‘“][^’”]*[’”]"""
# Not `(...)*+`, which means the same but is matched wrongly before Python 3.11.5.
BEFORE_COMMENT = re.compile(rf"(?>(?:(?<!\w)(?:{QUOTED})|[^!#])*)")
GROUP_END = re.compile(r"(?:/|[&$]end\b|[&$](?!\w))[\s,;]*", re.IGNORECASE)
GROUP_START = re.compile(r"([&$]\w+)[\s,;]*")
# A value runs up to the next key, the end of its group, or the end of the line.
ASSIGNMENT = re.compile(
    rf"""
    ([a-z_][\w%()-]*) \s*=\s* ((?:{QUOTED}|.)*?)
    (?: (?:[\s,;]++ | (?<=[=\s])) (?= [a-z_][\w%()-]* \s*= )
      | [\s,;]*+ (?= /\s*(?:$|[&$]) | [&$](?:end\b|$) | $ )
    )""",
    re.IGNORECASE | re.VERBOSE,
)
MISSING_EQUALS = re.compile(r"(\w+)[\s:＝]+(\S+)")  # the last is the wide one of Asian keyboards
NAMED_NUMBERS = re.compile(r"(\w+)(?:[\s:＝]+[+-]?\.?\d[\w.+-]*(?:[\s,;]+[a-zA-Z]\w*)?)+[\s,;]*")
REAL = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+))(?:[edq]([+-]?\d{1,4}))?", re.ASCII | re.IGNORECASE)


class Assignment(NamedTuple):
    key: str  # in lower case
    text: str
    where: str

    def describe(self, complaint: str) -> str:
        return f"{self.where}: {self.key} = {self.text!r} {complaint}"

    def error(self, complaint: str) -> ValueError:
        return ValueError(self.describe(complaint))


def read(path: Path, keys: Container[str]) -> Iterator[Assignment]:
    """A file's assignments in order. `keys` tells a botched assignment from a line of prose."""
    group = None
    # Files that were joined keep their byte-order marks, and DOS ends one with a mark of its own.
    text = read_text(path, LARGEST_DECK).replace("\ufeff", "").rstrip("\x1a")
    for number, line in enumerate(text.split("\n"), start=1):
        where = f"{path}, line {number}"
        comment = BEFORE_COMMENT.match(line)
        rest = line[: comment.end() if comment else None].strip()
        if "=" in rest and len(rest) > LONGEST_LINE:
            raise ValueError(f"{where} is longer than {LONGEST_LINE} characters")
        while rest:
            if found := GROUP_END.match(rest):
                group = None
            elif found := GROUP_START.match(rest):
                group = found[1]
            elif found := ASSIGNMENT.match(rest):
                yield Assignment(found[1].lower(), found[2], where)
            else:
                skip_prose(rest, where, keys, in_group=group is not None)
                break
            rest = rest[found.end() :]
    if group:
        warnings.warn(f"{path} ends inside {group}: was it cut short?", stacklevel=2)


def skip_prose(text: str, where: str, keys: Container[str], *, in_group: bool) -> None:
    found = MISSING_EQUALS.fullmatch(text)
    if found and found[1].lower() in keys and (in_group or REAL.fullmatch(found[2])):
        raise ValueError(f"{where}: {text!r} has no '='; write {found[1]}={found[2]}")
    sets_a_key = (named := NAMED_NUMBERS.fullmatch(text)) and named[1].lower() in keys
    if in_group or "=" in text or sets_a_key:
        warnings.warn(f"{where}: ignoring {text[:60]!r}, which is no key=value", stacklevel=3)


def word(assignment: Assignment) -> str:
    text = assignment.text
    return (text[1:-1].strip() if re.fullmatch(QUOTED, text) else text).lower()


def logical(assignment: Assignment) -> bool:
    text = word(assignment).strip(".")
    if text not in ("true", "t", "1", "false", "f", "0"):
        raise assignment.error("must be .true. or .false.")
    return text in ("true", "t", "1")


def decimal(assignment: Assignment) -> Decimal:
    text = word(assignment)
    text = re.sub(r"^([+-]?\d*\.\d*)([+-]\d+)$", r"\1e\2", text)  # Fortran's 1.5-3 is 1.5e-3
    if re.fullmatch(r"[+-]?\d+\.\d+\.", text):
        text = text[:-1]
        warnings.warn(assignment.describe(f"has a stray dot; reading {float(text)}"), stacklevel=2)
    if found := REAL.fullmatch(text):
        return Decimal(f"{found[1]}e{found[2] or 0}")
    advice = ": write it with no comma, and with a point before any decimals" if "," in text else ""
    raise assignment.error(f"is not a number{advice}")


def real(assignment: Assignment) -> float:
    value = float(decimal(assignment))
    if not math.isfinite(value):
        raise assignment.error("is too large")
    return value


def reals(assignment: Assignment) -> list[float]:
    """Numbers with commas or blanks between them."""
    parts = re.split(r"\s*,\s*|\s+", word(assignment).strip("()[] "))
    return [real(assignment._replace(text=part)) for part in parts]


def integer(assignment: Assignment) -> int:
    if re.fullmatch(r"[1-9]\d{0,2}\.000", word(assignment)):
        raise assignment.error("could mean units or thousands: write it with no point")
    value = decimal(assignment)
    if abs(value) >= 2**63:
        raise assignment.error("is too large")
    if value != int(value):
        raise assignment.error("must be a whole number")
    return int(value)
