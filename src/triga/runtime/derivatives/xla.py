"""A function as an operation of JAX.

Arrays go in and out by DLPack, with no copy. Under `jit` the kernel is called back with XLA's own
buffers, and its results are moved into those within the device.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from triga.compiler import ArrayProgram
from triga.runtime.array import Array, stand_in
from triga.runtime.derivatives.foreign import Call, filled, hollowed, is_numeric
from triga.runtime.derivatives.kernels import Function, as_tuples, translated, watch_globals
from triga.runtime.launch.arguments import complete_arrays
from triga.runtime.memory import capsules
from triga.runtime.scope import on
from triga.runtime.submit import wait


def call(f: Function, args: tuple[Any, ...], memory: int | None) -> Any:
    shell, arrays = hollowed(args, lambda leaf: isinstance(leaf, jax.Array))
    own = Call(f, shell, memory).for_later()
    results: list[Any] = []  # where the shell of the result is left
    checks: list[Function] = []

    @jax.custom_vjp  # type: ignore[untyped-decorator, unused-ignore]
    def operation(*arrays: jax.Array) -> list[jax.Array]:
        is_traced = any(isinstance(array, jax.core.Tracer) for array in arrays)
        result, outputs = (_staged if is_traced else _at_once)(own, [*map(_as_array, arrays)])
        results.append(result)
        return outputs

    def forward(*primals: Any) -> Any:
        values = [_as_array(primal.value) for primal in primals]
        wanted = jax.tree_util.Partial(
            functools.partial(tuple, [primal.perturbed for primal in primals])
        )
        outputs = operation(*values)
        checks[:] = [watch_globals(own.kernel, _blanks(own, values))]
        return outputs, (values, wanted)

    def backward(saved: Any, cotangents: Sequence[Any]) -> Any:
        checks[0]()
        values, wanted = saved
        pull_back, spread = own.reversed(wanted())
        given = [None if _is_zero(c) else _as_array(c) for c in cotangents]
        return tuple(
            spread(
                call(
                    pull_back,
                    (as_tuples(filled(results[0], given)), *filled(own.shell, values)),
                    memory,
                )
            )
        )

    operation.defvjp(forward, backward, symbolic_zeros=True)
    outputs = operation(*arrays)
    return filled(results[0], outputs)


def _is_zero(cotangent: Any) -> bool:
    is_symbolic = isinstance(cotangent, jax.custom_derivatives.SymbolicZero)
    return is_symbolic or getattr(cotangent, "dtype", None) == jax.dtypes.float0


def _as_array(value: Any) -> jax.Array:
    """JAX leaves NumPy's arrays and Python's numbers as they are, for as long as it can."""
    return value if isinstance(value, jax.Array) else jax.device_put(np.asarray(value))


def _place(arrays: Sequence[Any]) -> Any:
    gpus = (
        number for kind, number in (a.__dlpack_device__() for a in arrays) if kind == capsules.CUDA
    )
    return contextlib.nullcontext() if (gpu := next(gpus, None)) is None else on(f"cuda:{gpu}")


def _run(own: Call, arrays: Sequence[Any]) -> tuple[Any, list[Any]]:
    args = [array if array.ndim else np.asarray(array)[()] for array in arrays]
    return hollowed(own.kernel(None, *filled(own.shell, args)), is_numeric)


def _at_once(own: Call, arrays: Sequence[jax.Array]) -> tuple[Any, list[jax.Array]]:
    with _place(arrays):
        shell, values = _run(own, arrays)
        return shell, [
            jnp.from_dlpack(x) if isinstance(x, Array) else jnp.asarray(x) for x in values
        ]


def _staged(own: Call, arrays: Sequence[jax.Array]) -> tuple[Any, list[jax.Array]]:
    def callback(context: Any, outputs: Sequence[Any], *buffers: Any) -> None:
        if outputs[0].__dlpack_device__()[0] == capsules.CUDA:
            from cuda.bindings import driver

            driver.cuStreamSynchronize(context.stream)  # which may still be making the arguments
        with _place(outputs):
            views = [stand_in(buffer) for buffer in buffers]
            for output, value in zip(outputs, _run(own, views)[1], strict=True):
                stand_in(_Output(output))[...] = value
            wait()

    shell, samples = hollowed(_sample(own, arrays), is_numeric)
    kinds = [
        jax.ShapeDtypeStruct(np.shape(x), jax.dtypes.canonicalize_dtype(np.result_type(x)))
        for x in samples
    ]
    return shell, buffer_callback(callback, kinds, vmap_method="sequential")(*arrays)


class _Output:
    """One of XLA's buffers that is to be written. All else of JAX's is taken to be read-only."""

    def __init__(self, buffer: Any) -> None:
        self.__dlpack__, self.__dlpack_device__ = buffer.__dlpack__, buffer.__dlpack_device__


def _blank(shape: Sequence[int], dtype: Any) -> Any:
    return np.broadcast_to(np.zeros((), dtype), shape) if shape else np.zeros((), dtype)[()]


def _blanks(own: Call, arrays: Sequence[jax.Array]) -> Any:
    return filled(own.shell, [_blank(a.shape, a.dtype) for a in arrays])


def _sample(own: Call, arrays: Sequence[jax.Array]) -> Any:
    """A result of the right form, found with no launch."""
    spec, given, scalars = translated(own.kernel, _blanks(own, arrays))
    if isinstance(spec, ArrayProgram) and spec.results:
        complete_arrays(spec, given)
        shapes = [array.shape for array in given]
        shaped = spec.shaped(shapes, [*scalars, *spec.derived(shapes, scalars)], False)
        if not all(shaped.is_exact):
            raise TypeError(
                f"under jit, the data must not decide the shapes that {spec.name} returns"
            )
        given += map(_blank, shaped.shapes[: spec.results], shaped.dtypes)
    message = spec.translation.result
    assert message is not None
    # A length beyond an array's leaves the array whole.
    saved = [type.type(np.iinfo(type).max if type.kind == "i" else 0) for type in message.types]
    return message.rebuild(saved, given)
