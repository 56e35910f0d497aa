"""The loop nests that `nests.py` times, each as one would first write it. None is tuned."""

import numpy as np

import triga as tg


@tg.kernel
def row_sums(y, a):
    for i, j in tg.parallel(*a.shape):
        y[i] += a[i, j]


@tg.kernel
def column_sums(y, a):
    for i, j in tg.parallel(*a.shape):
        y[j] += a[i, j]


@tg.kernel
def matvec(y, a, x):
    for i in tg.parallel(a.shape[0]):
        total = 0.0
        for j in range(a.shape[1]):
            total += a[i, j] * x[j]
        y[i] = total


@tg.kernel
def transpose(b, a):
    for i, j in tg.parallel(*b.shape):
        b[i, j] = a[j, i]


@tg.kernel
def softmax(out, a):
    for i in tg.parallel(a.shape[0]):
        top, total = a[i, 0], np.float32(0)
        for j in range(a.shape[1]):
            top = max(top, a[i, j])
        for j in range(a.shape[1]):
            total += np.exp(a[i, j] - top)
        for j in range(a.shape[1]):
            out[i, j] = np.exp(a[i, j] - top) / total


@tg.kernel
def stencil_outer(out, u):
    nx, ny, nz = u.shape
    for i in tg.parallel(range(1, nx - 1)):
        for j in range(1, ny - 1):
            for k in range(1, nz - 1):
                around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                out[i, j, k] = around + u[i, j, k - 1] + u[i, j, k + 1]


@tg.kernel
def stencil(out, u):
    nx, ny, nz = u.shape
    for i, j, k in tg.parallel(range(1, nx - 1), range(1, ny - 1), range(1, nz - 1)):
        around = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
        out[i, j, k] = around + u[i, j, k - 1] + u[i, j, k + 1]


@tg.kernel
def product(c, a, b):
    for i, j in tg.parallel(*c.shape):
        total = 0.0
        for k in range(a.shape[1]):
            total += a[i, k] * b[k, j]
        c[i, j] = total


@tg.kernel
def deposit(grid, x, weight):
    """Cloud in cell: each particle shares its weight among the four nearest points."""
    for p in tg.parallel(len(weight)):
        i, j = int(x[p, 0]), int(x[p, 1])
        fx, fy = x[p, 0] - i, x[p, 1] - j
        grid[i, j] += weight[p] * (1 - fx) * (1 - fy)
        grid[i + 1, j] += weight[p] * fx * (1 - fy)
        grid[i, j + 1] += weight[p] * (1 - fx) * fy
        grid[i + 1, j + 1] += weight[p] * fx * fy


@tg.kernel
def vorticity(out, u, v):
    """The loops are in Fortran's order, as a port leaves them, and the arrays are in C's."""
    nx, ny = u.shape
    for j in range(1, ny - 1):
        for i in range(1, nx - 1):
            out[i, j] = 0.5 * (v[i + 1, j] - v[i - 1, j]) - 0.5 * (u[i, j + 1] - u[i, j - 1])


@tg.kernel
def column_norms(norms, a):
    for j in range(a.shape[1]):
        total = 0.0
        for i in range(a.shape[0]):
            total += a[i, j] ** 2
        norms[j] = np.sqrt(total)


@tg.kernel
def projections(out, basis, x):
    for mode in range(basis.shape[0]):
        out[mode] = 0.0
        for i in range(len(x)):
            out[mode] += basis[mode, i] * x[i]


@tg.kernel
def lower_matvec(y, a, x):
    for i in tg.parallel(len(y)):
        total = 0.0
        for j in range(i + 1):
            total += a[i, j] * x[j]
        y[i] = total


@tg.kernel
def min_plus(c, a, b):
    """One step of all shortest paths."""
    for i, j in tg.parallel(*c.shape):
        shortest = a[i, 0] + b[0, j]
        for k in range(1, a.shape[1]):
            shortest = min(shortest, a[i, k] + b[k, j])
        c[i, j] = shortest


@tg.kernel
def batched_product(c, a, b):
    for item in tg.parallel(len(c)):
        for i in range(c.shape[1]):
            for j in range(c.shape[2]):
                for k in range(a.shape[2]):
                    c[item, i, j] += a[item, i, k] * b[item, k, j]


@tg.kernel
def distances(out, x, y):
    for i in tg.parallel(len(x)):
        for j in range(len(y)):
            total = 0.0
            for k in range(x.shape[1]):
                total += (x[i, k] - y[j, k]) ** 2
            out[i, j] = np.sqrt(total)


@tg.kernel
def position_of_maximum(out, x):
    best, where = x[0], 0
    for i in range(len(x)):
        if x[i] > best:
            best, where = x[i], i
    out[0] = where


@tg.kernel
def prefix_sum(out, x):
    total = 0.0
    for i in tg.parallel(len(x)):  # with `range`, a running sum of floats keeps its order
        total += x[i]
        out[i] = total


@tg.kernel
def histogram(counts, labels):
    for i in tg.parallel(len(labels)):
        counts[labels[i]] += 1


@tg.kernel
def convolution(out, image, weights):
    for i, j in tg.parallel(*out.shape):
        total = np.float32(0)
        for p in range(weights.shape[0]):
            for q in range(weights.shape[1]):
                total += weights[p, q] * image[i + p, j + q]
        out[i, j] = total


@tg.kernel
def permutation(out, a):
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            for k in range(a.shape[2]):
                out[k, i, j] = a[i, j, k]
