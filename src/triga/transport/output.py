"""What a run leaves behind: an HDF5 file and a plot."""

from dataclasses import fields
from pathlib import Path

import numpy as np

from triga.files import replacing
from triga.transport.problem import Problem
from triga.transport.result import Result

FORMAT, FORMAT_VERSION = "triga transport", 1
LABELS = (
    r"$\nu_e$",
    r"$\bar\nu_e$",
    r"$\nu_\mu$",
    r"$\bar\nu_\mu$",
    r"$\nu_\tau$",
    r"$\bar\nu_\tau$",
)


def save(path: Path, result: Result, problem: Problem, stopped: str | None) -> None:
    """Writes the file whole, or not at all. `stopped` says what ended the run before its time."""
    import h5py

    with replacing(path) as file, h5py.File(file, "w") as hdf:
        hdf.attrs.update(format=FORMAT, format_version=FORMAT_VERSION, species=result.species)
        if stopped:
            hdf.attrs["stopped"] = stopped
        for name, section in problem.sections().items():
            hdf.create_group(f"problem/{name}").attrs.update(section)
        for each in fields(result):
            if each.metadata:
                hdf[each.name] = getattr(result, each.name)
                hdf[each.name].attrs.update(each.metadata)
        hdf["newton_iterations"] = [len(each) - 1 for each in result.newton_residuals]
        hdf["linear_iterations"] = result.linear_iterations
        hdf.create_group("seconds").attrs.update(result.seconds)


def draw(path: Path, result: Result) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(12, 3.8), dpi=130, layout="constrained")
    curves, spectra, beaming = figure.subplots(1, 3)
    energy_weights = result.energy * np.diff(result.energy_edges**3)
    density, flux = result.J @ energy_weights, result.H @ energy_weights
    flux_factor = np.divide(flux, density, out=np.zeros_like(flux), where=density > 0)
    for s, label in enumerate(LABELS[: len(result.species)]):
        style = {"color": f"C{s}", "linestyle": "--" if s % 2 else "-", "label": label}
        curves.plot(result.time, result.luminosity[:, s], marker=".", **style)
        spectra.stairs(result.spectrum[s], result.energy_edges, **style)
        beaming.plot(result.radius, flux_factor[:, s], **style)

    curves.set(title="Light curve", xlabel="t (s)", ylabel="L (erg/s)", xscale="log")
    spectra.set(title="Last spectrum", xlabel="E (MeV)", ylabel="dL/dE (erg/s/MeV)")
    is_bright = np.abs(result.spectrum).max(axis=0) >= 1e-3 * np.abs(result.spectrum).max()
    spectra.set_xlim(0, result.energy_edges[1:][is_bright].max())
    beaming.set(title="From diffusion to free streaming", xlabel="r (km)", ylabel="H / J")
    curves.legend()
    with replacing(path) as file:
        figure.savefig(file, format="png")
