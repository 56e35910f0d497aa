"""Formulas agree with ints wherever their guards hold, in Python and in the executor."""

import ctypes
import operator
import random
import struct

import pytest

from triga.backends.commands import FIRST_PARAMETER, CommandList, Launch, Pointer
from triga.backends.cpu.backend import CpuBackend
from triga.backends.cpu.executor import assemble
from triga.backends.formulas import LEAST, MOST, Guards, in_words
from triga.compiler.analysis.branchless import greatest, least

OPERATIONS = [
    *[operator.add, operator.sub, operator.mul] * 3,
    *(operator.lt, operator.le, operator.eq, operator.and_, min, max, least, greatest),
    lambda a, b: b and a // b,
    lambda a, b: b and a % b,
    lambda a, b: abs(a) >> 2,
    lambda a, b: (-a).bit_length(),
    lambda a, b: a << 3 if b else a,
]
NUMBERS = [-7, -1, 0, 1, 2, 3, 5, 8, 100, 2**31, 2**40 + 1, 2**62, LEAST, MOST]
WRITE = "void write(long long *block, long long chunk) { *(long long *)block[0] = block[1]; }"


def compute(seed, parameters):
    rng, values = random.Random(seed), [*parameters, 3]
    for _ in range(5):
        values.append(0 + rng.choice(OPERATIONS)(rng.choice(values), rng.choice(values)))
    return values[-1]


@pytest.fixture(scope="module")
def cpu():
    backend = CpuBackend(0)
    return backend, backend.stream(), backend.load(WRITE)


def test_whatever_passes_the_guards_gets_the_right_number(cpu):
    (backend, stream, code), one = cpu, (1, 1, 1)
    rng, out, served = random.Random(0), ctypes.c_int64(), 0
    for seed in range(400):
        first, guards = rng.choices(NUMBERS, k=3), Guards(keeps_free=seed % 2 == 1)
        slots = enumerate(first, FIRST_PARAMETER)
        result = compute(seed, [guards.parameter(*pair) for pair in slots])
        if not LEAST <= compute(seed, first) <= MOST:
            continue
        words, target = [in_words(result)], [Pointer(0, ctypes.addressof(out))]
        launch = Launch(backend.function(code, "write", one), one, one, target, words)
        run = assemble(CommandList([launch], scalar_count=3, guards=guards.all()), backend)
        in_python = guards.function((result,))
        for other in [first, *([rng.choice([n, *NUMBERS[:9]]) for n in first] for _ in range(20))]:
            expected = compute(seed, other)
            assert in_python([None] * FIRST_PARAMETER + other) in (None, (expected,))
            if run(stream.queue, [], struct.pack("3q", *other)) is None:
                assert out.value == expected
                served += other != first
            else:
                assert other != first
    assert served > 1000


def test_branchless_arithmetic_serves_both_sides():
    guards = Guards(keeps_free=True)
    clamped = greatest(least(abs(guards.parameter(0, -5)), 9), 1)
    work_out = guards.function(clamped)
    assert [work_out([n]) for n in (-20, -3, 0, 5, 20)] == [9, 3, 1, 5, 9]


def test_comparisons_of_one_sum_make_one_guard():
    guards = Guards()
    n = guards.parameter(0, 100)
    assert all(0 < 4 * n - k < 2**63 for k in range(50))
    assert [guard[1:] for guard in guards.all()] == [(13, 2**61 - 1)]
