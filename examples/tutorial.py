"""A first course in parallel kernels. Each step checks its answer, and prints its measured rate.

    python examples/tutorial.py                       # on the fastest device
    TRIGA_DEVICES=cpu python examples/tutorial.py

Read it from the top. Steps 2, 3 and 5 teach what pays on a GPU. They run on a CPU too, where the
caches already do much of the work of local memory.
"""

import functools
import time

import numpy as np

import triga as tg
from triga import algorithms

GROUP = 256
random = np.random.default_rng(0)


def measure(label, launch, work, unit):
    """A launch only queues its work, so the clock must wait. The first one also compiles."""
    seconds = []
    for _ in range(4):
        start = time.perf_counter()
        launch()
        tg.wait()
        seconds.append(time.perf_counter() - start)
    print(f"{label:44}{work / min(seconds) / 1e9:12,.2f} {unit}", flush=True)


# 1. A loop whose iterations are independent.
#
# Four operations for every four numbers moved: the memory sets the pace. NumPy would make three
# temporary arrays for this line, and a kernel makes none.


@tg.kernel
def combine(w, a, x, b, y, z):
    for i in tg.parallel(len(w)):
        w[i] = a * x[i] + b * y[i] * z[i]


def elementwise(n):
    x, y, z = random.random((3, n), np.float32)
    w = tg.empty(n, np.float32)
    launch = functools.partial(combine, w, 2.0, tg.array(x), 3.0, tg.array(y), tg.array(z))
    measure("1. w = a*x + b*y*z", launch, 4 * x.nbytes, "GB/s")
    np.testing.assert_allclose(w.numpy(), 2 * x + 3 * y * z, rtol=1e-6)


# 2. A sum, by a tree in local memory.
#
# `kernel[groups, size]` runs the body once for each item. The items of a group share local memory,
# and a barrier makes each see what the others wrote. Halving the live items sums 256 in 8 steps.
# (In a parallel loop, `total += x[i]` does all this for you.)


@tg.kernel
def tree_sums(sums, x):
    t, part = tg.local_id(0), tg.local_array(GROUP, x.dtype)
    own = x.dtype.type(0)
    for i in range(tg.global_id(0), len(x), tg.global_size(0)):
        own += x[i]
    part[t] = own
    step = GROUP // 2
    while step > 0:
        tg.barrier()
        if t < step:
            part[t] += part[t + step]
        step //= 2
    if t == 0:
        sums[tg.group_id(0)] = part[0]


def reduction(n):
    host, groups = random.random(n, np.float32), n // (16 * GROUP) + 1
    x, sums, total = tg.array(host), tg.empty(groups, np.float32), tg.empty(1, np.float32)

    def launch():
        tree_sums[groups, GROUP](sums, x)
        tree_sums[1, GROUP](total, sums)  # groups cannot wait for each other, but launches can

    measure("2. sum, by a tree in local memory", launch, host.nbytes, "GB/s")
    np.testing.assert_allclose(float(total), host.sum(), rtol=1e-5)


# 3. A histogram.
#
# Items that meet at a counter must update it atomically, and they queue up to do so. With a
# histogram for each group in local memory, the queues are short and the counters are close.


@tg.kernel
def count_globally(counts, data):
    for i in tg.parallel(len(data)):
        tg.atomic.add(counts, data[i], 1)


@tg.kernel
def count_locally(counts, data):
    t, own = tg.local_id(0), tg.local_array(GROUP, np.int32)
    own[t] = 0
    tg.barrier()
    for i in range(tg.global_id(0), len(data), tg.global_size(0)):
        tg.atomic.add(own, data[i], 1)
    tg.barrier()
    tg.atomic.add(counts, t, own[t])


def histogram(n):
    host = random.integers(0, 256, n, np.uint8)
    data, counts = tg.array(host), tg.empty(256, np.int32)

    def launch(kernel):
        counts[...] = 0
        kernel(counts, data)

    for kind, kernel in (
        ("global", count_globally),
        ("local", count_locally[n // (64 * GROUP) + 1, GROUP]),
    ):
        measure(f"3. histogram, {kind} atomics", functools.partial(launch, kernel), n, "GB/s")
        np.testing.assert_array_equal(counts.numpy(), np.bincount(host, minlength=256))


# 4. Keep the data where it is used.
#
# A NumPy argument is sent to a GPU at every call, over a bus that is many times slower than the
# GPU's memory. A `tg.Array` is sent once, and nothing comes back until it is asked for.


@tg.kernel
def multiply_vector(y, a, x):
    row, total = tg.group_id(0), x.dtype.type(0)
    for j in range(tg.local_id(0), len(x), tg.local_size(0)):
        total += a[row, j] * x[j]
    total = tg.group.sum(total)
    if tg.local_id(0) == 0:
        y[row] = total


def power_iteration(n, steps=10):
    matrix = random.random((n, n), np.float32) * np.float32(2 / n)
    expected = functools.reduce(lambda x, _: matrix @ x, range(steps), np.ones(n, np.float32))

    def launch(a, x, y):
        x[...] = 1
        for _ in range(steps // 2):
            multiply_vector[n, 128](y, a, x)
            multiply_vector[n, 128](x, a, y)

    for kind, make in (("NumPy arrays", np.array), ("tg.Arrays", tg.array)):
        a, x, y = make(matrix), make(expected), make(expected)
        label = f"4. matrix times vector, on {kind}"
        measure(label, functools.partial(launch, a, x, y), steps * matrix.nbytes, "GB/s")
        np.testing.assert_allclose(np.asarray(x), expected, rtol=1e-4)


# 5. Matrix multiplication, in five steps. For brevity the size is a multiple of 64.
#
# Naive: one item for each element. Neighbouring items, which differ in dimension 0, take different
# rows, so every one of them reads a different cache line.

SIDE = 16


def dot(a, b, i, j):
    total = a.dtype.type(0)
    for k in range(len(b)):
        total += a[i, k] * b[k, j]
    return total


@tg.kernel
def naive(c, a, b):
    i, j = tg.global_id(0), tg.global_id(1)
    c[i, j] = dot(a, b, i, j)


# Coalesced: neighbouring items take neighbouring columns, and one access serves them all.


@tg.kernel
def coalesced(c, a, b):
    j, i = tg.global_id(0), tg.global_id(1)
    c[i, j] = dot(a, b, i, j)


# Tiled: the group copies a tile of each factor to local memory, and uses each element 16 times.


@tg.kernel
def tiled(c, a, b):
    x, y, j, i = tg.local_id(0), tg.local_id(1), tg.global_id(0), tg.global_id(1)
    a_tile, b_tile = tg.local_array((SIDE, SIDE), a.dtype), tg.local_array((SIDE, SIDE), b.dtype)
    total = a.dtype.type(0)
    for tile in range(len(b) // SIDE):
        a_tile[y, x], b_tile[y, x] = a[i, tile * SIDE + x], b[tile * SIDE + y, j]
        tg.barrier()
        total += dot(a_tile, b_tile, y, x)
        tg.barrier()
    c[i, j] = total


# Unrolled: local memory now sets the pace, so each item takes four rows, and uses each element of
# `b_tile` four times. Short loops of a known length are unrolled, and `totals` lives in registers.


@tg.kernel
def unrolled(c, a, b):
    x, y, j, i = tg.local_id(0), tg.local_id(1), tg.global_id(0), 4 * tg.global_id(1)
    a_tile = tg.local_array((4 * SIDE, SIDE), a.dtype)
    b_tile = tg.local_array((SIDE, SIDE), b.dtype)
    totals = np.zeros(4, a.dtype)
    for tile in range(len(b) // SIDE):
        for row in range(4):
            a_tile[4 * y + row, x] = a[i + row, tile * SIDE + x]
        b_tile[y, x] = b[tile * SIDE + y, j]
        tg.barrier()
        for k in range(SIDE):
            for row in range(4):
                totals[row] += a_tile[4 * y + row, k] * b_tile[k, x]
        tg.barrier()
    c[i : i + 4, j] = totals


# Vector types are NumPy's small arrays. Each item takes a 4 x 4 patch, and a GPU moves a slice of
# four floats in one instruction: two such loads now feed sixteen multiply-adds.


@tg.kernel
def with_vectors(c, a, b):
    x, y, j, i = tg.local_id(0), tg.local_id(1), 4 * tg.global_id(0), 4 * tg.global_id(1)
    a_tile = tg.local_array((SIDE, 4 * SIDE + 4), a.dtype)  # transposed, and padded across banks
    b_tile = tg.local_array((SIDE, 4 * SIDE), b.dtype)
    rows, columns = slice(4 * y, 4 * y + 4), slice(4 * x, 4 * x + 4)
    patch = np.zeros((4, 4), a.dtype)
    for tile in range(len(b) // SIDE):
        a_tile[x, rows] = a[i : i + 4, tile * SIDE + x]
        b_tile[y, columns] = b[tile * SIDE + y, j : j + 4]
        tg.barrier()
        for k in range(SIDE):
            patch += np.outer(a_tile[k, rows], b_tile[k, columns])
        tg.barrier()
    c[i : i + 4, j : j + 4] = patch


def matrix_products(n):
    host = random.random((2, n, n), np.float32)
    a, b, expected = tg.array(host[0]), tg.array(host[1]), host[0] @ host[1]
    for label, kernel, across, down in (
        ("naive", naive, 1, 1),
        ("coalesced", coalesced, 1, 1),
        ("tiled in local memory", tiled, 1, 1),
        ("unrolled", unrolled, 1, 4),
        ("vector types", with_vectors, 4, 4),
    ):
        c, groups = tg.zeros((n, n), np.float32), (n // (across * SIDE), n // (down * SIDE))
        launch = functools.partial(kernel[groups, (SIDE, SIDE)], c, a, b)
        measure(f"5. matmul, {label}", launch, 2 * n**3, "GFlop/s")
        np.testing.assert_allclose(c.numpy(), expected, rtol=1e-4)
    # The library goes on in the same way: larger patches, and fetching a tile ahead.
    measure("5. matmul, triga.algorithms", lambda: algorithms.matmul(a, b), 2 * n**3, "GFlop/s")


def main(length=None, side=None):
    """By default the arrays are large enough to keep the device busy."""
    device = tg.devices(current=True)[0]
    length = length or (2**25 if device.is_gpu else 2**22)
    side = side or (2048 if device.is_gpu else 512)
    print(f"On {device.name} ({device.spec}):")
    elementwise(length)
    reduction(length)
    histogram(length)
    power_iteration(2 * side)
    matrix_products(side)


if __name__ == "__main__":
    main()
