"""A quick run of the random kernels, and proof that the comparison can fail."""

import numpy as np
import pytest

import triga as tg
from tests.fuzz.arrays import ARRAYS
from tests.fuzz.compare import CUDA_IR, DERIVATIVES, PASSES, Fault, find_fault
from tests.fuzz.derivatives import SMOOTH
from tests.fuzz.ir_interpreter import UndefinedError
from tests.fuzz.mixtures import MIXTURES
from tests.fuzz.programs import TIME, generate
from tests.fuzz.schedules import as_on_cuda
from tests.fuzz.shrink import shrink
from triga.compiler import pipeline
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.rewriter import Rewriter


def check(seed, device, sort=None):
    text = generate(seed, sort)
    if fault := find_fault(text, [device]):
        if device == PASSES:  # On a device, a wrong program may hang, and each try is slow.
            text, fault = shrink(text, fault, lambda text: find_fault(text, [PASSES]), 100)
        pytest.fail(f"seed {seed}: {fault.kind}\n{fault.details}\n\n{text}", pytrace=False)


@pytest.mark.slow(but={"seed": range(30)})
@pytest.mark.parametrize("seed", range(60))
def test_every_pass_keeps_what_python_gives(seed):
    check(seed, PASSES)


@pytest.mark.slow(but={"seed": range(12)})
@pytest.mark.parametrize("sort", MIXTURES)
@pytest.mark.parametrize("seed", range(25))
def test_no_value_is_lost_to_a_type(seed, sort):
    check(seed, PASSES, sort)


@pytest.mark.parametrize("seed", range(6))
def test_every_pass_keeps_the_turns_of_a_time_loop(seed):
    check(seed, PASSES, TIME)


@pytest.mark.slow(but={"seed": range(1000, 1020)})
@pytest.mark.parametrize("seed", range(1000, 1040))
def test_the_cpu_agrees_with_the_interpreter(seed):
    check(seed, "cpu")


@pytest.mark.parametrize(
    "seed",
    [*range(105, 110), *(pytest.param(n, marks=pytest.mark.slow_on_pocl) for n in range(100, 105))],
)
def test_every_device_agrees_with_the_interpreter(compiled_device, seed):
    check(seed, compiled_device, ["loop", "group", "loop", "group", "serial"][seed % 5])


@pytest.mark.slow(but={"seed": range(12)})
@pytest.mark.parametrize("seed", range(100))
def test_every_pass_keeps_what_a_nest_gives(seed):
    check(seed, PASSES, "nest")


@pytest.mark.slow(but={"seed": range(100, 120)})
@pytest.mark.parametrize("seed", range(100, 200))
def test_a_nest_is_right_and_has_no_race_as_scheduled_for_cuda(seed):
    check(seed, CUDA_IR, "nest")


@pytest.mark.slow(but={"seed": range(200, 203)})
@pytest.mark.parametrize("seed", range(200, 240))
def test_every_device_agrees_with_python_on_a_nest(compiled_device, seed):
    check(seed, compiled_device, "large-nest")


@pytest.mark.slow(but={"seed": range(4)})
@pytest.mark.parametrize("seed", range(60))
def test_a_nest_raises_just_where_the_debugger_sees_a_conflict(seed):
    check(seed, "cpu", "conflict")


@pytest.mark.slow(but={"seed": range(40)})
@pytest.mark.parametrize("seed", range(200))
def test_the_debugger_agrees_with_numpy_on_whole_arrays(seed):
    check(seed, "debug", ARRAYS)


@pytest.mark.slow(but={"seed": range(200, 205)})
@pytest.mark.parametrize("seed", range(200, 300))
def test_the_cpu_agrees_with_numpy_on_whole_arrays(seed):
    check(seed, "cpu", ARRAYS)


@pytest.mark.slow(but={"seed": [301]})
@pytest.mark.parametrize("seed", range(301, 307))
def test_every_device_agrees_with_numpy_on_whole_arrays(compiled_device, seed):
    check(seed, compiled_device, ARRAYS)


@pytest.mark.slow
@pytest.mark.parametrize("device", [CUDA_IR, "sim+sim", "sim@20000"])
@pytest.mark.parametrize("seed", range(400, 415))
def test_whole_arrays_are_right_for_cuda_and_split_and_streamed(seed, device):
    check(seed, device, ARRAYS)


@pytest.mark.slow_on_pocl
@pytest.mark.slow(but={"seed": [10, 11]})
@pytest.mark.parametrize("seed", range(60))
def test_both_modes_of_differentiation_are_right_on_every_device(compiled_device, seed):
    check(seed, DERIVATIVES + compiled_device, SMOOTH)


@pytest.mark.slow(but={"seed": [16]})
@pytest.mark.parametrize("sort", [ARRAYS, "nest", "loop", "serial"])
@pytest.mark.parametrize("seed", range(30))
def test_any_random_program_has_its_derivatives(seed, sort):
    check(seed, DERIVATIVES + "cpu", sort)


@pytest.mark.parametrize(("groups", "size", "who"), [(2, 1, "groups"), (1, 2, "items")])
def test_a_race_is_noticed(groups, size, who):
    def pass_on(a):
        a[tg.global_id(0) + 1] = a[tg.global_id(0)]

    with pytest.raises(UndefinedError, match=f"{who} race for `a`"):
        as_on_cuda(pass_on, (groups, size), 1, np.zeros(3))


def test_a_wrong_pass_is_named(monkeypatch):
    class Swapper(Rewriter):
        def rewrite(self, s):
            if isinstance(s, ir.Op) and s.name == "sub":
                return [self.build.op("sub", *self.values(s.args[::-1]))]
            return super().rewrite(s)

    def swap_operands(block):
        return Swapper().run(block)

    preparing = pipeline.preparing
    monkeypatch.setattr(pipeline, "preparing", lambda kernel: [*preparing(kernel), swap_operands])
    text = """
import numpy as np
LAUNCH, HAZARD = None, None
def kernel(a): return a[0] - a[1]
def arguments(): return (np.array([5, 3]),)
"""
    assert find_fault(text, [PASSES]).kind == "swap_operands in preparing: wrong value"


def test_one_wrong_bit_is_noticed():
    text = """
import numpy as np
LAUNCH, HAZARD, values = None, None, iter([0.1, np.nextafter(0.1, 1)])
def kernel(a): a[0] = a[1]
def arguments(): return (np.array([0.0, next(values), np.nan]),)
"""
    assert find_fault(text, ["cpu"]).kind == "cpu: wrong value"


def test_shrinking_keeps_only_what_the_fault_needs():
    text = "def kernel():\n    a = 1\n    if a:\n        b = 2\n        bad = 3\n    c = 4"
    fault = Fault("kind", "")
    shrunk, _ = shrink(text, fault, lambda text: fault if "bad" in text else None, 40)
    assert shrunk == "def kernel():\n    bad = 3\n"
