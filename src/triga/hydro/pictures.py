"""Pictures of a field: one of a running solver, or a film of a folder's snapshots."""

from __future__ import annotations

import functools
import json
import math
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from triga.files import replacing
from triga.hydro import fields, output, snapshots, vtk
from triga.hydro.block import Band, Block, Field
from triga.hydro.deck import Deck, make_deck
from triga.hydro.solver import Solver

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

MOST_PIXELS, MOST_FILM_PIXELS = 1500, 640  # along a side
DPI, FILM_DPI = 150, 80
FRAME_MILLISECONDS = 100


def plot(solver: Solver, name: str, path: Path | None) -> Figure | None:
    """Draws on rank 0: to a file, or else on a figure of pyplot's."""
    field = fields.primitive(name, fields.stored(solver.u), solver.deck)
    if (values := coarsened(field, solver.block)) is None:
        return None
    figure = new_figure(for_pyplot=path is None)
    draw(figure, values, name, solver.deck, span(values)).axes.set_title(f"t = {solver.t:.4g}")
    if path is not None:
        with replacing(path) as file:
            figure.savefig(file, format=path.suffix[1:] or "png")
    return figure


def new_figure(*, for_pyplot: bool) -> Figure:
    if for_pyplot:
        from matplotlib import pyplot

        return pyplot.figure()
    from matplotlib.figure import Figure

    return Figure(dpi=DPI)


def coarsened(field: Field, block: Block) -> Band | None:
    """A field on rank 0, averaged over blocks of cells if it has more than a picture could show."""
    tall, wide = (math.ceil(cells / MOST_PIXELS) for cells in block.grid.shape)
    rows: list[Band] = []

    def take(bands: Iterator[Band]) -> None:
        rows.extend(averaged(averaged(band, tall).T, wide).T for band in bands)

    block.stream([field], take, multiple=tall)
    return np.vstack(rows) if rows else None


def averaged(rows: Band, block: int) -> Band:
    starts = np.arange(0, len(rows), block)
    return np.add.reduceat(rows, starts) / np.diff(starts, append=len(rows))[:, None]


def span(values: Band) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def draw(
    figure: Figure, values: Band, name: str, deck: Deck, limits: tuple[float, float]
) -> AxesImage:
    from matplotlib.colors import CenteredNorm, PowerNorm

    shape = min(max(deck.ny / deck.nx, 1 / 8), 3)  # a sliver is stretched until it can be seen
    width = 6.4 / max(shape, 1) ** 0.6
    figure.set_size_inches(width + 1.6, width * shape + 0.9)
    figure.set_layout_engine("compressed")
    has_sign = name.startswith("velocity")
    image = figure.add_subplot(xlabel="x", ylabel="y").imshow(
        values,
        origin="lower",
        extent=(0, deck.width, 0, deck.height),
        aspect=shape * deck.nx / deck.ny,
        cmap="RdBu_r" if has_sign else "inferno",
        # With no power, a shock would leave no colours for the thin gas behind it.
        norm=CenteredNorm(0, max(map(abs, limits)) or 1) if has_sign else PowerNorm(0.5, *limits),
    )
    figure.colorbar(image, label=name)
    return image


def animate(
    folder: str | os.PathLike[str], path: str | os.PathLike[str], field: str = "density"
) -> int:
    """Makes a GIF of the snapshots in a run's folder, and returns the number of its frames.

    `field` is "density", "velocity_x", "velocity_y", "pressure" or a tracer. The run
    may still be going on.
    """
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure
    from PIL import Image

    folder = Path(folder)
    deck = read_settings(folder)
    listed = snapshots.read_index(folder) if (folder / snapshots.INDEX).exists() else []
    if not listed:
        raise ValueError(
            f"{folder} has no snapshots: run with on_output=.true., and dtoutput or noutput"
        )
    read = functools.partial(sampled, name=field, deck=deck)
    lows, highs = zip(*(span(read(folder / name)) for _, name in listed), strict=True)
    canvas: Any = FigureCanvasAgg(figure := Figure(dpi=FILM_DPI))
    image = draw(figure, read(folder / listed[0][1]), field, deck, (min(lows), max(highs)))

    def frame(t: float, name: str) -> Image.Image:
        image.set_data(read(folder / name))
        image.axes.set_title(f"t = {t:.4g}")
        canvas.draw()
        figure.set_layout_engine("none")  # or the frames would shift about
        return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")

    frames = (frame(*entry) for entry in listed)
    with replacing(Path(path)) as file:
        next(frames).save(
            file, "GIF", save_all=True, append_images=frames, duration=FRAME_MILLISECONDS, loop=0
        )
    return len(listed)


def read_settings(folder: Path) -> Deck:
    """As much of a run's deck as a picture needs."""
    path = folder / output.SUMMARY
    try:
        settings = json.loads(path.read_bytes())["settings"]
        return make_deck(
            {key: settings[key] for key in ("nx", "ny", "dx", "gamma")}
            | {"tracers": settings.get("tracers")}
        )
    except (FileNotFoundError, ValueError, LookupError, TypeError, RecursionError):
        raise ValueError(f"{folder} is not a run's folder: {path} is absent or damaged") from None


def sampled(path: Path, name: str, deck: Deck) -> Band:
    """A snapshot's field at every few cells, so that little of a large one is read."""
    tall, wide = (math.ceil(cells / MOST_FILM_PIXELS) for cells in (deck.ny, deck.nx))
    values = np.zeros((math.ceil(deck.ny / tall), math.ceil(deck.nx / wide)))
    cells, index = 0, fields.index_of(name, deck)
    for (rows, columns), stored in vtk.read_pieces(path):
        if rows.stop <= deck.ny and columns.stop <= deck.nx:
            cells += len(rows) * len(columns)
            few = np.s_[-rows.start % tall :: tall, -columns.start % wide :: wide]
            if name in stored:
                part = stored[name][few]
            elif name in deck.tracers:
                raise ValueError(f"{path} has no field {name}")
            else:  # from the mini-app's four, which every release has written
                conserved = np.array([stored[key][few] for key in vtk.CONSERVED], np.float64)
                with np.errstate(all="ignore"):
                    part = fields.primitives(conserved, replace(deck, tracers=()))[index]
            j, i = math.ceil(rows.start / tall), math.ceil(columns.start / wide)
            values[j : j + len(part), i : i + part.shape[1]] = part
    if cells != deck.nx * deck.ny:
        raise ValueError(f"{path} does not cover the run's grid of {deck.nx} × {deck.ny} cells")
    return values
