"""What the body of a task gets on a GPU, in place of a NumPy view."""

from __future__ import annotations

import contextlib
import math
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from triga.backends.base import MemoryView, packed_view
from triga.backends.host import hostmem
from triga.runtime.inputs import Visit
from triga.runtime.memory import capsules, nodes, views


class DeviceView:
    """An array in a device's memory, good only until the task's body returns.

    It speaks DLPack and the CUDA array interface, can be sliced and transposed, and can be passed
    to a kernel, which then runs on the task's stream.
    """

    __slots__ = ("_input", "_visit", "memory")

    def __init__(self, view: MemoryView, visit: Visit, input_number: int | None) -> None:
        self.memory = view
        self._visit = visit
        self._input = input_number  # of the argument that this is a view of, if that is an `In`

    @property
    def writable(self) -> bool:
        """False for an `In`."""
        return self._input is None

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self.memory.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, as NumPy's are."""
        return self.memory.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self.memory.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.memory.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.memory.shape)

    @property
    def pointer(self) -> int:
        """The address of element (0, ..., 0); on OpenCL, its offset in bytes into `buffer`."""
        self._expose()
        return self.memory.address

    @property
    def buffer(self) -> Any:
        """On OpenCL, the `pyopencl.Buffer` that holds the array."""
        if self._visit.node.kind != "opencl":
            return None
        self._expose()
        return self.memory.buffer.handle

    @property
    def T(self) -> DeviceView:
        """A view with the axes reversed."""
        return DeviceView(views.transpose(self.memory), self._visit, self._input)

    def __getitem__(self, key: Any) -> DeviceView:
        return DeviceView(views.select(self.memory, key), self._visit, self._input)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<array of shape {self.shape} and dtype {self.dtype} on {self._visit.node.name}>"

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: Any = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        """Only a copy to the host waits."""
        visit, view, host = self._visit, self.memory, nodes.host()
        node = visit.node
        if dl_device is not None and tuple(dl_device) == capsules.device_of(host):
            capsules.check_stream(stream, host)
            if copy is False:
                raise BufferError(
                    f"an array on {node.name} cannot be seen from the host without a copy"
                )
            content = visit.download(view)
            # A consumer that did not ask for a copy may think that its writes reach the array.
            flags = capsules.IS_COPIED | capsules.READ_ONLY * (copy is None)
            return capsules.capsule_of(hostmem.view_of(content), host, content, max_version, flags)

        if tuple(dl_device or capsules.device_of(node)) != capsules.device_of(node):
            raise BufferError(f"an array on {node.name} cannot go to DLPack's device {dl_device}")
        capsules.check_stream(stream, node)
        owner: object = self
        flags = capsules.READ_ONLY * (not self.writable)
        if not copy:
            self._expose()
        elif self.size:
            buffer = node.backend.allocate(view.nbytes)
            owner, flags = capsules.Sharer(buffer), capsules.IS_COPIED
            weakref.finalize(owner, node.backend.free, buffer).atexit = False
            view = packed_view(buffer, view.shape, view.dtype)
            visit.stream.copy(view, self.memory)
        if stream != capsules.NO_ORDER:
            visit.lend_to([] if stream is None else [stream])
        return capsules.capsule_of(view, node, owner, max_version, flags)

    def __dlpack_device__(self) -> tuple[int, int]:
        return capsules.device_of(self._visit.node)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._visit.node.kind != "cuda":
            raise AttributeError("__cuda_array_interface__")
        pointer = self.pointer
        # Naming the stream here instead would make the consumer wait for it on the host.
        self._visit.lend_to(self._visit.stream.library_streams())
        return {
            "version": 3,
            "data": (pointer, False),  # CuPy ignores "read-only", and PyTorch refuses it
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
        }

    @contextlib.contextmanager
    def scratch(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Iterator[DeviceView]:
        """Another array of its task, for the work that is put on the stream meanwhile."""
        with self._visit.scratch(shape, dtype) as view:
            yield DeviceView(view, self._visit, None)

    def _expose(self) -> None:
        """Its memory is about to be handed to code that Triga cannot see."""
        if self._input is not None:
            self._visit.watch(self._input)
