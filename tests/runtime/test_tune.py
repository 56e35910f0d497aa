"""`tg.tune` finds the quickest choice, leaves the arguments alone, and remembers."""

from types import SimpleNamespace

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import line_of
from triga.backends import sim
from triga.compiler.specialisation import Specialisation
from triga.runtime import tune
from triga.runtime.memory.section import section_of


def fresh_kernel():
    @tg.kernel
    def churn(out, x, turns: tg.Const = 0):
        for i in tg.parallel(len(out)):
            y = x[i]
            for _ in range(turns):
                y = y * 0.5 + 1.0
            out[i] += turns + (y < 0)

    return churn


def test_the_winner_fills_in_what_a_launch_on_that_device_leaves_out():
    churn, out, x = fresh_kernel(), np.zeros(100), np.ones(100)
    assert tg.tune(churn, out, x=x, turns=[300_000, 1]) == {"turns": 1}
    assert not out.any()
    churn(out, x)
    assert (out == 1).all()
    churn(out, x, 0)
    churn(out, x, turns=0)
    with tg.on("sim"):
        churn(out, x)
    assert (out == 1).all()


def test_no_transfer_is_timed_and_a_later_run_launches_nothing(monkeypatch, tmp_path):
    monkeypatch.setenv("TRIGA_CACHE_DIR", str(tmp_path))
    out, x, steps = np.zeros(77), np.ones(77), []
    with tg.on("sim"), sim.disturb(lambda device, step: steps.append(step)):
        first = tg.tune(fresh_kernel(), out, x, turns=[300_000, 1])
        timed = steps.count("launch")
        assert tg.tune(fresh_kernel(), out, x, turns=[300_000, 1]) == first
    assert steps.count("launch") == timed > 0
    assert steps.count("upload") == 2


def fresh_nest():
    @tg.kernel
    def add(out, a):
        for i, j, k in tg.parallel(*out.shape):
            out[i, j, k] += a[i, j, k]

    return add


@pytest.fixture
def timed(monkeypatch, tmp_path):
    """The choices of every trial, in turn. Nothing runs: the clock is `timed.cost`."""

    def seconds(trial, operands):
        timed.trials.append({name.split()[0]: value for name, value in trial.choice.items()})
        timed.operands = operands.args
        return timed.cost(timed.trials[-1])

    timed = SimpleNamespace(trials=[], cost=lambda choice: 1.0)
    monkeypatch.setenv("TRIGA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(tune._Trial, "seconds", seconds)
    return timed


def test_a_search_adds_up_its_gains_and_a_later_run_times_nothing(timed):
    add, out, a = fresh_nest(), np.zeros((40, 40, 40)), np.ones((40, 40, 40))
    untuned = add.explain(out, a), add.source("c", out, a)
    # The second gain shows only once the first is made.
    timed.cost = lambda c: 1 - 0.3 * (c.get("peel") is False) * (1 + (c.get("lanes") == 0))
    line = line_of(add, "tg.parallel")
    best = tg.tune(add, out, a)
    assert best == {f"peel on {line}": False, f"lanes on {line}": 0}
    assert add.explain(out, a) != untuned[0]
    assert add.source("c", out, a) != untuned[1]
    timed.trials.clear()
    assert tg.tune(fresh_nest(), out, a) == best
    assert not timed.trials
    for shape in (40, 40, 40), (1, 3, 70):
        add(out := np.ones(shape), np.ones(shape))
        assert (out == 2).all()


def test_a_gain_within_the_noise_leaves_the_compilers_schedule(timed):
    timed.cost = lambda choice: 0.99 if choice else 1
    assert tg.tune(fresh_nest(), *np.zeros((2, 9, 9, 9))) == {}
    assert any(timed.trials)


def test_a_search_starts_no_trial_once_its_time_is_up(timed, monkeypatch):
    monkeypatch.setattr(tune, "_SEARCH_SECONDS", 0)
    assert tg.tune(fresh_nest(), *np.zeros((2, 9, 9, 9))) == {}
    assert not timed.trials


def test_a_decision_that_changes_nothing_is_not_timed(timed, monkeypatch):
    monkeypatch.setattr(Specialisation, "choices", lambda *_: {"idle on line 1": (1, 2, 3)})
    assert tg.tune(fresh_nest(), *np.zeros((2, 9, 9, 9))) == {}
    assert not timed.trials


def test_the_copies_have_their_axes_in_the_same_order(timed):
    out, a = np.zeros((5, 6, 7)).transpose(1, 2, 0), tg.zeros((5, 7, 6)).T
    tg.tune(fresh_nest(), out, a)
    assert [section_of(copy).view.strides for copy in timed.operands] == [out.strides, (8, 48, 336)]


@pytest.mark.slow_on_pocl
def test_a_real_search_leaves_the_arguments_and_a_right_kernel(device, monkeypatch):
    monkeypatch.setattr(tune, "_SEARCH_SECONDS", 0.5)
    add, out, a = fresh_nest(), tg.zeros((3, 5, 33)), np.arange(495.0).reshape(33, 5, 3).T
    tg.tune(add, out, a)
    add(out, a)
    assert (out.numpy() == a).all()


def test_the_group_size_reaches_the_generated_code():
    churn, x = fresh_kernel(), np.ones(100)
    assert tg.tune(churn, x, x, group_size=[96]) == {"group_size": 96}
    assert "__launch_bounds__(96 " in churn.source("cuda", x, x)


def test_a_cap_on_registers_never_exceeds_what_the_group_can_have(nvrtc):
    churn, x = fresh_kernel(), np.ones(100)
    for size, expected in ((128, 200), (1024, 64)):
        tg.tune(churn, x, x, group_size=size, max_registers=200)
        source = churn.source("cuda", x, x)
        assert f"__maxnreg__({expected})" in source
    assert nvrtc(source)


@tg.kernel
def append(out, count, room: tg.Const):
    own = tg.local_array(room, np.int64)
    own[tg.local_id(0)] = 1
    out[tg.atomic.add(count, 0, 1)] = own[tg.local_id(0)]


def test_a_group_kernel_starts_afresh_each_time_and_skips_what_cannot_fit(compiled_device):
    out, count = tg.zeros(64, np.int64), tg.zeros(1, np.int32)
    best = tg.tune(
        append,
        *(out, count),
        grid=lambda group_size, room: (64 // group_size, group_size),
        group_size=[32, 64],
        room=[1 << 24, 64],
    )
    assert best["room"] == 64
    assert int(count) == 0
    append[64 // best["group_size"], best["group_size"]](out, count)
    assert (out.numpy() == 1).all()
    with pytest.raises(tg.DeviceError, match="needs"):
        tg.tune(append[1, 64], out, count, room=[1 << 24])


@pytest.mark.parametrize(
    ("k", "choices", "error", "words"),
    [
        (append, {"rooms": [1]}, TypeError, "This kernel has `group_size`, .*, `room`"),
        (append, {"count": [1]}, TypeError, "no parameter annotated"),
        (append, {"room": []}, ValueError, "no values of `room`"),
        (append, {"group_size": [0]}, ValueError, "at least 1"),
        (append, {"max_registers": [8]}, ValueError, "from 24 to 255"),
        (append[1, 1], {"group_size": [1]}, TypeError, "grid=lambda"),
        (append.py_func, {}, TypeError, "takes a kernel"),
    ],
)
def test_bad_choices(k, choices, error, words):
    with pytest.raises(error, match=words):
        tg.tune(k, np.zeros(1, np.int64), np.zeros(1, np.int32), **choices)
