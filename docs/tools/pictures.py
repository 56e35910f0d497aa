"""Draws the manual's pictures, from the code of the tutorial and of the examples.

    python docs/tools/pictures.py            # all, which takes some minutes and needs PyTorch
    python docs/tools/pictures.py nbody wavy

Each function below writes PNG files to the current folder. They are then moved to `docs/pictures`,
with fewer colours.
"""

import contextlib
import functools
import re
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.colors import CenteredNorm
from matplotlib.figure import Figure
from PIL import Image

import triga as tg
from triga import hydro, transport

DOCS = Path(__file__).resolve().parents[1]
EXAMPLES = DOCS.parent / "examples"


def load(name):
    return runpy.run_path(str(EXAMPLES / f"{name}.py"))


def python(*arguments, ranks=1):
    launcher = ["mpiexec", "-n", str(ranks)] if ranks > 1 else []
    subprocess.run([*launcher, sys.executable, *arguments], check=True)


@contextlib.contextmanager
def plot(name, **labels):
    figure = Figure(figsize=(3, 2), layout="constrained")
    axes = figure.subplots()
    yield axes
    axes.set(**labels)
    axes.tick_params(labelsize="small")
    axes.spines[["top", "right"]].set_visible(False)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize="small", frameon=False)
    figure.savefig(f"{name}.png", dpi=140)


def image(name, values, cmap="inferno", **limits):
    figure = Figure(figsize=(3, 2))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(values, cmap, origin="lower", **limits)
    axes.set_axis_off()
    figure.savefig(f"{name}.png", dpi=140, bbox_inches="tight", pad_inches=0)


def tutorial():
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / "index.md").read_text("utf-8"), re.DOTALL)
    (on_ranks,) = [block for block in blocks if "mpi.Grid" in block]
    Path("waves.py").write_text("\n".join(block for block in blocks if block != on_ranks))
    Path("ranks.py").write_text(on_ranks)
    python("waves.py")
    python("ranks.py", ranks=2)


def nbody():
    example, rng, dt = load("nbody"), np.random.default_rng(0), 0.02
    position, velocity = (tg.array(rng.normal(0, spread, (1500, 3))) for spread in (1, 0.3))
    mass, path = tg.full(1500, 1 / 1500), []
    for _ in range(250):
        example["kick"](velocity, position, mass, dt)
        example["drift"](position, velocity, dt)
        path.append(position.numpy())
    figure = Figure(figsize=(3, 2), facecolor="black")
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-3, 3), ylim=(-2, 2))
    x, y, _ = np.transpose(path[-30:], (2, 0, 1))
    axes.plot(x, y, color="skyblue", linewidth=0.3, alpha=0.5)
    axes.scatter(x[-1], y[-1], 1, "white", linewidths=0, zorder=3)
    axes.set_axis_off()
    figure.savefig("nbody.png", dpi=140)


def seismic():
    heard, exact = load("seismic")["shoot"](64, 140)
    with plot("seismic", xlabel="step", yticks=[]) as axes:
        axes.plot(heard, label="heard")
        axes.plot(exact, "k:", label="exact")


def channel_lbm():
    profile = load("channel_lbm")["profile"]
    with plot("channel_lbm", xlabel="cell across the channel", ylabel="speed", yticks=[]) as axes:
        for steps in 200, 600, 1500, 6000:
            found, exact = profile(32, 8, steps)
            axes.plot(found)
        axes.plot(exact, "k:", label="exact")


def asian_option():
    example, paths = load("asian_option"), np.geomspace(1e3, 1e6, 10).astype(int)
    option = example["Option"]()
    prices, errors = np.transpose([example["price"](option, int(n), 1) for n in paths])
    with plot("asian_option", xscale="log", xlabel="paths", ylabel="price") as axes:
        axes.errorbar(paths, prices, errors, fmt=".")
        axes.axhline(example["exact"](option), color="k", linestyle=":", label="exact")


def csr_product():
    example, charge = load("csr_product"), np.zeros((120, 120))
    charge[30:50, 30:50], charge[70:90, 60:100] = 2, -1
    potential = example["solve"](example["poisson"](120), charge.ravel()).reshape(charge.shape)
    image("csr_product", np.round(potential / 12), "RdBu_r", norm=CenteredNorm())


def heat():
    example = load("heat")
    image("heat", example["grid"].gather(example["u"]), "RdBu_r")


def pagerank_sparse():
    example = load("pagerank_sparse")
    rank = np.sort(example["pagerank"](example["random_web"](100_000)))[::-1]
    with plot("pagerank_sparse", xlabel="page, by popularity", ylabel="rank") as axes:
        axes.loglog(np.arange(1, len(rank) + 1), rank)


def soliton_fft():
    example, x = load("soliton_fft"), np.linspace(-10 * np.pi, 10 * np.pi, 1024, endpoint=False)
    psi = example["evolve"](1024, 2.0, 1000)
    with plot("soliton_fft", xlim=(-5, 11), xlabel="x") as axes:
        axes.plot(x, abs(example["exact"](1024, 0)), "k:", label="start")
        axes.plot(x, abs(psi), label="|ψ|")
        axes.plot(x, psi.real, label="Re ψ")


def script(name):
    """An example that draws its own picture."""
    python(EXAMPLES / f"{name}.py", f"{name}.png")


def shock_bubble():
    image("shock_bubble", load("shock_bubble")["gas"].gather(), norm="log")


def jet():
    gas = load("jet")["launch"](120)
    gas.advance(until=0.3)
    image("jet", gas.gather(), norm="log")


def double_mach():
    image("double_mach", load("double_mach")["reflect"](130).gather())


def gas_deck(name):
    image(name, hydro.run(EXAMPLES / f"{name}.nml").u[0], norm="log")


def problem(name, command):
    python("-m", "triga", command, EXAMPLES / f"{name}.toml", "--output", f"{name}.h5", "--quiet")


def sphere():
    result = transport.run(EXAMPLES / "sphere.toml")
    with plot("sphere", xlabel="radius, km") as axes:
        for moment in "JHK":
            axes.plot(result.radius, getattr(result, moment)[:, 0, 0], label=moment)


def star():
    result = transport.run(EXAMPLES / "star.toml")
    with plot("star", xscale="log", xlabel="energy, MeV", ylabel="spectrum", yticks=[]) as axes:
        axes.plot(result.energy, result.spectrum[:3].T, label=result.species[:3])


OWN = [tutorial, nbody, seismic, channel_lbm, asian_option, csr_product, heat, pagerank_sparse]
OWN += [soliton_fft, shock_bubble, jet, double_mach, sphere, star]
DRAW = {
    **{function.__name__: function for function in OWN},
    **{name: functools.partial(script, name) for name in ("inversion", "fit_reactions")},
    **{path.stem: functools.partial(gas_deck, path.stem) for path in EXAMPLES.glob("*.nml")},
    "supernova": functools.partial(problem, "supernova", "transport"),
    "collapse": functools.partial(problem, "collapse", "supernova"),
}


def main(names):
    if unknown := set(names) - DRAW.keys():
        sys.exit(f"no picture is called {', '.join(sorted(unknown))}: try {', '.join(DRAW)}")
    for name in names:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            DRAW[name]()
            for path in Path().glob("*.png"):
                small = Image.open(path).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
                small.save(target := DOCS / "pictures" / path.name, optimize=True)
                print(f"{path.name}: {target.stat().st_size / 1000:.0f} kB")


if __name__ == "__main__":
    main(sys.argv[1:] or list(DRAW))
