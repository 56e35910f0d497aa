"""A function as an operation of PyTorch. Tensors go in and out by DLPack, with no copy."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from triga.runtime.array import Array
from triga.runtime.derivatives.foreign import Call, filled, hollowed, is_numeric
from triga.runtime.derivatives.kernels import Function, as_tuples, watch_globals
from triga.runtime.scope import on


def call(f: Function, args: tuple[Any, ...], memory: int | None) -> Any:
    shell, tensors = hollowed(args, torch.is_tensor)
    results: list[Any] = []  # where the shell of the result is left
    goes_back = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    outputs = _Operation.apply(Call(f, shell, memory), results, goes_back, *tensors)
    return filled(results[0], outputs)


def _as_argument(tensor: torch.Tensor) -> Any:
    plain = tensor.detach().resolve_conj().resolve_neg()
    return plain if plain.ndim else plain.cpu().numpy()[()]


def _as_tensor(value: Any, device: torch.device) -> torch.Tensor:
    shared = (
        torch.from_dlpack(value)
        if isinstance(value, Array)
        else torch.from_numpy(np.asarray(value))
    )
    return shared.to(device)


def _conjugates(tensors: Sequence[Any]) -> list[Any]:
    """PyTorch's cotangents are the conjugates of ours."""
    return [None if each is None else each.conj() for each in tensors]


class _Operation(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(
        context: Any, own: Call, results: list[Any], goes_back: bool, *tensors: torch.Tensor
    ) -> Any:
        gpus = (tensor.device for tensor in tensors if tensor.is_cuda)
        device = next(gpus, torch.device("cpu"))
        with on(str(device)) if device.type == "cuda" else contextlib.nullcontext():
            args = filled(own.shell, [*map(_as_argument, tensors)])
            result = own.kernel(None, *args)
            if goes_back:
                context.call = own.for_later()
                context.require_unchanged = watch_globals(own.kernel, args)
            shell, values = hollowed(result, is_numeric)
            outputs = tuple(_as_tensor(value, device) for value in values)
        results.append(shell)
        context.shell = shell
        context.save_for_backward(*tensors)
        context.mark_non_differentiable(
            *(each for each in outputs if not (each.is_floating_point() or each.is_complex()))
        )
        return outputs

    @staticmethod
    def backward(context: Any, *cotangents: torch.Tensor) -> Any:
        context.require_unchanged()
        own, tensors = context.call, context.saved_tensors
        pull_back, spread = own.reversed(context.needs_input_grad[3:])
        args = (
            as_tuples(filled(context.shell, _conjugates(cotangents))),
            *filled(own.shell, tensors),
        )
        bars = _conjugates(spread(call(pull_back, args, own.memory)))
        pairs = zip(bars, tensors, strict=True)
        return (
            None,
            None,
            None,
            *(None if bar is None else bar.to(tensor.device) for bar, tensor in pairs),
        )
