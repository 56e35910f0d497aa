"""Calls an exported library through its C functions, on NumPy's arrays."""

import copy
import ctypes
import itertools
import re

import numpy as np

import triga as tg

CODES = dict(
    zip(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split()), itertools.count(1))
)
OK, KERNEL_ERROR, BAD_ARGUMENT, OUT_OF_MEMORY, DEVICE_ERROR = range(5)
_numbers = itertools.count()


class Descriptor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("buffer", ctypes.c_void_p),
        ("type", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("shape", ctypes.c_int64 * 15),
        ("strides", ctypes.c_int64 * 15),
    )

    @classmethod
    def of(cls, array):
        if isinstance(array, cls):
            return array
        return cls(
            array.ctypes.data, None, CODES[array.dtype], array.ndim, array.shape, array.strides
        )

    def taken(self):
        """A copy of what the library allocated, which is then freed."""
        dtype, shape = list(CODES)[self.type - 1], self.shape[: self.ndim]
        array = np.frombuffer(
            ctypes.string_at(self.data, dtype.itemsize * int(np.prod(shape))), dtype
        )
        ctypes.CDLL(None).free(ctypes.c_void_p(self.data))
        return array.reshape(shape)


def _pair(part):
    return type("Complex", (ctypes.Structure,), {"_fields_": (("real", part), ("imag", part))})


C_TYPES = {
    "triga_array": Descriptor,
    "bool": ctypes.c_bool,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    "float _Complex": _pair(ctypes.c_float),
    "double _Complex": _pair(ctypes.c_double),
    "int": ctypes.c_int,
    **{f"{u}int{n}_t": getattr(ctypes, f"c_{u}int{n}") for u in ("", "u") for n in (8, 16, 32, 64)},
}


class StatusError(Exception):
    def __init__(self, status, message):
        super().__init__(message)
        self.status = status


class Library:
    """Its attributes are the functions that the header declares. They raise for a status."""

    def __init__(self, path):
        self.name, self.folder = path.stem.removeprefix("lib"), path.parent
        self.raw = ctypes.CDLL(str(path.absolute()))
        self._header = (self.folder / f"{self.name}.h").read_text()
        getattr(self.raw, f"{self.name}_error").restype = ctypes.c_char_p

    def __getattr__(self, name):
        return lambda *args, into=(): self.bound(name, *args, into=into)()

    def bound(self, name, *args, into=()):
        """A call whose arguments are converted already. Results go `into` any arrays given."""
        declared = re.search(rf"^int {self.name}_{name}\((.*?)\);", self._header, re.S | re.M)[1]
        given, into, passed, results = flat(args), iter(into), [], []
        for spelled, is_pointer in re.findall(r"(\w+(?: _Complex)?) (\*?)\w+", declared):
            kind = C_TYPES[spelled]
            if is_pointer:
                target = next(into, None) if kind is Descriptor else None
                results.append((kind() if target is None else Descriptor.of(target), target))
                passed.append(ctypes.byref(results[-1][0]))
            elif kind is Descriptor:
                passed.append(Descriptor.of(given.pop(0)))
            else:
                value = given.pop(0)
                passed.append(kind(value.real, value.imag) if "Complex" in spelled else kind(value))
        function = getattr(self.raw, f"{self.name}_{name}")

        def call():
            if status := function(*passed):
                raise StatusError(status, getattr(self.raw, f"{self.name}_error")().decode())
            return [_value(*each) for each in results]

        return call


def _value(result, target):
    if isinstance(result, Descriptor):
        return result.taken() if target is None else target
    return complex(result.real, result.imag) if hasattr(result, "real") else result.value


def flat(value):
    """The arrays and numbers in it, in order."""
    if hasattr(value, "__dataclass_fields__"):
        value = tuple(vars(value).values())
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [leaf for item in items for leaf in flat(item)]
    is_leaf = isinstance(value, np.ndarray | np.generic | int | float | complex | Descriptor)
    return [value] * is_leaf


def exported(folder, kernels, device="cpu", name=None, quick=True):
    """Each has a name of its own, as a process never unloads one."""
    return Library(tg.export(name or f"some{next(_numbers)}", kernels, folder, device, quick=quick))


def laid_out(array, layout):
    """A copy that lies in another way. The elements between its own are all ones."""
    if not isinstance(array, np.ndarray) or not array.ndim:
        return copy.deepcopy(array)
    order, step, margin = {
        "C": ("C", 1, 0),
        "F": ("F", 1, 0),
        "section": ("F", 1, 1),
        "strided": ("C", 2, 0),
        "reversed": ("F", -1, 0),
    }[layout]
    whole = np.ones([abs(step) * n + 2 * margin for n in array.shape], array.dtype, order)
    view = whole[tuple(slice(margin, len_ - margin) for len_ in whole.shape)]
    view = view[(slice(None, None, step),) * array.ndim]
    view[...] = array
    return view


def outcomes(function, kernel, make):
    """What the library and Python return and leave in fresh arguments, or else what they raise."""
    ours, theirs = make(), make()
    try:
        actual = [*function(*ours), *flat(ours)]
    except StatusError as error:
        actual = str(error)
    try:
        expected = [*flat(kernel(*theirs)), *flat(theirs)]
    except (ArithmeticError, AssertionError, LookupError, ValueError) as error:
        expected = f"{type(error).__name__}: {error}"
    return actual, expected


def assert_same_bits(function, kernel, make):
    actual, expected = outcomes(function, kernel, make)
    if isinstance(actual, str) or isinstance(expected, str):
        assert str(actual).partition(":")[0] == str(expected).partition(":")[0], (actual, expected)
        return
    for ours, theirs in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)
        assert np.shape(ours) == np.shape(theirs)
