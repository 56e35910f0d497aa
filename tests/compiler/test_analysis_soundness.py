"""Random indices, guards and loops, run in plain Python, never do what their analysis rules out."""

import itertools
import random
from collections import defaultdict

import numpy as np

import triga as tg
from tests.compiler.support import Launch, define

SHAPE = (24, 16)
FORMS = [
    *["{0} + {1}", "{0} - {1}", "{0} + {c}", "{0} - {c}", "{c} * {0}", "{0} * {1}", "0 - {0}"],
    *["{0} // {c}", "{0} % {c}", "{0} % n", "{0} & {c}", "{0} | {1}", "{0} ^ {c}", "{0} >> 1"],
    *["min({0}, {1})", "max({0}, {1})", "abs({0})", "{0} if {test} else {1}"],
    *["max(0, min({0}, 6))", "int(np.int8(np.int64({0} * 40)))"],
]


class Writer:
    def __init__(self, seed):
        self.random, self.fresh = random.Random(seed), itertools.count()

    def number(self, names, depth=2):
        pick = self.random.choice
        if self.random.random() > 0.3 * depth:
            return pick([*names, *names, *names, "n", "2", f"int(k[{pick('ij')}])"])
        form = pick(FORMS)
        test = self.test(names, depth - 1) if "test" in form else ""
        sides = (self.number(names, depth - 1) for _ in range(2))
        return f"({form.format(*sides, c=pick([1, 2, 3, 7]), test=test)})"

    def test(self, names, depth=1):
        def comparison():
            sign = self.random.choice(["<", "<", "<=", ">", ">=", "==", "!="])
            bound = self.random.choice([self.number(names, depth), self.random.randrange(6)])
            return f"{self.number(names, depth)} {sign} {bound}"

        form = self.random.choice(["{}", "{}", "{} and {}", "{} or {}", "not ({} and {})"])
        return form.format(comparison(), comparison())

    def block(self, names, depth):
        for _ in range(self.random.randint(1, 3)):
            kind, new = self.random.randrange(10 if depth else 6), f"v{next(self.fresh)}"
            place = f"[{self.number(names)} + 8, {self.number(names, 1)} + 4]"
            header, inner = None, names
            if kind < 4:
                yield [f"out{place} = 1", f"sums{place} += 1", f"s += x{place}"][kind % 3]
            elif kind == 4:
                yield f"t = {self.number(names)}"
            elif kind == 5:
                yield f"if {self.test(names)}: continue"
            elif kind < 8:
                header = f"if {self.test(names)}:"
            elif kind == 8:
                ends = self.number(names, 1), self.number(names, 1)
                step = self.random.choice([1, 1, 2, -1])
                header, inner = f"for {new} in range({', '.join(ends)}, {step}):", [*names, new]
            else:
                yield f"{new} = {self.number(names, 1)}"
                header, inner = f"while {new} > 0:\n    {new} //= 2", [*names, new]
            if header:
                yield from header.splitlines()
                yield from (f"    {line}" for line in self.block(inner, depth - 1))

    def source(self):
        body = "".join(f"        {line}\n" for line in ["t = j", *self.block(["i", "j", "t"], 2)])
        loop = "for i, j in tg.parallel(n, range(1, 4)):\n        s += visit(i, j)"
        return (
            f"def kernel(out, sums, x, k, n, visit):\n    s = 0\n    {loop}\n{body}    return s\n"
        )


class Watched:
    """Stands for an array, and notes which iterations reach each element."""

    def __init__(self, name, iterations):
        self.name, self.iterations, self.visitors = name, iterations, defaultdict(set)

    def __getitem__(self, index):
        if not all(0 <= n < length for n, length in zip(index, SHAPE, strict=True)):
            raise IndexError(f"the index of `{self.name}` is in range")
        self.visitors[index].add(self.iterations[-1])
        return 0

    def __setitem__(self, index, value):
        self[index]


def elements(boxes):
    return {at for box in boxes for at in itertools.product(*itertools.starmap(range, box))}


def check_program(path, seed):
    source, iterations = Writer(seed).source(), []
    function = define(path, source, {"np": np, "tg": tg})["kernel"]
    k, n = np.random.default_rng(seed).integers(0, 5, 5), 3 + seed % 3
    launch = Launch(function, *(np.zeros(SHAPE, int) for _ in range(3)), k, n, lambda i, j: 0)
    out, sums, x = (Watched(name, iterations) for name in ("out", "sums", "x"))
    try:
        function(out, sums, x, k, n, lambda *at: iterations.append(at) or 0)
    except IndexError as error:
        check = str(error)
        assert check in launch.checks, source
    else:
        assert elements(launch.writes("out") - launch.reads("out")) <= set(out.visitors), source
    assert set(x.visitors) <= elements(launch.reads("x")), source
    assert set(out.visitors) <= elements(launch.writes("out")), source
    assert set(sums.visitors) <= elements(launch.writes("sums") & launch.reads("sums")), source
    if any(len(visitors) > 1 for visitors in sums.visitors.values()):
        assert "sums" in launch.atomic, source


def test_the_analysis_covers_what_really_happens(tmp_path):
    for seed in range(120):
        check_program(tmp_path / f"program{seed}.py", seed)
