"""Stand-ins for NVIDIA's libraries, which work on the host's memory by LAPACK and NumPy.

Each takes the arguments that nvmath's own function names, and refuses what the library would.
"""

import contextlib
import ctypes
import functools
import re
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from triga.backends import routines
from triga.vendor import PREFIXES, Address, cuda, host

TYPES = {prefix: np.dtype(letter) for letter, prefix in PREFIXES.items()}
STREAM, HANDLE = 7, 11


def at(address, dtype, shape, strides):
    strides = [stride * dtype.itemsize for stride in strides]
    size = sum((n - 1) * stride for n, stride in zip(shape, strides, strict=True)) + dtype.itemsize
    return np.ndarray(shape, dtype, (ctypes.c_char * size).from_address(address), strides=strides)


def gemm(t, given, stride_a=0, stride_b=0, stride_c=0, batch_count=1):
    def stack(address, leading, onward, shape, is_transposed=False):
        rows, columns = shape[::-1] if is_transposed else shape
        assert leading >= rows
        stored = at(address, t, (batch_count, rows, columns), (onward, 1, leading))
        return stored.swapaxes(1, 2) if is_transposed else stored

    g = given
    a = stack(g.a, g.lda, stride_a, (g.m, g.k), g.transa)
    b = stack(g.b, g.ldb, stride_b, (g.k, g.n), g.transb)
    c = stack(g.c, g.ldc, stride_c, (g.m, g.n))
    alpha, beta = (at(address, t, (), ())[()] for address in (g.alpha, g.beta))
    c[...] = alpha * (a @ b) + (beta * c if beta else 0)


def gemm_strided_batched(t, g):
    gemm(t, g, g.stride_a, g.stride_b, g.stride_c, g.batch_count)


def potrf(t, g):
    host.call("potrf", t, "LU"[g.uplo], g.n, Address(g.a), g.lda, Address(g.dev_info))


def getrf(t, g):
    host.call("getrf", t, g.m, g.n, Address(g.a), g.lda, *map(Address, (g.dev_ipiv, g.dev_info)))


def getrs(t, g):
    a, pivots, b, info = map(Address, (g.a, g.dev_ipiv, g.b, g.dev_info))
    host.call("getrs", t, "NTC"[g.trans], g.n, g.nrhs, a, g.lda, pivots, b, g.ldb, info)


class Library:
    def __init__(self, name, calls):
        self._real = pytest.importorskip(f"nvmath.bindings.{name}")
        self._calls, self._plans = calls, []

    def __getattr__(self, name):
        real = getattr(self._real, name)
        return real if name == "Type" else functools.partial(self._call, name, real)

    def _call(self, name, real, *arguments):
        declared = re.search(r"\((.*?)\)", real.__doc__)[1]
        names = re.findall(r"(\w+)(?:,|$)", declared)
        assert all(isinstance(each, int | list) for each in arguments)
        given = SimpleNamespace(**dict(zip(names, arguments, strict=True)))
        self._calls.append(name)
        if name == "create" or name.endswith("buffer_size"):
            return HANDLE + len(self._plans)
        if name == "set_stream":
            assert arguments[1] == STREAM
        elif name == "make_plan_many":
            self._plans.append(given)
        elif name.startswith("exec"):
            self._transform(name, self._plans[given.plan - HANDLE], given)
        elif name != "destroy":
            assert given.handle == HANDLE
            globals()[name[1:]](TYPES[name[0]], given)
        return None

    def _transform(self, name, plan, given):
        assert name == f"exec_{self._real.Type(plan.type).name.lower()}"
        assert plan.rank == len(plan.n) <= 3

        def side(address, letter, lengths, stride, distance):
            strides = stride * np.cumprod([1, *lengths[:0:-1]])[::-1]
            dtype = TYPES[letter.replace("r", "s")]
            return at(address, dtype, (plan.batch, *lengths), (distance, *strides.tolist()))

        source = side(given.idata, name[-3], plan.inembed, plan.istride, plan.idist)
        target = side(given.odata, name[-1], plan.onembed, plan.ostride, plan.odist)
        axes = range(1, source.ndim)
        if source.dtype.kind == "f":
            target[...] = np.fft.rfftn(source, plan.n, axes)
        elif target.dtype.kind == "f":
            assert not source[:, 0].imag.any()
            target[...] = np.fft.irfftn(source, plan.n, axes, "forward")
        else:
            transform, norm = {-1: (np.fft.fftn, None), 1: (np.fft.ifftn, "forward")}[
                given.direction
            ]
            target[...] = transform(source, plan.n, axes, norm)


@contextlib.contextmanager
def as_if_on_cuda():
    """The CPU's requests take CUDA's way. It gives the names of the functions that were called."""
    workspace = pytest.importorskip("triga.vendor.workspace")
    calls, scratch = [], np.zeros(1024)
    modules = {"cublas": "cublas", "cusolver": "cusolverDn", "cufft": "cufft"}
    bindings = {name: Library(module, calls) for name, module in modules.items()}
    driver = mock.Mock()
    driver.cuMemAlloc.return_value = 0, scratch.ctypes.data
    for name in "CtxGetCurrent", "CtxPushCurrent", "StreamSynchronize", "MemFree":
        getattr(driver, f"cu{name}").return_value = (0,)

    def run(request, threads):
        routines.run_on_cuda(request, handles)

    with (
        mock.patch.object(workspace, "driver", driver),
        mock.patch.object(cuda, "bindings", bindings.get),
        mock.patch.object(routines, "run_on_host", run),
    ):
        handles = cuda.Handles(STREAM)
        yield calls
