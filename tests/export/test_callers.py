"""Programs in Fortran, C and C++ that call exported libraries, and builds without Python."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import triga as tg
from tests.conftest import need_launcher
from triga import hydro

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"


def weigh(out, u, weight):
    for i, j in tg.parallel(*out.shape):
        out[i, j] = u[i, j] + weight * i + j


def mark(Size, size, int):  # names that C and Fortran would not take
    count = 0
    for i in tg.parallel(len(size)):
        Size[i] = (size[i] > 0) != int
        count += 1 if Size[i] else 0
    return count, count > 0


def turn(z, φ):
    total = 0j
    for i in range(len(z)):
        z[i] *= φ
        total += z[i]
    return total


def summary(u):
    return u.sum(axis=0), u[:, -1][u[:, -1] > 54]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Two libraries in one folder, whose name has a space."""
    folder, u = tmp_path_factory.mktemp("two libraries"), np.zeros((99, 99))
    kernels = {weigh: (u.copy(), u, 1), mark: (u[0] > 0, u[0], True)}
    tg.export("first", kernels, folder, quick=True)
    tg.export("second", {turn: (u[0] + 0j, 1j), summary: (u,)}, folder, quick=True)
    return folder


def test_fortran_calls_two_libraries_in_an_empty_environment(folder, tools):
    flags = "-std=f2008", "-Wall", "-Werror", "-fcheck=all,no-array-temps", "-fopenmp"
    libraries = "-L.", "-lfirst", "-lsecond", "-Wl,-rpath,$ORIGIN"
    sources = "first.f90", "second.f90", HERE / "caller.f90"
    tools("gfortran", *flags, *sources, *libraries, "-o", "caller", cwd=folder)
    assert tools(folder / "caller", env={}) == "all is well\n"
    assert "python" not in tools("ldd", "-r", "libfirst.so", cwd=folder).lower().replace(
        str(folder), ""
    )
    said = tools(folder / "caller", "fail", env={}, status=1)
    assert said.startswith("IndexError: index (6, 0) is out of range for `u` of shape (6, 7)")


C_CALLER = """
#include <stdio.h>
#include <stdlib.h>
#include "first.h"
#include "second.h"

int main(void) {
    double u[2][3] = {{1, 2, 60}, {3, 4, 70}}, sums[3];
    triga_array all = TRIGA_ARRAY(&u[0][0], 2, 3), into = TRIGA_ARRAY(sums, 3);
    static triga_array picked;
    if (first_weigh(all, all, 10) || second_summary(all, &into, &picked)) return 1;
    printf("%g %d %g\\n", sums[2], (int)picked.shape[0], ((double *)picked.data)[1]);
    free(picked.data);
    return second_summary(all, NULL, NULL);
}
"""


@pytest.mark.parametrize("language", ["c", pytest.param("c++", marks=pytest.mark.slow)])
def test_c_calls_them_too(folder, tools, language):
    (folder / "caller.c").write_text(C_CALLER)
    flags = "-std=c11" if language == "c" else "-std=c++11", "-Wall", "-Wextra", "-Werror"
    libraries = "-L.", "-lfirst", "-lsecond", "-Wl,-rpath,$ORIGIN"
    compiler = "cc" if language == "c" else "c++"
    tools(compiler, *flags, "-x", language, "caller.c", *libraries, "-o", "from_c", cwd=folder)
    assert tools(folder / "from_c", env={}) == "144 2 82\n"


@pytest.mark.slow
def test_cmake_builds_the_libraries_again_and_a_project_finds_them(folder, tools, tmp_path):
    moved, prefix, project = (tmp_path / name for name in ("moved", "prefix", "project"))
    shutil.copytree(folder, moved, ignore=shutil.ignore_patterns("*.so", "*.mod"))
    tools("cmake", "-S", moved, "-B", tmp_path / "build", f"-DCMAKE_INSTALL_PREFIX={prefix}")
    tools("cmake", "--build", tmp_path / "build", "--target", "install")
    project.mkdir()
    shutil.copy(HERE / "caller.f90", project)
    (project / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.18)\nproject(user Fortran)\n"
        "find_package(first REQUIRED)\nfind_package(second REQUIRED)\n"
        "add_executable(caller caller.f90)\n"
        "target_link_libraries(caller first::fortran second::fortran)\n"
    )
    for number, place in enumerate((prefix, folder)):
        build = tmp_path / f"build{number}"
        tools("cmake", "-S", project, "-B", build, f"-DCMAKE_PREFIX_PATH={place}")
        tools("cmake", "--build", build)
        assert tools(build / "caller", env={}) == "all is well\n"


def make(tools, language, build, device):
    """With no `mpifort`, since the system's may not go with the launcher that the tests have."""
    settings = f"BUILD={build}", f"DEVICE={device}", "EXPORT_FLAGS=--quick", "MPIFC="
    tools("make", "-C", EXAMPLES / "export" / language, *settings)


def test_the_example_in_c_finds_the_middle_of_its_plate(destination, tools, tmp_path):
    make(tools, "c", tmp_path, destination)
    assert "the middle is at 25.0000 degrees" in tools(tmp_path / "plate", 21)


@pytest.mark.slow_on_pocl
def test_the_example_in_fortran_has_the_bits_of_hydro(destination, tools, tmp_path):
    tools("gfortran", "--version")
    launcher, deck = need_launcher("mpich"), tmp_path / "deck.nml"
    text = (EXAMPLES / "blast.nml").read_text().replace("nx = 240, ny = 120", "nx = 130, ny = 11")
    deck.write_text(text.replace("tend = 60.0", "tend = 0.5"))
    make(tools, "fortran", tmp_path, destination)
    ranks = *launcher.command, "-n", 3, tmp_path / "blast", deck, tmp_path / "state"
    said = tools("env", *map("{0[0]}={0[1]}".format, launcher.settings.items()), *ranks)
    expected = hydro.run(deck)
    assert f"After {expected.nstep} steps" in said
    assert np.array_equal(np.fromfile(tmp_path / "state").reshape(4, 11, 130), expected.u)
