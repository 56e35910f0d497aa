"""Complex Langevin dynamics. `kernels` has the scheme, and `run` the loop that drives it."""
