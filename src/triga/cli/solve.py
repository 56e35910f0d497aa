"""`triga solve`: solves a dense system from files, and says how well."""

import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray
from rich.filesize import decimal

import triga as tg
from triga.cli import common
from triga.cli.energy import Meter
from triga.files import replacing
from triga.linalg.factors import LU, Cholesky
from triga.linalg.files import read_matrix
from triga.linalg.operands import as_array, common_type
from triga.linalg.solving import Factors

LAPACK_THRESHOLD = 30
ROWS_AT_ONCE = 256  # a look at the whole matrix goes by bands, so as not to need a second copy


class Kind(StrEnum):
    auto = "auto"
    gen = "gen"
    pos = "pos"


def solve(
    matrix: Annotated[
        Path, typer.Argument(metavar="MATRIX", help="Matrix Market or .npy; or .gz or .bz2 of one.")
    ],
    rhs: Annotated[
        Path | None,
        typer.Argument(metavar="RHS", help="By default, that whose solution is all ones."),
    ] = None,
    assume: Annotated[
        Kind, typer.Option("--assume", help="gen: LU. pos: Cholesky. auto: Cholesky if it works.")
    ] = Kind.auto,
    tile: Annotated[
        int | None, typer.Option("--tile", metavar="N", min=1, help="The size of tiles.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", metavar="FILE", help="Keep x: .npy or .mtx.")
    ] = None,
    overwrite: common.Overwrite = False,
    devices: common.Devices = None,
    shares: common.Shares = None,
    memory: common.Memory = None,
    trace: common.Trace = None,
    as_json: common.Json = False,
    quiet: common.Quiet = False,
) -> None:
    """Solve A x = b by tiles, with Cholesky or LU."""
    with (
        common.computing(devices, shares, memory, trace, overwrite=overwrite),
        common.progress_bar(quiet=quiet) as show,
    ):
        with common.checking_input():
            show(0.0, "reading")
            if output and output.suffix not in (".npy", ".mtx"):
                raise ValueError(f"--output {output}: the name must end in .npy or .mtx")
            common.check_destination(output, overwrite=overwrite)
            a, b = read_system(matrix, rhs)
            methods = [method(len(a), a.dtype, tile) for method in methods_for(a, assume)]
            for method in methods:
                method.choose_tiles()

        if trace is None:  # so that the time leaves out loading libraries and compiling
            show(0.1, "preparing")
            small = np.eye(8, dtype=a.dtype)
            type(methods[0])(8, a.dtype, 4).solve(small, small)
        show(0.2, "solving")
        try:
            x, facts = run(methods[0], a, b)
        except np.linalg.LinAlgError:
            if len(methods) == 1:
                raise
            x, facts = run(methods[1], a, b)

        show(0.9, "checking")
        if not np.isfinite(x).all():
            raise OverflowError(f"the solution is too large for {x.dtype}")
        facts = {"matrix": str(matrix), **facts, "residual": scaled_residual(a, x, b)}
        if facts["residual"] >= LAPACK_THRESHOLD:
            common.say(f"warning: the scaled residual is {facts['residual']:.3g}: x is inaccurate")
        if rhs is None:
            facts["error"] = float(abs(x - 1).max())
        if output:
            write_solution(output, x)
            facts["output"] = str(output)
    common.report(facts, for_people(facts), as_json=as_json, quiet=quiet)


def read_system(matrix: Path, rhs: Path | None) -> tuple[NDArray[Any], NDArray[Any]]:
    a = read_numbers(matrix, 2)
    if a.shape[0] != a.shape[1]:
        raise ValueError(f"{matrix} is {a.shape[0]} × {a.shape[1]}, and must be square")
    b = read_numbers(rhs, 1, 2) if rhs else a.sum(axis=1, dtype=common_type(a))
    if len(b) != len(a):
        raise ValueError(f"{matrix} has {len(a)} rows, but {rhs} has {len(b)}")
    dtype = common_type(a, b)
    return np.asarray(a, dtype), np.asarray(b, dtype)


def read_numbers(path: Path, *ranks: int) -> NDArray[Any]:
    try:
        array = np.asarray(as_array(str(path), read_matrix(path), *ranks))
    except TypeError as error:
        raise ValueError(error) from None
    if not array.size:
        raise ValueError(f"{path} is empty: its shape is {array.shape}")
    for band in bands(array):
        for row, *column in np.argwhere(~np.isfinite(array[band]))[:1]:
            place = f"row {band.start + row + 1}" + "".join(f", column {j + 1}" for j in column)
            raise ValueError(f"{path} has a NaN or an infinity in {place}, counting from 1")
    return array


def bands(a: NDArray[Any]) -> list[slice]:
    return [slice(top, top + ROWS_AT_ONCE) for top in range(0, len(a), ROWS_AT_ONCE)]


def methods_for(a: NDArray[Any], assume: Kind) -> list[type[Cholesky | LU]]:
    """What to try, in order."""
    if assume is Kind.gen:
        return [LU]
    # Cholesky reads one triangle, so the other may differ by no more than rounding.
    scale = np.sqrt(abs(a.diagonal()))
    slack = 8 * np.finfo(a.dtype).eps * scale
    is_hermitian = all(
        (abs(a[band] - a[:, band].conj().T) <= np.outer(slack[band], scale)).all()
        for band in bands(a)
    )
    if assume is Kind.auto:
        return [Cholesky, LU] if is_hermitian and (a.diagonal().real > 0).all() else [LU]
    if not is_hermitian:
        raise ValueError("--assume pos needs a symmetric or Hermitian matrix, and this is not one")
    return [Cholesky]


def run(factors: Factors, a: NDArray[Any], b: NDArray[Any]) -> tuple[NDArray[Any], dict[str, Any]]:
    n, sides = len(a), b.size // len(a)
    with Meter() as meter, tg.trace() as traced:
        start = time.perf_counter()
        x = np.asarray(factors.solve(a, b))
        seconds = time.perf_counter() - start
    pivots = factors.pivots().astype(np.result_type(a.dtype, np.float64))
    sign = complex(np.prod(pivots / abs(pivots)))
    cubes = 1 / 3 if isinstance(factors, Cholesky) else 2 / 3
    flops = (cubes * n**3 + 2 * n**2 * sides) * (4 if a.dtype.kind == "c" else 1)
    return x, {
        "n": n,
        "right_hand_sides": sides,
        "dtype": a.dtype.name,
        "method": type(factors).__name__,
        "devices": [device.spec for device in tg.devices(current=True)],
        "seconds": seconds,
        "gflops": flops / seconds / 1e9,
        "energy": meter.summary(flops / 1e9, "GFlop"),
        "bytes_to_device": traced.bytes_to_device,
        "bytes_to_host": traced.bytes_to_host,
        "log_abs_det": float(np.log(abs(pivots)).sum()),
        "det_sign": [sign.real, sign.imag] if a.dtype.kind == "c" else sign.real,
    }


def scaled_residual(a: NDArray[Any], x: NDArray[Any], b: NDArray[Any]) -> float:
    """The worst column's |b - A x| / (n |A| |x| ε), in the infinity norm, as in LINPACK."""
    norm = max(abs(a[band]).sum(axis=1, dtype=np.float64).max() for band in bands(a))
    misses = abs(b - a @ x).max(axis=0) / norm
    sizes = np.maximum(abs(x).max(axis=0), np.finfo(a.dtype).tiny)
    return float(np.max(misses / sizes) / (len(a) * np.finfo(a.dtype).eps / 2))


def write_solution(path: Path, x: NDArray[Any]) -> None:
    from scipy.io import mmwrite

    with replacing(path) as file:
        if path.suffix == ".npy":
            np.save(file, x)
        else:
            mmwrite(file, x.reshape(len(x), -1), symmetry="general")


def for_people(facts: dict[str, Any]) -> dict[str, str]:
    sign = complex(*facts["det_sign"]) if "complex" in facts["dtype"] else facts["det_sign"]
    sides = f"{facts['right_hand_sides']:,} right-hand side" + "s" * (facts["right_hand_sides"] > 1)
    sent, fetched = decimal(facts["bytes_to_device"]), decimal(facts["bytes_to_host"])
    lines = {
        "System": f"{facts['n']:,} × {facts['n']:,}, {facts['dtype']}, {sides}",
        "Method": f"{facts['method']}, on {'+'.join(facts['devices'])}",
        "Residual": f"{facts['residual']:.2g} (scaled; below {LAPACK_THRESHOLD} is good)",
        "ln |det|": f"{facts['log_abs_det']:.12g}, with sign {sign:+.6g}",
        "Speed": f"{facts['gflops']:,.1f} GFlop/s, in {facts['seconds']:.3f} s",
        "Moved": f"{sent} to devices, {fetched} to the host",
    }
    if "error" in facts:
        lines["Error"] = f"{facts['error']:.1e} at most, from the solution of all ones"
    if "output" in facts:
        lines["Solution"] = facts["output"]
    return lines
