"""A sparse matrix in SciPy's CSR form times a vector, as the operator of conjugate gradients."""

import numpy as np
from scipy import sparse

import triga as tg
from triga import linalg


@tg.kernel
def multiply(y, starts, columns, values, x):
    for row in tg.parallel(len(y)):
        total = 0.0
        for k in range(starts[row], starts[row + 1]):
            total += values[k] * x[columns[k]]
        y[row] = total


def solve(matrix, b):
    parts = [tg.array(a) for a in (matrix.indptr, matrix.indices, matrix.data)]
    return linalg.cg(lambda y, x: multiply(y, *parts, x), b)


def poisson(side):
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sparse.kronsum(line, line, format="csr")


if __name__ == "__main__":
    matrix = poisson(500)
    x = solve(matrix, np.ones(500**2))
    print(f"the residual is at most {abs(matrix @ x - 1).max():.1e}")
