"""The path from a call to a device: arguments, plans, repeats, and errors found late."""

import dataclasses
import enum
import threading
from typing import NamedTuple

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view

import triga as tg
from triga.runtime.launch import plan


@tg.kernel
def axpy(y, x, a=1.0):
    for i in tg.parallel(y.shape[0]):
        y[i] += a * x[i]


@tg.kernel
def twice(out, x):
    for i, j in tg.parallel(out.shape[0], out.shape[1]):
        out[i, j] = 2 * x[i, j]


@tg.kernel
def gather(out, x, index):
    for i in tg.parallel(out.shape[0]):
        out[i] = x[index[i]]


@tg.kernel
def total(x):
    s = 0.0
    for i in tg.parallel(x.shape[0]):
        s += x[i]
    return s


@tg.kernel
def number(out):
    i = tg.global_id(0)
    if i < out.shape[0]:
        out[i] = 100 * tg.group_id(0) + tg.local_id(0)


def unaligned(x):
    result = np.ndarray(x.shape, x.dtype, np.zeros(x.nbytes + 1, np.uint8), 1)
    result[...] = x
    return result


def field(x):
    records = np.zeros(x.shape, [("tag", "u1"), ("value", x.dtype)])
    records["tag"], records["value"] = 7, x
    return records["value"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "strided": lambda x: np.repeat(np.repeat(x, 2, 0), 3, 1)[::2, 1::3],
    "unaligned": unaligned,
    "field": field,
    "swapped": lambda x: x.astype(x.dtype.newbyteorder()),
}


def root(x):
    return x if not isinstance(x.base, np.ndarray) else root(x.base)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_view_is_an_argument(compiled_device, layout):
    x = np.arange(15.0).reshape(3, 5)
    out, expected = LAYOUTS[layout](-x), LAYOUTS[layout](-x)
    expected[...] = 2 * x
    twice(out, LAYOUTS[layout](x))
    assert root(out).tobytes() == root(expected).tobytes()


def test_inputs_that_repeat_elements(compiled_device):
    out = np.empty((3, 4))
    for x in np.broadcast_to(np.arange(4.0), (3, 4)), sliding_window_view(np.arange(6.0), 4):
        twice(out, x)
        np.testing.assert_array_equal(out, 2 * x)


@tg.kernel
def write_then_read(a, b, out):
    for i in tg.parallel(a.shape[0]):
        a[i] = i + 1
    for i in tg.parallel(b.shape[0]):
        out[i] = b[i]


@pytest.mark.parametrize("make", [np.array, tg.array, unaligned, LAYOUTS["swapped"]])
def test_overlapping_arguments_see_each_other(compiled_device, make):
    base, out = make(np.zeros(8)), np.zeros(6)
    write_then_read(base[1:5], base[7:1:-1], out)
    assert out.tolist() == [0, 0, 0, 4, 3, 2]
    assert np.asarray(base).tolist() == [0, 1, 2, 3, 4, 0, 0, 0]


def test_overlapping_arguments_of_different_dtypes(compiled_device):
    z, out = np.full(3, 5j), np.zeros(3, complex)
    write_then_read(z.real, z, out)
    assert out.tolist() == z.tolist() == [1 + 5j, 2 + 5j, 3 + 5j]


@pytest.mark.parametrize("make", [np.array, tg.array])
def test_a_cached_plan_notices_new_overlap(compiled_device, make):
    a, b = make(np.ones(9)), make(np.ones(9))
    axpy(a[1:], b[:-1])
    axpy(a[1:], a[1:])
    with pytest.raises((ValueError, tg.CompileError)):
        axpy(a[1:], a[:-1])
    assert np.asarray(a).tolist() == [1] + [4] * 8


def read_only(x):
    x.flags.writeable = False
    return x


@pytest.mark.parametrize(
    ("y", "error", "text"),
    [
        (read_only(np.ones(3)), ValueError, "read-only"),
        (np.broadcast_to(1.0, 3), ValueError, "broadcast"),
        (as_strided(np.ones(3), (3,), (4,)), ValueError, "same memory"),
        (tg.from_dlpack(read_only(np.ones(3))), ValueError, "read-only"),
        ([1.0, 2.0, 3.0], TypeError, "list"),
        (np.ma.ones(3), TypeError, "masked"),
        (np.ones(3, object), TypeError, "object"),
        (np.ones(3, np.longdouble), TypeError, "float128"),
        (np.longdouble(1), TypeError, "float128"),
        ({}, TypeError, "dict"),
    ],
)
def test_bad_arguments_are_named(compiled_device, y, error, text):
    axpy(np.ones(3), np.ones(3))
    axpy(tg.zeros(3), np.ones(3))
    with pytest.raises(error, match=f"`y`.*{text}"):
        axpy(y, np.ones(3))


def test_keywords_and_defaults(device):
    y = np.zeros(2)
    axpy(y, np.ones(2))
    axpy(a=10.0, x=np.ones(2), y=y)
    assert y.tolist() == [11, 11]
    with pytest.raises(TypeError, match=r"axpy\(\): .*'b'"):
        axpy(y, y, b=1)
    with pytest.raises(TypeError, match="multiple values"):
        axpy(y, y, x=y)


class Pair(NamedTuple):
    values: np.ndarray
    shift: float


@dataclasses.dataclass(frozen=True)
class Setup:
    pair: Pair
    power: tg.Const


class Level(enum.IntEnum):
    HIGH = 3


@pytest.mark.parametrize("make", [np.array, tg.array])
def test_records_functions_and_constants(device, make):
    @tg.kernel
    def apply(out, setup, f, extra):
        for i in tg.parallel(out.shape[0]):
            out[i] = f(setup.pair.values[i] + setup.pair.shift) ** setup.power + extra[0]

    out, x = make(np.zeros(2)), make(np.array([3.0, 8.0]))
    apply(out, Setup(Pair(x, 1.0), 2), np.sqrt, (Level.HIGH,))
    assert np.asarray(out).tolist() == [7, 12]
    apply(out, Setup(Pair(x, 0.0), 1), lambda v: -v, (0,))
    assert np.asarray(out).tolist() == [-3, -8]
    with pytest.raises(TypeError, match=r"`setup\.pair\.values` is a list"):
        apply(out, Setup(Pair([1.0], 0.0), 1), abs, (0,))


def test_constants_that_compare_equal_are_told_apart():
    @tg.kernel
    def give(value: tg.Const):
        return value[0]

    for value in 0, 0.0, -0.0, False, np.float32(0):
        assert repr(np.asarray(give((value,)))) == repr(np.asarray(value))
    with pytest.raises(TypeError, match="`value` is a tg.Const, and a list"):
        give([0])


def test_kernels_in_classes(device):
    @dataclasses.dataclass(frozen=True)
    class Scaler:
        factor: float

        @tg.kernel
        def scale(self, x):
            x[tg.global_id(0)] *= self.factor

        @tg.kernel
        @staticmethod
        def first(x):
            return x[0]

    x = np.ones(2)
    Scaler(3.0).scale[1, 2](x)
    Scaler.scale[2, 1](Scaler(2.0), x)
    assert Scaler(0.0).first(x) == Scaler.first(x) == 6


@pytest.mark.parametrize("grid", [3, (1, 2, 3), (1.5, 2), (1, 0), (-1, 1), ((1, 1, 1, 1), 1)])
def test_bad_grids(grid):
    with pytest.raises((TypeError, ValueError), match="group"):
        number[grid]


def test_a_repeated_launch_is_not_planned_again(compiled_device, monkeypatch):
    y, x = tg.zeros(4), tg.full(4, 1.0)
    for arguments in (y, x), (np.zeros(4), np.ones(4)):
        axpy(*arguments)
        with monkeypatch.context() as patch:
            patch.setattr(plan.Plan, "__init__", None)
            patch.setattr(plan.Executable, "__init__", None)
            for a in range(5):
                axpy(*arguments, float(a))
        assert np.asarray(arguments[0]).tolist() == [11] * 4


def test_repeats_see_every_other_change(compiled_device):
    y, x, expected = tg.zeros(4), tg.full(4, 1.0), 0

    def on_sim():
        with tg.on("sim:1"):
            axpy(x, x)

    def by_map():
        with x.map("w") as host:
            host[...] = 7

    def by_evicting():
        with tg.on(compiled_device, memory=64):
            axpy(tg.zeros(4), tg.zeros(4))

    changes = [(on_sim, 2), (by_map, 7), (by_evicting, 7), (lambda: x.__setitem__(..., 3), 3)]
    for change, value in changes:
        change()
        for _ in range(4):
            axpy(y, x)
        expected += 4 * value
        assert total(y) == total(y) == 4 * expected


def test_scalars_that_decide_what_is_touched(compiled_device):
    @tg.kernel
    def put(a, k):
        a[k] = k

    a = tg.array(np.full(4, -1.0))
    for k in 1, 3, 1:
        put(a, k)
    assert a.numpy().tolist() == [-1, 1, -1, 3]


def test_a_kernel_runs_on_the_part_that_fits(compiled_device):
    x = np.arange(1000.0)
    a = tg.array(x)
    with tg.on(compiled_device, memory=1600), tg.trace() as t:
        for start in range(0, 900, 100):
            axpy(a[start + 100 : start + 200], a[start : start + 100])
    assert t.peak_bytes <= 1600
    np.testing.assert_array_equal(a.numpy(), x.reshape(10, 100).cumsum(0).ravel())


def test_an_error_skips_exactly_its_dependents(compiled_device):
    x, good, bad = tg.array(np.arange(4.0)), tg.array([3, 2, 1, 0]), tg.array([0, 1, 9, 3])
    for _ in range(3):
        before, failed, sibling, after, joined = (tg.zeros(4) for _ in range(5))
        gather(before, x, good)
        gather(failed, before, bad)
        gather(sibling, before, good)
        axpy(after, failed)
        axpy(joined, sibling)
        gather(joined[:2], after, good[2:])
        for spoilt in joined[:2], after, failed:
            with pytest.raises(IndexError, match="9"):
                spoilt.numpy()
        with pytest.raises(IndexError):
            total(after)
        assert before.numpy().tolist() == [3, 2, 1, 0]
        assert sibling.numpy().tolist() == [0, 1, 2, 3]
        assert joined[2:].numpy().tolist() == [2, 3]
        gather(failed, x, good)
        assert total(failed) == 6


@pytest.mark.parametrize("culprit", [0, 70, 149])
def test_the_culprit_in_a_long_chain(compiled_device, culprit):
    good, bad = tg.array([1, 0]), tg.array([0, 5])
    links = [tg.array([0.0, 1.0]), *(tg.zeros(2) for _ in range(150))]
    for step in range(150):
        gather(links[step + 1], links[step], bad if step == culprit else good)
    for spoilt in links[-1], links[culprit + 1]:
        with pytest.raises(IndexError, match="5"):
            spoilt.numpy()
    assert float(links[culprit][0]) == culprit % 2


def test_a_repeat_that_fails(compiled_device):
    @tg.kernel
    def step(index):
        for i in tg.parallel(index.shape[0]):
            index[i] += 1

    x, out, index = tg.zeros(4), tg.zeros(1), tg.array([0])
    for _ in range(6):
        gather(out, x, index)
        step(index)
    with pytest.raises(IndexError):
        out.numpy()
    with pytest.raises(IndexError):
        tg.wait()
    assert int(index) == 6


def test_a_task_does_not_run_after_a_failed_kernel(compiled_device):
    calls = []

    def body(x: tg.In):
        calls.append(x)

    look = tg.task(body)
    look.variant("cuda")(look.variant("opencl")(body))
    out = tg.zeros(1)
    gather(out, tg.zeros(4), tg.array([4]))
    look(out)
    with pytest.raises(IndexError):
        tg.wait()
    assert not calls


def test_a_task_may_launch_kernels(device):
    def body(y: tg.InOut, x: tg.In):
        axpy(y[0, 1:], x.T[0, :2], total(x[0]))

    scaled = tg.task(body)
    scaled.variant("cuda")(scaled.variant("opencl")(body))
    y, x = tg.zeros((3, 6)), np.arange(18.0).reshape(3, 6)
    with tg.trace() as t:
        scaled(tg.Tiled(y, 3)[0, 1], tg.array(x)[:, 1:4])
    assert y[0].numpy().tolist() == [0, 0, 0, 0, 6, 42]
    if device != "debug":
        assert t.tasks[0].device == tg.devices(device)[0].spec


def test_kernels_follow_their_output_tile():
    with tg.on("cpu+sim+sim"), tg.trace() as t:
        A = tg.Tiled(tg.full(6, 1.0), 2)
        axpy(A[1], A[0])
        axpy(A[2], A[1])
    assert [task.device for task in t.tasks] == ["sim:1", "sim:0"]
    assert A.array.numpy().tolist() == [1, 1, 2, 2, 3, 3]


def test_traces_have_the_devices_times(compiled_device):
    y = tg.zeros(1000)
    with tg.trace() as t:
        for _ in range(3):
            axpy(y, tg.array(np.ones(1000)))
    assert [task.after for task in t.tasks] == [(), (0,), (1,)]
    assert all(0 < task.start <= task.end for task in t.tasks)
    assert t.bytes_to_device == (0 if compiled_device == "cpu" else 24_000)


@pytest.mark.parametrize("make", [np.array, tg.array])
def test_four_threads(compiled_device, make):
    results = []

    def work(seed):
        y, x = make(np.zeros(50_000)), make(np.full(50_000, float(seed)))
        for _ in range(20):
            axpy(y, x)
        results.append(total(y) / 1e6)

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(results) == [0, 1, 2, 3]


def test_a_forked_child(compiled_device, run_script):
    script = """
        import os

        @tg.kernel
        def count(x):
            s = 0.0
            for i in tg.parallel(x.shape[0]):
                x[i] += 1
                s += x[i]
            return s / x.shape[0]

        x = tg.zeros(1 << 20)
        count(x)
        if os.fork() == 0:
            try:
                print(count(x), flush=True)
            except tg.DeviceError as error:
                print("spawn" in str(error), flush=True)
            with tg.on("cpu"):
                print(count(np.ones(1 << 20)), flush=True)
            os._exit(0)
        os.wait()
        print(count(x))
    """
    result = run_script(script, TRIGA_DEVICES=compiled_device, OMP_NUM_THREADS="3")
    first = "2.0" if compiled_device in ("cpu", "sim") else "True"
    assert result.stdout.split() == [first, "2.0", "2.0"], result.stderr


def test_source_needs_no_device(nvrtc):
    x = np.ones(8)
    assert nvrtc(axpy.source("cuda", x, tg.array(x), a=2))
    assert nvrtc(number[1, 8].source("cuda", x))
    assert "__kernel" in axpy.source("opencl", x, x)
    assert "triga_main" in axpy.source("c", x, x)
    assert "out" in number[1, 8].explain(x)
    with pytest.raises(tg.DeviceError, match="no device 'metal'"):
        axpy.source("metal", x, x)
