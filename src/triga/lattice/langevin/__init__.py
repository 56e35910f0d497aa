"""Complex Langevin dynamics. `kernels` has the scheme, and `run` the loop that drives it."""

from triga.lattice.langevin.run import Langevin

__all__ = ["Langevin"]
