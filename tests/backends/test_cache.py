import os
import subprocess
import sys

import pytest

import triga as tg
from triga.backends import cache


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("TRIGA_CACHE_DIR", str(tmp_path / "a folder"))
    return tmp_path / "a folder"


def fetch(key, data):
    return cache.fetch((key,), ".bin", lambda: data)


def test_entries_are_kept_counted_and_cleared(root):
    assert [fetch(*pair).data for pair in (("a", b"1"), ("a", b"2"), ("b", b"3"))] == [
        b"1",
        b"1",
        b"3",
    ]
    assert cache.usage().entries == 2
    (root / "notes.txt").write_text("the user's")
    cache.clear()
    assert cache.usage() == (0, 0)
    assert (root / "notes.txt").exists()


@pytest.mark.parametrize("kept", [0, 10, -1])
def test_a_file_cut_short_is_built_again(kept):
    path = fetch("a", b"x" * 100).path
    path.write_bytes(path.read_bytes()[:kept])
    assert fetch("a", b"again").data == b"again"
    assert fetch("a", b"a third time").data == b"again"


def test_the_oldest_entries_go_first(monkeypatch):
    monkeypatch.setattr(cache, "LIMIT", 3500)
    for age, key in enumerate("abc"):
        os.utime(fetch(key, bytes(1000)).path, (age, age))
    fetch("a", b"")
    fetch("d", bytes(1000))
    assert cache.usage().nbytes <= 3500
    assert [len(fetch(key, b"").data) for key in "acdb"] == [1000, 1000, 1000, 0]


def test_a_folder_that_others_can_write_to_is_not_trusted():
    fetch("a", b"planted")
    assert cache.folder().stat().st_mode & 0o777 == 0o700
    cache.folder().chmod(0o777)
    assert fetch("a", b"built") == (b"built", None)


def test_a_cache_that_cannot_be_written_to(root):
    from triga.backends.cpu import toolchain

    root.write_text("a file is in the way, even for root")
    assert toolchain.current().load("int answer(void) { return 42; }").answer() == 42


def test_eight_processes_fill_one_empty_cache():
    script = (
        "from triga.backends.cpu import toolchain\n"
        "print(toolchain.current().load('int answer(void) { return 42; }').answer())"
    )
    runs = [
        subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) for _ in range(8)
    ]
    assert [run.communicate(timeout=120)[0] for run in runs] == [b"42\n"] * 8
    assert len(list(cache.folder().iterdir())) == 1


def test_a_users_data_is_built_once_for_its_ingredients():
    assert tg.cached(["table", "1"], lambda: b"first") == b"first"
    assert tg.cached(["table", "1"], lambda: b"second") == b"first"
    assert tg.cached(["table", "2"], lambda: b"third") == b"third"
