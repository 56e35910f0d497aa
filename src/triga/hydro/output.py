"""What a run leaves behind: a folder that is its own, a picture, a summary and the final state."""

import itertools
import json
import math
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import triga as tg
from triga.hydro import vtk
from triga.hydro.solver import Result

FORMAT_VERSION = 1  # of the summary and of a saved state
SUMMARY = "run.json"
PICTURE = "density.png"
OURS = re.compile("|".join([*map(re.escape, (SUMMARY, PICTURE, vtk.INDEX)), vtk.SNAPSHOT_PATTERN]))
MOST_PIXELS = 1500  # along a side of the picture


def claim_folder(folder: Path, *, overwrite: bool) -> Path:
    """Takes a folder for this run, by creating the summary: of two runs, only one can."""
    folder.mkdir(parents=True, exist_ok=True)
    earlier = [path for path in folder.iterdir() if OURS.fullmatch(path.name)]
    if earlier and not overwrite:
        raise FileExistsError(
            f"{folder} holds the results of another run: choose another folder, or add --overwrite"
        )
    for path in earlier:
        path.unlink()
    (folder / SUMMARY).touch(exist_ok=False)
    return folder


def claim_new_folder(wanted: Path) -> Path:
    """Takes the first of `wanted`, `wanted-2`, `wanted-3`... that does not exist yet."""
    wanted.parent.mkdir(parents=True, exist_ok=True)
    folder, numbers = wanted, itertools.count(2)
    while True:
        try:
            folder.mkdir()
        except FileExistsError:
            folder = wanted.with_name(f"{wanted.name}-{next(numbers)}")
        else:
            return claim_folder(folder, overwrite=False)


def write_summary(folder: Path, summary: Mapping[str, object]) -> None:
    text = json.dumps({"format_version": FORMAT_VERSION, **summary}, indent=2)
    (folder / SUMMARY).write_text(text + "\n", encoding="utf-8")


def save_state(path: Path, result: Result) -> None:
    """Writes an .npz file, whole or not at all."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            np.savez(
                file, u=result.u, t=result.t, nstep=result.nstep, format_version=FORMAT_VERSION
            )
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def draw_density(path: Path, u: tg.Array, dx: float, t: float) -> None:
    from matplotlib.colors import PowerNorm
    from matplotlib.figure import Figure

    _, ny, nx = u.shape
    shape = min(max(ny / nx, 1 / 8), 2)  # a sliver is stretched until it can be seen
    figure = Figure(figsize=(8, 6.4 * shape + 0.9), dpi=150, layout="compressed")
    axes = figure.add_subplot(xlabel="x", ylabel="y", title=f"t = {t:.4g}")
    image = axes.imshow(
        coarsened(u[0]),
        origin="lower",
        extent=(0, nx * dx, 0, ny * dx),
        aspect=shape * nx / ny,
        cmap="inferno",
        norm=PowerNorm(0.5),  # or a shock would leave no colours for the thin gas behind it
    )
    figure.colorbar(image, label="density")
    figure.savefig(path)


def coarsened(field: tg.Array) -> NDArray[np.float64]:
    """A field averaged over blocks of cells, where it has more than a picture could show."""
    tall, wide = (math.ceil(cells / MOST_PIXELS) for cells in field.shape)
    return np.vstack([averaged(averaged(band, tall).T, wide).T for band in vtk.bands(field, tall)])


def averaged(rows: NDArray[np.float64], block: int) -> NDArray[np.float64]:
    starts = np.arange(0, len(rows), block)
    return np.add.reduceat(rows, starts) / np.diff(starts, append=len(rows))[:, None]
