"""`triga lattice pion`: from a gauge file to a table, JSON and a plot."""

import math
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np

from triga import mpi
from triga.cli import common, energy
from triga.cli.lattice.flags import (
    Boundary,
    Dims,
    File,
    Verify,
    choose,
    option,
    read_boundary,
    read_dims,
)
from triga.lattice import Wilson, dirac, gauge, spectrum
from triga.lattice.dirac import Quark
from triga.lattice.geometry import spell
from triga.linalg.iterative import Convergence


def pion(
    file: File,
    kappa: Annotated[float | None, option("--kappa", "K", "The hopping parameter.")] = None,
    mass: Annotated[float | None, option("--mass", "M", "Or the bare mass: κ = 1/(2M+8).")] = None,
    boundary: Boundary = None,
    mu: Annotated[float, option("--mu", "MU", "The chemical potential.")] = 0.0,
    tol: Annotated[
        float | None, option("--tol", "TOL", "The residual: 1e-12, or 1e-5 in single precision.")
    ] = None,
    method: Annotated[str, option("--method", "NAME", "cg, the default, or bicgstab.")] = "cg",
    precision: Annotated[
        str, option("--precision", "NAME", "double, the default; mixed; or single.")
    ] = "double",
    reals: Annotated[int, option("--reals", "N", "For each link: 18, the default, or 12.")] = 18,
    maxiter: Annotated[int | None, option("--maxiter", "N", "For each solve.")] = None,
    plot: Annotated[Path | None, option("--plot", "FILE", "Draw it: .png, .pdf or .svg.")] = None,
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
    """Measure the pion's correlator and effective mass, from a point source."""
    with common.computing(devices, shares, memory, trace, overwrite=overwrite, spreads=True):
        with common.checking_input():
            quark = Quark(read_kappa(kappa, mass), read_boundary(boundary) or (1, 1, 1, -1), mu)
            choose("--method", method, dirac.METHODS)
            choose("--precision", precision, ("double", "mixed", "single"))
            choose("--reals", reals, (18, 12))
            choose("--plot", plot.suffix.lower() if plot else ".png", (".png", ".pdf", ".svg"))
            if not (tol is None or 0 < tol < 1) or (maxiter or 0) < 0:
                raise ValueError("--tol must lie between 0 and 1, and --maxiter be positive")
            common.check_apart({"--trace": trace, "--plot": plot})
            common.check_destination(plot, overwrite=overwrite)
            field, _, summary = gauge.read(file, read_dims(dims), verify)
            dtype = np.complex64 if precision == "single" else np.complex128
            wilson = Wilson(field, **asdict(quark), dtype=dtype, reals=reals)

        solves: list[Convergence] = []
        with common.progress_bar(quiet=quiet) as show, energy.Meter() as meter:

            def note(solve: Convergence) -> None:
                solves.append(solve)
                show(
                    len(solves) / 12, f"{len(solves)} of 12 solves, {solve.iterations:,} iterations"
                )

            options = {"method": method, "mixed": precision == "mixed", "maxiter": maxiter}
            correlator = spectrum.pion(wilson, tol, report=note, **options)
        with mpi.together():
            if plot and common.speaks():
                spectrum.draw_pion(plot, correlator, f"{file.name}, κ = {quark.kappa:.6g}")

    masses = spectrum.effective_mass(correlator)
    iterations, residual = sum(s.iterations for s in solves), max(s.residual for s in solves)
    facts = {
        "file": str(file),
        "dims": field.dims,
        "plaquette": summary.plaquette,
        **asdict(quark),
    }
    facts |= {"iterations": iterations, "residual": residual}
    facts["energy"] = meter.summary(math.prod(field.dims) * iterations, "site-iterations")
    lines = {
        "Lattice": f"{spell(field.dims)}, plaquette {summary.plaquette:.12f}",
        "Solves": f"{iterations:,} iterations of {method} in all, residual at most {residual:.1e}",
        **energy.lines(facts["energy"]),  # before the table
        "t": f"{'C(t)':22}effective mass",
    }
    for t, (c, m) in enumerate(zip(correlator, masses, strict=True)):
        lines[str(t)] = f"{c:<22.14e}{f'{m:.8f}' if math.isfinite(m) else '-'}"
    facts |= {"correlator": correlator, "effective_mass": masses}
    common.report(facts, lines, as_json=as_json, quiet=quiet)


def read_kappa(kappa: float | None, mass: float | None) -> float:
    if kappa is not None and mass is None:
        return kappa
    if kappa is None and mass is not None and mass > -4:
        return 1 / (2 * mass + 8)
    raise ValueError("give either --kappa, as in --kappa 0.12, or a --mass above -4")
