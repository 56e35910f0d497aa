"""MILC's own format: 96 bytes of header, and then the sites in float32, in either byte order."""

import struct
from typing import BinaryIO

import numpy as np

from triga.lattice.formats.binary import Header
from triga.lattice.geometry import check_dims

BYTE_ORDERS = {struct.pack(f"{order}i", 20103): order for order in "<>"}  # by the magic number
FIELDS = "4x4i64xi2I"  # the extents, the order of the sites, and the checksum
HEADER_BYTES = 96


def read_header(file: BinaryIO, size: int) -> Header:
    start = file.read(HEADER_BYTES)
    if len(start) < HEADER_BYTES:
        raise ValueError("it is cut short within its MILC header")
    order = BYTE_ORDERS[start[:4]]
    *dims, site_order, first, second = struct.unpack(order + FIELDS, start)
    if site_order != 0:
        raise ValueError(
            "it is a MILC checkpoint, whose sites are not in the natural order: have MILC write "
            "it again with `save_serial`"
        )
    real = np.dtype(f"{order}f4")
    header = Header("milc", check_dims(dims), real, 3, HEADER_BYTES, (first, second))
    header.check_size(size - HEADER_BYTES)
    return header
