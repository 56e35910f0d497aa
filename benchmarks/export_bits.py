"""The share of random launches in which an exported kernel has the bits that it has from Python.

    python benchmarks/export_bits.py --device cuda [KERNEL ...]

Each axis has from 1 to 2048 elements, evenly in their logarithm. Arrays lie in either order, in a
section, with gaps or reversed. In a fifth of the launches each array has a layout of its own.
"""

import argparse
import random
import sys
import tempfile
import time
from pathlib import Path

import triga as tg

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.export.support import assert_same_bits, exported, laid_out
from tests.export.test_conformance import KERNELS, LAYOUTS, arguments


def differing(function, call, count):
    kernel, draw = tg.kernel(function), random.Random(1)
    for _ in range(count):
        shape = tuple(round(2 ** draw.uniform(0, 11)) for _ in range(2))
        shape = shape[:1] * 2 if draw.random() < 0.15 else shape
        layouts = draw.choices(LAYOUTS, k=3) if draw.random() < 0.2 else [draw.choice(LAYOUTS)] * 3
        given = arguments(function, shape, "C")
        try:
            assert_same_bits(call, kernel, lambda: list(map(laid_out, given, layouts)))  # noqa: B023
        except AssertionError:
            yield shape, *layouts[: len(given)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kernels", nargs="*", default=[each.__name__ for each in KERNELS])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--launches", type=int, default=100)
    parser.add_argument("--quick", action="store_true", help="export only the general code")
    options = parser.parse_args()
    for function in (each for each in KERNELS if each.__name__ in options.kernels):
        name, start = function.__name__, time.perf_counter()
        with tempfile.TemporaryDirectory() as folder, tg.on(options.device):
            example = {function: tuple(arguments(function, (4, 6), "C"))}
            call = getattr(exported(folder, example, options.device, quick=options.quick), name)
            seconds = time.perf_counter() - start
            missed = list(differing(function, call, options.launches))
        share = f"{options.launches - len(missed)} of {options.launches}"
        print(f"{name:12}{share:>12}, exported in {seconds:3.0f} s", *missed[:4], flush=True)


if __name__ == "__main__":
    main()
