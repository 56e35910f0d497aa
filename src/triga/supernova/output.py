"""A result as an HDF5 file. Each is also a checkpoint, so it is checked whenever it is read."""

import json
import os
import zlib
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from triga.files import replacing
from triga.supernova.nuclear import builtin
from triga.supernova.result import Profile, Result

FORMAT, FORMAT_VERSION = b"triga supernova", 1
HDF5_VERSIONS = ("v110", "v110")  # from this one on, HDF5 has checksums on its own records
SUMMARY = "problem", "outcome", "bounce_time", "species", "seconds"
PROFILES = "at_bounce", "at_end"


def save(path: str | os.PathLike[str], result: Result) -> None:
    """Writes a result to an HDF5 file, whole or not at all."""
    import h5py

    with replacing(path) as file, h5py.File(file, "w", libver=HDF5_VERSIONS) as hdf:
        hdf.attrs.update(format=np.bytes_(FORMAT), format_version=FORMAT_VERSION)
        for name in SUMMARY:
            value = getattr(result, name)
            if value is not None:
                text = value if isinstance(value, str) else json.dumps(value)
                hdf.attrs[name] = value if isinstance(value, float) else np.bytes_(text.encode())
        write_arrays(hdf, result)
        for name in PROFILES:
            if profile := getattr(result, name):
                write_arrays(hdf.create_group(name), profile)
        hdf.create_group("state").update(result.state)
        hdf.attrs["crc32"] = checksum(hdf)


def save_table(path: str | os.PathLike[str]) -> None:
    """Writes the built-in equation of state, in the HDF5 layout of stellarcollapse.org."""
    with replacing(path) as file:
        file.write(builtin.table_file())


def write_arrays(group: Any, record: Result | Profile) -> None:
    for each in fields(record):
        if each.metadata:
            group[each.name] = getattr(record, each.name)
            group[each.name].attrs.update(each.metadata)


def read_arrays(group: Any, kind: type) -> dict[str, Any]:
    return {each.name: group[each.name][()] for each in fields(kind) if each.metadata}


def checksum(hdf: Any) -> int:
    """Of the datasets that a result is read from. HDF5 itself guards their names and shapes."""
    arrays = [*read_arrays(hdf, Result).values(), *(each[()] for each in hdf["state"].values())]
    for name in PROFILES:
        arrays += read_arrays(hdf[name], Profile).values() if name in hdf else []
    return zlib.crc32(b"".join(each.tobytes() for each in arrays))


def load(path: str | os.PathLike[str]) -> Result:
    """Reads a result back. A file that is damaged, or of another kind, is a `ValueError`."""
    import h5py

    with Path(path).open("rb") as file:
        try:
            with h5py.File(file, "r") as hdf:
                return result_in(hdf, path)
        except (OSError, KeyError, RuntimeError, TypeError) as error:
            raise ValueError(f"{path} is damaged, or is not an HDF5 file: {error}") from None


def result_in(hdf: Any, path: str | os.PathLike[str]) -> Result:
    header = hdf.attrs
    if not np.array_equal(header.get("format"), FORMAT):
        raise ValueError(f"{path} is not the result of a supernova")
    if header["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {header['format_version']}, and this Triga reads up to "
            f"{FORMAT_VERSION}: use a later release"
        )
    if header["crc32"] != checksum(hdf):
        raise ValueError(f"{path} is damaged: its checksum is wrong")
    return Result(
        problem=json.loads(header["problem"]),
        outcome=header["outcome"].decode(),
        bounce_time=float(header["bounce_time"]) if "bounce_time" in header else None,
        species=tuple(json.loads(header["species"])),
        seconds=json.loads(header["seconds"]),
        state={name: np.asarray(each[()]) for name, each in hdf["state"].items()},
        at_bounce=Profile(**read_arrays(hdf["at_bounce"], Profile)) if "at_bounce" in hdf else None,
        at_end=Profile(**read_arrays(hdf["at_end"], Profile)),
        **read_arrays(hdf, Result),
    )
