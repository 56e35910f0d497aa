"""`explain`, `ir` and `source`."""

import re
from dataclasses import replace

import numpy as np
import pytest

import triga as tg
from tests.compiler.support import CUDA, OPENCL, C, Launch, define, line_of

TARGETS = pytest.mark.parametrize("target", [C, CUDA, OPENCL], ids=lambda target: target.dialect)


def weight(mass):
    return np.exp(mass)


def deposit(density, spare, cell, mass):
    total = 0.0
    for i in tg.parallel(len(mass)):
        density[cell[i]] += weight(mass[i])
        total += mass[i]
    return total


def arguments():
    return np.zeros(6), np.zeros(1), np.zeros(20, int), np.zeros(20)


def test_explain_says_what_is_touched_reduced_atomic_and_checked():
    loop, update = line_of(deposit, "parallel"), line_of(deposit, "density[")
    statement = "density[cell[i]] += weight(mass[i])"
    assert Launch(deposit, *arguments()).explain(CUDA).splitlines() == [
        "kernel deposit",
        "  density: reads [0:6]; writes [0:6]",
        "  spare: not touched",
        "  cell: reads [0:20]",
        "  mass: reads [0:20]",
        f"  line {loop}: a parallel loop over 20, in groups of 256 items,"
        " on a grid of up to 12 groups",
        f"  line {loop}: total is a reduction (add)",
        f"  line {update}: this update is atomic: {statement}",
        f"  line {update}: checks that the index of `density` is in range: {statement}",
    ]


def test_explain_says_how_a_loop_is_vectorised():
    def shuffle(out, x, where):
        for i in tg.parallel(len(x)):
            out[where[i]] = np.exp(x[where[i]])

    launch = Launch(shuffle, np.zeros(9), np.zeros(9), np.zeros(9, int))
    text = launch.explain(C)
    for note in ["in 4 lanes", "`x` is gathered", "`out` is scattered", "`exp` is called lane by"]:
        assert note in text
    with_vector_maths = replace(C, vector_functions=frozenset({"_ZGVdN4v_exp"}))
    assert "`exp`" not in launch.explain(with_vector_maths)


def scale(x):
    for i in tg.parallel(len(x)):
        x[i] *= 2


def test_single_precision_doubles_the_lanes():
    assert Launch(scale, np.zeros(9, "f4")).explain(C).splitlines()[-2:] == [
        f"  line {line_of(scale, 'parallel')}: a parallel loop over 9, vectorised in 8 lanes,"
        " in up to 1024 chunks, with edges peeled",
        "  no checks remain",
    ]


def test_explain_describes_extents_of_every_kind():
    def counted(x, count):
        for i in tg.parallel(count[()]):
            x[i] = 1

    def grouped(x):
        x[tg.global_id(1), tg.global_id(0)] = 1

    assert "with nothing to do" in Launch(scale, np.zeros(0)).explain(C)
    text = Launch(counted, np.zeros(4), np.array(3)).explain(C)
    assert "count: reads [()]" in text
    assert "over an extent found on the device" in text
    text = Launch(grouped, np.zeros((6, 8)), grid=((2, 3), (4, 2))).explain(CUDA)
    assert "groups of (4, 2, 1) over 2 x 3 x 1" in text


def test_explain_cuts_a_long_list_of_boxes_short():
    def total(x):
        return sum(x[k] for k in range(12))

    assert "[6:7] [7:8] and 4 more\n" in Launch(total, np.zeros(12)).explain(C)


def test_looking_inside_runs_nothing():
    x, kernel = np.ones(9), tg.kernel(scale)
    assert "x: reads [0:9]; writes [0:9]" in kernel.explain(x)
    for device, word in [("c", "triga_main"), ("cuda", "__global__"), ("opencl", "__kernel")]:
        assert word in kernel.source(device, x)
    assert (x == 1).all()


def test_the_ir_is_shown_after_any_step():
    x, kernel = np.ones(9), tg.kernel(scale)
    assert "check <the index of `x` is in range>" in kernel.ir(x)
    assert kernel.ir(x=x, after="translate") == kernel.ir(x)
    assert "check" not in kernel.ir(x, after="apply_variant")
    assert "parallel" in kernel.ir(x, after="prune.3")
    scheduled = kernel.ir(x, after="schedule")
    assert scheduled.startswith("stage 0\n    %0")
    assert "lane()" in scheduled
    assert "parallel" not in scheduled
    assert (x == 1).all()


def test_the_ir_is_that_of_the_current_device(compiled_device):
    scheduled = tg.kernel(deposit).ir(*arguments(), after="schedule")
    assert re.findall("^stage .*", scheduled, re.MULTILINE) == ["stage 0", "stage 1"]
    assert ("group_id(0)" in scheduled) == (compiled_device not in ("cpu", "sim"))


def test_an_unknown_step_is_answered_with_those_that_there_are():
    kernel = tg.kernel(deposit)
    with pytest.raises(ValueError, match="no step 'fuse'; `after` is one of translate, ") as error:
        kernel.ir(*arguments(), after="fuse")
    names = str(error.value).partition("one of ")[2].split(", ")
    assert {"promote", "prune", "prune.2", "schedule", "expand"} <= set(names)
    assert len(set(names)) == len(names)
    assert all("density[" in kernel.ir(*arguments(), after=name) for name in names)


@TARGETS
def test_line_marks_lead_to_the_kernel_and_its_helpers(target):
    source = Launch(deposit, *arguments()).source(target)
    assert re.search(r'#line \d+ ".*test_inspection\.py"', source)
    marked = re.findall(r"#line (\d+).*\n(.*)", source)

    def lines_with(pattern):
        return {int(number) for number, code in marked if re.search(pattern, code)}

    assert lines_with(r"exp\w*\(") == {line_of(weight, "np.exp")}
    assert lines_with("atomic_add") == {line_of(deposit, "density[")}


@TARGETS
def test_the_same_kernel_gives_the_same_text(target):
    first, second = (Launch(deposit, *arguments()).source(target) for _ in range(2))
    assert first == second


@TARGETS
def test_no_text_of_the_users_enters_the_code(tmp_path, target):
    source = '''
def kernel(γ, double, label):
    """SECRET */"""
    for i in tg.parallel(len(γ)):  # SECRET
        print(label, f"SECRET %n {γ[i]}")
        assert γ[i] > 0, "SECRET\\"); }"
        if γ[i] > double:
            raise ValueError(f"SECRET {i}")
'''
    function = define(tmp_path / 'odd "näme\\??.py', source, {"tg": tg})["kernel"]
    code = Launch(function, np.zeros(9), 0.5, ("SECRET",)).source(target)
    assert "secret" not in code.lower()
    assert code.isascii()
    assert 'odd _n_me___.py"\n' in code


def test_proved_checks_leave_no_code():
    assert "claim(" in Launch(deposit, *arguments()).source(C)
    assert "claim(" not in Launch(deposit, *arguments(), checked=False).source(C)
    assert "claim(" not in Launch(scale, np.zeros(9)).source(C)


def test_the_group_size_of_a_loop_is_an_option():
    assert "__launch_bounds__(96 " in Launch(scale, np.zeros(9), group_size=96).source(CUDA)


def test_a_gpu_launch_that_is_skipped_only_reads_the_status():
    @tg.kernel
    def clear(a):
        for i in tg.parallel(len(a)):
            a[i] = 0

    source = clear.source("cuda", np.zeros(9))
    assert "!clean" in source
    assert "atomic" not in source
