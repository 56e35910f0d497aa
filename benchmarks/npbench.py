"""NPBench's NumPy programs, unchanged, as kernels, beside the suite's own versions for its peers.

    git clone https://github.com/spcl/npbench /somewhere/else
    python benchmarks/npbench.py /somewhere/else --preset M --peers numba jax --json cpu.json
    python benchmarks/npbench.py --chart docs/pictures/npbench.png cpu.json cuda.json

A peer's quickest version that gives NumPy's answer counts. Copying the arguments is not timed.
"""

import argparse
import json
import os
import runpy
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np

import triga as tg

VERSIONS = {
    "numpy": ["numpy"],
    "triga": ["numpy"],
    "numba": ["numba_n", "numba_np", "numba_npr"],
    "jax": ["jax", "jax_lib"],
    "cupy": ["cupy"],
}
MARKS = {"Triga": "C0o", "Numba": "C1^", "JAX": "C2s", "DaCe": "C3D", "CuPy": "C4v"}


class Program:
    def __init__(self, description, preset):
        self.facts = facts = json.loads(description.read_text())["benchmark"]
        self.folder = description.parents[1] / "npbench" / "benchmarks" / facts["relative_path"]
        self.values = dict(facts["parameters"][preset])
        if init := facts.get("init"):
            made = self.function("", init["func_name"])(*map(self.values.get, init["input_args"]))
            self.values.update(zip(init["output_args"], as_tuple(made), strict=False))

    def function(self, version, name=None):
        path = self.folder / f"{self.facts['module_name']}{version and '_'}{version}.py"
        return runpy.run_path(path)[name or self.facts["func_name"]] if path.exists() else None

    def arguments(self, place):
        pairs = ((name, self.values[name]) for name in self.facts["input_args"])
        return [place(x) if name in self.facts["array_args"] else x for name, x in pairs]


def as_tuple(result):
    return () if result is None else result if isinstance(result, tuple) else (result,)


def manners(who, device):
    """How a contestant takes an array, waits for its work, and gives an array back."""
    if who == "jax":
        import jax

        return jax.numpy.array, jax.block_until_ready, np.asarray
    if who == "cupy":
        import cupy

        return cupy.array, lambda _: cupy.cuda.Device().synchronize(), cupy.asnumpy
    if who == "triga" and device != "cpu":
        return lambda a: tg.array(a).copy(), lambda _: tg.wait(), np.asarray
    return np.copy, lambda _: None, np.asarray


def measure(program, who, function, device):
    """Its results, the arrays that it was given, and its best time."""
    place, wait, fetch = manners(who, device)
    times, end = [], None
    while len(times) < 2 or (len(times) <= 20 and time.perf_counter() < end):
        wait(args := program.arguments(place))
        start = time.perf_counter()
        wait(result := function(*args))
        times.append(time.perf_counter() - start)
        end = end or time.perf_counter() + 0.3
    given = [fetch(a) for a in args if np.ndim(a)]
    return [fetch(each) for each in as_tuple(result)], given, min(times[1:])


def is_close(expected, actual):
    """The suite's own rule."""
    expected, actual = np.squeeze(expected) * 1.0, np.squeeze(actual)
    return expected.shape == actual.shape and (
        np.allclose(expected, actual, equal_nan=True)
        or np.linalg.norm(expected - actual) < 1e-5 * np.linalg.norm(expected)
    )


def contest(program, peers, device):
    results, arrays, seconds = measure(program, "numpy", program.function("numpy"), device)
    best = {"numpy": seconds}
    for who in ("triga", *peers):
        for function in filter(None, map(program.function, VERSIONS[who])):
            try:
                function = tg.kernel(function) if who == "triga" else function
                own, given, seconds = measure(program, who, function, device)
            except Exception as error:
                print(f"  {who}: {type(error).__name__}")
                continue
            if who == "jax":  # which changes no argument, and returns some of them instead
                extra = own[len(results) :]
                is_right = all(any(is_close(a, x) for a in arrays) for x in extra)
            else:
                is_right = all(map(is_close, arrays, given))
            if is_right and all(map(is_close, results, own)):
                best[who] = min(seconds, best.get(who, seconds))
    return best


def draw(path, files):
    """For each run, how much faster than NumPy each contestant is on each program."""
    from matplotlib.figure import Figure

    runs = [json.loads(file.read_text()) for file in files]
    picture = Figure(figsize=(10, 3.3 * len(runs)), layout="constrained")
    for axes, run in zip(picture.subplots(len(runs), squeeze=False)[:, 0], runs, strict=True):
        times = {name: best for name, best in run["seconds"].items() if "triga" in best}
        order = sorted(times, key=lambda name: times[name]["triga"] / times[name]["numpy"])
        for title, marker in MARKS.items():
            if not any((who := title.lower()) in best for best in times.values()):
                continue
            gains = [times[name]["numpy"] / times[name].get(who, np.nan) for name in order]
            mean = geometric_mean(gain for gain in gains if gain > 0)
            label = f"{title}, {mean:.2g} times in the geometric mean"
            size, layer = (6, 3) if who == "triga" else (3.5, 2)
            axes.semilogy(order, gains, marker, markersize=size, zorder=layer, label=label)
        axes.axhline(1, color="grey", linewidth=0.8)
        axes.set(title=run["title"], ylabel="Speed-up over NumPy", xlim=(-1, len(order)))
        axes.set_xticks(order, [name[:12] for name in order], rotation=90, fontsize=7)
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(y=0.15)
        axes.legend(fontsize=8, frameon=False, loc="upper right")
    picture.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("paths", nargs="+", type=Path, help="the checkout, or results to draw")
    parser.add_argument("--only", nargs="+", help="these programs")
    parser.add_argument("--preset", default="S", choices=["S", "M", "L"])
    parser.add_argument("--devices", default="cpu")
    parser.add_argument("--peers", nargs="*", default=[], choices=["numba", "jax", "cupy"])
    parser.add_argument("--json", type=Path, help="keep the times here")
    parser.add_argument("--chart", type=Path, help="draw kept times")
    options = parser.parse_args()
    if options.chart:
        return draw(options.chart, options.paths)
    os.environ["JAX_ENABLE_X64"] = "1"
    if options.devices == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    seconds = {}
    for description in sorted(options.paths[0].glob("bench_info/*.json")):
        if not options.only or description.stem in options.only:
            with tg.on(options.devices):
                best = contest(Program(description, options.preset), options.peers, options.devices)
            seconds[description.stem] = best
            cells = (f"{who} {1e3 * taken:.3f} ms" for who, taken in best.items())
            print(f"{description.stem:26}", *cells, sep="  ", flush=True)
    if options.json:
        title = f"{options.devices}, preset {options.preset}"
        options.json.write_text(json.dumps({"title": title, "seconds": seconds}, indent=1))
    return None


if __name__ == "__main__":
    main()
