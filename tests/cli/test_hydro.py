"""`triga hydro`, as a user meets it."""

import contextlib
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from triga import hydro

DECK = Path("[b]last {0}.nml")  # Rich's markup and Python's are both just text


@pytest.fixture(autouse=True)
def deck(triga):
    DECK.write_text("nx=24, ny=16, dx=0.05, nstepmax=10, noutput=4")


def test_a_run_leaves_snapshots_a_picture_and_a_summary(triga):
    result = triga("hydro", DECK)
    folder = Path("results", DECK.stem)
    assert sorted(path.name for path in folder.iterdir()) == [
        *["Hydro.pvd", *[f"Hydro_000{n}.{kind}" for n in (1, 2, 3) for kind in ("gdf", "vtr")]],
        *["density.png", "run.json"],
    ]
    for expected in ["cpu", "24 × 16 cells, 10 steps", "million cell-steps/s", "mass", str(folder)]:
        assert expected in result.stdout
    assert result.stderr == ""


def test_json_and_the_saved_state(triga):
    flags = "--set nx=12 --set NSTEPMAX=7 --json --output out --save state --devices sim".split()
    summary = json.loads(triga("hydro", "-i", DECK, *flags).stdout)
    expected, saved = hydro.run(DECK, nx=12, nstepmax=7), np.load("state")
    np.testing.assert_array_equal(saved["u"], expected.u)
    assert (saved["t"], saved["nstep"], saved["format_version"]) == (expected.t, 7, 1)
    assert (summary["t"], summary["nstep"], summary["nx"]) == (expected.t, 7, 12)
    assert summary["device"].startswith("sim")
    assert abs(summary["mass_drift"]) < 1e-14 > abs(summary["energy_drift"])
    assert json.loads(Path("out/run.json").read_text()) == summary


def test_the_drift_is_what_left_through_an_open_side(triga):
    flags = "--set boundary_up=2 --set nstepmax=100 --set noutput=0 --json --save s.npz".split()
    summary = json.loads(triga("hydro", DECK, *flags).stdout)
    assert summary["mass_drift"] == pytest.approx(np.load("s.npz")["u"][0].mean() - 1)
    assert summary["mass_drift"] < -0.01


def test_quiet_keeps_warnings(triga):
    DECK.write_text("nstepmax=1\ngama=2")
    result = triga("hydro", DECK, "--quiet")
    assert result.stdout == ""
    assert result.stderr.startswith(f"warning: {DECK}, line 2: ignoring the unknown key 'gama'")


def test_a_trace(triga):
    triga("hydro", DECK, "--trace", "trace.json")
    assert any(
        e["name"] == "sweep_x" for e in json.loads(Path("trace.json").read_text())["traceEvents"]
    )


@pytest.mark.parametrize("flag", ["--output", "--save", "--trace"])
def test_results_are_overwritten_only_when_asked(triga, flag):
    triga("hydro", DECK, flag, "kept.json")
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert "--overwrite" in triga("hydro", DECK, flag, "kept.json", status=2).stderr
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before
    triga("hydro", DECK, flag, "kept.json", "--overwrite")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give one deck"),
        ([DECK, "-i", DECK], "give one deck"),
        (["absent.nml"], "absent.nml: No such file"),
        (["."], "Is a directory"),
        ([DECK, "--set", "nx"], "KEY=VALUE"),
        ([DECK, "--set", "nx=abc"], "nx = 'abc' is not a number"),
        ([DECK, "--set", "nz=3"], "unknown key 'nz'"),
        ([DECK, "--set", "nx=1e6", "--set", "ny=1e6"], "64.0 TB"),
        ([DECK, "--set", "courant_factor=1.5"], "at most 1"),
        ([DECK, "--restart", "absent.h5"], "absent.h5: No such file"),
        (["--restart", DECK], "is not a checkpoint"),
        ([DECK, "--memory", "lots"], "lots"),
        ([DECK, "--devices", "abacus"], "abacus"),
        ([DECK, "--devices", "cuda:99"], "cuda"),
        ([DECK, "--shares", "half"], "--shares half"),
        ([DECK, "--trace", "trace.txt"], ".json, .png or .dot"),
        ([DECK, "--output", DECK], "File exists"),
        ([DECK, "--save", "."], "not a plain file"),
        ([DECK, "--save", DECK / "below.npz"], "File exists"),
    ],
)
def test_bad_input_exits_2_with_one_message(triga, arguments, cause):
    result = triga("hydro", *arguments, status=2)
    assert result.stderr.count("error: ") == 1
    assert cause in result.stderr
    assert list(Path().iterdir()) == [DECK]


def test_a_named_problem_needs_no_deck(triga):
    summary = json.loads(triga("hydro", "--set", "problem=sod_y", "--json").stdout)
    assert (summary["t"], summary["ny"], summary["output"]) == (0.2, 400, "results/sod_y")


def test_a_film(triga):
    triga("hydro", DECK, "--output", "out")
    assert "3 frames" in triga("animate", "out", "--field", "pressure").stdout
    with Image.open("out/pressure.gif") as film:
        assert len({frame.convert("RGB").tobytes() for frame in ImageSequence.Iterator(film)}) == 3
    assert "--overwrite" in triga("animate", "out", "--field", "pressure", status=2).stderr
    assert "no field 'heat'" in triga("animate", "out", "--field", "heat", status=2).stderr
    assert "not a run's folder" in triga("animate", "absent", status=2).stderr
    os.truncate("out/Hydro_0002.vtr", 2000)
    assert "Hydro_0002.vtr is cut short" in triga("animate", "out", status=2).stderr
    Path("out/Hydro.pvd").unlink()
    assert "no snapshots" in triga("animate", "out", status=2).stderr


def test_a_terminal_gets_a_progress_bar_and_a_name_that_it_cannot_spell():
    ours, theirs = pty.openpty()
    deck = DECK.rename(os.fsdecode(b"caf\xe9.nml"))
    command = [sys.executable, "-m", "triga", "hydro", deck]
    terminal = os.environ | {"TERM": "xterm", "PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=terminal) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert process.returncode == 0
    assert b"100%" in shown
    assert b"step 10" in shown
    assert b"10 steps" in shown
    assert Path("results", deck.stem, "density.png").exists()
