"""Band matrices, in memory that grows with the band.

`solvers` is the front door, and `band` describes a matrix as SciPy stores it. A wide band is cut
into `panels`, on which `steps` are the tasks. A `narrow` one is a single chain of small steps,
which `recurrences` takes on the host. `factors` has what the two ways share.
"""

from triga.linalg.banded.solvers import (
    cho_solve_banded,
    cholesky_banded,
    solve_banded,
    solveh_banded,
)

__all__ = ["cho_solve_banded", "cholesky_banded", "solve_banded", "solveh_banded"]
