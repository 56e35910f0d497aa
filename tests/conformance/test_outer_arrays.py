"""Arrays of every kind, as arguments, globals and fields, keep their meaning or are refused."""

import enum
import warnings
from typing import NamedTuple

import numpy as np
import pytest

import triga as tg

VALUES = np.arange(12.0)


class Labelled(np.ndarray):
    def __array_finalize__(self, source):
        self.label = getattr(source, "label", "")

    def __repr__(self):
        return self.label


class Modular(np.ndarray):
    def __array_ufunc__(self, ufunc, method, *inputs):
        return ufunc(*map(np.asarray, inputs)) % 7


class FromOne(np.ndarray):
    def __getitem__(self, index):
        return super().__getitem__(index - 1)


class Degrees(float):
    def __add__(self, other):
        return Degrees((float(self) + other) % 360)


class Foreign:
    """Another library's array."""

    def __init__(self, data):
        self.shape, self.dtype, self._data = data.shape, data.dtype, data

    def __dlpack__(self, **options):
        return self._data.__dlpack__(**options)

    def __dlpack_device__(self):
        return self._data.__dlpack_device__()


class Holder(NamedTuple):
    data: np.ndarray


class FixedHolder(NamedTuple):
    data: tg.Const


def mapped(folder):
    VALUES.tofile(folder / "values")
    return np.memmap(folder / "values", np.float64, "r")


def matrix():
    with warnings.catch_warnings(action="ignore"):
        return np.asmatrix(VALUES.reshape(3, 4))


def ways_to_read(given):
    """Functions that copy `given` into an array, each reaching it in another way."""
    holder = Holder(given)

    def copy(out, a):
        for i in tg.parallel(len(out)):
            out[i] = a[i]

    plain = tg.kernel(copy)
    field = tg.kernel(lambda record, out: copy(out, record.data))
    return [
        lambda out: plain(out, given),
        lambda out: field(holder, out),
        lambda out: field(FixedHolder(given), out),
        tg.kernel(lambda out: copy(out, given)),
        tg.kernel(lambda out: copy(out, holder.data)),
    ]


KINDS = {
    "mapped": mapped,
    "labelled": lambda _: VALUES.view(Labelled),
    "swapped": lambda _: VALUES.astype(">f8"),
    "reversed": lambda _: VALUES[::-1].copy()[::-1],
    "large": lambda _: np.arange(100_000.0),
    "triga": lambda _: tg.array(VALUES),
    "foreign": lambda _: Foreign(VALUES.copy()),
}


@pytest.mark.slow_on_pocl(but={"kind": ["large"]})
@pytest.mark.parametrize("kind", KINDS)
def test_what_works_as_an_argument_works_anywhere(device, kind, tmp_path):
    for read in ways_to_read(KINDS[kind](tmp_path)):
        read(out := np.zeros(12))
        assert np.array_equal(out, VALUES)


@pytest.mark.gpu
def test_cupy_s_array_as_a_global():
    import cupy

    for spec in ("cuda", "debug"):
        with tg.on(spec):
            for read in ways_to_read(cupy.asarray(VALUES)):
                read(out := np.zeros(12))
                assert np.array_equal(out, VALUES)


@pytest.mark.parametrize("spec", ["cpu", "sim", "sim+sim"])
@pytest.mark.parametrize("make", [np.copy, tg.array])
def test_a_large_global_is_read_afresh_at_each_launch(spec, make):
    weights = make(np.ones((10_000, 3)))

    @tg.kernel
    def total(a):
        result = 0.0
        for i in tg.parallel(len(weights)):
            result += weights[i].sum() * a[i]
        return result

    a = np.ones(20_000)
    with tg.on(spec):
        assert total(a) == 30_000
        weights[5] = 2
        assert total(a) == 30_003
        weights = make(np.ones((20_000, 2)))
        assert total(a) == 40_000


def test_tables_beyond_a_gpu_s_constant_memory(compiled_device):
    tables = tuple(np.full(4000, float(n)) for n in range(4))
    assert tg.kernel(lambda k: sum([table[k] for table in tables]))(3999) == 6


def test_a_table_cannot_miss_a_write():
    table = np.zeros(4)

    @tg.kernel
    def through_both(a):
        a[0] = 1
        return table[0]

    assert through_both(np.zeros(4)) == 0
    with pytest.raises(ValueError, match="would miss the writes"):
        through_both(table)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (matrix, "`matrix`, whose own `__mul__`"),
        (lambda: VALUES.view(Modular), "`Modular`, whose own `__array_ufunc__`"),
        (lambda: VALUES.view(FromOne), "`FromOne`, whose own `__getitem__`"),
        (lambda: np.ma.masked_less(VALUES, 3), "its mask would be ignored"),
        (lambda: Degrees(350), "`Degrees`, whose own `__add__`"),
    ],
)
def test_what_means_something_else_is_refused(make, cause):
    for read in ways_to_read(make()):
        with pytest.raises((TypeError, tg.CompileError), match=cause):
            read(np.zeros(3))


def test_a_task_refuses_a_matrix_too():
    @tg.task
    def square(a: tg.InOut):
        a[...] = a * a

    with pytest.raises(TypeError, match="np.asarray"):
        square(matrix())


def test_flags_are_plain_integers():
    Sides = enum.IntFlag("Sides", "LEFT RIGHT")
    assert tg.kernel(lambda sides: sides & Sides.RIGHT)(Sides.LEFT | Sides.RIGHT) == 2


@pytest.mark.parametrize("base", [np.float32, np.complex64, np.uint8, np.int64])
def test_a_subclass_of_any_numpy_number_that_changes_arithmetic_is_refused(base):
    odd = type("Odd", (base,), {"__mul__": lambda self, other: 7})(2)
    with pytest.raises(tg.CompileError, match="own `__mul__`"):
        tg.kernel(lambda x: odd * x)(3)
