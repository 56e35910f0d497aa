"""Drives the compiler as the runtime does, with no device and no C compiler."""

import inspect
import itertools

import numpy as np

from triga.compiler import ArrayProgram, specialise
from triga.compiler.signature import (
    ArrayArgument,
    ConstantArgument,
    Layout,
    Options,
    ScalarArgument,
    Target,
)
from triga.runtime.launch.arguments import describe_array

C = Target("c", has_groups=False, vector_bytes=32)
CUDA = Target("cuda", has_shuffles=True)
OPENCL = Target("opencl")


def describe(value):
    if isinstance(value, np.ndarray):
        return ArrayArgument(value.dtype, value.ndim)
    return ScalarArgument(type(value)) if np.isscalar(value) else ConstantArgument(value)


def triple(counts):
    return (*np.ravel(counts).tolist(), 1, 1)[:3]


def layouts_of(arrays):
    """Views of one array share a label, and count their offsets from address zero."""
    owners = [id(a if a.base is None else a.base) for a in arrays]
    return [
        Layout(a.shape, a.strides, owners.index(owner), a.ctypes.data)
        for a, owner in zip(arrays, owners, strict=True)
    ]


class Launch:
    """A plain function, compiled and analysed for some arguments. `grid` is (groups, size)."""

    def __init__(self, function, *args, grid=None, **options):
        named = dict(zip(inspect.signature(function).parameters, args, strict=True))
        self.arrays = {name: a for name, a in named.items() if isinstance(a, np.ndarray)}
        self.scalars = {name: x for name, x in named.items() if np.isscalar(x)}
        self.groups, size = map(triple, grid) if grid else (None, None)
        arrays = list(self.arrays.values())
        self.compiled = specialise(
            function,
            list(map(describe, args)),
            [a.shape for a in arrays],
            size,
            Options(**options),
            describe_array,
        )
        if not all(arrays[number].flags.c_contiguous for number in self.compiled.contiguous):
            raise ValueError("an argument must be contiguous")
        if isinstance(self.compiled, ArrayProgram):
            overlap = any(np.may_share_memory(*pair) for pair in itertools.combinations(arrays, 2))
            shaped = self.compiled.shaped(
                [a.shape for a in arrays], [*self.scalars.values()], overlap
            )
            self.compiled = shaped.spec
            arrays += map(np.full, shaped.shapes, itertools.repeat(85), shaped.dtypes)
        self.all_arrays = arrays
        self.analysis = self.again(*arrays)

    def again(self, *arrays):
        """The analysis of a launch on other arrays of the same types."""
        return self.compiled.analyse(layouts_of(arrays), list(self.scalars.values()), self.groups)

    def source(self, target):
        return self.compiled.program(self.analysis, target).source

    def explain(self, target):
        return self.compiled.explain(self.analysis, target)

    def reads(self, name):
        return set(self.analysis.reads[list(self.arrays).index(name)])

    def writes(self, name):
        return set(self.analysis.writes[list(self.arrays).index(name)])

    @property
    def checks(self):
        return {check.fault.summary for check in self.analysis.variant.checks}

    @property
    def atomic(self):
        return {store.buffer.name for store in self.analysis.variant.atomic}

    @property
    def indexing(self):
        return {list(self.scalars)[number] for number in self.compiled.indexing}


def define(path, source, namespace=()):
    """Write a module, run it among these globals, and give its own."""
    path.write_text(source, encoding="utf-8")
    names = {**dict(namespace), "__name__": path.stem}
    exec(compile(source, str(path), "exec"), names)
    return names


def line_of(function, text):
    lines, first = inspect.getsourcelines(getattr(function, "py_func", function))
    return next(first + k for k, line in enumerate(lines) if text in line)
