import copy
import gc
import pickle

import numpy as np
import pytest

import triga as tg

DTYPES = ["?", "i1", "u2", "i4", "u8", "f4", "f8", "c8", "c16"]
VIEWS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[1],
    lambda a: a[-1, 2, 3, ...],
    lambda a: a[::-1, 1:, ::2],
    lambda a: a[..., None, 4:0:-3].T[1:],
    lambda a: a[:, 5:2],
    lambda a: a.reshape(-1)[7:50:3],
    lambda a: a.reshape(10, 6)[2:7, 1:4],
    lambda a: a[1:].reshape((2, 2, 2, 5))[:, 1],
    lambda a: a[::-2, :, 1::2].reshape(2, 2, 1, 2, 2),
    lambda a: a[..., 3].reshape(2, 6),
]


@tg.task
def double(a: tg.InOut):
    a *= 2


@pytest.mark.parametrize("view", VIEWS)
def test_views_read_and_write_as_in_numpy(device, view):
    x = np.arange(60.0).reshape(3, 4, 5)
    a = tg.array(x)
    np.testing.assert_array_equal(view(a).copy().numpy(), view(x), strict=True)
    for value in 7, -np.arange(view(x).size).reshape(view(x).shape) * 1.0:
        view(x)[...] = value
        for given in value, tg.array(value, float):
            view(a)[...] = given
            double(view(a))
            view(x)[...] = 2 * value
            np.testing.assert_array_equal(a.numpy(), x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_fills_and_copies_of_every_dtype(device, dtype):
    value = np.array(3 - 2j if dtype[0] == "c" else 3).astype(dtype)
    a, x = tg.full((5, 7), value), np.full((5, 7), value)
    b, y = tg.zeros((7, 5), dtype), np.zeros((7, 5), dtype)
    a[1:, ::2] = x[1:, ::2] = 0
    b[::2], y[::2] = a.T[::2], x.T[::2]
    b[1] = y[1] = value
    np.testing.assert_array_equal(b.numpy(), y, strict=True)


def test_many_axes(device):
    x = np.arange(2**10, dtype=np.complex64).reshape((2,) * 10) * 1j
    np.testing.assert_array_equal(tg.array(x).T.copy().numpy(), x.T)


def test_large_strided_transfers(compiled_device):
    x = np.random.default_rng(0).random((4300, 4100))  # goes round the staging ring
    a = tg.array(x)
    a[0] = x[0] = 1
    b = a[:, 1:-1].copy()
    a[1:-1, 2:] = b[2:]
    x[1:-1, 2:] = x[2:, 1:-1].copy()
    np.testing.assert_array_equal(a.numpy(), x)


def test_assignment_overlaps_broadcasts_and_converts(device):
    x = np.arange(12.0).reshape(3, 4)
    a = tg.array(x)
    for target in a, x:
        target[:, 1:] = target[:, :-1]
        target[1:] = target[0]
        target[0] = np.array([[9, 8, 7, 6]])
    a[2], x[2] = tg.array([1, 2, 3, 4], np.int8), [1, 2, 3, 4]
    np.testing.assert_array_equal(a.numpy(), x)
    for wrong in np.ones(3), tg.zeros(3), tg.zeros((2, 4)):
        with pytest.raises(ValueError, match="broadcast"):
            a[0] = wrong
    with pytest.raises(ValueError, match="convert"):
        a[0] = np.array(["1", "2", "x", "4"])
    np.testing.assert_array_equal(a.numpy(), x)


def test_reads_are_copies(device):
    x = np.ones(3)
    a = tg.array(x)
    x[0] = a.numpy()[1] = 5
    assert a.numpy().tolist() == [1, 1, 1]
    assert not np.asarray(a).flags.writeable
    assert np.array(a).flags.writeable
    with pytest.raises(ValueError, match="map"):
        np.asarray(a, copy=False)


def test_scalars_and_attributes():
    a = tg.array([[1, 2, 3]], np.dtype(">i2"))
    assert (a.shape, a.ndim, a.size, len(a), a.dtype) == ((1, 3), 2, 3, 1, np.int16)
    assert (int(a[0, 1]), float(a[0, -1:]), complex(a[0, 0]), bool(a[0, 0])) == (2, 3, 1, True)
    assert tg.zeros((0, 3)).numpy().shape == (0, 3)
    for twin in copy.deepcopy(a), pickle.loads(pickle.dumps(a)):
        twin[...] = 0
        assert a.numpy().tolist() == [[1, 2, 3]]


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda a: float(a), TypeError, "not a single value"),
        (lambda a: a[0.5], TypeError, "not float"),
        (lambda a: a[True], TypeError, "not bool"),
        (lambda a: a[2], IndexError, "index 2 is out of bounds for axis 0 with size 2"),
        (lambda a: a[0, 0, 0], IndexError, "too many"),
        (lambda a: a.reshape(4, -1), ValueError, "cannot reshape"),
        (lambda a: a.T.reshape(6, copy=False), ValueError, "copy"),
        (lambda a: tg.zeros(-1), ValueError, "negative"),
        (lambda a: tg.zeros(1, np.longdouble), TypeError, "float128"),
        (lambda a: tg.array(np.ma.ones(2)), TypeError, "mask"),
        (lambda a: tg.array([None]), TypeError, "object"),
        (lambda a: tg.full(2, 300, np.int8), OverflowError, "300"),
    ],
)
def test_refusals(call, error, text):
    with pytest.raises(error, match=text):
        call(tg.zeros((2, 3)))


def test_map(compiled_device):
    a = tg.zeros(6)
    a[...] = 1
    with a[:3].map("rw") as host:
        host += 1
        a[3:] = 5  # no conflict
        with pytest.raises(RuntimeError, match="mapped"):
            double(a)
    with pytest.raises(ValueError, match="read-only"):
        host[0] = 0
    with a.copy().map("r") as host:
        assert host.tolist() == [2, 2, 2, 5, 5, 5]
        assert not host.flags.writeable
    a[...] = 9
    with tg.trace() as t, a.map("w") as host:
        host[...] = 4
    assert t.bytes_to_host == 0
    assert a.copy().numpy().tolist() == [4] * 6


@pytest.mark.parametrize("view", [np.s_[...], np.s_[::-1, 1::2], np.s_[2, 1, ...], np.s_[:0]])
@pytest.mark.parametrize(("order", "dtype"), [("C", "f8"), ("F", "f8"), ("C", ">f8")])
def test_borrow(device, view, order, dtype):
    x = np.arange(30).reshape(5, 6).astype(dtype, order)
    expected = x.copy()
    expected[view] *= 2
    with tg.borrow(x[view]) as a:
        a[...] = a.copy()
        double(a)
    np.testing.assert_array_equal(x, expected)
    if a.size:
        with pytest.raises(RuntimeError, match="has ended"):
            a.numpy()


def test_borrow_shares_memory_and_frees_the_device(fresh_devices):
    x = np.ones((8, 8))
    with tg.on("sim", memory=128), tg.borrow(x) as a:
        for row in tg.Tiled(a, 4):
            for tile in row:
                double(tile)
        with a.map("r") as host:
            assert np.shares_memory(host, x)
    assert (x == 2).all()
    assert tg.devices("sim")[0].used_memory == 0


def test_borrow_of_a_read_only_array():
    with tg.on("sim"), tg.borrow(np.broadcast_to(np.arange(3.0), (2, 3))) as a:
        assert a.copy().numpy().tolist() == [[0, 1, 2]] * 2
        with pytest.raises(ValueError, match="read-only"):
            double(a)


def test_dlpack_on_the_host_both_ways():
    x = np.arange(6.0)
    a, b = tg.from_dlpack(x[::2]), tg.array(x)
    y = np.from_dlpack(b)
    with tg.on("sim"):
        for ours, theirs in (a, x[::2]), (b, y):
            for value in 1, 5:
                theirs[...] = value  # behind the runtime's back
                double(ours)
                assert (theirs == 2 * value).all()
    assert x[1::2].tolist() == [1, 3, 5]


def test_sharing_ends_with_the_consumer():
    a = tg.zeros(4)
    y = np.from_dlpack(a)
    y[...] = 3
    del y
    gc.collect()
    with tg.on("sim"), tg.trace() as t:
        double(a)
        double(a)
    assert (t.bytes_to_device, t.bytes_to_host) == (32, 0)
    assert a.numpy().tolist() == [12] * 4


def test_an_export_outlives_its_array():
    y = np.from_dlpack(tg.full(1 << 16, 2.0)[::2])
    gc.collect()
    assert y.sum() == 1 << 16


def test_separate_imports_of_one_memory_do_not_drift_apart():
    @tg.task
    def add(out: tg.InOut, x: tg.In):
        out += x

    x = np.ones(4)
    with tg.on("sim"), pytest.raises(ValueError, match="share memory"):
        add(tg.from_dlpack(x), tg.from_dlpack(x))


@tg.kernel
def set_to_one(a):
    for index in tg.parallel(*a.shape):
        a[index] = 1


@pytest.mark.parametrize("shape", [(2**40, 0), (0, 2**40)])
def test_an_empty_array_may_have_a_vast_axis(device, shape):
    a = tg.array(np.zeros(shape))
    set_to_one(a)
    assert a.copy().numpy().shape == shape


def test_shapes_that_numpy_could_not_hold_are_refused():
    for make in tg.zeros, tg.zeros(1).reshape, lambda shape: tg.zeros(1)[(None,) * 69]:
        with pytest.raises(ValueError, match="can have 64 axes, not 70"):
            make((1,) * 70)
    for shape in (2**70,), (2**40, 2**40, 0):
        with pytest.raises(ValueError, match="too large to address"):
            tg.empty(shape)
