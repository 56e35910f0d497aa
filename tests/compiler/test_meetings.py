"""Which accesses are proved never to meet in different iterations of a loop."""

import itertools
import random
from collections import defaultdict

import numpy as np
import pytest

import triga as tg
from tests.compiler.support import Launch, define
from triga.compiler.analysis.constraints import Linear, System, has_no_solution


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
    *["{0} if {test} else int(k[i]) + {1}", "int(k[0]) + {0}"],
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

    lines = ["def kernel(a, k, visit):", " for t in range(2):", "  for i, j in tg.parallel(4, 3):"]
    lines.append("   visit(t, i, j)")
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
    return "\n".join([*lines, ""])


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


@pytest.mark.parametrize("seeds", [range(60), pytest.param(range(60, 999), marks=pytest.mark.slow)])
def test_random_accesses_that_meet_are_never_told_apart(tmp_path, seeds):
    outcomes = [check_kernel(tmp_path / f"kernel{seed}.py", seed) for seed in seeds]
    assert (False, False) in outcomes
