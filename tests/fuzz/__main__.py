"""Run many random kernels, and keep a shrunk copy of each one that fails."""

import argparse
import contextlib
import os
import sys
import tempfile
import textwrap
from pathlib import Path

from tests.fuzz.arrays import ARRAYS
from tests.fuzz.compare import CUDA_IR, PASSES
from tests.fuzz.derivatives import SMOOTH
from tests.fuzz.mixtures import MIXTURES
from tests.fuzz.nests import NESTS
from tests.fuzz.programs import SORTS, TIME, generate
from tests.fuzz.sandbox import Sandbox
from tests.fuzz.shrink import shrink


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="programs to run, in place of seeds")
    parser.add_argument("--seeds", default="0:100", metavar="A:B", help="from A up to B")
    parser.add_argument(
        "--devices", default=PASSES, help=f"or `{PASSES}` or `{CUDA_IR}`, separated by commas"
    )
    parser.add_argument(
        "--sort",
        choices=[*SORTS, TIME, ARRAYS, SMOOTH, *MIXTURES, *NESTS],
        help="write programs of this sort only",
    )
    parser.add_argument("--output", type=Path, default=Path("build/fuzz"), help="for failures")
    parser.add_argument("--shrink", type=int, default=150, metavar="N", help="tries per failure")
    options = parser.parse_args()
    seeds = range(*map(int, options.seeds.split(":")))
    programs = ((str(seed), generate(seed, options.sort)) for seed in seeds)
    if options.files:
        programs = ((file.stem, file.read_text()) for file in options.files)
    sandbox, ran, failed = Sandbox(options.devices.split(",")), 0, 0
    with contextlib.suppress(KeyboardInterrupt):
        for name, text in programs:
            ran += 1
            if fault := sandbox.find_fault(text):
                failed += 1
                attempts = 0 if fault.kind == "hang" else options.shrink
                text, fault = shrink(text, fault, sandbox.find_fault, attempts)
                options.output.mkdir(parents=True, exist_ok=True)
                path = options.output / f"{name}.py"
                path.write_text(textwrap.indent(f"{fault.kind}\n{fault.details}\n", "# ") + text)
                print(f"{path}: {fault.kind}", flush=True)
    print(f"{ran} programs, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["TRIGA_CACHE_DIR"] = cache
        sys.exit(main())
