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
        extreme = [0.0, -0.0, 1.0, 1e30, np.inf, np.nan]
    elif issubclass(kind, np.integer):
        info = np.iinfo(kind)
        ordinary, extreme = rng.integers(-20, 60, shape), [0, info.min, info.max, info.max // 3]
    else:
        ordinary, extreme = rng.integers(0, 2, shape), [0]
    is_extreme = rng.random(shape) < rng.choice([0, 0.05, 0.3])
    values = np.where(is_extreme, rng.choice(np.array(extreme, kind), shape), ordinary.astype(kind))
    return values[..., ::step]
