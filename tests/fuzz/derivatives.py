"""Judges the derivatives of any random program, and writes programs that are hard to reverse.

Forward mode must agree with differences of the plain Python function, and reverse mode with forward
mode: for a tangent v and a cotangent w, w·(J v) = (w J)·v. All floats are made 64 bits wide, and
the data are shaken, so that few differences straddle a kink. Loops get checkpoints at random.
"""

import copy
import dataclasses
import random
import re
import warnings
from unittest import mock

import numpy as np

import triga as tg
from tests.fuzz.statements import indented
from triga.compiler.derivatives.budget import Accounts
from triga.compiler.derivatives.checkpoints import Spacing

SMOOTH = "smooth"
STEP = 1e-6
# The documented refusals that the generators do not steer clear of.
FAIR = "A group kernel has no derivative|bits of a float|no one derivative|returns no floats"


class UnfitError(Exception):
    """The program fails, or has nothing to differentiate."""


def widened(text):
    return re.sub(r"\bcomplex64\b", "complex128", re.sub(r"\bfloat32\b", "float64", text))


def is_float(value):
    kinds = float, complex, np.inexact, np.ndarray
    return isinstance(value, kinds) and np.asarray(value).dtype.kind in "fc"


def floats_in(value):
    if dataclasses.is_dataclass(value):
        value = tuple(vars(value).values())
    if isinstance(value, tuple | list):
        return [leaf for item in value for leaf in floats_in(item)]
    return [value] if is_float(value) else []


def flat(value):
    return np.concatenate([np.zeros(0), *map(np.ravel, floats_in(value))])


def noise_like(rng, value):
    """In each place of a float, and None elsewhere."""
    if dataclasses.is_dataclass(value):
        return noise_like(rng, tuple(vars(value).values()))
    if isinstance(value, tuple | list):
        return tuple(noise_like(rng, item) for item in value)
    if not is_float(value):
        return None
    real, imag = rng.normal(size=(2, *np.shape(value)))
    noise = real + 1j * imag if np.iscomplexobj(value) else real
    return np.asarray(noise, value.dtype) if isinstance(value, np.ndarray) else type(value)(noise)


def moved(args, tangents, step):
    def one(arg, tangent):
        if tangent is None:
            return copy.copy(arg)
        return (
            np.array(arg + step * tangent) if isinstance(arg, np.ndarray) else arg + step * tangent
        )

    return tuple(map(one, args, tangents))


def differences(function, args, tangents, step=STEP):
    """Central ones, and where they can be trusted: where those to either side agree."""
    with warnings.catch_warnings(action="ignore"):
        before, here, after = (flat(function(*moved(args, tangents, h))) for h in (-step, 0, step))
        if not len(before) == len(here) == len(after):
            raise UnfitError
        slope = (after - before) / (2 * step)
        slack = 1e-4 * (1 + abs(slope)) + 1e-8 * abs(here)
        return here, slope, slack, abs(after - 2 * here + before) / step < slack


def assert_derivatives(function, *args, plain=None, memory=None, seed=0):
    """Both modes. `plain` is the function for differences, if Python cannot run that one."""
    rng = np.random.default_rng(seed)
    tangents, before = noise_like(rng, args), copy.deepcopy(args)
    value, slope, slack, is_smooth = differences(plain or function, args, tangents)
    result, tangent = tg.jvp(function, args, tangents)
    np.testing.assert_allclose(flat(result), value, rtol=1e-7, atol=1e-9)
    errors = abs(flat(tangent) - slope)[is_smooth]
    assert (errors <= slack[is_smooth]).all(), f"forward mode is off by {errors.max()}"

    cotangent = noise_like(rng, result)
    bars = tg.vjp(function, *args, memory=memory)[1](cotangent)
    forward, reverse = flat(cotangent) * flat(tangent), flat(bars) * flat(tangents)
    size = abs(forward).sum() + abs(reverse).sum()
    gap = abs(forward.sum().real - reverse.sum().real)
    assert gap <= 1e-10 * size or not np.isfinite(value).all(), f"the modes differ by {gap / size}"
    np.testing.assert_array_equal(flat(args), flat(before))
    return is_smooth.mean() if len(is_smooth) else 1.0


def judge(module, seed):
    """Raises AssertionError if a derivative is wrong."""
    kernel, rng = module["kernel"], np.random.default_rng(seed)
    args = [
        np.nan_to_num(a, posinf=3, neginf=-3).clip(-99, 99)
        if is_float(a) and not np.iscomplexobj(a) and np.ndim(a)
        else a
        for a in module["arguments"]()
    ]
    args = moved(args, noise_like(rng, args), 0.2)

    def everything(*args):
        return kernel(*args), args

    try:
        with warnings.catch_warnings(action="ignore"):
            is_fit = np.isfinite(flat(everything(*copy.deepcopy(args)))).all()
    except Exception:
        is_fit = False
    if module["LAUNCH"] or not (is_fit and len(flat(args))):
        raise UnfitError
    try:
        with checkpoints_at_random(seed):
            assert_derivatives(everything, *args, seed=seed)
    except AssertionError:
        raise
    except Exception as error:
        if re.search(FAIR, str(error)):
            raise UnfitError from None
        try:
            tg.kernel(kernel)(*copy.deepcopy(args))
        except type(error):
            raise UnfitError from None
        raise


def checkpoints_at_random(seed):
    def one_more(accounts, spacings, default):
        rng = random.Random(seed)
        share = rng.choice([0, 0, 0.5, 1])
        loops = [loop for loop in accounts._ledger.states if rng.random() < share][:2]
        chosen = {(loop, Spacing(rng.randint(1, 3), rng.randint(1, 4))) for loop in loops}
        return None if spacings or not chosen else frozenset(chosen)

    return mock.patch.object(Accounts, "one_more", one_more)


class Smooth:
    """Arrays that are overwritten with nonlinear functions of each other, in loops of every kind.

    `u`, `v` and `w` are vectors, which change places, and `g` and `h` are grids.
    """

    def __init__(self, rng):
        self.rng, self.names = rng, 0

    def pick(self, *choices):
        return self.rng.choice(choices)

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def term(self, *leaves, depth=2):
        """Its size stays near one, so that a long run neither overflows nor turns chaotic."""
        if depth == 0 or self.rng.random() < 0.15:
            return self.pick(*leaves, *leaves, "s", "q")
        a, b = (self.term(*leaves, depth=depth - 1) for _ in range(2))
        return self.pick(
            *(f"({a} + {b}) / 2", f"({a} - 0.5 * {b}) / 2", f"np.tanh({a} * {b})"),
            *(f"np.sin({a}) * {b}", f"{a} / (1 + {b} * {b})", f"np.sqrt(0.5 + {a} ** 2 / 4)"),
            *(f"np.maximum({a}, 0.9 * {b})", f"np.where({a} > 0.3, {b}, -{a})", f"0.7 * {a} * {b}"),
        ).join("()")

    def block(self, count, depth):
        forms = [self.stencil, self.grid, self.whole, self.recurrence, self.pairs, self.scatter]
        forms += [self.reduction, self.iteration, self.exchange, self.small, self.shrinking]
        forms += [self.loop, self.loop, self.branch] * (depth < 2)
        return [line for _ in range(count) for line in self.pick(*forms)(depth + 1)]

    def vectors(self):
        return self.rng.sample("uvw", 3)

    def over(self, *bounds):
        return self.pick("range({})", "tg.parallel(range({}))").format(", ".join(bounds))

    def stencil(self, _):
        a, b, c = self.vectors()
        around = (
            "(i + 1) % n",
            "(i - 2) % n",
            "min(i + 2, n - 1)",
            "max(i - 2, 0)",
            "k[i]",
            "i // 2",
        )
        places = "i", "i - 1", "i + 1", "n - 1 - i", "0", self.pick(*around)
        leaves = [f"{self.pick(b, b, c)}[{self.pick(*places)}]" for _ in range(4)]
        line = f"{a}[i] {self.pick('', '', '+', '*')}= {self.term(*leaves, f'{a}[i]')}"
        body = self.pick(
            [line], [line], [f"if {self.pick('i % 3', f'{b}[i] > 0.4')}:", *indented([line])]
        )
        return [f"for i in {self.over('1', 'n - 1', self.pick('1', '1', '2'))}:", *indented(body)]

    def grid(self, _):
        (a, b), u = self.rng.sample("gh", 2), self.pick(*"uvw")
        places = "i, j", "i - 1, j", "i, j + 1", "i + 1, j - 1", "i, 0", "i, (j + 2) % m"
        leaves = [f"{b}[{self.pick(*places)}]" for _ in range(3)]
        line = f"{a}[i, j] {self.pick('', '+')}= {self.term(*leaves, f'{u}[i]', f'{u}[j]')}"
        return self.pick(
            ["for i, j in tg.parallel(range(1, n - 1), range(1, m - 1)):", *indented([line])],
            [
                f"for i in {self.over('1', 'n - 1')}:",
                f"    for j in {self.over('1', 'm - 1')}:",
                f"        {line}",
            ],
            [f"{a}[1:, :-1] = {self.term(f'{a}[:-1, 1:]', b + '[1:, 1:]', u + '[1:, None]')}"],
            [f"{u}[:] = np.tanh({a} @ {b}[0]) + {a}.{self.pick('max', 'mean', 'min')}(axis=1) / 2"],
        )

    def whole(self, _):
        a, b, c = self.vectors()
        value = self.term(
            a, b, f"np.roll({c}, 2)", f"{b}[::-1]", f"{c}[k]", f"{b}.mean()", f"np.cumsum({c}) / n"
        )
        return self.pick(
            [f"{a}[:] = {value}"],
            [f"{a}[1:] = {self.term(f'{a}[:-1]', f'{b}[1:]')}"],
            [f"{a}[{b} > 0.5] *= {self.term('s')}"],
            [f"{a}[k] = {b} * {value}"],
            [f"x = {self.term('x', a)} + 0.1 * x", f"{b} += 0.1 * x"],
        )

    def recurrence(self, _):
        a, b, _ = self.vectors()
        return self.pick(
            [
                "for i in range(1, n):",
                f"    {a}[i] = {self.term(f'{a}[i - 1]', f'{a}[i]', f'{b}[i]')}",
            ],
            [
                "for i in range(n - 1, -1, -2):",
                f"    s = {self.term('s', f'{a}[i]')}",
                f"    {b}[k[i]] = s",
            ],
            [
                "t = 0.0",
                "for i in tg.parallel(n):",
                f"    t += {a}[i] / n",
                f"    {b}[i] *= np.cos(t)",
            ],
        )

    def pairs(self, _):
        a, b, c = self.vectors()
        inner = self.pick(("n",), ("i",), ("i + 1", "n"), ("k[i]",))
        return [
            f"for i in {self.over('n')}:",
            "    t = 0.0",
            f"    for j in {self.over(*inner)}:",
            f"        t += {self.term(f'{b}[i]', f'{b}[j]', f'{c}[j]')} / n",
            f"    {a}[i] = {self.term('t', f'{a}[i]')}",
        ]

    def scatter(self, _):
        a, b, c = self.vectors()
        place, value = (
            self.pick("k[i]", f"int(3 * abs({b}[i])) % n"),
            self.term(f"{b}[i]", f"{c}[k[i]]"),
        )
        line = self.pick(
            *(f"{a}[{place}] += 0.2 * {value}", f"{a}[{place}] -= 0.2 * {value}"),
            *(f"{a}[k[i]] = max({a}[k[i]], {value})", f"{a}[{place}] *= np.cos({value})"),
            *(f"{a}[order[i]] = {value}", f"tg.atomic.add({a}, {place}, 0.2 * {value})"),
        )
        return [f"for i in {self.over('n')}:", *indented([line])]

    def reduction(self, _):
        a, b, _ = self.vectors()
        value = self.term(f"{a}[i]", f"{b}[i]")
        update = self.pick(
            *(f"t += {value} / n", f"t = max(t, {value})", f"t *= 1 + {value} / n"),
            f"if {value} < t:\n        t = {value}",
        )
        return [
            "t = 0.5 * q",
            f"for i in {self.over('n')}:",
            *f"    {update}".split("\n"),
            "s = (s + t) / 2",
        ]

    def iteration(self, _):
        a, b, _ = self.vectors()
        turns = self.pick("while z * t < 2.5:", "for _ in range(k[i]):", "for _ in range(40):")
        return [
            f"for i in {self.over('n')}:",
            f"    z, t = 1.0, 1.5 + np.sin({b}[i])",
            f"    {turns}",
            f"        z = 1.1 * z + 0.1 * np.sin({self.term('z', f'{b}[k[i]]')}) + 0.2",
            *["        if z > 3:", "            break"] * (turns.endswith("40):")),
            f"    {a}[i] = np.sin(z)",
        ]

    def small(self, _):
        a, b, _ = self.vectors()
        return [
            f"for i in {self.over('n')}:",
            f"    p = np.array([{b}[i], s, g[i, 1]])",
            "    for j in range(k[i] % 4):",
            f"        p[j % 3] = {self.term('p[(j + 1) % 3]', 'p[0]')}",
            f"    {a}[i] = {self.pick('p[k[i] % 3]', 'p @ h[i, :3] / 3', 'np.linalg.norm(p) / 2')}",
        ]

    def shrinking(self, _):
        y = self.name("y")
        return [
            f"{y} = {self.pick(*'uvw')}.copy()",
            f"while len({y}) > 3:",
            self.pick("    y = y[:-2] * np.cos(y[2:])", "    y = np.sin(y[y > y.min()])").replace(
                "y", y
            ),
            f"s = (s + {y}.sum() / 3) / 2",
        ]

    def exchange(self, _):
        return [self.pick("u, v = v, u", "u, v = v, u", "g, h = h, g")]

    def loop(self, depth):
        body, counter = self.block(self.rng.randint(1, 2), depth), self.name("turn")
        if self.rng.random() < 0.6:
            leaving = [f"if {counter} > 1 and s > 0.6:", "    break"] * (self.rng.random() < 0.3)
            return [
                f"for {counter} in range({self.pick('steps', '1, steps', 'steps, 0, -2')}):",
                *indented(body + leaving),
            ]
        test = self.pick(f"{counter} < 2", f"{counter} + np.tanh(w).max() < 3")
        return [
            f"{counter} = 0.0",
            f"while {test}:",
            *indented([*body, f"{counter} += 0.5 + 0.1 * np.sin(s)"]),
        ]

    def branch(self, depth):
        sides = [indented(self.block(1, depth)) for _ in range(2)]
        return [
            f"if {self.pick('s > 0.6', 'w[1] > u[2]', 'steps % 2')}:",
            *sides[0],
            "else:",
            *sides[1],
        ]

    def text(self):
        n, m, steps = self.pick(7, 9, 20, 70), self.pick(4, 5, 7), self.pick(0, 3, 4, 7)
        body = [
            "n, m = g.shape",
            "s, x = 0.5 * q, w / 2",
            *self.block(self.rng.randint(1, 3), 0),
            "return s, u",
        ]
        return "\n".join(
            [
                "import numpy as np\n\nimport triga as tg\n\n",
                "def kernel(u, v, w, g, h, k, order, q, steps):",
                *indented(body),
                f"\n\nLAUNCH, HAZARD = None, {SMOOTH!r}\n\n",
                "def arguments():",
                f"    rng, n = np.random.default_rng({self.rng.randrange(1000)}), {n}",
                f"    floats = (*rng.random((3, n)), *rng.random((2, n, {m})))",
                "    indices = rng.integers(0, n, n), rng.permutation(n)",
                f"    return *floats, *indices, 0.9, {steps}\n",
            ]
        )
