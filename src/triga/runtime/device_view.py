"""What the body of a task gets on a GPU, in place of a NumPy view."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from triga.backends.base import View
from triga.runtime import views
from triga.runtime.nodes import Node


class DeviceView:
    """An array in a device's memory, good only until the task's body returns.

    It speaks DLPack and the CUDA array interface, can be sliced and transposed, and can be passed
    to a kernel, which then runs on the task's stream.
    """

    __slots__ = ("_node", "_view", "writable")

    def __init__(self, view: View, node: Node, writable: bool) -> None:
        self._view = view
        self._node = node
        self.writable = writable

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._view.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes, as NumPy's are."""
        return self._view.strides

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the elements."""
        return self._view.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._view.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._view.shape)

    @property
    def pointer(self) -> int:
        """The address of element (0, ..., 0); on OpenCL, its offset in bytes into `buffer`."""
        return self._view.address

    @property
    def buffer(self) -> Any:
        """On OpenCL, the `pyopencl.Buffer` that holds the array."""
        return self._view.buffer.handle if self._node.kind == "opencl" else None

    @property
    def T(self) -> DeviceView:
        """A view with the axes reversed."""
        return DeviceView(views.transpose(self._view), self._node, self.writable)

    def __getitem__(self, key: Any) -> DeviceView:
        return DeviceView(views.select(self._view, key), self._node, self.writable)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<array of shape {self.shape} and dtype {self.dtype} on {self._node.name}>"

    def __dlpack__(self, *, max_version: tuple[int, int] | None = None, **options: Any) -> Any:
        from triga.runtime import dlpack

        return dlpack.capsule(self._view, self._node, self, max_version)

    def __dlpack_device__(self) -> tuple[int, int]:
        from triga.runtime import dlpack

        return dlpack.device_of(self._node)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._node.kind != "cuda":
            raise AttributeError("__cuda_array_interface__")
        return {
            "version": 3,
            "data": (self.pointer, False),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str,
        }
