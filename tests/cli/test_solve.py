import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from tests.linalg.support import DTYPES, assert_solves, general, positive


@pytest.fixture
def solve(triga):
    """Runs the command on these arrays, saved as files."""

    def run(a, b=None, flags="", status=0):
        files = {"a.npy": a} if b is None else {"a.npy": a, "b.npy": b}
        for name, array in files.items():
            np.save(name, array)
        return triga("solve", *files, *flags.split(), status=status)

    return run


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("make", "method"), [(general, "LU"), (positive, "Cholesky")])
def test_the_report_and_the_solution(solve, dtype, make, method):
    a, b = make(50, dtype=dtype), general(50, 3, dtype)
    facts = json.loads(solve(a, b, "--json --tile 16 --output x.npy").stdout)
    assert_solves(a, np.load("x.npy"), b)
    assert (facts["method"], facts["n"], facts["right_hand_sides"]) == (method, 50, 3)
    assert 0 < facts["residual"] < 1
    sign, log_det = np.linalg.slogdet(a.astype(complex))
    assert facts["log_abs_det"] == pytest.approx(log_det, abs=1e4 * float(np.finfo(dtype).eps))
    assert complex(*np.ravel(facts["det_sign"])) == pytest.approx(sign, abs=1e-4)


def test_the_summary_for_people(solve):
    lines = solve([[0, 2], [3, 0]], flags="--output x.mtx").stdout
    assert "1.79175946923, with sign -1" in lines
    assert "LU, on cpu" in lines
    assert scipy.io.mmread("x.mtx").tolist() == [[1], [1]]
    assert solve(np.eye(2), flags="--quiet").output == ""


def test_bytes_moved_and_a_trace(solve):
    flags = "--json --devices sim --memory 8KiB --trace t.json"
    facts = json.loads(solve(positive(64), flags=flags).stdout)
    assert facts["bytes_to_device"] > 64 * 64 * 8
    assert facts["error"] < 1e-12
    assert "potrf" in Path("t.json").read_text(encoding="utf-8")


def test_an_indefinite_matrix_falls_back_to_lu_unless_told_otherwise(solve):
    a = [[1, 2], [2, 1]]
    assert json.loads(solve(a, flags="--json").stdout)["method"] == "LU"
    assert "not positive definite: pivot 1" in solve(a, flags="--assume pos", status=1).stderr


def test_failures_write_no_solution(solve):
    assert "singular: pivot 1" in solve([[1, 2], [2, 4]], flags="--output x.npy", status=1).stderr
    assert "too large" in solve([[1e-200]], [1e200], "--output x.npy", status=1).stderr
    assert not Path("x.npy").exists()


@pytest.mark.parametrize("name", ["x.npy", "x.mtx"])
def test_a_full_disk_leaves_the_old_solution(tmp_path, name):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (256, 256))

    np.save(tmp_path / "a.npy", general(50))
    (tmp_path / name).write_bytes(b"old")
    command = [
        sys.executable,
        "-B",
        "-m",
        "triga",
        "solve",
        "a.npy",
        "--overwrite",
        "--output",
        name,
    ]
    done = subprocess.run(
        command, cwd=tmp_path, preexec_fn=fill_the_disk, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout, done.stderr) == (
        1,
        "",
        f"error: {name}: File too large\n",
    )
    assert (tmp_path / name).read_bytes() == b"old"
    assert {path.name for path in tmp_path.iterdir()} == {"a.npy", name}


def test_doubtful_results_come_with_a_warning(solve):
    assert "nearly singular" in solve(np.diag([1, 1e-20])).stderr
    assert "ill-conditioned" in solve(np.eye(80) - np.tri(80, k=-1)).stderr
    wilkinson = np.eye(70) - np.tri(70, k=-1)  # partial pivoting doubles its last column 69 times
    wilkinson[:, -1] = 1
    assert "x is inaccurate" in solve(wilkinson, general(70, 1)).stderr


@pytest.mark.parametrize(
    ("a", "b", "flags", "message"),
    [
        (np.ones((2, 3)), None, "", "a.npy is 2 × 3, and must be square"),
        (np.ones(3), None, "", "must have 2 axes"),
        (np.ones((0, 0)), None, "", "a.npy is empty"),
        ([["x"]], None, "", "dtype <U1"),
        (np.eye(2), np.ones(3), "", "a.npy has 2 rows, but b.npy has 3"),
        ([[1, 0], [np.nan, 1]], None, "", "a.npy has a NaN or an infinity in row 2, column 1"),
        (np.eye(2), [1, np.inf], "", "b.npy has a NaN or an infinity in row 2,"),
        ([[2, 1], [0, 2]], None, "--assume pos", "needs a symmetric"),
        (np.eye(2), None, "--output x.txt", "must end in .npy or .mtx"),
        (np.eye(2), None, "--output a.npy", "exists"),
        (np.eye(64), None, "--devices sim --memory 1KiB --tile 32", "room for 1,024"),
    ],
)
def test_bad_input(solve, a, b, flags, message):
    result = solve(a, b, flags, status=2)
    assert message in result.stderr
    assert result.stderr.count("\n") == 1


def test_a_missing_file(triga):
    assert "nowhere.mtx: No such file" in triga("solve", "nowhere.mtx", status=2).stderr


@pytest.mark.parametrize(
    ("name", "method", "log_det"),
    [
        ("494_bus", "Cholesky", 1628.406032607206),
        ("olm500", "LU", 2019.995916151217),
        ("west0479", "LU", 307.617596),
    ],
)
def test_real_matrices(triga, shared, name, method, log_det):
    result = triga("solve", shared / "matrices" / f"{name}.mtx", "--json")
    facts = json.loads(result.stdout)
    assert (facts["method"], result.stderr) == (method, "")
    assert facts["log_abs_det"] == pytest.approx(log_det, abs=1e-6)
    assert facts["residual"] < 1
