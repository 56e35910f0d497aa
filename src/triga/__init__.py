"""Plain-Python numerical kernels on CPU vector units, CUDA and OpenCL. Import it as `tg`."""

from triga.backends.cache import cached
from triga.errors import CompileError, DeviceError
from triga.exporting import export
from triga.language import (
    Const,
    atomic,
    barrier,
    fence,
    global_id,
    global_size,
    group,
    group_id,
    local_array,
    local_id,
    local_size,
    num_groups,
    parallel,
    random,
    subgroup,
)
from triga.language.derivatives import jvp_rule, linear_solve, stop_gradient, vjp_rule
from triga.runtime import operations as _operations  # noqa: F401  # completes `Array`
from triga.runtime.array import Array, array, empty, from_dlpack, full, zeros
from triga.runtime.borrowing import borrow
from triga.runtime.derivatives.foreign import as_jax, as_torch
from triga.runtime.derivatives.kernels import grad, jvp, value_and_grad, vjp
from triga.runtime.kernel import Kernel, kernel
from triga.runtime.raw import raw_kernel
from triga.runtime.record import Recording, record
from triga.runtime.scope import Device, Hardware, devices, hardware, on
from triga.runtime.submit import wait
from triga.runtime.task import In, InOut, Out, Task, stream, task
from triga.runtime.tiled import Tiled
from triga.runtime.trace import Trace, trace
from triga.runtime.tune import tune

__all__ = [
    "Array",
    "CompileError",
    "Const",
    "Device",
    "DeviceError",
    "Hardware",
    "In",
    "InOut",
    "Kernel",
    "Out",
    "Recording",
    "Task",
    "Tiled",
    "Trace",
    "array",
    "as_jax",
    "as_torch",
    "atomic",
    "barrier",
    "borrow",
    "cached",
    "devices",
    "empty",
    "export",
    "fence",
    "from_dlpack",
    "full",
    "global_id",
    "global_size",
    "grad",
    "group",
    "group_id",
    "hardware",
    "jvp",
    "jvp_rule",
    "kernel",
    "linear_solve",
    "local_array",
    "local_id",
    "local_size",
    "num_groups",
    "on",
    "parallel",
    "random",
    "raw_kernel",
    "record",
    "stop_gradient",
    "stream",
    "subgroup",
    "task",
    "trace",
    "tune",
    "value_and_grad",
    "vjp",
    "vjp_rule",
    "wait",
    "zeros",
]
