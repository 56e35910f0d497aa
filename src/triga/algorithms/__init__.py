"""Parallel building blocks, written as Triga kernels. They run on the current device.

Each takes NumPy arrays or `tg.Array`s, returns the same kind, and leaves its arguments unchanged.
"""

from triga.algorithms.counting import histogram
from triga.algorithms.prefixes import scan
from triga.algorithms.primes import count_primes, largest_prime
from triga.algorithms.products import matmul
from triga.algorithms.reduction import reduce
from triga.algorithms.sorting import argsort, sort

__all__ = [
    "argsort",
    "count_primes",
    "histogram",
    "largest_prime",
    "matmul",
    "reduce",
    "scan",
    "sort",
]
