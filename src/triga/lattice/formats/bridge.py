"""Bridge++'s text: the sites' reals in decimal, one to a line, and nothing else.

Lines have no fixed length, so every rank must scan them all. It converts and keeps only its own.
"""

import codecs
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from triga import mpi
from triga.lattice.formats.binary import Header, Links, as_links, site_numbers
from triga.lattice.geometry import Four, Lattice, spell

REALS = 72  # in a site
BEGINNING = re.compile(rb"\s*[-+]?\.?\d[-+.,\deEdD]*\s")
FORTRAN_EXPONENTS = bytes.maketrans(b"dD", b"ee")
BATCH_BYTES = 1 << 20


def batches(file: BinaryIO) -> Iterator[list[bytes]]:
    file.seek(0)
    file.seek(len(codecs.BOM_UTF8) if file.read(3) == codecs.BOM_UTF8 else 0)
    while lines := file.readlines(BATCH_BYTES):
        yield b"".join(lines).split()


def read_header(file: BinaryIO, dims: Four | None) -> Header:
    count = sum(map(len, batches(file)))
    if dims is None:
        raise ValueError(
            "Bridge++ text does not hold its dimensions: give them as dims, in the order x, y, z, "
            f"t. This file has numbers for {count / REALS:,.10g} sites"
        )
    if count != (wanted := REALS * math.prod(dims)):
        raise ValueError(
            f"it is {'cut short' if count < wanted else 'too long'}, or the dimensions are wrong: "
            f"a lattice of {spell(dims)} takes {wanted:,} numbers, but it has {count:,}"
        )
    return Header("bridge", dims, np.dtype(np.float64))


def read_links(path: Path, lattice: Lattice) -> Links:
    links = np.empty((4, *lattice.shape, 3, 3), np.complex128)
    with mpi.together(lattice.comm), path.open("rb") as file:
        words, passed = itertools.chain.from_iterable(batches(file)), 0
        for t in range(lattice.shape[0]):
            numbers = site_numbers(lattice, t)
            sites = np.empty((len(numbers), REALS))
            for site, number in zip(sites, numbers.tolist(), strict=True):
                skipped = REALS * (number - passed)
                own = itertools.islice(words, skipped, skipped + REALS)
                site[:] = [real(word, REALS * number + n) for n, word in enumerate(own, 1)]
                passed = number + 1
            links[:, t] = as_links(sites, lattice)
    return links


def real(word: bytes, place: int) -> float:
    try:
        return float(word.translate(FORTRAN_EXPONENTS))
    except ValueError:
        text = word[:40].decode("latin-1")
        raise ValueError(f"its entry {place:,} is {text!r}, which is not a number") from None
