"""Feeds damaged files to a reader, which must refuse each by name, or read something sound.

python -m tests.formats.fuzz decks --seconds 600
"""

import argparse
import faulthandler
import itertools
import random
import re
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

import numpy as np

from tests.lattice import test_files as gauge_files
from tests.supernova.test_progenitor import FORMS as PROGENITORS
from tests.transport.test_table import FORMS
from triga import hydro, lattice, supernova
from triga.hydro.deck import read_deck
from triga.lattice import gauge
from triga.linalg.files import read_matrix
from triga.supernova.problem import Star
from triga.supernova.progenitor import read_progenitor
from triga.transport.problem import read_problem
from triga.transport.table import read_table

ROOT, STORED = Path(__file__).parents[2], Path(__file__).with_name("stored")
MOST_BYTES, MOST_SECONDS = 64 << 20, 20  # for one file
PIECES = [
    *(bytes([each]) for each in b"\0\n\r\t \"',;.#!&/[]()<>=-+ed09"),
    *[b"", b"e999", b"inf", b"nan", b"9" * 12, b"\xff" * 8, b"\x7f\xff\xff\xff", b"\xff\xfe"],
    *(each.encode() for each in "²−μ\u2028\ufeff"),
]
MATRICES = [
    "%%MatrixMarket matrix coordinate real general\n% note\n3 3 3\n1 1 2.5\n2 3 -1D2\n3 2 4\n",
    "%%MatrixMarket matrix coordinate complex hermitian\n2 2 2\n1 1 1 0\n2 1 3 4\n",
    "%%MatrixMarket matrix coordinate pattern symmetric\n2 2 2\n1 1\n2 1\n",
    "%%MatrixMarket matrix array real skew-symmetric\n3 3\n1\n2\n3\n",
]


def files(pattern):
    return [path.read_bytes() for path in sorted(ROOT.glob(pattern))]


def check_gauge(path):
    is_text = path.read_bytes()[:1] in b"+-.0123456789"
    field, header, _ = gauge.read(path, gauge_files.DIMS if is_text else None, verify=True)
    if header.checksum is not None and header.dims == gauge_files.DIMS:
        assert abs(field.links - gauge_files.LINKS).max() < 1e-6


def check_table(path):
    table = read_table(path, {})
    assert np.isfinite(table).all()
    assert (np.diff(table[:, 0]) > 0).all()


def check_hydro_checkpoint(path):
    read, sound = (hydro.Simulation.load(each) for each in (path, STORED / "hydro-1.h5"))
    assert (read.t, read.totals()) == (sound.t, sound.totals())


def check_langevin_checkpoint(path):
    read, sound = (lattice.Langevin.load(each) for each in (path, STORED / "langevin-1.lime"))
    assert np.array_equal(read.links, sound.links)


def check_supernova_result(path):
    read, sound = (supernova.load(each) for each in (path, STORED / "supernova-1.h5"))
    assert read.problem == sound.problem
    assert all(np.array_equal(read.state[k], v, equal_nan=True) for k, v in sound.state.items())


READERS = {
    "decks": (lambda path: read_deck(path, {}), files("examples/*.nml") + files("tests/*/*/*.nml")),
    "gauge-files": (check_gauge, [content for content, _ in gauge_files.GOOD.values()]),
    "star-tables": (check_table, list(FORMS.values())),
    "progenitors": (lambda path: read_progenitor(Star(str(path))), list(PROGENITORS.values())),
    "problems": (read_problem, files("examples/*.toml")),
    "matrices": (read_matrix, MATRICES),
    "hydro-checkpoints": (check_hydro_checkpoint, files("tests/formats/stored/hydro-1.h5")),
    "supernova-results": (check_supernova_result, files("tests/formats/stored/supernova-1.h5")),
    "langevin-checkpoints": (check_langevin_checkpoint, files("tests/formats/stored/*.lime")),
}


def damaged(rng, content):
    data = bytearray(content if isinstance(content, bytes) else content.encode())
    for _ in range(rng.choice([1, 1, 2, 6])):
        # A long file keeps its structure near its ends.
        near = rng.randrange(min(len(data), 1500) + 1)
        at = rng.choice([near, near, len(data) - near, rng.randrange(len(data) + 1)])
        piece = rng.choice([rng.randbytes(1), data[near : near + 20], rng.choice(PIECES)])
        piece *= rng.choice([1, 1, 1, 1, 2, 3000])
        if (number := re.compile(rb"\d+").search(data, at)) and rng.random() < 0.25:
            data[slice(*number.span())] = b"%d" % (10 ** rng.randrange(25) * rng.randint(-1, 9))
        else:
            data[at : at + rng.choice([0, 1, len(piece), len(piece), 30, len(data)])] = piece
    return bytes(data)


def try_one(kind, seed, folder):
    """Whether the file was read."""
    (check, samples), rng, path = READERS[kind], random.Random(seed), folder / "damaged"
    path.write_bytes(damaged(rng, rng.choice(samples)))
    try:
        with warnings.catch_warnings(action="ignore"):
            check(path)
    except (ValueError, MemoryError) as error:
        if str(path) not in str(error):
            raise
        return False
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.formats.fuzz", description=__doc__)
    parser.add_argument("kind", choices=READERS)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="the first")
    options = parser.parse_args()
    seed, read, failed, end = options.seed, 0, 0, time.monotonic() + options.seconds
    with tempfile.TemporaryDirectory() as folder:
        next(n for n in itertools.count() if try_one(options.kind, n, Path(folder)))  # to compile
        tracemalloc.start()
        while time.monotonic() < end:
            faulthandler.dump_traceback_later(MOST_SECONDS, exit=True)
            tracemalloc.clear_traces()
            try:
                read += try_one(options.kind, seed, Path(folder))
                peak = tracemalloc.get_traced_memory()[1]
                # A short, sparse file may rightly describe a large matrix.
                assert peak < MOST_BYTES or options.kind == "matrices", f"{peak:,} bytes"
            except Exception as error:
                failed += 1
                print(f"seed {seed}: {error!r:.200}", flush=True)
            seed += 1
    faulthandler.cancel_dump_traceback_later()
    print(f"{seed - options.seed:,} files: {read:,} read, {failed} failed, and the rest refused")
    return 1 if failed else 0


if __name__ == "__main__":
    raise SystemExit(main())
