"""Random time loops whose overlap is forced, against NumPy. Run it on several ranks, with seeds.

Each has an exchange, perhaps some other work, and then the loop whose interior may go first. All
values are small whole numbers, so that no order of a sum changes its bits.
"""

import random
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np

import triga as tg
from triga import mpi

EXCHANGES = [
    "grid.exchange(u)",
    "grid.exchange(u, corners=False)",
    "grid.exchange(w, u)",
    "grid.exchange(u, axes=0)",
    "grid.exchange(u, op='max')",
    "t = u + w\ngrid.exchange(t)",
    "if step % 2: grid.exchange(u)",
    "grid.exchange(u)\ngrid.allreduce(bins, 'max')",
]
BETWEEN = [
    "pass",
    "u[0] = u[3]",
    "u[:, -2:] = 1",
    "u[6, 7] = step",
    "v[2] = u[1]",
    "total += u[0, 5]",
    "total += v[4:9].sum()",
    "bins[:] = np.sort(bins)",
    "bins[:] = np.rint(np.fft.ifft(np.fft.fft(bins)).real) + 1",
    "spectrum = np.fft.rfft(v[3]); total += np.rint(spectrum[0].real)",
    "bins[:] = np.cumsum(bins) % 7",
    "grid.exchange(w)",
]
LOOPS = [
    "v[2:-2, 2:-2] = ({slices}) % 7",
    "u[2:-2, 2:-2] = ({slices}) % 7",
    "total += ({slices}).max()",
    "total += np.argmax({slices})",
    "{loop}v[i, j] = ({cells} + bins[j % 7]) % 7",
    "{loop}v[i, j] = (v[i, j] + {cells} + total) % 7",
    "{loop}v[n - 1 - i, j] = ({cells}) % 7",
    "{loop}bins[int({cells}) % 7] += 1",
    "{loop}tg.atomic.add(w, (i - 1, j // 2), {cells})",
    "{loop}total += {cells}; least = min(least, {cells} - i)",
    "for i in tg.parallel(range(2 + step, n - 2)):\n  for j in range(2, m - 2): v[i, j] = {cells}",
    "{loop}v[i, j] = u[i + steps % 3 - 1, j]",
    "in_groups[(m // 2, n), (2, 1)](u, v)",
]
PROGRAM = """import numpy as np, triga as tg
def kernel(grid, u, v, w, bins, steps):
 (n, m), total, least = u.shape, 0.0, 99.0
 for step in range(steps):
  {body}
 return total, least
@tg.kernel
def in_groups(u, v):
 i, j = tg.global_id(1), tg.global_id(0)
 if 2 <= i < len(u) - 2 and 2 <= j < u.shape[1] - 2:
  v[i, j] = u[i - 2, j] + u[i + 1, j + 2] % tg.num_groups(1)
"""


def program(rng):
    """Its text, and the line of its main loop."""
    taps = [("u", rng.randint(-2, 2), rng.randint(-2, 2)) for _ in range(2)]
    taps.append((rng.choice("uw"), rng.randint(-1, 1), 0))
    loop = rng.choice(LOOPS)
    taps = [("u", i, j) for _, i, j in taps] if "(w, " in loop else taps
    loop = loop.format(
        loop="for i, j in tg.parallel(range(2, n - 2), range(2, m - 2)): ",
        cells=" + ".join(f"{a}[i + {i}, j + {j}]" for a, i, j in taps),
        slices=" + ".join(f"{a}[{2 + i}:n + {i - 2}, {2 + j}:m + {j - 2}]" for a, i, j in taps),
    )
    before = f"{rng.choice(EXCHANGES)}\n{rng.choice(BETWEEN)}\n"
    body = before + loop + "\n" + rng.choice(["pass", "pass", "u, v = v, u"])
    return PROGRAM.format(body=body.replace("\n", "\n  ")), 5 + before.count("\n")


def check(seed, folder):
    """Returns whether an interior went first."""
    rng = random.Random(seed)
    source, line = program(rng)
    (path := Path(folder, f"overlap{seed}.py")).write_text(source)
    function = runpy.run_path(str(path))["kernel"]
    choices = (f"overlap on line {line}", True), (f"library on line {line - 1}", True)
    kernel = tg.Kernel(function, choices=choices)
    periodic, ranks = rng.random() < 0.7, rng.choice([(0, 1), (1, 0), None])
    for shape, steps in [((49, 45), 3), ((41, 53), 2)]:  # the second may be given the first's list
        grid = mpi.Grid(shape, 2, periodic, ranks=ranks)
        values = np.random.default_rng([seed, grid.comm.rank])
        expected = [1.0 * values.integers(7, size=size) for size in (*[grid.local_shape] * 3, 7)]
        arrays = [each.copy() for each in expected]
        assert kernel(grid, *arrays, steps) == function(grid, *expected, steps), source
        for pair in zip(arrays, expected, strict=True):
            np.testing.assert_array_equal(*pair, source)
    return "its interior runs while messages travel" in kernel.explain(grid, *arrays, steps)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        print("overlapped", sum(check(int(seed), folder) for seed in sys.argv[1:]))
