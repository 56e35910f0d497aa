"""Exported kernels beside the same kernels from Python, and beside gfortran's own loops.

    python benchmarks/export.py                  # with gfortran, also the cost of a call
    python benchmarks/export.py --device cuda

The examples have other shapes than the calls. With --quick the library has only its general code,
which serves the launches that no probe foresaw.
"""

import argparse
import itertools
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from kernels import compare, timer

import triga as tg

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.export.support import Library

SHAPES = (3000, 4000), (3001, 3001), (60, 150_001), (150_001, 60)


@tg.kernel
def step(out, u, k):
    for i, j in tg.parallel(range(1, u.shape[0] - 1), range(1, u.shape[1] - 1)):
        around = u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]
        out[i, j] = u[i, j] + k * (around - 4 * u[i, j])


@tg.kernel
def slices(out, u, k):
    around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    out[1:-1, 1:-1] = u[1:-1, 1:-1] + k * (around - 4 * u[1:-1, 1:-1])


@tg.kernel
def norm(u):
    return np.sqrt((u * u).sum())


@tg.kernel
def product(y, a, x):
    y[:] = a @ x


def calls(out, u, y, x):
    return {step: (out, u, 0.1), slices: (out, u, 0.1), norm: (u,), product: (y, u, x)}


def beside_python(library, shape, order):
    arrays = [np.ones(each, order=order) for each in (shape, shape, shape[:1], shape[1:])]
    theirs = [tg.array(each.T).T if order == "F" else tg.array(each) for each in arrays]
    for each in arrays:
        library.enter(each)
    for (kernel, ours), args in zip(calls(*arrays).items(), calls(*theirs).values(), strict=True):
        exported = timer(library.bound(kernel.__name__, *ours), 10, library.wait)
        in_python = timer(lambda: kernel(*args), 10, tg.wait)  # noqa: B023
        compare(
            f"{kernel.__name__}, {shape} in {order}", exported, in_python, "from Python", rounds=3
        )
    for each in arrays:
        library.exit(each)


def beside_fortran(folder):
    source = Path(__file__).absolute().with_name("export_stencil.f90")
    flags = "-O3", "-march=native", "-fopenmp", "-L.", "-ltimed", "-Wl,-rpath,$ORIGIN"
    subprocess.run(
        ["gfortran", "timed.f90", source, *flags, "-o", "stencil"], cwd=folder, check=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--quick", action="store_true")
    parser.add_argument("--folder", type=Path, help="keep the library here, and use it again")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, tg.on(options.device):
        folder = (options.folder or Path(scratch)).absolute()
        if not (folder / "libtimed.so").exists():
            small = np.zeros((20, 30)), np.zeros((20, 30)), np.zeros(20), np.zeros(30)
            tg.export("timed", calls(*small), folder, options.device, quick=options.quick)
            if options.device == "cpu" and shutil.which("gfortran"):
                beside_fortran(folder)
        for shape, order in itertools.product(SHAPES, "CF"):
            beside_python(Library(folder / "libtimed.so"), shape, order)
        if (folder / "stencil").exists():
            subprocess.run([folder / "stencil"], check=True)


if __name__ == "__main__":
    main()
