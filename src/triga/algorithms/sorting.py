"""`sort` and `argsort`: the checks, and the choice of an algorithm."""

from typing import Any, Literal, TypeAlias

import numpy as np

import triga as tg
from triga.algorithms import bitonic, hardware, merging, radix_buckets, radix_pass, radix_tiles
from triga.algorithms.hardware import Hardware
from triga.algorithms.keys import Items, number
from triga.algorithms.operands import REALS, Operand, as_array, as_dtype, computed

Method: TypeAlias = Literal["radix", "bitonic"]


def sort(a: Any, *, method: Method = "radix") -> Operand:
    """A sorted copy of a vector. As in NumPy, -0.0 ties with 0.0, and NaN comes last.

    "radix" is the quicker, and keeps ties in order. "bitonic" needs no memory beside the result.
    """
    keys = _as_keys(a, method)

    def fill(out: tg.Array, keys: tg.Array) -> None:
        device = hardware.current()
        with hardware.one_device():
            if _goes_by_tiles(method, len(keys), device):
                radix_tiles.sort_into(out, keys, device)
            else:
                _sort_items(Items(out, None), Items(keys, None), method, device)

    return computed(fill, keys.size, as_dtype("`a`", keys.dtype, REALS), keys)


def argsort(a: Any, *, method: Method = "radix") -> Operand:
    """The int64 indices that would sort a vector. With either method, ties keep their order."""
    keys = _as_keys(a, method)

    def fill(out: tg.Array, keys: tg.Array) -> None:
        device = hardware.current()
        with hardware.one_device():
            if _goes_by_tiles(method, len(keys), device):
                radix_tiles.argsort_into(out, keys, device)
            else:
                source = Items(keys, tg.empty(len(keys), np.int64))
                number(source.origins)
                _sort_items(Items(tg.empty(len(keys), keys.dtype), out), source, method, device)

    return computed(fill, keys.size, np.int64, keys)


def _as_keys(a: Any, method: Method) -> Operand:
    if method not in ("radix", "bitonic"):
        raise ValueError(f'`method` must be "radix" or "bitonic", not {method!r}')
    keys = as_array("a", a, REALS)
    if keys.ndim != 1:
        raise ValueError(f"`a` must be a vector, but its shape is {keys.shape}")
    return keys


def _goes_by_tiles(method: Method, length: int, device: Hardware) -> bool:
    return method == "radix" and radix_pass.fits(device) and not merging.suits(length, device)


def _sort_items(target: Items, source: Items, method: Method, device: Hardware) -> None:
    if method == "radix" and device.is_serial:
        radix_buckets.sort_into(target, source, device)
    elif method == "radix" and merging.suits(len(source.keys), device):
        merging.sort_into(target, source)
    else:  # which also serves a GPU whose groups are too small for the radix sort
        bitonic.sort_into(target, source, device)
