"""New shapes and scalars are not analysed at every launch, and nothing else changes."""

import numpy as np
import pytest

import triga as tg
from triga.backends.formulas import Guards
from triga.compiler.analysis.launch import Analyser
from triga.runtime.launch.linking import Linker

STEPS = 60


@pytest.fixture
def analyses(monkeypatch):
    made, analysis = [], Analyser.analyse
    monkeypatch.setattr(Analyser, "analyse", lambda *args: made.append(1) or analysis(*args))
    return made


def listen(traces, u, step):
    for r in tg.parallel(traces.shape[1]):
        traces[step, r] = u[r] + step


@pytest.mark.parametrize("kind", [np.array, tg.array])
def test_later_steps_need_no_analysis_and_are_still_checked(compiled_device, kind, analyses):
    kernel, traces, u = tg.kernel(listen), kind(np.zeros((STEPS, 3))), kind(np.arange(3.0))
    for step in range(STEPS):
        kernel(traces, u, step)
        if step == 40:
            analyses.clear()
    assert analyses == []
    np.testing.assert_array_equal(np.asarray(traces), np.add.outer(np.arange(STEPS), range(3)))
    with pytest.raises(IndexError, match=f"index .{STEPS}, .. is out of range"):
        kernel(traces, u, STEPS), tg.wait()


def smooth(out, u):
    total = 0.0
    for j, i in tg.parallel(range(1, out.shape[0] - 1), range(1, out.shape[1] - 1)):
        out[j, i] = u[j - 1, i] + u[j + 1, i] + u[j, i - 1] + u[j, i + 1]
        total += u[j, i]
    return total


@pytest.mark.parametrize("kind", [np.array, tg.array])
def test_later_shapes_need_no_analysis_and_are_still_checked(compiled_device, kind, analyses):
    kernel, rng = tg.kernel(smooth), np.random.default_rng(0)
    for n in range(34, 62):
        u, out = rng.random((n - 25, n)), kind(np.zeros((n - 25, n)))
        total = kernel(out, kind(u))
        expected = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        np.testing.assert_array_equal(np.asarray(out), np.pad(expected, 1))
        if n == 44:
            analyses.clear()
    assert analyses == []
    assert total == tg.kernel(smooth)(out, kind(u))  # to the bit
    with pytest.raises(IndexError, match="out of range"):
        kernel(out, kind(u[:-1]))


def test_every_length_of_a_slice_writes_just_its_own(compiled_device):
    @tg.kernel
    def count(a):
        for i in tg.parallel(len(a)):
            a[i] += 1

    a = tg.zeros(300, np.int32)
    for n in range(301):
        count(a[:n])
        if n % 100 == 0:
            assert int(a[0]) == n
    assert a.numpy().tolist() == list(range(300, 0, -1))


def test_a_late_failure_spoils_only_what_it_wrote(compiled_device):
    @tg.kernel
    def gather(out, places):
        for i in tg.parallel(len(out)):
            out[i] = places[places[i]]

    a, places = tg.zeros(40, np.int64), tg.array(np.r_[np.ones(20, int), 99])
    for n in range(2, 22):
        gather(a[:n], places)
    assert a[21:].numpy().tolist() == [0] * 19
    with pytest.raises(IndexError):
        a[:21].numpy()


@pytest.mark.parametrize("kind", [int, np.int8, np.uint16, np.uint64])
def test_narrow_scalars_keep_their_signs(kind):
    @tg.kernel
    def mark(a, start):
        for i in tg.parallel(2):
            a[100 + int(start) + i] = 1

    for start in range(-90 if kind in (int, np.int8) else 0, 99):
        mark(a := np.zeros(200), kind(start))
        assert np.flatnonzero(a).tolist() == [100 + start, 101 + start]
    with pytest.raises(IndexError):
        mark(a, kind(99))


def test_a_dependence_at_a_late_step_is_still_refused():
    @tg.kernel
    def move(a, to):
        for i in tg.parallel(4):
            a[i + to] = a[i]

    a = np.arange(100.0)
    for to in range(STEPS, 3, -1):
        move(a, to)
    with pytest.raises(ValueError, match="depend on each other"):
        move(a, 3)


def test_so_is_one_through_arguments_that_come_to_overlap():
    kernel, traces = tg.kernel(listen), np.zeros((STEPS, 3))
    for step in range(STEPS - 1):
        kernel(traces, np.zeros(3), step)
    with pytest.raises(ValueError, match="depend on each other"):
        kernel(traces, traces.reshape(-1)[-4:-1], STEPS - 1)


def test_a_large_array_is_not_sent_for_the_sake_of_one_row():
    kernel, traces, u = tg.kernel(listen), tg.array(np.zeros((3000, 1000))), tg.zeros(1000)
    with tg.on("sim"), tg.trace() as t:
        for step in range(STEPS):
            kernel(traces, u, step)
    assert t.bytes_to_device == 0


def test_a_split_is_spared_its_analyses_too(analyses):
    kernel, traces, u = tg.kernel(listen), tg.zeros((STEPS, 40)), tg.zeros(40)
    with tg.on("sim+sim", shares=[1, 1]), tg.trace() as t:
        for step in range(STEPS):
            kernel(traces, u, step)
            if step == 40:
                analyses.clear()
    assert t.transfers == analyses == []
    assert traces.numpy()[:, -1].tolist() == list(range(STEPS))


def test_a_chain_of_remainders_keeps_its_formulas_short():
    guards = Guards()
    value, modulus, expected = guards.parameter(0, 5), guards.parameter(1, 101), 5
    for _ in range(14):
        value, expected = (value + 70) % modulus, (expected + 70) % 101
    assert len(repr(value)) < 10_000
    assert guards.function((value,))([5, 101]) == (expected,)


def test_each_way_that_two_columns_overlap_is_linked_once(monkeypatch):
    @tg.kernel
    def add(out, x):
        for i in tg.parallel(len(out)):
            out[i] += x[i]

    matrix, links, link = np.ones((5, 50)), [], Linker.link
    monkeypatch.setattr(Linker, "link", lambda *args: links.append(1) or link(*args))
    with tg.on("cpu"):
        for column in [*range(1, 50)] * 3:
            add(matrix[:, 0], matrix[:, column])
    assert len(links) == 49
    assert matrix[:, 0].tolist() == [1 + 3 * 49] * 5
