"""Dense linear algebra by tiles, on any number of devices and for matrices larger than them.

To read it from the mathematics down: `blocks` has the algorithms, `tasks` what they do to tiles,
and `portable`, `on_host` and `on_cuda` how each device does it. `dense` is the front door.
`condition` says when a solution cannot be trusted, and `few_sides` makes that cheap on a GPU.
`banded` has the same for band matrices.

`iterative` solves with any operator instead, by the methods in `krylov` and kernels in `vectors`.
`tridiagonal` builds on it.
"""

from triga.linalg import implicit as _implicit  # noqa: F401  # lets kernels call the solvers
from triga.linalg.banded import cho_solve_banded, cholesky_banded, solve_banded, solveh_banded
from triga.linalg.dense import cholesky, gemm, lu_factor, solve, solve_triangular
from triga.linalg.iterative import ConvergenceError, bicgstab, cg
from triga.linalg.tridiagonal import BlockTridiagonal

__all__ = [
    "BlockTridiagonal",
    "ConvergenceError",
    "bicgstab",
    "cg",
    "cho_solve_banded",
    "cholesky",
    "cholesky_banded",
    "gemm",
    "lu_factor",
    "solve",
    "solve_banded",
    "solve_triangular",
    "solveh_banded",
]
