"""Schedules as values: what the heuristics propose, what is refused, and what moves leave alone."""

from dataclasses import replace

import numpy as np
import pytest

import triga as tg
from tests.compiler.support import CUDA, C, Launch
from triga.compiler.schedule.apply import apply
from triga.compiler.schedule.heuristics import binding
from triga.compiler.schedule.moves import Batch, Chunk, Group, Peel, Stream, StrideGrid, Vectorise


def roll(out, x):
    for i in tg.parallel(len(x)):
        out[i] = x[(i + 1) % len(x)]


def fill_and_sum(out, x):
    total = 0.0
    for i in tg.parallel(len(x)):
        out[i] = 1
        total += x[i]
    return total


def alone(out, x):
    out[tg.group_id(0)] = x[0]


def both(out, x):
    roll(out, x)
    roll(x, out)


def schedules(function, target):
    launch = Launch(function, np.zeros(9), np.zeros(9), grid=(9, 1) if function is alone else None)
    return launch.compiled.program(launch.analysis, target).schedules


@pytest.mark.parametrize(
    ("function", "target", "expected"),
    [
        (roll, C, [(Vectorise(4), Chunk(120_000, 1024), Peel(), Stream(5 << 29, 1536))]),
        (fill_and_sum, C, [(Vectorise(4), Chunk(120_000, 1024), Peel()), ()]),
        (alone, C, [(Vectorise(1), Chunk(1, 1024))]),
        (roll, CUDA, [(Group(256), Batch(4))]),
        (fill_and_sum, CUDA, [(Group(256), Batch(4), StrideGrid(12)), (Group(256),)]),
        (alone, CUDA, [()]),
    ],
)
def test_what_the_heuristics_propose(function, target, expected):
    assert [schedule.moves for schedule in schedules(function, target)] == expected


@pytest.mark.parametrize(
    ("function", "target", "move"),
    [
        (roll, C, Vectorise(8)),
        (roll, C, Vectorise(3)),
        (alone, C, Vectorise(4)),
        (roll, C, Batch(2)),
        (roll, C, Chunk(1, 4096)),
        (alone, C, Peel()),
        (fill_and_sum, C, Stream(0)),
        (roll, CUDA, Vectorise(1)),
        (roll, CUDA, Group(2048)),
        (alone, CUDA, Group(32)),
        (roll, CUDA, StrideGrid(4096)),
    ],
)
def test_an_illegal_move_is_refused(function, target, move):
    with pytest.raises(ValueError, match=rf"{type(move).__name__}\(.* is not legal"):
        apply([replace(schedules(function, target)[0], moves=(move,))], target)


def test_a_reduction_on_a_gpu_must_stride():
    with pytest.raises(ValueError, match="needs StrideGrid"):
        apply([replace(schedules(fill_and_sum, CUDA)[0], moves=(Group(64),))], CUDA)


def test_the_nests_of_a_program_share_their_vectors():
    first, second = schedules(both, C)
    with pytest.raises(ValueError, match="vectorised alike"):
        apply([first, replace(second, moves=(Vectorise(C.vector_bytes // 4, 4),))], C)


@pytest.mark.parametrize("lane_bytes", [None, 4, 8])
@pytest.mark.parametrize("moves", [(), (Peel(), Chunk(1, 7)), (Stream(0),)], ids=repr)
def test_other_schedules_give_the_same_answer_on_the_cpu(monkeypatch, moves, lane_bytes):
    if lane_bytes:
        moves += (Vectorise(tg.devices("cpu")[0].vector_bytes // lane_bytes, lane_bytes),)
    monkeypatch.setattr(binding, "_on_a_cpu", lambda *_: moves)
    kernel, out, x = tg.kernel(roll), np.zeros(101), np.arange(101.0)
    kernel(out, x)
    np.testing.assert_array_equal(out, np.roll(x, -1))
    assert ", ".join(["over 101", *map(str, moves)]) + "\n" in kernel.explain(out, x)


def test_peeled_rows_keep_their_tests_for_edges():
    def classify(out):
        n, m = out.shape
        for i, j in tg.parallel(n, m):
            low = (j == 0) + 2 * (j < 3) + 4 * (j <= 9) + 8 * (1 < j) + 16 * (i != 1)
            high = (j != m - 1) + 2 * (j >= m - 9) + 4 * (j + 2 < m) + 8 * (i < n - 2)
            out[i, j] = low + 32 * high

    kernel = tg.kernel(classify)
    for shape in (7, 83), (1, 5), (40, 19):
        kernel(found := np.zeros(shape, np.int32))
        classify(expected := np.zeros(shape, np.int32))
        np.testing.assert_array_equal(found, expected)
