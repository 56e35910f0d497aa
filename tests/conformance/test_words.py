"""The words of the language outside any launch."""

import numpy as np
import pytest

import triga as tg
from triga.language import is_const


def test_parallel_runs_its_last_index_fastest():
    assert list(tg.parallel(np.int8(2))) == [0, 1]
    assert list(tg.parallel(2, range(5, 2, -2))) == [(0, 5), (0, 3), (1, 5), (1, 3)]
    with pytest.raises(TypeError, match="at least one"):
        tg.parallel()


@pytest.mark.parametrize(
    "call",
    [
        lambda: tg.global_id(0),
        lambda: tg.local_array(1, float),
        tg.barrier,
        lambda: tg.group.sum(1),
        lambda: tg.subgroup.ballot(True),
    ],
)
def test_group_words_need_a_launch(call):
    with pytest.raises(RuntimeError, match="only inside a group kernel"):
        call()


def test_an_atomic_takes_one_element():
    with pytest.raises(IndexError, match="2 axes"):
        tg.atomic.add(np.zeros((2, 2)), 0, 1)


def test_const_is_recognised_however_it_is_written():
    namespace = {"tg": tg, "Order": tg.Const[int], "Const": int}
    for annotation in tg.Const, tg.Const[int], "tg.Const", "tg.Const[Unknown]", "Order":
        assert is_const(annotation, namespace)
    for annotation in int, None, "int", "Const", "list[tg.Const]":
        assert not is_const(annotation, namespace)
    assert is_const("triga.Const[int]")
