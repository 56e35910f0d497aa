"""A file is read as its author meant it, or refused with the reason."""

import bz2
import gzip
import io

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from tests.linalg.support import general
from triga.linalg.files import read_matrix

REAL = "%%MatrixMarket matrix coordinate real general\n"
SYMMETRIC = REAL.replace("general", "symmetric")
SAMPLE = REAL + "% a comment\n2 2 3\n1 1 1500.0\n2 1 -2.5\n2 2 3\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "a.mtx"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_matrix(path)

    return read


def npy(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("dtype", [np.int64, np.float64, np.complex128])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_what_scipy_writes(read, layout, dtype, symmetry):
    a = (10 * general(5, dtype=np.result_type(dtype, float))).astype(dtype)
    a = {
        "general": a[:3],
        "symmetric": a + a.T,
        "skew-symmetric": a - a.T,
        "hermitian": a + a.conj().T,
    }[symmetry]
    file = io.BytesIO()
    scipy.io.mmwrite(file, layout(a), symmetry=symmetry, precision=17)
    np.testing.assert_array_equal(read(file.getvalue()), a)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("dtype", "bBhHiIlLfdgFDG")
@pytest.mark.parametrize("field", [None, "real", "complex", "integer"])
@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_every_type_that_scipy_writes(read, layout, dtype, field):
    for a in [[2, 0], [1, 4]], [[2, 1], [1, 0]], [[0, 0], [0, 0]], [[7]], [[1], [0], [127]]:
        file = io.BytesIO()
        scipy.io.mmwrite(file, layout(np.array(a, dtype)), "naïve\n\n2 2 1\r\n", field)
        assert read(file.getvalue()).tolist() == a


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE.replace("\n", "\r\n"),
        SAMPLE.replace("\n", "\r"),
        SAMPLE.replace("\n", "  \n\n"),
        SAMPLE.replace(" ", "\t"),
        "\n" + SAMPLE.upper().rstrip(),
        SAMPLE.replace("1500.0", "+1.5D+03 % Fortran's"),
        SAMPLE.replace("2 2 3\n1 1 1500.0", "2 2 4\n1 1 1000\n% between\n1 1 500"),
        SAMPLE.encode("utf-8-sig"),
        bz2.compress(SAMPLE.encode()),
        SAMPLE.replace("comment", "café").encode("cp1252"),
        gzip.compress(SAMPLE.encode(), mtime=0),
        npy(np.array([[1500, 0], [-2.5, 3]], ">f4", order="F")),
        gzip.compress(npy([[1500, 0], [-2.5, 3]]), mtime=0),
    ],
    ids=range(13),
)
def test_other_spellings(read, content):
    assert read(content).tolist() == [[1500, 0], [-2.5, 3]]


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.coo_array])
def test_a_complex_diagonal_that_scipy_calls_hermitian(read, layout):
    a, file = [[1 + 1j, 2j], [-2j, 3 + 1j]], io.BytesIO()
    scipy.io.mmwrite(file, layout(np.array(a)), symmetry="hermitian")
    assert read(file.getvalue()).tolist() == a


def test_a_pattern_given_by_its_upper_triangle(read):
    content = SYMMETRIC.replace("real", "pattern") + "2 2 2\n1 2\n2 2\n"
    assert read(content).tolist() == [[0, 1], [1, 1]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "neither"),
        ("1,2\n3,4\n", "neither"),
        (SAMPLE.encode("utf-16"), "nor UTF-8 text"),
        (SAMPLE.replace("-2.5", "-2·5").encode("cp1252"), "line 5: expected 3 numbers"),
        (SAMPLE.replace("real general", "unsigned-integer skew-symmetric"), "no negatives"),
        (bz2.compress(SAMPLE.encode())[:-12], "ended before"),
        (b"BZh9 and no more of it", "Invalid data"),
        (REAL, "ends before"),
        (SAMPLE.replace("real", "rael"), "line 1: 'rael' should be real"),
        (SAMPLE.replace(" general", ""), "line 1: expected such as"),
        (SAMPLE.replace("2 2 3\n1", "2 2\n1"), "line 3: expected the numbers of rows"),
        (SAMPLE.replace("-2.5", "-2,5"), "line 5: expected 3 numbers, without commas"),
        (SAMPLE.replace("1500.0", "1 500.0"), "line 4: expected 3 numbers"),
        (SAMPLE.replace("-2.5", "-2.5x"), "line 5: expected 3 numbers"),
        (SAMPLE.replace("real", "complex"), "line 4: expected 4 numbers"),
        (SAMPLE.replace("2 1 -", "2 0 -"), "line 5: rows count from 1"),
        (SAMPLE.replace("2 1 -", "3 1 -"), "line 5: rows count from 1"),
        (SAMPLE.replace("2 1 -", "1.5 1 -"), "line 5: rows count from 1"),
        (SAMPLE + "1 2 7\n", "promises 3 entries, and there are 4"),
        (SAMPLE.removesuffix("2 2 3\n"), "promises 3 entries, and there are 2"),
        (SYMMETRIC + "2 3 0\n", "line 2: .* must be square"),
        (SYMMETRIC + "2 2 2\n2 1 5\n1 2 5\n", "line 4: .* one triangle"),
        (SAMPLE.replace("general", "skew-symmetric"), "line 4: .* diagonal"),
        (gzip.compress(SAMPLE.encode(), mtime=0)[:-12], "ended before"),
        (npy(np.eye(3))[:-8], "read"),
        (npy(np.array([{}])), "Object arrays"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "file",
)
def test_refusals(read, content, message):
    with pytest.raises(ValueError, match=f"a.mtx: .*{message}"):
        read(content)


@pytest.mark.parametrize("name", ["494_bus", "olm500", "west0479"])
def test_real_matrices(shared, name):
    path = shared / "matrices" / f"{name}.mtx"
    np.testing.assert_array_equal(read_matrix(path), scipy.io.mmread(path).toarray())
