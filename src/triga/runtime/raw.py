"""`tg.raw_kernel`: existing CUDA C or OpenCL C, on Triga's arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from triga.backends.base import MemoryView, QueuedStream, RawGrid
from triga.errors import CompileError, DeviceError
from triga.runtime.array import Array
from triga.runtime.kernel import parse_grid
from triga.runtime.launch.arguments import SCALARS
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import Mode
from triga.runtime.scheduler.graph import Action
from triga.runtime.scope import current
from triga.runtime.submit import Job
from triga.runtime.task import In, InOut, Out, check_argument, run_job

_MODES: dict[Any, Mode | None] = {In: "r", Out: "kw", InOut: "rw", None: None}
_MODES |= {"r": "r", "w": "kw", "rw": "rw"}


class RawKernel:
    """A hand-written kernel. Launch it as `k[groups, size](...)`.

    On CUDA, `k[groups, size, nbytes](...)` gives each group that much dynamic shared memory.
    """

    _opaque = "A raw kernel"  # for the compiler, which has no derivative of one

    def __init__(self, source: str, name: str, dialect: str, modes: list[Mode | None]) -> None:
        self._source, self._name, self._dialect, self._modes = source, name, dialect, modes
        self._loaded: dict[Node, Any] = {}

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        return functools.partial(self._launch, _parse(grid))

    def __call__(self, *args: Any) -> None:
        raise TypeError(f"launch {self._name} as k[groups, size](...)")

    def _launch(self, grid: RawGrid, *args: Any) -> None:
        scope = current()
        node = next((node for node in scope.nodes if node.kind == self._dialect), None)
        if node is None:
            names = "debug" if scope.debug else "+".join(node.name for node in scope.nodes)
            raise DeviceError(
                f"{self._name} is written for {self._dialect}, and cannot run on {names}"
            )
        arrays, modes, labels, slots = self._sort(args)
        code = self._load(node)
        if grid.shared_bytes:
            stream: Any = node.lane.stream
            stream.allow_shared_memory(code, self._name, grid.shared_bytes)
        if 0 in grid.groups:
            return

        def job(operands: Any) -> Job:
            bind = functools.partial(_RawLaunch, code, self._name, grid, slots)
            return Job(self._name, node, operands, bind)

        run_job(job, arrays, modes, labels, node, scope)

    def _sort(self, args: Sequence[Any]) -> tuple[list[Any], list[Mode], list[str], list[Any]]:
        """The arrays with their modes and labels; and for each argument, its bytes or None."""
        remaining = iter(self._modes)
        arrays, modes, labels, slots = [], [], [], []
        skips_scalars = None not in self._modes and len(self._modes) != len(args)
        if not skips_scalars and len(args) != len(self._modes):
            raise TypeError(f"{self._name} takes {len(self._modes)} arguments, not {len(args)}")
        for number, value in enumerate(args):
            label = f"argument {number + 1}"
            mode = None if skips_scalars and type(value) in SCALARS else next(remaining, None)
            slots.append(None if mode else self._scalar(label, value))
            if mode:
                arrays.append(self._array(label, value, mode))
                modes.append(mode)
                labels.append(label)
        if list(remaining):
            raise TypeError(f"{self._name} takes {len(self._modes)} arrays, not {len(arrays)}")
        return arrays, modes, labels, slots

    def _array(self, label: str, value: Any, mode: Mode) -> Any:
        array = check_argument(self._name, label, value, mode)
        if not (
            section_of(array).view.is_packed
            if isinstance(array, Array)
            else array.flags.c_contiguous
        ):
            raise ValueError(f"{label} of {self._name} must be C-contiguous, as it gets no strides")
        return array

    def _scalar(self, label: str, value: Any) -> bytes:
        if not isinstance(value, np.generic) or type(value) not in SCALARS or value.nbytes > 8:
            raise TypeError(
                f"{label} of {self._name} must be an array that `access` lists, or a NumPy "
                f"scalar of the C parameter's type, like np.int32(n); not {type(value).__name__}"
            )
        return value.tobytes()

    def _load(self, node: Node) -> Any:
        if node not in self._loaded:
            backend: Any = node.backend
            try:
                self._loaded[node] = backend.load_raw(self._source)
            except DeviceError as error:
                raise CompileError(f"{self._name}: {error}") from None
        return self._loaded[node]


def _parse(grid: Any) -> RawGrid:
    if not isinstance(grid, tuple) or len(grid) not in (2, 3):
        raise TypeError(
            "launch a raw kernel as k[groups, size](...), or as k[groups, size, nbytes](...) with "
            "bytes of dynamic shared memory; Triga chooses the stream"
        )
    nbytes = grid[2] if len(grid) == 3 else 0
    if not isinstance(nbytes, int | np.integer) or nbytes < 0:
        raise ValueError(f"dynamic shared memory is a number of bytes, not {nbytes!r}")
    return RawGrid(*parse_grid(grid[:2]), int(nbytes))


class _RawLaunch(Action):
    cancellable = True

    def __init__(
        self, code: Any, name: str, grid: RawGrid, slots: list[Any], views: list[MemoryView]
    ) -> None:
        if not all(view.is_packed or not view.nbytes for view in views):
            raise ValueError(f"an argument of {name} has gaps in its memory: pass a copy")
        remaining = iter(views)
        arguments = [next(remaining) if slot is None else slot for slot in slots]
        code.check_parameters(name, arguments)
        self._call = code, name, grid, arguments

    def run(self, stream: QueuedStream, gate: object) -> None:
        stream.launch_raw(*self._call)


def raw_kernel(source: str, name: str, dialect: str, access: Sequence[Any]) -> RawKernel:
    """Wrap the function `name` in some CUDA C or OpenCL C; `dialect` is "cuda" or "opencl".

    `access` has "r", "w" or "rw" (or `tg.In`, `tg.Out`, `tg.InOut`) for each array parameter, in
    order. Arrays arrive as plain pointers, and scalars must be NumPy's, of the C types declared.
    """
    if dialect not in ("cuda", "opencl"):
        raise ValueError(f'dialect must be "cuda" or "opencl", not {dialect!r}')
    if isinstance(access, str) or not all(item in _MODES for item in access):
        raise ValueError(f'access must be a list with "r", "w" or "rw" for each array: {access!r}')
    return RawKernel(source, name, dialect, [_MODES[item] for item in access])
