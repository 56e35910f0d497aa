"""Kernels that several of these tests share, so that each is compiled once."""

import copy

import numpy as np

import triga as tg
from tests.conformance.oracle import assert_same


@tg.kernel
def jacobi(out, u):
    for i, j in tg.parallel(range(1, u.shape[0] - 1), range(1, u.shape[1] - 1)):
        out[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])


@tg.kernel
def periodic(out, u):
    n, m = u.shape
    for i, j in tg.parallel(n, m):
        out[i, j] = 0.5 * (u[(i - 1) % n, j] + u[(i + 1) % n, (j + 1) % m])


@tg.kernel
def total(u):
    s = 0.0
    for i, j in tg.parallel(*u.shape):
        s += u[i, j]
    return s


def field(*shape, seed=0):
    """Whole numbers, whose sums do not depend on their order."""
    return np.random.default_rng(seed).integers(-99, 99, shape).astype(np.float64)


def sweeps(kernel, a, b, pairs):
    for _ in range(pairs):
        kernel(b, a)
        kernel(a, b)


def on_the_cpu(kernel, u, pairs):
    a, b = u.copy(), u.copy()
    with tg.on("cpu"):
        sweeps(kernel, a, b, pairs)
    return a


def devices_of(trace, name=None):
    return {task.device for task in trace.tasks if name in (None, task.name)}


def moved(trace):
    return sum(transfer.nbytes for transfer in trace.transfers)


def check(kernel, *args):
    """Compare a launch with the interpreter's, and give its trace."""
    expected_args, actual_args = copy.deepcopy(args), copy.deepcopy(args)
    with tg.on("debug"):
        expected = kernel(*expected_args)
    with tg.trace() as t:
        actual = kernel(*actual_args)
    assert_same(actual, expected, where="the result")
    assert_same(actual_args, expected_args, where="arguments")
    return t
