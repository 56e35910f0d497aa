"""An analysis with formulas says what an exact one does, wherever its guards hold."""

import itertools
import random
import runpy

import numpy as np
import pytest

from tests.compiler.support import describe
from tests.fuzz.programs import generate
from triga.backends.base import packed_strides
from triga.backends.formulas import Guards
from triga.compiler import ArrayProgram, specialise
from triga.compiler.ir import nodes as ir
from triga.compiler.signature import Layout, Options
from triga.errors import CompileError
from triga.runtime.launch.arguments import describe_array


def analysed(spec, arrays, scalars, groups, numbers):
    """With these numbers for the arrays' lengths, and then for the scalars that steer."""
    numbers = iter(numbers)
    shapes = [tuple(itertools.islice(numbers, a.ndim)) for a in arrays]
    layouts = [
        Layout(shape, packed_strides(shape, a.itemsize), n)
        for n, (a, shape) in enumerate(zip(arrays, shapes, strict=True))
    ]
    scalars = dict(enumerate(scalars)) | {s.key[0]: next(numbers) for s in spec.steering}
    analysis = spec.analyse(layouts, list(scalars.values()), groups)
    return analysis.variant, analysis.numbers()


def check(seed, folder):
    """Returns how many other launches were served."""
    (path := folder / "program.py").write_text(generate(seed))
    module, rng = runpy.run_path(str(path)), random.Random(seed)
    arguments, (groups, size) = module["arguments"](), module["LAUNCH"] or (None, None)
    arrays = [a for a in arguments if isinstance(a, np.ndarray)]
    scalars, shapes = list(filter(np.isscalar, arguments)), [a.shape for a in arrays]
    try:
        described = list(map(describe, arguments))
        spec = specialise(module["kernel"], described, shapes, size, Options(), describe_array)
    except CompileError:
        return 0
    if isinstance(spec, ArrayProgram):
        scalars += spec.derived(shapes, scalars)
        shaped = spec.shaped(shapes, scalars, may_overlap=False)
        arrays += map(np.empty, shaped.shapes, shaped.dtypes)
        spec, shapes = shaped.spec, shapes + shaped.shapes
    first = [*itertools.chain(*shapes), *(int(scalars[s.key[0]]) for s in spec.steering)]
    guards = Guards()
    formulas = list(itertools.starmap(guards.parameter, enumerate(first)))
    variant, numbers = analysed(spec, arrays, scalars, groups, formulas)
    work_out = guards.function(numbers)
    assert work_out(first)

    others = [[n + change * (n == old) for n in first] for old in first for change in (-1, 1, 40)]
    others += [[n + rng.choice([0, 0, 0, 1]) for n in first] for _ in range(20)]
    served = [other for other in others if other != first and work_out(other)]
    for other in [first, *rng.sample(served, min(len(served), 3))]:
        exact, exact_numbers = analysed(spec, arrays, scalars, groups, other)
        assert exact == variant
        assert exact_numbers[2:] == work_out(other)[2:]
        for side, boxes in zip(exact_numbers[:2], work_out(other), strict=False):
            assert list(map(set, side)) == list(map(set, boxes))
    return len(served)


@pytest.mark.parametrize("seeds", [range(25), pytest.param(range(25, 600), marks=pytest.mark.slow)])
def test_random_kernels(seeds, tmp_path):
    assert sum(check(seed, tmp_path) > 0 for seed in seeds) > len(seeds) // 2


def test_flat_indices_with_free_lengths_are_independent_only_if_they_are():
    def shift(a, row, columns, ahead):
        for j in range(len(a) // 25):
            for i in range(columns):
                a[50 + i + row * j] = a[50 + i + row * (j + 1) + ahead]

    a, proved = np.zeros(100), 0
    described = list(map(describe, (a, 1, 1, 1)))
    spec = specialise(shift, described, [a.shape], None, Options(), describe_array)
    outer, inner = (loop.id for loop in ir.find(spec.translation.body, ir.Loop))
    for row, columns, ahead in itertools.product((-4, 0, 1, 3, 4), (2, 3, 4), range(-5, 6)):
        guards = Guards(keeps_free=True)
        numbers = itertools.starmap(guards.parameter, enumerate([100, row, columns, ahead]))
        variant, _ = analysed(spec, [a], [1, 1, 1], None, numbers)
        recurring = {each.loop for each in variant.recurrences if each.arrays}
        turns = itertools.product(range(4), range(columns), repeat=2)
        for j, i, other_j, other_i in turns:
            if i + row * j - other_i - row * other_j in (0, row + ahead):
                assert j == other_j or outer in recurring
                assert j != other_j or i == other_i or inner in recurring
        proved += outer not in recurring
    assert proved > 5
