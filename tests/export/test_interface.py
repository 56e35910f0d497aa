"""What an export takes, what it refuses, and the messages that its library gives."""

import os
import re
from typing import NamedTuple

import numpy as np
import pytest
from typer.testing import CliRunner

import triga as tg
from tests.conftest import need_device
from tests.export.support import (
    BAD_ARGUMENT,
    DEVICE_ERROR,
    KERNEL_ERROR,
    Library,
    StatusError,
    assert_same_bits,
    exported,
    outcomes,
)
from triga import mpi
from triga.cli import app
from triga.exporting import names

X = np.zeros(100)
TABLE, GRID = np.arange(10_000.0), None


@tg.kernel
def fill(x):
    for i in tg.parallel(len(x)):
        x[i] = i


@tg.task
def chore(x: tg.Out):
    x[...] = 0


def with_a_grid(x, grid):
    grid.exchange(x)


def with_a_global_grid(x):
    x[0] = GRID.shape[0]


def worded(x):
    return f"{x[0]}"


def racing(x):
    for i in tg.parallel(len(x) - 1):
        x[i] = x[i + 1]


@pytest.mark.parametrize(
    ("name", "kernels", "error", "cause"),
    [
        ("2d", {fill: (X,)}, ValueError, "cannot name a library"),
        ("a;b", {fill: (X,)}, ValueError, "cannot name a library"),
        ("Math", {fill: (X,)}, ValueError, "has a use for it"),
        ("a" * 60, {fill: (X,)}, ValueError, "63 letters"),
        ("aio", {fill: (X,)}, ValueError, "`aio_error` is a function of C's own"),
        ("a", {}, ValueError, "no kernels"),
        ("a", [fill], TypeError, "as a dict"),
        ("a", {fill: X}, TypeError, "must be a tuple"),
        ("a", {fill: (X, X)}, TypeError, "too many"),
        ("a", {fill: [(X,), (X > 0,)]}, TypeError, "differ in their types"),
        ("a", {fill: (X,), ("Fill", fill): (X,)}, ValueError, "cannot tell `Fill` from `fill`"),
        ("a", {("exit", fill): (X,)}, ValueError, "every library has"),
        ("a", {("φ", fill): (X,)}, ValueError, "cannot spell"),
        ("a", {lambda x: x[0]: (X,)}, ValueError, "<lambda>"),
        ("a", {chore: (X,)}, TypeError, "`chore` is a task"),
        ("a", {print: (X,)}, TypeError, "only kernels"),
        ("a", {worded: (X,)}, tg.CompileError, "An exported kernel cannot return"),
        ("a", {racing: (X,)}, ValueError, "depend on each other"),
    ],
)
def test_what_cannot_be_exported_is_refused_by_name(name, kernels, error, cause, tmp_path):
    with pytest.raises(error, match=cause):
        tg.export(name, kernels, tmp_path, quick=True)
    assert not any(tmp_path.iterdir())


def rounded(x):
    halves = np.sort(x.astype(np.float16))
    print(halves[0], f"{halves[-1]:.2f}")
    return halves.astype(np.float32) * halves[::-1]


def test_a_float16_argument_is_refused_by_name(tmp_path):
    with pytest.raises(TypeError, match="`x` is float16, which standard C and Fortran lack"):
        tg.export("a", {fill: (X.astype(np.float16),)}, tmp_path)


@pytest.mark.slow
def test_a_kernel_may_use_float16_inside(tmp_path, capfd):
    x = np.linspace(-2.5, 99.9, 100)
    library = exported(tmp_path, {rounded: (x,)})
    np.testing.assert_array_equal(np.ravel(library.rounded(x)), rounded(x))
    assert capfd.readouterr().out == "-2.5 99.88\n" * 2


def test_a_grid_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "GRID", mpi.Grid((98,), 1))
    with pytest.raises(TypeError, match="argument `grid` has a Grid"):
        tg.export("a", {with_a_grid: (X, GRID)}, tmp_path)
    with pytest.raises(tg.CompileError, match="uses a `Grid` cannot be exported"):
        tg.export("a", {with_a_global_grid: (X,)}, tmp_path)


def test_only_real_devices_are_exported_for(tmp_path):
    with pytest.raises(ValueError, match='"cpu", "cuda" or "opencl", not \'sim\''):
        tg.export("a", {fill: (X,)}, tmp_path, "sim")


@pytest.mark.parametrize("file", ["a.f90", "a.h", "CMakeLists.txt", "a_src/notes"])
def test_a_users_own_file_is_never_replaced(tmp_path, file):
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("mine")
    with pytest.raises(FileExistsError, match="not written by an export"):
        tg.export("a", {fill: (X,)}, tmp_path)
    assert (tmp_path / file).read_text() == "mine"


def test_parameters_get_names_that_both_languages_take():
    labels = ["u", "U", "u_", "_x", "int", "stat", "I", "Δt", "p.ends[0]", "heat", "c_loc", "速"]
    expected = "u u_ u_1 x int_ stat_ i deltat p_ends_0 heat_ arg_c_loc arg_"
    assert names.mended(labels, ["Heat"]) == expected.split()


class Body(NamedTuple):
    places: np.ndarray
    mass: np.float32
    power: tg.Const[int]


def pull(body, small, scale=0.5):
    total = 0.0
    for i in tg.parallel(len(body.places)):
        x, y, z = body.places[i]
        total += TABLE[i] * (x + y + z) ** body.power
    return {
        "total": total * body.mass * scale,
        "wrapped": small + np.uint8(200),
        "origin": np.ones(2),
    }


def talk(x, n):
    print(f"{{x}} {x[0]:8.3f} {n:03d}", x[1], np.float32(0.1) * np.float32(x[0]), n > 0, '"??/\\')
    if n > len(x):
        raise LookupError(f"{n} is beyond {len(x)}, at 100%s")
    return np.arange(0, x[0], 1.0).sum() + np.arange(0, n / 4, 0.1).size


@tg.kernel
def stamp(x):
    x[tg.global_id(0)] = tg.group_id(0)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    body = Body(np.zeros((3, 3)), np.float32(1), 2)
    kernels = {pull: (body, np.uint8(0)), talk: {"x": X, "n": 1}, stamp[2, 4]: (X,)}
    return exported(tmp_path_factory.mktemp("library"), kernels)


def test_records_constants_defaults_and_global_arrays(library):
    body = Body(np.arange(600.0).reshape(200, 3), np.float32(2), 2)
    total, wrapped, origin = library.pull(body[:2], 100)
    assert (total, wrapped) == (pull(body, np.uint8(0))["total"], 44)
    assert origin.tolist() == [1, 1]


def test_only_a_length_that_the_kernel_needs_is_compiled_in(library):
    with pytest.raises(StatusError, match="axis 1 of `body.places` must have length 3") as caught:
        library.pull(np.zeros((5, 2)), 1.0, 0)
    assert caught.value.status == BAD_ARGUMENT


@pytest.mark.parametrize(("x", "n"), [([2.5, 1e-7], 2), ([70.0, -1e22, 0], 3), ([0.1, np.nan], 9)])
def test_a_kernel_prints_and_raises_as_in_python(library, capfd, x, n):
    actual, expected = outcomes(library.talk, tg.kernel(talk), lambda: (np.array(x), n))
    ours, theirs = capfd.readouterr().out.splitlines()
    assert ours == theirs
    if n == 9:
        assert actual.startswith(f"{expected} (raised in kernel `talk`, file")
    else:
        assert actual[0] == expected[0]


def test_a_group_kernel_keeps_its_grid(library):
    assert_same_bits(library.stamp, stamp[2, 4], lambda: [np.full(11, -1.0)])
    with pytest.raises(StatusError, match="out of range") as caught:
        library.stamp(np.zeros(7))
    assert caught.value.status == KERNEL_ERROR


@pytest.mark.parametrize("device", ["cuda", "opencl"])
def test_a_missing_driver_is_a_status(device, nvrtc, tmp_path, monkeypatch):
    if any(each.kind == "cuda" for each in tg.devices()) and device == "cuda":
        pytest.skip("this machine has NVIDIA's driver")
    monkeypatch.setenv("TRIGA_OPENCL", str(tmp_path / "absent.so"))
    library, x = exported(tmp_path, {fill: (X,)}, device), np.ones(3)
    for call in (library.fill, library.enter):
        with pytest.raises(StatusError, match=r"DeviceError: .*(driver|CUDA)") as caught:
            call(x)
        assert caught.value.status == DEVICE_ERROR
    assert (x == 1).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "gpu"),
    [({}, 0), ({"MPI_LOCALRANKID": "2"}, 2), ({"OMPI_COMM_WORLD_LOCAL_RANK": "4"}, 1)],
)
def test_each_rank_takes_its_own_gpu(nvrtc, tools, tmp_path, settings, gpu):
    """A stand-in for the driver has three GPUs, and says which one is opened."""
    tg.export("ranked", {fill: (X,)}, tmp_path, "cuda", quick=True)
    runtime = "".join((tmp_path / "ranked_src" / f).read_text() for f in ("runtime.c", "driver.c"))
    bodies = dict.fromkeys(re.findall(r"(?:X|FIND)\((cu\w+)", runtime), "")
    bodies |= {"cuDeviceGetCount": "*a = 3;", "cuDeviceGet": '*a = b; __builtin_printf("%d", b);'}
    mock = [f"int {name}(int *a, int b) {{ {body} return 0; }}" for name, body in bodies.items()]
    (tmp_path / "mock.c").write_text("\n".join(mock))
    (tmp_path / "main.c").write_text("int ranked_wait(void); int main() { return ranked_wait(); }")
    tools("cc", "-shared", "-fPIC", "mock.c", "-o", "libcuda.so.1", cwd=tmp_path)
    tools("cc", "main.c", "-L.", "-lranked", cwd=tmp_path)
    assert tools(tmp_path / "a.out", env={"LD_LIBRARY_PATH": str(tmp_path), **settings}) == str(gpu)


LOSES_ONE_RACE = """
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
int rename(const char *old, const char *new) {
    static int lost;
    if (strstr(new, "program.bc") && !lost++) return puts("lost"), -1;
    return renameat(AT_FDCWD, old, AT_FDCWD, new);
}
"""


@pytest.mark.slow
def test_a_rank_that_loses_the_race_for_pocls_cache_builds_again(tools, tmp_path, pytestconfig):
    tg.export("raced", {fill: (X,)}, tmp_path, need_device("opencl", pytestconfig), quick=True)
    (tmp_path / "main.c").write_text(
        f'{LOSES_ONE_RACE}#include "raced.h"\n'
        "int main() { double x[3]; return raced_fill(TRIGA_ARRAY(x, 3)); }"
    )
    tools("cc", "main.c", "-rdynamic", "-L.", "-lraced", "-Wl,-rpath,$ORIGIN", cwd=tmp_path)
    said = tools(tmp_path / "a.out", env=os.environ | {"POCL_CACHE_DIR": str(tmp_path)})
    assert said == "lost\n"


LISTING = """
import numpy as np
import triga as tg

@tg.kernel
def first(x):
    return x[0]

"""


def test_the_command_exports_a_files_listing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "listed.py").write_text(LISTING + "kernels = {first: (np.zeros(3),)}")
    for _ in range(2):  # The second replaces the first.
        result = CliRunner().invoke(app, ["export", "listed.py", "--quick"])
        assert result.exit_code == 0, result.output
    assert Library(tmp_path / "build/liblisted.so").first(np.arange(7.0, 9)) == [7]


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (None, "No such file"),
        ("", "lists no kernels"),
        ("EXPORTS = {", "bad.py:9"),
        ("EXPORTS = {frist: ()}", "bad.py:9: NameError"),
        ("a = {first: ()}; b = {first: ()}", "several listings (a, b)"),
        ("EXPORTS = {first: (1.0,)}", "line 7"),
    ],
)
def test_the_command_names_what_is_wrong_with_a_file(tmp_path, ending, cause):
    if ending is not None:
        (tmp_path / "bad.py").write_text(LISTING + ending)
    result = CliRunner().invoke(app, ["export", str(tmp_path / "bad.py"), "-o", str(tmp_path)])
    assert result.exit_code == 2
    assert cause in result.output


def test_a_small_array_that_a_reduction_keeps_is_returned(tmp_path):
    def least(x):
        best, pair = np.inf, np.zeros(2)
        for i in tg.parallel(len(x)):
            if x[i] < best:
                best, pair[0], pair[1] = x[i], i, -x[i]
        return pair

    (pair,) = exported(tmp_path, {least: (X,)}).least(np.array([3.0, 2, 5]))
    assert pair.tolist() == [1, -2]
