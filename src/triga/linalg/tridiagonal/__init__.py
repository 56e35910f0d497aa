"""Block-tridiagonal systems.

To read it from the arithmetic up: `kernels` has the product and `inversion` the batched inverse.
`system` spreads the zones over ranks, `jacobi` and `elimination` are the two ways to solve, and
`matrix` is the front door.
"""

from triga.linalg.tridiagonal.matrix import BlockTridiagonal

__all__ = ["BlockTridiagonal"]
