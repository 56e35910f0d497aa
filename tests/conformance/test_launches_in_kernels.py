"""Group kernels that another kernel's serial code launches."""

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import assert_mentions, check, line_of, whole_numbers

SIZE = 4


@tg.kernel
def add_up_stretches(sums, terms, count):
    own, t = tg.local_array(SIZE, terms.dtype), tg.local_id(0)
    own[t] = terms[tg.global_id(0)] if tg.global_id(0) < count else 0
    tg.barrier()
    if t == 0:
        sums[tg.group_id(0)] = own.sum()


@tg.kernel
def add_up(a, b, count):
    remaining = count[()]
    while remaining > 1:
        groups = -(-remaining // SIZE)
        add_up_stretches[groups, SIZE](b, a, remaining)
        a, b, remaining = b, a, groups
    return a[0]


def test_launches_shrink_and_swap_their_arrays_in_a_loop(device):
    a = whole_numbers(70)
    for count in 70, 5, 1:
        assert add_up(a.copy(), np.zeros(70), np.array(count)) == a[:count].sum()


@tg.kernel
def label(out, scale=1):
    if tg.group.max(tg.local_id(1)) == tg.local_size(1) - 1:
        out[tg.global_id(1), tg.global_id(0)] += scale * (tg.num_groups(0) + tg.group_id(1))


@tg.kernel
def label_parts(out, large, flags):
    total = 0.0
    label[(len(out[0]) // 2, 3), (2, 2)](out)
    if flags[0]:
        label[(2, 1), (1, 1)](out[1:], scale=10)
    for i in tg.parallel(len(large)):
        total += large[i]
    label[(len(large) - 80, 1), (1, 1)](out, scale=total)


def test_each_launch_has_its_own_grid(device):
    for flag in False, True:
        check(label_parts, np.zeros((6, 8)), whole_numbers(83), np.array([flag]))


def test_faults_of_a_launch_are_raised(device):
    with pytest.raises(IndexError, match="out of range"):
        label_parts(np.zeros((6, 8)), np.zeros(99), np.array([True]))
    with pytest.raises(ValueError, match="number of groups"):
        label_parts(np.zeros((6, 8)), np.zeros(79), np.array([True]))


def test_launches_are_split_one_by_one():
    with tg.on("sim+sim", shares=[1, 1]), tg.trace() as trace:
        check(label_parts, np.zeros((6, 400)), whole_numbers(83), np.array([True]))
    assert {task.device for task in trace.tasks} == {"sim:0", "sim:1"}


def test_nvrtc_takes_them(nvrtc):
    source = add_up.source("cuda", np.zeros(70), np.zeros(70), np.array(70))
    assert nvrtc(source)
    assert source.count("__shared__ f64 local") == 1  # which the two versions share


@tg.kernel
def from_an_iteration(out):
    for _ in tg.parallel(2):
        label[1, 1](out)


@tg.kernel
def into_an_own_array(out):
    own = np.zeros((2, 2))
    label[1, 1](own)
    out[0, 0] = own[0, 0]


@tg.kernel
def with_a_size_from_the_device(out):
    label[1, int(out[0, 0])](out)


@pytest.mark.parametrize(
    ("kernel", "problem"),
    [
        (from_an_iteration, "Only serial code"),
        (into_an_own_array, "its caller made"),
        (with_a_size_from_the_device, "size of a group"),
    ],
)
def test_refusals(kernel, problem):
    with pytest.raises(tg.CompileError, match=problem) as caught:
        kernel(np.ones((99, 99)))
    assert_mentions(caught, line_of(kernel, "label["))
