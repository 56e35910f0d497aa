"""Reading integers as affine forms."""

import numpy as np
import pytest

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.affine import Affine, constant_difference, form_of, term
from triga.compiler.ir.builder import Builder
from triga.compiler.ir.rewriter import NOWHERE
from triga.compiler.ir.types import I64, U8

J, N = ir.Variable(I64), ir.input_("extent", 0, 0)


@pytest.fixture
def op():
    return Builder(NOWHERE).op


def test_sums_negations_shifts_and_constant_factors_are_read(op):
    value = op("sub", op("shl", op("add", J, 3), 2), op("neg", op("mul", -5, op("sub", N, J))))
    assert form_of(value) == Affine(frozenset({(J, 9), (N, -5)}), 12)


def test_terms_cancel(op):
    assert form_of(op("sub", op("add", op("add", J, N), 7), N)) == Affine(term(J).terms, 7)
    assert constant_difference(op("mul", op("add", J, 1), 4), op("shl", J, 2)) == 4
    assert constant_difference(op("add", J, N), J) is None


def test_what_is_no_sum_is_a_term(op):
    for value in (op("mul", J, N), op("shl", J, N), op("shl", J, -1), op("mod", J, 3)):
        assert form_of(value) == term(value)


def test_a_sum_that_may_have_wrapped_is_not_read_through_a_conversion(op):
    k = ir.Variable(U8)
    assert constant_difference(op("add", k, 4), k) == 4
    assert constant_difference(*(op("cast", x, type=I64) for x in (op("add", k, 4), k))) is None


def test_a_distance_of_more_than_one_wrap_is_not_given(op):
    k = ir.Variable(U8)
    assert constant_difference(op("mul", op("add", k, 100), 3), op("mul", k, 3)) is None


@pytest.mark.parametrize("others", [[N] * 5000, [ir.Variable(I64) for _ in range(5000)]])
def test_a_long_sum_has_a_form_that_equals_it(op, others):
    numbers = dict(zip([J, *others], np.arange(5001).tolist(), strict=True))
    total = J
    for other in others:
        total, before = op("add", total, other), total
        numbers[total] = numbers[before] + numbers[other]
    terms, offset = form_of(total)
    assert offset + sum(weight * numbers[value] for value, weight in terms) == numbers[total]
    assert constant_difference(op("add", total, 2), total) == 2
