"""A machine's energy counters: Linux's powercap files for its CPU, and NVML for NVIDIA's GPUs."""

import functools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import triga as tg
from triga.runtime.memory import nodes

POWERCAP = Path("/sys/class/powercap")
# A counter moves in steps: about every millisecond on a CPU, and every 0.1 s on recent GPUs.
# A run must span enough of them that the one which it misses hardly matters.
SHORTEST_ON_CPU, SHORTEST_ON_GPU = 0.05, 1.0


class UnreadableError(Exception):
    """Its text says why there is no reading, and may follow a colon."""


class Counter(NamedTuple):
    kind: str  # "CPU" or "GPU"
    name: str  # the same for all processes on a machine, such as "package-0" or a PCI address
    read: Callable[[], float]  # gives joules, or raises `UnreadableError`
    shortest: float  # seconds
    wraps_at: float = math.inf


def of_devices(devices: tuple[tg.Hardware, ...]) -> list[Counter]:
    """Those of the GPUs among these devices; and the CPU's, since it works in any run.

    The CPU's come last, so that they are first read after NVML has started, which takes a while.
    """
    gpus = [of_gpu(device) for device in devices if device.is_gpu]
    return [*{gpu.name: gpu for gpu in gpus}.values(), *of_cpu()]


def of_cpu() -> list[Counter]:
    """Each package and its memory, which is all that can be added up.

    The zones `core` and `uncore` lie within a package, and `psys` holds all the others. A package
    may also be listed twice, as `intel-rapl:0` and as `intel-rapl-mmio:0`.
    """
    found: dict[str, Counter] = {}
    for zone in sorted(POWERCAP.glob("*:*"), key=lambda zone: ("mmio" in zone.name, zone.name)):
        try:
            name = _text(zone / "name")
            if name == "dram" and zone.name.count(":") > 1:
                name = _text(zone.with_name(zone.name.rpartition(":")[0]) / "name") + " dram"
        except UnreadableError as error:
            return [_absent("CPU", "all", str(error))]  # it may have been a package
        if name.startswith("package") or name == "dram":
            found.setdefault(name, _of_zone(name, zone))
    return list(found.values()) or [_absent("CPU", "all", f"{POWERCAP} has no counter for it")]


def _of_zone(name: str, zone: Path) -> Counter:
    try:
        wraps_at = _joules(zone / "max_energy_range_uj")
    except UnreadableError as error:
        return _absent("CPU", name, str(error))
    return Counter("CPU", name, lambda: _joules(zone / "energy_uj"), SHORTEST_ON_CPU, wraps_at)


def _joules(file: Path) -> float:
    if not (microjoules := _text(file)).isdecimal():
        raise UnreadableError(f"{file} holds no number")
    return int(microjoules) / 1e6


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="ascii", errors="replace").strip()
    except OSError as error:
        raise UnreadableError(f"cannot read {file} ({error.strerror})") from None


def of_gpu(device: tg.Hardware) -> Counter:
    """NVML's numbers ignore CUDA_VISIBLE_DEVICES and OpenCL's order, so go by the PCI address."""
    address = nodes.resolve(device.spec)[0].backend.pci_address
    if address is None:
        return _absent("GPU", device.spec, f"Triga reads no counter of {device.name}")

    def read() -> float:
        nvml = _nvml()
        try:
            gpu = nvml.nvmlDeviceGetHandleByPciBusId(address)
            return float(nvml.nvmlDeviceGetTotalEnergyConsumption(gpu)) / 1e3
        except nvml.NVMLError as error:
            raise UnreadableError(f"NVML does not report its energy ({error})") from None

    return Counter("GPU", address, read, SHORTEST_ON_GPU)


@functools.cache
def _nvml() -> Any:
    try:
        import pynvml
    except ImportError:
        raise UnreadableError("run `pip install nvidia-ml-py` to read it") from None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError as error:
        raise UnreadableError(f"NVML did not start ({error})") from None
    return pynvml


def _absent(kind: str, name: str, reason: str) -> Counter:
    def read() -> float:
        raise UnreadableError(reason)

    return Counter(kind, name, read, 0.0)
