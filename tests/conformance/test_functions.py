"""Helpers, records, compile-time values, names, and the places where a kernel may be defined."""

import dataclasses
import importlib
import linecache
import math
import sys
import warnings
from typing import NamedTuple

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import ODD, check, check_elementwise, whole_numbers

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.slow_on_pocl]


class State(NamedTuple):
    density: float
    speed: float = 2.0

    def flux(self):
        return self.density * self.speed

    @property
    def energy(self):
        return self.flux() * self.speed / 2


@dataclasses.dataclass(frozen=True)
class Mesh:
    cells: np.ndarray
    inflow: State
    spacing: tuple


@dataclasses.dataclass(frozen=True)
class Totals:
    mass: float
    peak: State


def test_records_as_arguments_values_and_results():
    def upwind(left, right):
        return left if left.speed > 0 else right._replace(speed=-right.speed)

    @tg.kernel
    def advect(mesh, pair):
        out, speeds = pair
        mass = peak = 0.0
        for i in tg.parallel(len(out)):
            state = upwind(State(mesh.cells[i], speed=speeds[i]), mesh.inflow)
            density, _ = state
            out[i] = state.flux() + state.energy + state[1] * mesh.spacing[1]
            mass += density
            peak = max(peak, state.speed)
        return Totals(mass, State(peak)), (len(out), mass > 0)

    mesh = Mesh(whole_numbers(ODD), State(3.0, np.float32(4)), (1, 0.5))
    check(advect, mesh, (np.zeros(ODD), whole_numbers(ODD, seed=1)))


def affine(x, scale=2, *, shift=1):
    return scale * x + shift


def total(*terms):
    first, *rest = terms
    return first + total(*rest) if rest else first


def twice(function, x):
    return function(function(x))


def test_helpers_of_every_shape():
    def adder(amount):
        return lambda x: x + amount

    add_three = adder(3)

    def helpers(x, n):
        def nested(y):
            return y * x

        return (
            affine(x), affine(n, 3), affine(shift=x, x=n), total(x, n, 1), twice(affine, x),
            twice(abs, n), twice(lambda y: y - n, x), add_three(x), nested(n), affine(*(x, n)),
            sum(k * x for k in range(4)), max([x, n, 0]), any(y > 5 for y in (x, n)),
            sum(p * q for p, q in zip((x, n), (2, 3), strict=True)),
        )  # fmt: skip

    x, n = whole_numbers(ODD, np.float32, 1, 20), whole_numbers(ODD, np.int16, 1, 20, seed=1)
    check_elementwise(helpers, x, n)


def test_a_function_as_an_argument():
    @tg.kernel
    def apply(a, function):
        for i in tg.parallel(len(a)):
            a[i] = function(a[i])

    for function in affine, math.floor, np.negative, lambda x: x + 1, lambda x: x + 2:
        check(apply, whole_numbers(ODD) / 4, function)


def test_keyword_and_default_arguments_of_a_kernel():
    @tg.kernel
    def scale(a, factor=2.0, *, shift=0):
        for i in tg.parallel(len(a)):
            a[i] = a[i] * factor + shift

    a = np.ones(3)
    scale(a)
    scale(shift=1, a=a, factor=3.0)
    assert a.tolist() == [7, 7, 7]


def test_compile_time_parameters():
    @tg.kernel
    def power(a, order: tg.Const[int], scheme: "tg.Const", extra=None):
        for i in tg.parallel(len(a)):
            terms = np.ones(order + 1)
            for k in range(order):
                terms[k + 1] = terms[k] * a[i]
            a[i] = terms.sum() if scheme == "series" else terms[-1]
            if extra is not None:
                a[i] += extra[i]

    a = whole_numbers(ODD)
    check(power, a, 2, "series")
    check(power, a, 3, "series")
    check(power, a, 3, "last", a + 1)


SCALE = 2
TABLE = np.array([1.0, 2.0])


def scaled(x):
    return x * SCALE


def test_globals_closures_tables_and_helpers_are_read_at_each_launch(monkeypatch):
    shift = 0.0

    @tg.kernel
    def evaluate(k):
        return scaled(TABLE[k]) + shift

    this_module = sys.modules[__name__]
    monkeypatch.setattr(this_module, "TABLE", TABLE.copy())
    assert evaluate(1) == 4
    monkeypatch.setattr(this_module, "SCALE", 0.25)
    assert evaluate(1) == 0.5
    shift = 10.0
    assert evaluate(1) == 10.5
    TABLE[1] = 8
    assert evaluate(1) == 12
    monkeypatch.setattr(this_module, "scaled", lambda x: -x)
    assert evaluate(1) == 2


def test_a_helper_that_is_edited_in_another_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    file = tmp_path / "edited_physics.py"
    file.write_text("def law(x):\n    return x + 1\n")
    physics = importlib.import_module("edited_physics")

    @tg.kernel
    def evaluate(x):
        return physics.law(x)

    try:
        assert evaluate(5) == 6
        file.write_text("def law(x):\n    return x * 100\n")
        importlib.reload(physics)
        assert evaluate(5) == 500
    finally:
        del sys.modules["edited_physics"]


def test_names_that_mean_something_to_a_c_compiler():
    def float4(volatile, __global):
        return volatile - __global

    @tg.kernel
    def kernel(double, local, γ, half):
        register = 0
        for int in tg.parallel(len(double)):
            threadIdx, NULL, main, M_PI, Δ, 速度 = int, 1, 2, 3, 4, 5
            double[int] = float4(local[int] * γ, half) + threadIdx + NULL + main + M_PI + Δ + 速度
            register += 1
        return register

    @tg.kernel
    def größe(constant):
        barrier = tg.local_array(2, np.float64)
        barrier[tg.local_id(0)] = 1
        constant[tg.local_id(0)] = barrier[tg.local_id(0)]

    check(kernel, np.zeros(ODD), whole_numbers(ODD), 2.0, 0.5)
    a = np.zeros(2)
    größe[1, 2](a)
    assert a.tolist() == [1, 1]


class Solver:
    @staticmethod
    @tg.kernel
    def step(x):
        """A docstring whose second line
starts at the margin."""  # fmt: skip
        return x + 1


CELL = "import triga as tg\n@tg.kernel\ndef step(x):\n    return x + 1\n"


def test_a_kernel_in_a_class_or_a_notebook_cell(monkeypatch):
    # This is how IPython keeps the source of its cells.
    name, namespace = "<ipython-input-1-0123abcd>", {"__name__": "__main__"}
    monkeypatch.setitem(linecache.cache, name, (len(CELL), None, CELL.splitlines(True), name))
    exec(compile(CELL, name, "exec"), namespace)
    assert namespace["step"](1) == Solver.step(1) == Solver().step(1) == 2


def test_a_kernel_with_no_source_says_so():
    def define_and_run():
        namespace = {}
        exec(compile(CELL, "<nowhere>", "exec"), namespace)
        namespace["step"](1)

    with pytest.raises(tg.CompileError, match="source"):
        define_and_run()


def test_scalars_come_back_in_their_own_types():
    @tg.kernel
    def echo(values):
        return values

    values = True, -(2**63), 0.1, 1 - 2j, np.True_, np.int8(-3), np.uint64(2**64 - 1)
    values += np.uint16(9), np.float32(0.1), np.float64(0.1), np.complex64(0.1j)
    assert [(type(x), x) for x in echo(values)] == [(type(x), x) for x in values]


@pytest.mark.slow_on_pocl(but={"options": [{"group_size": 32}]})
@pytest.mark.parametrize("options", [{"checked": False}, {"fast_math": True}, {"group_size": 32}])
def test_options_keep_the_answer(options):
    @tg.kernel(**options)
    def gather(out, a, keys):
        s = 0.0
        for i in tg.parallel(len(out)):
            out[i] = a[keys[i]] * 2
            s += out[i]
        return s

    check(gather, np.zeros(ODD), whole_numbers(9), whole_numbers(ODD, np.int32, 0, 9))


def test_under_fast_math_a_product_less_itself_is_zero():
    @tg.kernel(fast_math=True)
    def cancel(a):
        for i in tg.parallel(len(a)):
            product = a[i] * a[i]
            a[i] = product - product

    check(cancel, np.linspace(0.1, 0.9, ODD))


def test_fast_math_keeps_every_sign():
    @tg.kernel(fast_math=True)
    def signs(out, a, b):
        for i in tg.parallel(len(a)):
            for m, x in enumerate((a[i], -a[i])):
                for n, y in enumerate((b[i], -b[i])):
                    out[m, n, :, i] = np.array([x + y, x - y, x * y, x * y - x, y - x * x])

    check(signs, np.zeros((2, 2, 5, ODD)), whole_numbers(ODD), whole_numbers(ODD)[::-1])


class Filler(NamedTuple):
    count: int

    def __add__(self, a):
        for i in tg.parallel(len(a)):
            a[i] = self.count
        return Filler(self.count + 1)


def test_parallel_loops_that_come_from_one_place_in_the_source():
    @tg.kernel
    def fill(a, b, c):
        return (
            Filler(1)
            + a
            + b
            + c
        )  # fmt: skip

    check(fill, np.zeros(5000), np.zeros(3), np.zeros(0))


class Rotation(NamedTuple):
    cos: float
    sin: float

    def __mul__(self, v):
        return np.array([self.cos * v[0] - self.sin * v[1], self.sin * v[0] + self.cos * v[1]])

    def __matmul__(self, other):
        return Rotation(*(self * other))


def test_a_record_s_own_operator_comes_before_an_array_s():
    @tg.kernel
    def turn(r, v):
        return r * v, v * r, r @ r

    check(turn, Rotation(0.0, 1.0), np.array([2.0, 3.0]))


def test_a_function_may_change_the_lists_that_it_makes():
    @tg.kernel
    def corners(a, x):
        keys, found = [slice(None)] * a.ndim, []
        for axis in range(a.ndim):
            keys[axis] = 1
            if x > 0:
                keys[axis] += 1
            found.append(np.sum(a[tuple(keys)]))
        rows = [a[0], a[1]]
        rows[-1] *= 2
        found.extend(keys)
        found.insert(0, len(found))
        found.reverse()
        return tuple(found)

    for x in 1.5, -1.5:
        check(corners, whole_numbers((3, 4)), x)


def test_errstate_is_idle_and_a_warning_reaches_the_caller():
    @tg.kernel
    def ratio(a):
        with np.errstate(divide="ignore"):
            if a[1] != 0:
                return a[0] / a[1]
            warnings.warn(f"nothing divides {a[0]}", RuntimeWarning, stacklevel=2)
        return a[0] / a[1]

    assert ratio(np.array([1.0, 2.0])) == 0.5
    with pytest.warns(RuntimeWarning, match="nothing divides 1.0"):
        assert ratio(np.array([1.0, 0.0])) == np.inf


def test_optional_integers_are_compiled_in_where_the_code_depends_on_them():
    @tg.kernel
    def ends(a, count=1, *, both=False):
        firsts = tuple([a[i] for i in range(count)])
        return (firsts, a[-1]) if both else firsts

    a = np.arange(5.0)
    assert ends(a) == (0.0,)
    assert ends(a, 2, both=True) == ((0.0, 1.0), 4.0)
    assert ends(a, 3) == (0.0, 1.0, 2.0)


def test_dicts_and_lists_from_outside_are_watched():
    scales, weights = {"m": 1.0, "km": 1000.0}, [1, 2]

    @tg.kernel
    def measures(a, unit, **unused):
        found = {"first": a[0] * scales[unit], "count": len(scales)}
        found["weighted"] = sum(w * a[i] for i, w in enumerate(weights))
        for name, scale in scales.items():
            found[name] = a * scale if "mm" in scales else scales.get("mm", 7)
        if a[0] > 0:
            found["first"] += 1
        return found

    a = np.arange(1.0, 4.0)
    np.testing.assert_equal(measures(a, "km"), measures.py_func(a, "km"))
    scales["mm"] = 0.5
    weights.append(3)
    np.testing.assert_equal(measures(a, "km"), measures.py_func(a, "km"))
    with pytest.raises(KeyError, match="mile"):
        measures(a, "mile")


def test_a_variable_may_get_its_first_value_in_a_turn_of_a_loop():
    @tg.kernel
    def largest_step(a, start):
        largest = 0.0
        for i in range(start, len(a)):
            if i > 0:
                largest = max(largest, a[i] - previous)  # noqa: F821
            previous = a[i]  # noqa: F841
        return largest

    check(largest_step, whole_numbers(ODD), 0)
    with pytest.raises(UnboundLocalError, match="previous"):
        largest_step(whole_numbers(ODD), 1)
