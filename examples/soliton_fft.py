"""A soliton of the nonlinear Schrödinger equation, i ψ_t + ψ_xx / 2 + |ψ|² ψ = 0, by split steps.

Kernels turn the phases, and a task transforms between them: with cuFFT on CUDA, and with SciPy
anywhere else. On CUDA the wave stays on the GPU, and nothing waits until the end.

    TRIGA_DEVICES=cuda python examples/soliton_fft.py       # needs nvidia-cufft
"""

import functools
import math

import numpy as np
import scipy.fft

import triga as tg

LENGTH, SPEED = 20 * math.pi, 2.0


@tg.task
def fft(psi: tg.InOut, inverse: bool):
    """In place. Neither direction is scaled."""
    psi[...] = scipy.fft.ifft(psi, norm="forward") if inverse else scipy.fft.fft(psi)


@fft.variant("cuda")
def _(psi, inverse):
    from nvmath.bindings import cufft

    plan = cufft_plan(psi.size, tg.stream())
    cufft.exec_z2z(plan, psi.pointer, psi.pointer, 1 if inverse else -1)


@functools.cache
def cufft_plan(n, stream):
    """A plan has a workspace, so each stream needs its own."""
    from nvmath.bindings import cufft

    plan = cufft.create()
    cufft.make_plan1d(plan, n, cufft.Type.Z2Z, 1)
    cufft.set_stream(plan, stream)
    return plan


def turn(angle):
    return complex(math.cos(angle), math.sin(angle))


@tg.kernel
def focus(psi, dt):
    for i in tg.parallel(psi.size):
        psi[i] *= turn(abs(psi[i]) ** 2 * dt)


@tg.kernel
def disperse(spectrum, dt):
    n = spectrum.size
    for i in tg.parallel(n):
        k = 2 * math.pi / LENGTH * (i if i < n // 2 else i - n)
        spectrum[i] *= turn(-k * k * dt / 2) / n


def exact(n, t):
    x = np.linspace(-LENGTH / 2, LENGTH / 2, n, endpoint=False)
    return np.exp(1j * (SPEED * x + (1 - SPEED**2) * t / 2)) / np.cosh(x - SPEED * t)


def evolve(n, t, steps):
    psi, dt = tg.array(exact(n, 0)), t / steps
    for _ in range(steps):
        focus(psi, dt / 2)
        fft(psi, inverse=False)
        disperse(psi, dt)
        fft(psi, inverse=True)
        focus(psi, dt / 2)
    return psi.numpy()


if __name__ == "__main__":
    error = abs(evolve(1024, 2.0, 1000) - exact(1024, 2.0)).max()
    print(f"largest error after 1,000 steps: {error:.1e}")
