"""The CRC-32 of a file's contents, from pieces that different ranks hold.

A CRC is a remainder of polynomials over GF(2), and is linear: that of the whole is the XOR of the
pieces' own, each multiplied by x⁸ for every byte that follows the piece. So no rank needs another's
data, and the result is zlib's, however the contents were cut.
"""

import zlib
from typing import Any

import numpy as np

# In zlib's order of bits, where the highest is the constant term.
POLYNOMIAL, X_TO_THE_EIGHTH = 0xEDB88320, 0x00800000


class Crc:
    """Of `size` bytes, going on from the CRC `start`."""

    def __init__(self, size: int, start: int, comm: Any) -> None:
        self._size, self._comm = size, comm
        self._terms = [(start if comm.rank == 0 else 0, size)]  # each with the bytes after it

    def add(self, offset: int, piece: memoryview) -> None:
        self._terms.append((zlib.crc32(piece), self._size - offset - piece.nbytes))

    def total(self) -> int:
        """Once every byte has been added by one rank. All ranks call this."""
        crcs, distances = np.array(self._terms, np.int64).T
        power = X_TO_THE_EIGHTH
        for bit in range(self._size.bit_length()):
            crcs = np.where(distances >> bit & 1, product(crcs, power), crcs)
            power = product(power, power)
        return int(np.bitwise_xor.reduce(self._comm.allgather(np.bitwise_xor.reduce(crcs))))


def product(polynomials: Any, factor: int) -> Any:
    """Modulo the CRC's polynomial, of an integer or of an array of them."""
    result = 0
    for bit in reversed(range(32)):
        result ^= (polynomials >> bit & 1) * factor
        factor = factor >> 1 ^ (factor & 1) * POLYNOMIAL
    return result
