"""Kernels as operations of PyTorch and JAX. Neither is a dependency, so each may be skipped."""

from typing import NamedTuple

import numpy as np
import pytest

import triga as tg

RNG = np.random.default_rng(0)
U, WEIGHTS = RNG.random((2, 90))

on_gpu = pytest.param("cuda", marks=pytest.mark.gpu)


class Medium(NamedTuple):
    weights: np.ndarray
    rate: float


def relax(u, medium, steps):
    for _ in range(steps):
        u[1:-1] += medium.rate * medium.weights[1:-1] * np.tanh(u[2:] - 2 * u[1:-1] + u[:-2])
    return u, np.sum(u * u), steps


def loss(u, medium):
    end, energy, _ = relax(u, medium, 3)
    return end[5] * energy


@pytest.fixture(scope="module")
def expected():
    value, (by_u, by_medium) = tg.value_and_grad(loss, (0, 1))(U, Medium(WEIGHTS, 0.2))
    return value, by_u, *by_medium


def assert_all_close(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-10, atol=1e-12)


@pytest.fixture(params=["cpu", on_gpu])
def tensor(request):
    torch = pytest.importorskip("torch")
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return lambda x: torch.tensor(np.asarray(x), device=request.param, requires_grad=True)


def test_pytorch_goes_back_through_a_kernel(tensor, expected):
    u, weights, rate = leaves = [*map(tensor, (U, WEIGHTS, 0.2))]
    end, energy, steps = tg.as_torch(relax)(u, Medium(weights, rate), steps=3)
    (value := end[5] * energy).backward()
    assert_all_close([x.cpu() for x in (value.detach(), *(x.grad for x in leaves))], expected)
    assert (steps, end.device) == (3, u.device)
    assert (u.detach().cpu().numpy() == U).all()


def test_pytorch_gets_its_own_convention_and_second_derivatives(tensor):
    import torch

    operation, z = tg.as_torch(lambda z: z * z[::-1] * np.conj(z)), tensor([1 + 2j, 0.5 - 1j])
    assert torch.autograd.gradcheck(operation, z)
    assert torch.autograd.gradgradcheck(operation, z)


def test_pytorch_goes_back_to_the_values_of_the_forward_call(tensor):
    k, buffer = tensor(1.0), np.ones(2)
    passed = tg.as_torch(lambda k, w: np.sum(k * w))(k, buffer)
    captured = tg.as_torch(lambda k: np.sum(k * buffer))(k)
    buffer[:] = 5
    passed.backward()
    assert k.grad == 2
    with pytest.raises(RuntimeError, match="has changed since the forward call"):
        captured.backward()


@pytest.fixture(params=["cpu", on_gpu])
def jax(request):
    jax = pytest.importorskip("jax")
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("this JAX has no CUDA")
    jax.config.update("jax_enable_x64", True)
    with jax.default_device(device):
        yield jax


@pytest.mark.parametrize("is_compiled", [False, True])
def test_jax_goes_back_through_a_kernel(jax, expected, is_compiled):
    def outer(u, medium):
        end, energy, _ = tg.as_jax(relax)(u, medium, 3)
        return end[5] * energy

    both = jax.value_and_grad(outer, (0, 1))
    value, (by_u, by_medium) = (jax.jit(both) if is_compiled else both)(U, Medium(WEIGHTS, 0.2))
    assert_all_close((value, by_u, *by_medium), expected)


def test_jax_maps_a_gradient_and_differentiates_it_again(jax):
    operation, rows = tg.as_jax(lambda x: np.sum(x**3)), np.stack([U, WEIGHTS])
    assert_all_close(jax.vmap(jax.grad(operation))(rows), 3 * rows**2)
    assert_all_close([jax.grad(lambda x: jax.grad(operation)(x).sum())(U)], [6 * U])


def test_jax_goes_back_to_the_values_of_the_forward_call(jax):
    buffer = np.ones(2)
    _, passed = jax.vjp(lambda k: tg.as_jax(lambda k, w: np.sum(k * w))(k, buffer), 1.0)
    _, captured = jax.vjp(tg.as_jax(lambda k: np.sum(k * buffer)), 1.0)
    buffer[:] = 5
    assert passed(1.0) == (2,)
    with pytest.raises(RuntimeError, match="has changed since the forward call"):
        captured(1.0)


def test_jit_refuses_a_shape_that_the_data_decide(jax):
    operation = tg.as_jax(lambda x: x[x > 0.5])
    assert_all_close([operation(jax.numpy.asarray(U))], [U[U > 0.5]])
    with pytest.raises(TypeError, match="the data must not decide the shapes"):
        jax.jit(operation)(U)
