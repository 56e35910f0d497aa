"""Fixtures for the whole suite: devices to run on, a private kernel cache, and outside data."""

import gc
import os
import re
import shutil
import signal
import tempfile
from functools import cache, partial
from pathlib import Path

import pytest

import triga as tg
from tests.mpi import libraries
from triga.backends.cpu.toolchain import Toolchain
from triga.backends.cuda import nvrtc as compiler
from triga.backends.host import placement

COMPILED = [
    "cpu",
    "sim",
    "opencl",
    pytest.param("cuda", marks=pytest.mark.gpu),
    pytest.param("opencl-gpu", marks=pytest.mark.gpu),
]
QUICK_CC = "cc -O1"  # which compiles in two thirds of the time
FULLY_OPTIMISED = "tests/fuzz/", "tests/conformance/test_floats", "tests/conformance/test_integers"


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail, not skip, without a GPU")
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--mpi", choices=libraries.NAMES, default="mpich", help="what starts ranks")


def is_slow(item):
    marks = [*item.iter_markers("slow")]
    if re.search(r"\[.*opencl(?!-gpu)", item.name):
        marks += item.iter_markers("slow_on_pocl")
    return not all("but" in mark.kwargs and is_spared(item, mark.kwargs["but"]) for mark in marks)


def is_spared(item, but):
    """`but` maps parameters to the values that stand for the others. A GPU runs every case."""
    is_chosen = all(item.callspec.params[name] in but[name] for name in but)
    return is_chosen or item.get_closest_marker("gpu") is not None


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow"):
        config.hook.pytest_deselected(items=list(filter(is_slow, items)))
        items[:] = [item for item in items if not is_slow(item)]


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the cores, since tests of ranks and of signals mostly sleep."""
    return placement.own_cores() + 1


def pytest_configure(config):
    # xdist's workers inherit the cache, and so share what they compile.
    if "TRIGA_CACHE_DIR" not in os.environ:
        folder = tempfile.mkdtemp(prefix="triga-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))
        os.environ["TRIGA_CACHE_DIR"] = folder
    os.environ["TRIGA_DEVICES"] = "cpu"  # a test that names no device means the same everywhere
    # With a worker on every core, BLAS's threads would only spin while they wait for one another.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Optimisers take longer than these small kernels run. The slow tests keep them.
    if not config.getoption("--slow"):
        os.environ.setdefault("POCL_EXTRA_BUILD_FLAGS", "-cl-opt-disable")
        if shutil.which("cc"):
            os.environ.setdefault("TRIGA_CC", QUICK_CC)
    gc.set_threshold(50_000)  # the compiler makes many objects, and few cycles
    # A job that a shell starts in the background ignores Ctrl-C, which some tests send.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="module", autouse=True)
def frozen_heap():
    """Hides what earlier files left alive from the garbage collector.

    That is mostly the IR of cached kernels. Otherwise each full collection takes a second or more.
    """
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="module", autouse=True)
def full_optimiser(request):
    """Gives -O2 back to the tests that are likeliest to catch the C compiler's optimiser."""
    load = Toolchain.load

    def optimised(toolchain, source, flags=()):
        return load(toolchain, source, ["-O2"] * (toolchain.name == QUICK_CC) + [*flags])

    with pytest.MonkeyPatch.context() as patch:
        if request.node.nodeid.startswith(FULLY_OPTIMISED):
            patch.setattr(Toolchain, "load", optimised)
        yield


@cache
def find_device(name):
    """The spec of the device that a test's id stands for, or None if this machine lacks it."""
    if name in ("cpu", "sim", "debug"):
        return name
    backend, is_gpu = name.removesuffix("-gpu"), name != "opencl"
    found = (d.spec for d in tg.devices() if d.spec.startswith(backend) and d.is_gpu == is_gpu)
    return next(found, None)


def absent(what, *, required):
    (pytest.fail if required else pytest.skip)(f"this machine has no {what}")


def in_ci():
    return os.environ.get("CI") == "true"


def need_device(name, config):
    if spec := find_device(name):
        return spec
    required = in_ci() if name == "opencl" else config.getoption("--require-gpu")
    return absent(f"{name} device", required=required)


def pytest_runtest_setup(item):
    # A test that is marked `gpu` by hand, and takes no device from a fixture, needs CUDA.
    if item.get_closest_marker("gpu") and not {"device", "compiled_device"} & {*item.fixturenames}:
        need_device("cuda", item.config)


@pytest.fixture(params=["debug", *COMPILED])
def device(request):
    """Runs the test on each device in turn, and gives that device's spec."""
    spec = need_device(request.param, request.config)
    with tg.on(spec):
        yield spec


@pytest.fixture(params=COMPILED)
def compiled_device(request):
    """The same as `device`, without the interpreter."""
    spec = need_device(request.param, request.config)
    with tg.on(spec):
        yield spec


@pytest.fixture(scope="session")
def nvrtc():
    """A function that compiles CUDA C to a cubin, which takes no GPU."""
    try:
        compiler.version()
    except tg.DeviceError:
        absent("NVRTC", required=in_ci())
    return partial(compiler.compile_image, architecture=90)


def need_launcher(name):
    return libraries.find_launcher(name) or absent(f"{name} with mpi4py", required=in_ci())


@pytest.fixture(scope="session")
def mpiexec(pytestconfig):
    """A function that runs Python, with these arguments, on some ranks of this machine."""
    return need_launcher(pytestconfig.getoption("--mpi"))


@pytest.fixture(params=libraries.NAMES)
def every_mpiexec(request):
    """Runs the test with each MPI library in turn, through shared memory and through TCP."""
    return need_launcher(request.param)


@pytest.fixture(scope="session")
def shared(pytestconfig):
    """Data that is not ours to ship: `$TRIGA_SHARED`, or `shared` beside the checkout."""
    folder = Path(os.environ.get("TRIGA_SHARED", pytestconfig.rootpath.parent / "shared"))
    if not folder.is_dir():
        pytest.skip(f"{folder} does not exist")
    return folder
