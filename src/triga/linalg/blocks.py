"""The algorithms by blocks.

Each is the textbook's sequential loop, over tiles in place of numbers, and names no device. Every
call submits a task. The runtime finds which may run together, where, and what must be copied.

The three Cholesky variants make the same calls, and every tile gets its updates in the same order,
so they give the same bits. They differ in which tiles are in use together, and that decides how
much is copied when the matrix does not fit on the devices. Each yields the parts of the factor as
it finishes with them, so that they can start for home while the rest is computed.
"""

from collections.abc import Iterator

import triga as tg
from triga.linalg import tasks


def right_looking(A: tg.Tiled, info: tg.Tiled) -> Iterator[tg.Tiled]:
    """Cholesky that finishes a column, and at once updates everything to the right of it."""
    n = len(A)
    for k in range(n):
        tasks.potrf(A[k, k], info[k])
        for i in range(k + 1, n):
            tasks.trsm(A[i, k], A[k, k])
        yield A[k:, k]
        for j in range(k + 1, n):
            tasks.herk(A[j, j], A[j, k])
            for i in range(j + 1, n):
                tasks.gemm(A[i, j], A[i, k], A[j, k])


def left_looking(A: tg.Tiled, info: tg.Tiled, room: int) -> Iterator[tg.Tiled]:
    """Cholesky that leaves a panel of columns alone until its turn comes.

    The panel then stays in the cache while the finished columns stream past it. Each is read once
    for every panel, so a panel takes as many columns as fit in `room` tiles.
    """
    n, stop = len(A), 0
    while (start := stop) < n:
        stop = min(start + max(room // (n - start), 1), n)
        for k in range(stop):
            if k >= start:
                tasks.potrf(A[k, k], info[k])
                for i in range(k + 1, n):
                    tasks.trsm(A[i, k], A[k, k])
                yield A[k:, k]
            for j in range(max(k + 1, start), stop):
                tasks.herk(A[j, j], A[j, k])
                for i in range(j + 1, n):
                    tasks.gemm(A[i, j], A[i, k], A[j, k])


def bordered(A: tg.Tiled, info: tg.Tiled) -> Iterator[tg.Tiled]:
    """Cholesky that grows the factor by one row at a time."""
    for i in range(len(A)):
        for j in range(i):
            for k in range(j):
                tasks.gemm(A[i, j], A[i, k], A[j, k])
            tasks.trsm(A[i, j], A[j, j])
            tasks.herk(A[i, i], A[i, j])
        tasks.potrf(A[i, i], info[i])
        yield A[i, : i + 1]


def by_whole_columns(A: tg.Tiled, info: tg.Tiled) -> Iterator[tg.Tiled]:
    """Right-looking Cholesky with a task for each column, for one GPU that holds the matrix.

    A GPU solves a tall triangular system in little more time than a square one, and with so few
    tasks it never waits for the host.
    """
    columns = [A[k:, k].array for k in range(len(A))]
    for k, panel in enumerate(columns):
        tasks.factor_column(panel, info[k])
        yield A[k:, k]
        for j in range(k + 1, len(A)):
            (tasks.update_next_column if j == k + 1 else tasks.update_column)(columns[j], panel)


def lu(columns: tg.Tiled, swaps: tg.Tiled) -> None:
    """LU with partial pivoting. A pivot may come from any row, so its tiles are whole columns."""
    top = 0
    for k, panel in enumerate(columns):
        tasks.getrf(panel[top:], swaps[k])
        for column in columns[k + 1 :]:
            tasks.eliminate(column[top:], panel[top:], swaps[k])
        for column in columns[:k]:
            tasks.swap_rows(column[top:], swaps[k])
        top += panel.shape[1]


def substitute(
    X: tg.Tiled, T: tg.Tiled, *, lower: bool, unit: bool = False, conjugate: bool = False
) -> None:
    """X ← T⁻¹ X, for a triangular T."""
    order = range(len(T)) if lower else range(len(T))[::-1]
    for step, k in enumerate(order):
        for j in range(X.shape[1]):
            tasks.divide(X[k, j], T[k, k], lower, unit, conjugate)
        for i in order[step + 1 :]:
            for j in range(X.shape[1]):
                tasks.multiply_add(X[i, j], T[i, k], X[k, j], -1.0, conjugate)


def multiply_add(C: tg.Tiled, A: tg.Tiled, B: tg.Tiled) -> None:
    """C ← C + A B."""
    for i in range(C.shape[0]):
        for j in range(C.shape[1]):
            for k in range(A.shape[1]):
                tasks.multiply_add(C[i, j], A[i, k], B[k, j], 1.0, False)
