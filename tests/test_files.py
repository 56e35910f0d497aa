"""The one way in which files are written, and the one way in which text is read."""

import contextlib
import errno
import os
import signal
import stat
import subprocess
import sys

import h5py
import numpy as np
import pytest
from matplotlib.figure import Figure
from PIL import Image

from tests.full_disk import full_disk
from triga.files import read_text, replacing

NOISE = np.random.default_rng(0).integers(0, 256, (200, 200), np.uint8)


def write(path, contents=b"new"):
    with replacing(path) as file:
        file.write(contents)


def contents_of(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.fixture
def old(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    return tmp_path / "file"


def hdf5(file):
    with h5py.File(file, "w") as hdf:
        hdf["plain"] = NOISE
        hdf.create_dataset("packed", data=NOISE, compression="gzip").attrs["unit"] = "cm"


def chart(file):
    figure = Figure()
    figure.add_subplot().imshow(NOISE)
    figure.savefig(file, format="png")


def swallowing(file):
    with contextlib.suppress(OSError):
        file.write(NOISE.tobytes())


LIBRARIES = {
    "h5py": hdf5,
    "matplotlib": chart,
    "np.save": lambda file: np.save(file, NOISE),
    "np.savez": lambda file: np.savez(file, a=NOISE),
    "gif": lambda file: Image.fromarray(NOISE).save(file, "GIF"),
    "bmp": lambda file: Image.fromarray(NOISE).save(file, "BMP"),
    "swallowing": swallowing,
}


@pytest.mark.parametrize("library", LIBRARIES.values(), ids=LIBRARIES)
def test_a_full_disk_leaves_the_old_file_whichever_library_writes(old, library):
    with replacing(old) as file:
        library(file)
    whole = old.read_bytes()
    for room in (0, 100, 5000, len(whole) // 2, len(whole) - 1):
        with (
            pytest.raises(OSError, match="too large") as caught,
            full_disk(room),
            replacing(old) as file,
        ):
            library(file)
        assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(old))
        assert contents_of(old.parent) == {"file": whole}


def test_an_error_about_another_file_keeps_its_name(old):
    with pytest.raises(FileNotFoundError, match="absent"), replacing(old):
        (old.parent / "absent").read_bytes()
    assert contents_of(old.parent) == {"file": b"old"}


@pytest.mark.parametrize("name", ["absent/file", "file/file", "."])
def test_an_error_names_the_file_and_not_its_draft(old, name):
    with pytest.raises(OSError, match="directory") as caught:
        write(old.parent / name)
    assert caught.value.filename == str(old.parent / name)


def test_the_file_is_synced_before_it_is_renamed_and_the_folder_after(old, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda fd: synced.append((os.fstat(fd), old.read_bytes())))
    write(old)
    assert [(status.st_ino, seen) for status, seen in synced] == [
        (old.stat().st_ino, b"old"),
        (old.parent.stat().st_ino, b"new"),
    ]
    assert synced[0][0].st_size == len(b"new")


def test_two_writers_do_not_mix(old):
    with replacing(old) as first:
        first.write(b"first" * 9999)
        write(old, b"second")
        assert old.read_bytes() == b"second"
    assert contents_of(old.parent) == {"file": b"first" * 9999}


def test_what_a_killed_writer_left_goes_with_the_next_write(old):
    program = (
        "import os, sys, triga.files\n"
        "with triga.files.replacing(sys.argv[1]):\n"
        "    os.kill(os.getpid(), 9)"
    )
    assert subprocess.run([sys.executable, "-c", program, old]).returncode == -signal.SIGKILL
    assert contents_of(old.parent) == {"file": b"old", ".file.partial": b""}
    write(old)
    assert contents_of(old.parent) == {"file": b"new"}


def test_a_link_stays_a_link_and_a_private_file_stays_private(old):
    old.chmod(0o600)
    (link := old.with_name("link")).symlink_to(old.name)
    write(link)
    assert link.is_symlink()
    assert old.read_bytes() == b"new"
    assert stat.S_IMODE(old.stat().st_mode) == 0o600


def test_a_new_file_has_the_usual_permissions_and_may_have_the_longest_name(old):
    write(path := old.with_name("x" + "é" * 127))
    assert path.read_bytes() == b"new"
    assert path.stat().st_mode == old.stat().st_mode


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert reader.read() == b"new"
        assert pipe.is_fifo()


def test_standard_output_is_written_to_even_if_it_is_a_file(capfd):
    os.write(1, b"before, ")
    write("/dev/stdout")
    assert capfd.readouterr().out == "before, new"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_text_is_utf8(old, encoding, end):
    old.write_bytes(f"a\t1{end}é{end}".encode(encoding))
    assert read_text(old) == "a\t1\né\n"


@pytest.mark.parametrize(
    ("encoding", "line"), [("latin-1", 2), ("utf-16", 1), ("utf-16-le", 1), ("utf-32", 1)]
)
def test_other_encodings_are_refused_with_the_line_and_the_fix(old, encoding, line):
    old.write_bytes("a\né\n".encode(encoding))
    with pytest.raises(ValueError, match=f"file, line {line}: .* save it as UTF-8"):
        read_text(old)
