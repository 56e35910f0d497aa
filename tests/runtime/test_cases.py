"""A scalar that counts steps is not planned for at every launch, and nothing else changes."""

import numpy as np
import pytest

import triga as tg
from triga.compiler.analysis.survey import Surveyor

STEPS = 60


@pytest.fixture
def surveys(monkeypatch):
    made, survey = [], Surveyor.survey
    monkeypatch.setattr(Surveyor, "survey", lambda *args: made.append(1) or survey(*args))
    return made


def listen(traces, u, step):
    for r in tg.parallel(traces.shape[1]):
        traces[step, r] = u[r] + step


@pytest.mark.parametrize("kind", [np.array, tg.array])
def test_later_steps_need_no_survey_and_are_still_checked(compiled_device, kind, surveys):
    kernel, traces, u = tg.kernel(listen), kind(np.zeros((STEPS, 3))), kind(np.arange(3.0))
    for step in range(STEPS):
        kernel(traces, u, step)
        if step == 40:
            surveys.clear()
    assert surveys == []
    np.testing.assert_array_equal(np.asarray(traces), np.add.outer(np.arange(STEPS), range(3)))
    with pytest.raises(IndexError, match=f"index .{STEPS}, .. is out of range"):
        kernel(traces, u, STEPS), tg.wait()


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


def test_a_split_is_spared_its_surveys_too(surveys):
    kernel, traces, u = tg.kernel(listen), tg.zeros((STEPS, 40)), tg.zeros(40)
    with tg.on("sim+sim", shares=[1, 1]), tg.trace() as t:
        for step in range(STEPS):
            kernel(traces, u, step)
            if step == 40:
                surveys.clear()
    assert t.transfers == surveys == []
    assert traces.numpy()[:, -1].tolist() == list(range(STEPS))
