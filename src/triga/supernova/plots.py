"""The pictures by which the field knows a supernova."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from triga.files import replacing
from triga.supernova.result import Result
from triga.transport.output import LABELS
from triga.transport.units import KM

AROUND_BOUNCE = 20.0  # ms before it, at which the close views begin
TRAPPING_DENSITY = 1e11  # below it, a lepton fraction would count neutrinos that only pass by


def plot(path: str | os.PathLike[str], result: Result) -> None:
    """Draws a result's mass shells, shock, neutrinos and profiles, as .png, .svg or .pdf."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 10), dpi=110, layout="constrained")
    panels = figure.subplot_mosaic("aabb;ccdd;efgh", height_ratios=(1.25, 1, 1))
    time = 1e3 * (result.time - (result.bounce_time or 0))
    is_late = time >= (-np.inf if result.bounce_time is None else -AROUND_BOUNCE)

    draw_shells(panels["a"], result, time)
    panels["b"].semilogy(time, result.central_density)
    panels["b"].set(title="Central density", ylabel="g/cm³")
    if result.species:
        draw_neutrinos(panels["c"], panels["d"], result, time, is_late)
    else:
        panels["c"].plot(time[is_late], 1e-14 * result.central_density[is_late])
        panels["c"].set(title="Central density, close up", ylabel="10¹⁴ g/cm³")
        panels["d"].plot(time, (result.total_energy - result.total_energy[0]) / 1e51)
        panels["d"].set(title="Error in the total energy", ylabel="10⁵¹ erg")
    for name in "abcd":
        panels[name].set_xlabel("t (ms)" if result.bounce_time is None else "ms after bounce")
        panels[name].margins(x=0)
    draw_profiles([panels[name] for name in "efgh"], result)

    with replacing(path) as file:
        figure.savefig(file, format=Path(path).suffix[1:] or "png")


def draw_shells(panel: Any, result: Result, time: Any) -> None:
    panel.semilogy(time, result.shell_radius, color="0.55", linewidth=0.6)
    if (has_shock := result.shock_radius > 0).any():
        panel.plot(time[has_shock], result.shock_radius[has_shock], color="C3", label="shock")
        panel.legend(loc="lower left")
    panel.set(title=f"Mass shells, every {result.shell_mass[0]:.2g} $M_\\odot$", ylabel="r (km)")


def draw_neutrinos(light: Any, energies: Any, result: Result, time: Any, is_late: Any) -> None:
    labels = [*LABELS[:2], r"$\nu_x$, each of four"] if len(result.species) == 3 else LABELS
    for s, label in enumerate(labels[: len(result.species)]):
        luminosity = result.luminosity[:, s]
        # A mean energy means nothing while there are next to no neutrinos to have it.
        is_bright = luminosity > 1e-4 * result.luminosity.max(axis=1)
        mean_energy = np.where(is_bright, result.mean_energy[:, s], np.nan)
        light.plot(time[is_late], luminosity[is_late] / 1e51, label=label)
        energies.plot(time[is_late], mean_energy[is_late])
    radius = result.problem["neutrinos"]["radius"]
    light.set(title=f"Luminosities at {radius:g} km", ylabel="10⁵¹ erg/s")
    energies.set(title="Mean energies", ylabel="MeV")
    light.legend()


def draw_profiles(panels: list[Any], result: Result) -> None:
    density, velocity, third, fourth = panels
    profiles = ("at bounce", result.at_bounce, "C0"), ("at the end", result.at_end, "C1")
    for label, star, colour in profiles:
        if star is None:
            continue
        density.semilogy(star.mass, star.density, colour, label=label)
        velocity.plot(star.mass, star.velocity / (1e3 * KM), colour)
        if result.problem["eos"]["kind"] == "hybrid":
            third.semilogy(star.mass, star.pressure, colour)
            fourth.semilogy(star.mass, star.radius, colour)
            titles = "Pressure (erg/cm³)", "Radius (km)"
        else:
            third.plot(star.mass, star.entropy, colour)
            fourth.plot(star.mass, star.ye, colour)
            is_trapped = star.density > TRAPPING_DENSITY
            fourth.plot(star.mass[is_trapped], star.lepton_fraction[is_trapped], f"{colour}--")
            titles = "Entropy (k per baryon)", "$Y_e$, and $Y_l$ (dashed)"
    for panel, title in zip(
        panels, ("Density (g/cm³)", "Velocity (1000 km/s)", *titles), strict=True
    ):
        panel.set(title=title, xlabel=r"enclosed rest mass ($M_\odot$)")
    density.legend()
