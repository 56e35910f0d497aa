"""`tg.export`: kernels as a library that C and Fortran call, with no Python.

    names         says what C and Fortran take for a name
    interface     finds a kernel's parameters from an example of a call
    translations  frees it of the example's lengths
    probes        makes up launches of many sizes and layouts
    forms         has the command lists: those of a `family` of probes, and the `general` ones
    search        decides which lists a kernel gets, and `functions` what its callers see
    messages      writes down what a kernel may raise or print, with blanks for its numbers
    tables        prints all that as C, for the files in `runtime` to work from
    header        prints the C header, and `fortran` the module
    building      compiles the library for one of the `devices`, and writes its folder

Python compiles a kernel anew whenever a launch needs other code. A library cannot, so its launches
are foreseen. Each *probe* is analysed on formulas, just as a launch from Python is, and gives a
list that serves every launch which passes the same guards, with the same bits. After those come a
few *general* lists, which keep their checks and between them serve all launches. Only the grouping
of a sum can tell them from Python's.
"""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def export(
    name: str,
    kernels: Mapping[Any, Any],
    folder: str | os.PathLike[str] = ".",
    device: str = "cpu",
    *,
    quick: bool = False,
) -> Path:
    """Build `lib{name}.so` in a folder, with a header, a Fortran module and its sources.

    `kernels` gives each kernel a tuple of example arguments, or a list of such tuples. Only their
    types, numbers of axes and `tg.Const` values are fixed. A key `("other", kernel)` renames one.
    `device` is "cpu", "cuda" or "opencl". A `quick` export foresees only the examples, so other
    launches may run more slowly, and group their sums otherwise. Returns the library's path.
    """
    from triga.exporting.building import build

    return build(name, kernels, Path(folder), device, quick)
