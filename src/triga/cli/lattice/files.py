"""`triga lattice info` and `convert`."""

import math
from pathlib import Path
from typing import Annotated

import typer

from triga.cli import common
from triga.cli.energy import Meter
from triga.cli.lattice.flags import Dims, File, Verify, option, read_dims
from triga.lattice import formats, gauge
from triga.lattice.formats.binary import spell_checksum
from triga.lattice.geometry import spell


def info(
    file: File,
    dims: Dims = None,
    verify: Verify = True,
    overwrite: common.Overwrite = False,
    devices: common.Devices = None,
    shares: common.Shares = None,
    memory: common.Memory = None,
    trace: common.Trace = None,
    as_json: common.Json = False,
    quiet: common.Quiet = False,
) -> None:
    """Check a gauge file, and measure its plaquette, link trace and Polyakov loop."""
    computing = common.computing(devices, shares, memory, trace, overwrite=overwrite, spreads=True)
    with computing, Meter() as meter:
        with common.checking_input():
            field, header, summary = gauge.read(file, read_dims(dims), verify)
        loop = field.polyakov_loop()
    checksum = spell_checksum(header.checksum) if header.checksum else None
    facts = {
        "file": str(file),
        "format": header.format,
        "dims": header.dims,
        "precision": 8 * header.real.itemsize,
        "rows": header.rows,
        "checksum": checksum,
        "verified": verify,
        "plaquette": summary.plaquette,
        **summary._asdict(),
        "polyakov_loop": loop,
        "energy": meter.summary(math.prod(field.dims), "sites"),
    }
    lines = {
        "Format": f"{header.format}, {header.rows} rows of {facts['precision']}-bit numbers",
        "Lattice": spell(header.dims),
        "Checksum": f"{checksum} ({'correct' if verify else 'unchecked'})" if checksum else "none",
        "Plaquette": f"{summary.plaquette:.12f} (space {summary.spatial_plaquette:.12f}, "
        f"time {summary.temporal_plaquette:.12f})",
        "Link trace": f"{summary.link_trace:.12f}",
        "Polyakov loop": f"{loop.real:.12f} {loop.imag:+.12f}i",
        "From SU(3)": f"{summary.distance_from_su3:.1e}",
    }
    common.report(facts, lines, as_json=as_json, quiet=quiet)


def convert(
    file: File,
    output: Annotated[Path, typer.Argument(metavar="OUTPUT", help="The file to write.")],
    format: Annotated[
        str | None, option("--format", "NAME", "nersc, or ildg: the default for .ildg and .lime.")
    ] = None,
    precision: Annotated[int, option("--precision", "BITS", "64, the default, or 32.")] = 64,
    rows: Annotated[int, option("--rows", "N", "3, the default, or for NERSC 2.")] = 3,
    dims: Dims = None,
    verify: Verify = True,
    overwrite: common.Overwrite = False,
    devices: common.Devices = None,
    shares: common.Shares = None,
    memory: common.Memory = None,
    trace: common.Trace = None,
    as_json: common.Json = False,
    quiet: common.Quiet = False,
) -> None:
    """Write a gauge file again, as NERSC or ILDG."""
    computing = common.computing(devices, shares, memory, trace, overwrite=overwrite, spreads=True)
    with computing, Meter() as meter:
        with common.checking_input():
            format = formats.format_for(output, format, precision, rows)
            common.check_apart({"--trace": trace, "OUTPUT": output})
            common.check_destination(output, overwrite=overwrite)
            field, _, summary = gauge.read(file, read_dims(dims), verify)
        field.save(output, format, precision=precision, rows=rows)
    facts = {
        "file": str(output),
        "format": format,
        "dims": field.dims,
        "plaquette": summary.plaquette,
        "energy": meter.summary(math.prod(field.dims), "sites"),
    }
    lines = {"Wrote": f"{output} ({format})", "Plaquette": f"{summary.plaquette:.12f}"}
    common.report(facts, lines, as_json=as_json, quiet=quiet)
