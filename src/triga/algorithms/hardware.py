"""What the algorithms ask of the device, to choose a kernel and the shape of its launch.

A GPU wants thousands of groups whose items read neighbouring elements and meet in local memory.
A CPU wants a few long pieces for each thread, which are groups of one item.
"""

import contextlib
import functools
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import triga as tg

WIDEST_LOAD = 16  # bytes
_EMULATION_BYTES = 2048  # of local memory, which collectives take where there are no shuffles

Kind = TypeVar("Kind", bound=tg.Hardware)


class Hardware(NamedTuple):
    units: int
    group_size: int  # 1 on the CPU
    local_bytes: int
    float64: bool

    @property
    def is_serial(self) -> bool:
        return self.group_size == 1

    def pieces(self, length: int, step: int, per_unit: int) -> tuple[int, int]:
        """Cut a length into about `per_unit` pieces for each compute unit, each of whole steps.

        Gives how many there are, and the steps in each. None is as long as 2**32, so that 32 bits
        can count its elements.
        """
        steps = ceil_div(max(length, 1), step)
        each = min(ceil_div(steps, per_unit * self.units), 2**31 // step)
        return ceil_div(steps, each), each


def current() -> Hardware:
    """Of several devices, all run the kernels that suit the first accelerator."""
    return _describe(tg.hardware())


@functools.lru_cache(maxsize=16)
def _describe(devices: tuple[tg.Hardware, ...]) -> Hardware:
    device = _leader(devices)
    size = 1 << min(device.max_group_size or 1, 256).bit_length() - 1 if device.is_gpu else 1
    most = 48 << 10 if device.is_gpu else 512 << 10
    local_bytes = min(device.local_memory or most, most)
    if device.is_gpu and device.kind == "opencl":
        local_bytes -= _EMULATION_BYTES
    return Hardware(device.compute_units, size, local_bytes, device.float64)


def one_device() -> contextlib.AbstractContextManager[object]:
    """For work that scatters, and so cannot be split. The cap on memory still holds."""
    if len(tg.hardware()) == 1:
        return contextlib.nullcontext()
    device = _leader(tg.devices(current=True))
    return tg.on(device, memory=max(device.free_memory + device.used_memory, 1))


def _leader(devices: Sequence[Kind]) -> Kind:
    return min(devices, key=lambda device: device.kind == "cpu")


def ceil_div(count: int, divisor: int) -> int:
    return (count + divisor - 1) // divisor
