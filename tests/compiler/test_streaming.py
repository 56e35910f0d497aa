"""Outputs that are too large for the cache bypass it, by vectors that are aligned row by row."""

from dataclasses import replace

import numpy as np
import pytest

import triga as tg
from triga.compiler import Specialisation
from triga.compiler.schedule.heuristics import binding


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    program = Specialisation.program

    def with_no_cache(self, analysis, target):
        return program(self, analysis, replace(target, cache_bytes=0))

    monkeypatch.setattr(Specialisation, "program", with_no_cache)
    monkeypatch.setattr(binding, "SHORTEST_STREAMED_ROW", 0)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.uint8])
def test_every_element_is_written_once_at_any_alignment(dtype):
    @tg.kernel
    def smooth(out, other, visits, u):
        for j, i in tg.parallel(u.shape[0], range(1, u.shape[1] - 1)):
            out[j, i] = u[j, i - 1] + u[j, i + 1]
            other[j, i + 1] = u[j, i]
            visits[j, i] += 1

    rng = np.random.default_rng(0)
    for shift, shape in enumerate([(3, 3), (5, 9), (7, 18), (2, 67), (1, 100_003), (301, 1003)]):
        u = rng.integers(0, 100, shape).astype(dtype)
        memory = np.full((3, u.size + 32), 7, dtype)
        arrays = [row[shift : shift + u.size].reshape(shape) for row in memory]
        expected = memory.copy()
        out, other, visits = (row[shift : shift + u.size].reshape(shape) for row in expected)
        out[:, 1:-1], other[:, 2:], visits[:, 1:-1] = u[:, :-2] + u[:, 2:], u[:, 1:-1], 8
        smooth(*arrays, u)
        np.testing.assert_array_equal(memory, expected)
    assert "stream_" in smooth.source("c", *arrays, u)
