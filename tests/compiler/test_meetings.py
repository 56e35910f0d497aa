"""Which accesses are proved never to meet in different iterations of a loop."""

import contextlib
import itertools
import random
import textwrap
from collections import defaultdict

import numpy as np
import pytest

import triga as tg
from tests.compiler.support import Launch, define
from triga.compiler.analysis.constraints import Linear, System, has_no_solution

INSIDE = "for i, j in tg.parallel(range(1, n - 1), range(1, n - 1)):"
RELAX = "u[i, j] = u[i - 1, j] + u[i, j + 1]"
BUTTERFLY = "a[i], a[i + h] = a[i] + a[i + h], a[i] - a[i + h]"
# Each is proved with the first text in place of `?`, and has a conflict with the second.
PROOFS = [
    (f"{INSIDE}\n if (i + j) % ? == 0: {RELAX}", "2", "1"),
    (f"{INSIDE}\n if (i ? j) & 1: {RELAX}", "^", "|"),
    (f"{INSIDE}\n if (i + j) % 2 == k[?]: {RELAX}", "0", "i"),
    (f"for t in range(99):\n {INSIDE}\n  if (i + j) % 2 ? t % 2: continue\n  {RELAX}", "!=", "<"),
    (f"for i in tg.parallel(range(1, n)):\n for j in range(?, n - 1, 2): {RELAX}", "i % 2", "0"),
    ("for i in tg.parallel(n):\n if i % 2 == 0: a[i] = a[(i + 1) % ?]", "n", "(n - 1)"),
    ("for i in tg.parallel(range(k[0], k[1], ?)): a[i] = a[i - 1]", "2", "1"),
    ("for i, j in tg.parallel(n, n):\n if j ? i: u[i, j], u[j, i] = u[j, i], u[i, j]", "<=", "!="),
    ("for i in tg.parallel(n):\n for j in range(i + ?): u[i, j] = u[j, i]", "1", "2"),
    ("for i in tg.parallel(n // 2 + ?): a[i], a[n - 1 - i] = a[n - 1 - i], a[i]", "0", "1"),
    ("for p in range(n):\n for i in tg.parallel(n):\n  if i != ?: a[i] -= a[p]", "p", "p // 2"),
    ("for i in tg.parallel(n):\n j = i ^ 4\n if j ? i: a[i], a[j] = a[j], a[i]", ">", "!="),
    ("for t in range(99):\n for j in tg.parallel(n): u[? % 2, j] = u[t % 2, 0]", "(t + 1)", "t"),
    (
        "p, q = 0, 1\nfor t in range(99):\n for j in tg.parallel(n): u[q, j] = u[p, 0]\n p, q = ?",
        *("q, p", "q, min(q + 1, 7)"),
    ),
    (
        f"h = 1\nwhile h < n:\n for t in tg.parallel(n // 2):\n  i = t // h * 2 * h + t % ?\n"
        f"  {BUTTERFLY}\n h *= 2",
        *("h", "min(h, 16)"),
    ),
]


@pytest.mark.parametrize(("body", "harmless", "conflicting"), PROOFS)
def test_what_is_proved_costs_nothing(tmp_path, body, harmless, conflicting):
    def variant(name, text):
        lines = textwrap.indent(body.replace("?", text), " ")
        kernel = define(tmp_path / name, f"def kernel(u, a, k, n):\n{lines}\n", {"tg": tg})[
            "kernel"
        ]
        return Launch(
            kernel, np.zeros((64, 64)), np.zeros(99), np.zeros(64, int), 64
        ).analysis.variant

    proved = variant("harmless.py", harmless)
    assert not any([proved.watches, proved.transactions, proved.atomic])
    with contextlib.suppress(ValueError):
        assert variant("conflicting.py", conflicting).watches


def test_interleaved_views_are_told_apart():
    def copy(out, x):
        for i in tg.parallel(len(out)):
            out[i] = x[4 * i + 1]

    whole = np.zeros(100)
    assert not Launch(copy, whole[:40:2], whole).analysis.variant.watches
    with pytest.raises(ValueError, match="depend on each other"):
        Launch(copy, whole[1:41:2], whole)


def test_constraints_are_said_to_have_no_solution_only_if_they_have_none():
    rng, box, proved, unsolvable = random.Random(0), range(-4, 5), 0, 0
    points = np.array(list(itertools.product(box, repeat=3)))

    def linear():
        weights = [(unknown, rng.choice([-6, -3, -2, -1, 1, 2, 4])) for unknown in range(3)]
        return Linear(tuple(pair for pair in weights if rng.random() < 0.7), rng.randint(-9, 9))

    def values(each):
        return sum((w * points[:, u] for u, w in each.weights), np.full(len(points), each.offset))

    for _ in range(400):
        zeros, naturals, cases = (
            [linear() for _ in range(n + rng.randrange(3))] for n in (0, 1, 1)
        )
        holds = [*(values(z) == 0 for z in zeros), *(values(n) >= 0 for n in naturals)]
        is_solvable = np.all([*holds, np.any([values(c) >= 0 for c in cases], axis=0)], 0).any()
        naturals += [Linear(((unknown, sign),), 4) for unknown in range(3) for sign in (1, -1)]
        found = has_no_solution(System(zeros, naturals, [[System([], [c]) for c in cases]]))
        assert not (found and is_solvable)
        proved, unsolvable = proved + found, unsolvable + (not is_solvable)
    assert proved > 0.95 * unsolvable > 100


NUMBERS = [
    *["{0} + {1}", "{0} - {1}", "{0} + {c}", "{c} * {0}", "{c} * {0} + {1}", "4 * {0} + {1}"],
    *["{0} // {c}", "{0} % {c}", "{0} & {c}", "{0} ^ {c}", "({0} ^ {1}) & 1", "{0} >> 1"],
    *["min({0}, {1})", "max({0}, {1})", "{0} if {test} else {1}", "int(np.int8({0} % 7) * 60)"],
    *[
        "{0} if {test} else int(k[i]) + {1}",
        "int(k[0]) + {0}",
        "{0} * h",
        "{0} // h",
        "{0} % h + h",
    ],
]


def random_kernel(rng):
    """Two updates of one array, each under its own conditions and loops."""

    def number(names, depth):
        if not depth or rng.random() < 0.3:
            return rng.choice([*names, *names, "t", "1"])
        form = rng.choice(NUMBERS)
        test = condition(names, depth - 1) if "test" in form else ""
        sides = number(names, depth - 1), number(names, depth - 1)
        return f"({form.format(*sides, c=rng.choice([1, 2, 2, 3, 4]), test=test)})"

    def condition(names, depth):
        def comparison():
            right = rng.choice([number(names, depth), rng.randrange(3)])
            return f"{number(names, depth)} {rng.choice(['<', '<=', '==', '==', '!='])} {right}"

        form = rng.choice(["{}", "{}", "{} and {}", "{} or {}", "not ({} or {})"])
        return form.format(comparison(), comparison())

    lines = ["def kernel(a, k, visit):", " h = 1", " for t in range(3):"]
    lines += ["  for i, j in tg.parallel(4, 3):", "   visit(t, i, j)"]
    for _ in range(2):
        names, indent = ["i", "j"], "   "
        for name in "pq"[: rng.randrange(3)]:
            start, stop, step = number(names, 1), number(names, 1), rng.choice([1, 2, 3, -2])
            headers = [
                [f"if {condition(names, 1)}:"],
                [f"for {name} in range({start}, {stop} + {step}, {step}):"],
                [f"{name} = {start}", f"while {name} < 7:", f" {name} += {abs(step) + 2}"],
            ]
            header = rng.choice([headers[0], *headers])
            lines += [indent + line for line in header]
            names, indent = names + [name] * (header is not headers[0]), indent + " "
        row, column = rng.choice(["i", "i", "3 * i"]), rng.choice(["j", "j", number(names, 1)])
        lines.append(f"{indent}a[{row} + {number(names, 2)} + 300, {column} + 300] += 1")
    return "\n".join([*lines, f"  h = {rng.choice(['3 - h', '2 * h % 5', 'h + t'])}", ""])


class Visited:
    def __init__(self):
        self.visitors, self.iteration = defaultdict(set), None

    def enter(self, *iteration):
        self.iteration = iteration

    def __getitem__(self, index):
        self.visitors[self.iteration[0], index].add(self.iteration)
        return 0

    def __setitem__(self, index, value):
        pass


def check_kernel(path, seed):
    """Whether its iterations meet, and whether the analysis fears so."""
    source, k, a = random_kernel(random.Random(seed)), np.array([2, 0, 1, 1]), Visited()
    kernel = define(path, source, {"np": np, "tg": tg})["kernel"]
    with np.errstate(over="ignore"):
        kernel(a, k, a.enter)
    meet = any(len(visitors) > 1 for visitors in a.visitors.values())
    is_feared = bool(Launch(kernel, np.empty((999, 999)), k, lambda *_: None).atomic)
    assert is_feared or not meet, source
    return meet, is_feared


@pytest.mark.parametrize("seeds", [range(30), pytest.param(range(30, 300), marks=pytest.mark.slow)])
def test_random_accesses_that_meet_are_never_told_apart(tmp_path, seeds):
    outcomes = [check_kernel(tmp_path / f"kernel{seed}.py", seed) for seed in seeds]
    assert (False, False) in outcomes
