"""What every rank checks, in one job."""

import numpy as np
import pytest

from tests.tridiagonal.support import as_sparse, error, scipy_solution, system
from triga import mpi
from triga.linalg import BlockTridiagonal, bicgstab

comm = mpi.world()
for zones in (comm.size, 7):
    *blocks, b = system(zones, 37)
    matrix = BlockTridiagonal(*blocks, comm=comm)
    assert len(matrix._system.rows.diag) <= -(-zones // comm.size)
    assert error((matrix @ b).ravel(), as_sparse(*blocks) @ b.ravel()) < 1e-14
    assert error(matrix.invert_blocks(), np.linalg.inv(blocks[1])) < 1e-13
    for method, most in (("bicgstab", 3), ("direct", 1)):
        assert error(matrix.solve(b, 1e-12, method=method), scipy_solution(*blocks, b)) < 1e-11
        assert matrix.iterations <= most

lower, diag, upper, b = system(7, 37)
diag[6, 0], lower[5, 0] = 0, 0
for method in ("bicgstab", "direct"):
    with pytest.raises(np.linalg.LinAlgError, match="zone 6 is singular"):
        BlockTridiagonal(lower, diag, upper, comm=comm).solve(b, method=method)

# BiCGStab breaks down at once on a cyclic shift, and the ranks restart together.
grid = mpi.Grid((8,), 1, True, comm)


def shift(out, x):
    grid.exchange(x)
    out[1:-1] = x[:-2]


x = bicgstab(shift, grid.scatter(np.eye(8)[0]), grid=grid)
assert np.allclose(np.asarray(x)[1:-1], np.eye(8)[7][grid.slices])

*blocks, b = system(1, 37)
if comm.size > 1:
    with pytest.raises(ValueError, match=f"{comm.size} ranks cannot share 1 zone"):
        BlockTridiagonal(*blocks, comm=comm)

# With no communicator, each rank solves a system of its own.
x = BlockTridiagonal(*blocks).solve(b + comm.rank)
assert error(x, scipy_solution(*blocks, b + comm.rank)) < 1e-9
print("agreed")
