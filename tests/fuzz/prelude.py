"""What every generated program imports."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import triga as tg

STEPS = np.array([3, -1, 0, 300, 7], np.int16)
WEIGHTS = np.array([0.1, -2, np.inf, 0, 7.5], np.float32)
BITS = (1, 2, 4, -8, 2**40)


def whole(x):
    return int(x) if abs(x) < 1e6 else 1


def ordered(a, b, backwards):
    if backwards:
        return b, a
    return a, b


@tg.kernel
def reverse_in_groups(target, source):
    tile, t, i = tg.local_array(3, np.int32), tg.local_id(0), tg.global_id(0)
    tile[t] = source[i % len(source)]
    tg.barrier()
    if i < len(target):
        target[i] = tile[2 - t] // 2 + tg.num_groups(0)


def swap(tile, t, x, source):
    tile[t] = x
    tg.barrier()
    received = tile[source]
    tg.barrier()
    return received


class Pair(NamedTuple):
    first: Any
    second: Any


@dataclass(frozen=True)
class Box:
    left: Any
    right: Any


def sample(kind, shape, step, seed):
    """An array of ordinary and extreme values, as a view with `step` along its last axis."""
    rng = np.random.default_rng(seed)
    shape = (*shape[:-1], shape[-1] * abs(step))
    if issubclass(kind, np.floating):
        ordinary = rng.normal(0, 30, shape) if seed % 2 else rng.integers(-40, 40, shape) / 4
        extreme = [0.0, -0.0, 1.0, 65504 if kind is np.float16 else 1e30, np.inf, np.nan]
    elif issubclass(kind, np.integer):
        info = np.iinfo(kind)
        ordinary, extreme = rng.integers(-20, 60, shape), [0, info.min, info.max, info.max // 3]
    else:
        ordinary, extreme = rng.integers(0, 2, shape), [0]
    is_extreme = rng.random(shape) < rng.choice([0, 0.05, 0.3])
    values = np.where(is_extreme, rng.choice(np.array(extreme, kind), shape), ordinary.astype(kind))
    return values[..., ::step]


def memory(size, kind, has_nans, seed):
    rng = np.random.default_rng(seed)
    values = rng.integers(-3, 4, size).astype(kind)
    if values.dtype.kind == "c":
        values.imag = rng.integers(-2, 3, size)
    if has_nans:
        values[rng.random(size) < rng.choice([0, 0.02, 0.3])] = np.nan
    return values


def view(memory, shape, order, steps, offset):
    """An array whose axes lie in memory in this `order`, with a step along each. 0 repeats."""
    strides, stride, start = [0] * len(shape), memory.itemsize, offset * memory.itemsize
    for axis in reversed(order):
        strides[axis], length = stride * steps[axis], max(shape[axis], 1)
        start -= min(strides[axis], 0) * (length - 1)
        stride *= abs(steps[axis]) * length or 1
    return np.ndarray(shape, memory.dtype, memory, start, strides)


def places(size, limit, seed):
    return np.random.default_rng(seed).integers(0, limit, size, np.int32)


def shuffled(size, seed):
    return np.random.default_rng(seed).permutation(size)


def row_starts(rows, total, seed):
    """Of rows that share so many elements. Some are empty, and a few may be long."""
    rng = np.random.default_rng(seed)
    weights = np.append(0, rng.random(rows) ** rng.choice([0, 1, 30])).cumsum()
    return (total * weights / (weights[-1] or 1)).astype(np.int32)
