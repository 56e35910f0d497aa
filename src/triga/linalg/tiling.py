"""Chooses the size of tiles, from the matrix and the current devices.

Large tiles keep BLAS near its peak and tasks few. Small ones give every core or stream something
to do, and shorten the chain of diagonal tiles that nothing can overlap.
"""

import functools
import importlib
import math
import numbers

import triga as tg
from triga.linalg.operands import Dtype

GPU_TILES = 2048, 4096
GPU_COLUMN, GPU_LU_COLUMN = 4096, 1024
WHOLE_CHOLESKY = 16_384  # up to this, one GPU is fastest with a single tile
MOST_ELEMENTS = 1 << 31  # of a tile, since cuSOLVER counts in 32 bits
CPU_TILES = range(128, 1025, 64)
GPU_PANEL, CPU_PANELS = 2048, range(32, 257, 32)  # of a band
CPU_BAND, FEW_CORES_BAND, GPU_BAND, OTHER_BAND = 1000, 1500, 256, 16  # see `fewest_diagonals`
CPU_READING_TILE = 2048  # for a pass that only reads a matrix: a smaller one costs less than a task
CACHED_TASKS = 4  # a device should hold this many tasks' tiles, for copies to run ahead of them
PANEL_LIMIT = 1 / 64  # of a device's memory, since LAPACK works on a copy of the panel


class Tiling:
    """The sizes for a matrix whose longest side is n. A `tile` that is given is always kept."""

    def __init__(self, n: int, dtype: Dtype, tile: int | None) -> None:
        self._n, self._itemsize, self._tile = n, dtype.itemsize, _given(tile)
        self._devices = _devices()
        self._is_one_gpu = _is_one_gpu(self._devices)

    @functools.cached_property
    def memory(self) -> int | None:
        """What each device has room for; None on the host. Asking takes as long as a launch."""
        if self._devices[0].kind in ("cpu", "debug"):
            return None
        # Other arrays may hold more than the cap for now, and are evicted as tasks need the room.
        devices = [device for device in tg.devices(current=True) if device.kind != "cpu"]
        return min(min(d.free_memory + d.used_memory, d.cap or d.memory) for d in devices)

    @property
    def reading(self) -> int | None:
        """The side for a pass that only reads a factor. On a device, others would be copies."""
        return CPU_READING_TILE if self.memory is None and self._tile is None else None

    @functools.cached_property
    def square(self) -> int:
        """The side for tasks on up to three square tiles."""
        if self._tile:
            return self._tile
        size, memory = _fastest(self._n, self._devices), self.memory or math.inf
        while size > 1 and CACHED_TASKS * 3 * size**2 * self._itemsize > memory:
            size //= 2
        return size

    @property
    def whole(self) -> int:
        """The side for a single tile. A small matrix may yet have very many right sides."""
        return max(self._n, self.square)

    @property
    def room(self) -> int | None:
        """How many square tiles the devices hold together; None on the host."""
        if self.memory is None:
            return None
        return len(self._devices) * (self.memory // (self.square**2 * self._itemsize))

    @property
    def is_on_one_gpu(self) -> bool:
        """Whether there is just one GPU, and it could hold two such matrices."""
        return self._is_one_gpu and 2 * self._n**2 * self._itemsize <= (self.memory or 0)

    def may_be_one_tile(self, columns: int) -> bool:
        """Whether to try one tile with so many columns. Its task is refused if there is no room."""
        elements, most = self._n * columns, self._devices[0].memory // (2 * self._itemsize)
        is_allowed = self._is_one_gpu and self._n <= (self._tile or self._n)
        return is_allowed and 0 < elements < min(most, MOST_ELEMENTS)

    def cholesky_column(self, is_on_devices: bool) -> int:
        """The width for tasks on whole columns, on one GPU. Narrow ones overlap their transfers."""
        is_whole = is_on_devices and 0 < self._n <= WHOLE_CHOLESKY
        return self._tile or (self.whole if is_whole else GPU_COLUMN)

    def lu_column(self) -> int:
        """The width for tasks on two blocks of whole columns."""
        if self._tile:
            return self._tile
        largest = min(device.memory for device in self._devices) * PANEL_LIMIT
        if self.is_on_one_gpu and 0 < self._n**2 * self._itemsize <= largest:
            return self._n
        # Narrower than a square tile, since only one task at a time works on a panel.
        size = min(_fastest(self._n, self._devices) // 2, GPU_LU_COLUMN)
        largest = min((self.memory or math.inf) / (CACHED_TASKS * 2), largest)
        while size > 1 and self._n * size * self._itemsize > largest:
            size //= 2
        return size

    def band_panel(self, below: int, above: int) -> int:
        """The width for tasks on two panels of a band, whose factors have so many diagonals."""
        band = max(below, above // 2, 1)
        if any(device.is_gpu for device in self._devices):  # where launching limits the speed
            fastest = min(1 << band.bit_length(), GPU_PANEL)
        else:  # the zeros in a panel's corners cost as much as the band does
            fastest = min(CPU_PANELS, key=lambda size: abs(size - 8 * math.sqrt(band)))

        def nbytes(width: int) -> int:
            """The second operand may be a block of right sides, which is at least 8 wide."""
            return 2 * (below + above + 2 * width) * max(width, 8) * self._itemsize

        size, memory = min(self._tile or fastest, self._n), self.memory or math.inf
        while not self._tile and size > 1 and CACHED_TASKS * nbytes(size) > memory:
            size //= 2
        self.check_fits(nbytes(size), size)
        return size

    def check_fits(self, nbytes: int, size: int) -> None:
        """Refuse what the runtime would, but before the earlier tasks have overwritten anything."""
        if self.memory is not None and nbytes > self.memory:
            raise tg.DeviceError(
                f"with tiles of {size}, a task may need {nbytes:,} bytes at once, and a device has "
                f"room for {self.memory:,}: use smaller tiles, or allow more memory"
            )


def fewest_diagonals() -> int:
    """The half-bandwidth from which a band is cut into panels."""
    if is_on_host():
        return CPU_BAND if tg.hardware()[0].compute_units > 2 else FEW_CORES_BAND
    return GPU_BAND if any(device.is_gpu for device in tg.hardware()) else OTHER_BAND


def is_on_host() -> bool:
    return all(device.kind in ("cpu", "debug") for device in tg.hardware())


def _given(tile: object) -> int | None:
    if tile is None:
        return None
    if isinstance(tile, bool) or not isinstance(tile, numbers.Integral):
        raise TypeError(f"tile must be a whole number, not {tile!r}")
    if int(tile) < 1:
        raise ValueError(f"tile must be at least 1, not {tile}")
    return int(tile)


def _devices() -> list[tg.Hardware]:
    """Those that will take tiles: beside an accelerator, the CPU takes none."""
    devices = tg.hardware()
    if any(device.kind == "cuda" for device in devices):
        importlib.import_module("triga.linalg.on_cuda")  # raises if a library is missing
    return [device for device in devices if device.kind != "cpu"] or list(devices)


def _is_one_gpu(devices: list[tg.Hardware]) -> bool:
    return len(devices) == 1 and devices[0].is_gpu


def _fastest(n: int, devices: list[tg.Hardware]) -> int:
    if any(device.is_gpu for device in devices):
        return min(GPU_TILES, key=lambda size: abs(size - n / (8 * math.sqrt(len(devices)))))
    workers = devices[0].compute_units if devices[0].kind == "cpu" else len(devices)
    wanted = n / (4 * math.sqrt(workers))
    return min(CPU_TILES, key=lambda size: abs(size - wanted))
