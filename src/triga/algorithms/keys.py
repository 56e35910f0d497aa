"""What every sort shares: the order of keys, and what moves along with them."""

from typing import Any, NamedTuple

import numpy as np

import triga as tg
from triga.algorithms.operands import Data


class Items(NamedTuple):
    """Keys, and for `argsort` the position that each came from."""

    keys: Any
    origins: Any

    def part(self, start: int, stop: int) -> "Items":
        origins = None if self.origins is None else self.origins[start:stop]
        return Items(self.keys[start:stop], origins)

    def take(self, i: int, source: "Items", j: int) -> None:
        """In a kernel: item `i` becomes the source's item `j`."""
        self.keys[i] = source.keys[j]
        if self.origins is not None:
            self.origins[i] = source.origins[j]


def spare_like(items: Items, length: int) -> Items:
    origins = None if items.origins is None else tg.empty(length, items.origins.dtype)
    return Items(tg.empty(length, items.keys.dtype), origins)


def copy(target: Items, source: Items) -> None:
    target.keys[...] = source.keys
    if source.origins is not None:
        target.origins[...] = source.origins


@tg.kernel
def number(origins: Data) -> None:
    for i in tg.parallel(len(origins)):
        origins[i] = i


def ordinal(key: Any) -> Any:
    """An unsigned integer that sorts as NumPy sorts the key: -0.0 ties with 0.0, and NaN is last.

    Keys are moved as they are, and this is worked out afresh wherever it is needed.
    """
    kind: Any = np.uint64 if key.dtype.itemsize == 8 else np.uint32
    sign = kind(1 << 8 * key.dtype.itemsize - 1)
    if key.dtype.kind != "f":
        return kind(key) + sign if key.dtype.kind == "i" else kind(key)
    bits = kind(key.view(np.uint16 if key.dtype.itemsize == 2 else kind))
    if key != key:
        return ~kind(0)
    return sign + sign - bits if bits >= sign else bits + sign


def shifted(bits: Any, places: int) -> Any:
    """`bits >> places`, in the type of `bits` and with no test for a shift that is too long."""
    return bits >> bits.dtype.type(places % (8 * bits.dtype.itemsize))


def last_key(dtype: np.dtype[Any]) -> Any:
    """One that no other comes after."""
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).max)
    return dtype.type(np.nan if dtype.kind == "f" else True)
