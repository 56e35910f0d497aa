"""Takes what the caller passed, and gives the algorithms `tg.Array`s that BLAS can work on.

A NumPy array is borrowed, never converted, so a matrix that fills the host can be factored where it
lies. Whatever only moves a NumPy array's own elements about is done on the host, by tasks: it then
overlaps the real work, and nothing crosses the bus that the algorithm does not need.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import triga as tg

Matrix: TypeAlias = NDArray[Any] | tg.Array
Dtype: TypeAlias = np.dtype[Any]

_HOSTS = ["cpu"], ["debug"]  # the lists of devices that work on the host's memory alone


def as_array(name: str, value: Any, *ranks: int) -> Matrix:
    """Check that an argument holds numbers, and has one of these numbers of axes, if any."""
    if hasattr(value, "toarray"):
        raise TypeError(f"`{name}` is sparse, and these solvers are dense: pass its `.toarray()`")
    if isinstance(value, np.ndarray) and hasattr(value, "mask"):
        raise TypeError(f"`{name}` is a masked array: pass its `.filled(value)`")
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray | tg.Array):
        raise TypeError(f"`{name}` is another library's array: pass `tg.from_dlpack({name})`")
    array = value if isinstance(value, tg.Array) else np.asarray(value)
    if array.dtype.kind not in "biu" and array.dtype.char not in "efdFD":
        raise TypeError(
            f"`{name}` has dtype {array.dtype}: convert it to float32, float64, complex64 or "
            "complex128"
        )
    if ranks and array.ndim not in ranks:
        wanted = " or ".join(map(str, ranks))
        raise ValueError(f"`{name}` must have {wanted} axes, but its shape is {array.shape}")
    return array.astype(np.float32) if array.dtype.char == "e" else array


def as_square(value: Any) -> Matrix:
    a = as_array("a", value, 2)
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"`a` must be square, but its shape is {a.shape}")
    return a


def as_right_side(value: Any, a: Matrix) -> Matrix:
    b = as_array("b", value, 1, 2)
    if b.shape[0] != a.shape[1]:
        raise ValueError(f"`a` has {a.shape[1]} columns, but `b` has {b.shape[0]} rows")
    return b


def common_type(*arrays: Matrix) -> Dtype:
    """As in `numpy.linalg`, integers count as float64."""
    return np.result_type(*(a.dtype.char if a.dtype.kind in "fc" else "d" for a in arrays))


def is_plain(a: Matrix, dtype: Dtype) -> bool:
    """Whether BLAS can work on this array as it lies, by rows or by columns."""
    if isinstance(a, np.ndarray):
        return a.dtype == dtype and a.flags.aligned and a.flags.forc
    if a.size == max(a.shape):  # a borrowed vector may have any stride, and is cheap to copy
        return False
    for view in (a, a.T):
        with contextlib.suppress(ValueError):  # it has gaps, or is stored the other way
            return view.reshape(-1, copy=False).dtype == dtype
    return False


def check_overwritable(value: Any) -> None:
    if not isinstance(value, np.ndarray | tg.Array):
        raise TypeError(f"overwrite=True needs an array to write to, not a {type(value).__name__}")
    if value.dtype.char not in "fdFD":
        raise TypeError(f"overwrite=True cannot keep a factor in an array of {value.dtype}")
    if isinstance(value, np.ndarray) and not value.flags.writeable:
        raise ValueError("overwrite=True, but `a` is read-only")


def zeros(shape: tuple[int, ...], dtype: Dtype, *like: Matrix) -> Matrix:
    """Room for a result, which is a `tg.Array` if any operand is one."""
    on_devices = any(isinstance(a, tg.Array) for a in like)
    return tg.zeros(shape, dtype) if on_devices else np.zeros(shape, dtype)


@contextlib.contextmanager
def opened(a: Matrix) -> Iterator[tg.Array]:
    """Either kind of array as a `tg.Array`, with a vector as one column."""
    a = a[:, None] if a.ndim == 1 else a
    if isinstance(a, tg.Array):
        yield a
    else:
        with tg.borrow(a) as borrowed:
            yield borrowed


@contextlib.contextmanager
def opened_plain(a: Matrix, dtype: Dtype) -> Iterator[tg.Array]:
    """The same for an input to BLAS, which is copied if it has to be."""
    if not is_plain(a, dtype):
        a = tg.array(a, dtype)
    with opened(a) as array:
        yield array


def where_it_lies(origin: Matrix) -> contextlib.AbstractContextManager[object]:
    """Keeps tasks on the host if their matrix is NumPy's, for work that is not worth a transfer."""
    is_there = isinstance(origin, tg.Array) or [d.kind for d in tg.hardware()] in _HOSTS
    return contextlib.nullcontext() if is_there else tg.on("cpu")


def copy_tiles(target: tg.Tiled, source: tg.Tiled, which: Iterable[Any], origin: Matrix) -> None:
    """Copy some tiles of `source`, which is a view of `origin`."""
    if isinstance(origin, tg.Array):
        for index in which:
            target[index] = source[index]
    else:
        with tg.on("cpu"):
            for index in which:
                copy(target[index], source[index])


def clear_tiles(target: tg.Tiled, which: Iterable[Any], origin: Matrix, after: tg.Array) -> None:
    """Zero some tiles of a view of `origin`. The host does that once it has the tile `after`."""
    if isinstance(origin, tg.Array):
        for index in which:
            target[index] = 0
    else:
        with tg.on("cpu"):
            for index in which:
                clear(target[index], after)


@tg.task(checked=False)
def copy(target: tg.Out, source: tg.In) -> None:
    target[...] = source


@tg.task(priority=-1, checked=False)
def clear(target: tg.Out, after: tg.In) -> None:
    rows = target if target.strides[1] == target.itemsize else target.T
    if rows.strides[1] == rows.itemsize:
        rows = rows.view(np.uint8)  # for `memset`, which does not read what it overwrites
    rows[...] = 0
