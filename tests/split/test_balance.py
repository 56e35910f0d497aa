"""Shares follow measured speeds. Most of these tests supply the clock, so that none can flicker."""

import time
from types import SimpleNamespace

import numpy as np
import pytest

import triga as tg
from tests.split.support import devices_of, field, jacobi, on_the_cpu, sweeps
from triga.backends.sim import disturb
from triga.runtime.memory import nodes
from triga.runtime.scope import Scope
from triga.runtime.slabs.balance import Balancer, Timing

GIGA = 10**9


class Rehearsal:
    """A kernel launched again and again on devices of known speeds, in operations a second."""

    def __init__(self, count=2, work=GIGA // 10, nbytes=GIGA // 100, cap=None):
        self.nodes = nodes.resolve("+".join(["sim"] * count))
        self.plan = SimpleNamespace(compiled="kernel", work=work, nbytes=nbytes, numpy_bytes=0)
        self.plan.case = SimpleNamespace(on_numpy=False)
        self.balancer = Balancer(Scope(self.nodes, cap=cap), self.plan)

    def run(self, launches, speeds, traffic=0):
        """Gives the shares at each launch."""
        balancer, plan, history = self.balancer, self.plan, []
        for _ in range(launches):
            balancer.count(plan)
            shares = dict(zip(balancer.cut.nodes, balancer.cut.shares, strict=True))
            history.append(tuple(round(shares.get(node, 0), 2) for node in self.nodes))
            if balancer.wants_timing(plan):
                rates = dict(zip(self.nodes, speeds() if callable(speeds) else speeds, strict=True))
                pieces = [self.piece(n, plan.work * part, rates[n]) for n, part in shares.items()]
                balancer.note(plan, Timing(pieces, traffic))
        return history

    def piece(self, node, work, rate):
        entry = SimpleNamespace(node=node, seconds=work / rate)
        return SimpleNamespace(done=True, failure=None, entry=entry), work


def distinct(history):
    return list(dict.fromkeys(history))


def test_shares_come_to_match_the_speeds_in_one_move():
    history = Rehearsal(3).run(200, [GIGA, 3 * GIGA, 4 * GIGA])
    assert distinct(history) == [(0.33, 0.33, 0.33), (0.12, 0.38, 0.5)]
    assert history[10] == history[-1]


def test_the_cut_moves_only_once_staying_has_cost_as_much_as_the_copy():
    # At 50:50 a launch takes 50 ms where 40 would do, and moving a tenth of 20 GB takes 0.2 s.
    history = Rehearsal(nbytes=20 * GIGA).run(100, [GIGA, 1.5 * GIGA])
    assert 23 <= history.index((0.4, 0.6)) <= 23 + 4 + 16


def test_noise_does_not_move_the_cut():
    rng = np.random.default_rng(0)
    history = Rehearsal().run(2000, lambda: GIGA * rng.uniform(0.97, 1.0, 2))
    assert distinct(history) == [(0.5, 0.5)]


def test_the_shares_follow_a_change_of_speed():
    rehearsal = Rehearsal()
    assert rehearsal.run(100, [GIGA, GIGA])[-1] == (0.5, 0.5)
    assert rehearsal.run(100, [GIGA / 4, GIGA])[-1] == (0.2, 0.8)


@pytest.mark.parametrize(
    ("work", "speeds", "traffic"),
    [
        (GIGA // 10, [GIGA, 50 * GIGA], 0),
        (10_000, [GIGA, 1.1 * GIGA], 0),
        (GIGA // 10, [GIGA, 1.1 * GIGA], GIGA),
    ],
    ids=["too slow", "too little work", "too much to copy"],
)
def test_a_device_that_does_not_pay_is_dropped(work, speeds, traffic):
    assert Rehearsal(work=work).run(500, speeds, traffic)[-1] == (0, 1)


def test_a_dropped_device_comes_back_when_the_work_grows():
    rehearsal = Rehearsal(work=10_000)
    assert rehearsal.run(500, [GIGA, GIGA])[-1] == (1, 0)
    rehearsal.plan.work = GIGA
    assert rehearsal.run(300, [GIGA, GIGA])[-1] == (0.5, 0.5)


def test_a_dropped_device_has_another_trial_in_time():
    rehearsal = Rehearsal()
    assert rehearsal.run(50, [GIGA, GIGA / 100])[-1] == (1, 0)
    assert rehearsal.run(1500, [GIGA, GIGA])[-1] == (0.5, 0.5)


def test_a_fast_device_takes_no_more_than_it_can_hold():
    history = Rehearsal(nbytes=10 * GIGA, cap=7 * GIGA).run(500, [GIGA, 9 * GIGA])
    assert history[-1] == (0.37, 0.63)


def test_short_launches_among_long_ones_do_not_get_a_device_dropped():
    rehearsal, history = Rehearsal(), []
    for _ in range(50):
        for name, work, launches in ("sweep", GIGA // 10, 1), ("edge", 1000, 20):
            rehearsal.plan.compiled, rehearsal.plan.work = name, work
            history += rehearsal.run(launches, [GIGA, 1.5 * GIGA])
    assert distinct(history) == [(0.5, 0.5), (0.4, 0.6)]


def test_slow_first_launches_do_not_get_a_device_dropped():
    rehearsal = Rehearsal()
    history = rehearsal.run(3, [GIGA, GIGA / 100], traffic=100 * GIGA)
    assert distinct(history + rehearsal.run(200, [GIGA, GIGA])) == [(0.5, 0.5)]


@pytest.fixture
def large_gpu(monkeypatch):
    """A `sim` that describes itself as one."""
    backend = nodes.resolve("sim:33")[0].backend
    facts = backend.facts._replace(name="GPU", is_gpu=True, compute_units=1024)
    monkeypatch.setattr(backend, "facts", facts)
    return backend.spec


def test_beside_a_large_gpu_the_cpu_starts_with_nothing(large_gpu):
    u = field(64, 8)
    with tg.on(f"cpu+{large_gpu}"), tg.trace() as t:
        a, b = tg.zeros(u.shape), tg.zeros(u.shape)
        jacobi(a, u)
        sweeps(jacobi, a, b, 20)
    assert devices_of(t) == {large_gpu}


def test_unless_all_the_arrays_are_numpy_s(large_gpu):
    with tg.on(f"cpu+{large_gpu}"), tg.trace() as t:
        jacobi(field(64, 8), field(64, 8))
    assert "cpu" in devices_of(t)


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_real_run_leaves_a_stalling_device_and_stays_right(is_recorded):
    u = field(64, 8)
    a, b = tg.array(u), tg.array(u)

    def stall(device, step):
        time.sleep(0.02 * (device == "sim:0" and step == "launch"))

    with tg.on("sim+sim"), disturb(stall):
        with tg.record() as r:
            sweeps(jacobi, a, b, 1)
        used = []
        for _ in range(15):
            with tg.trace() as t:
                r.replay() if is_recorded else sweeps(jacobi, a, b, 1)
            used.append(devices_of(t))
        r.replay(5)
        assert "because the other devices would not pay" in jacobi.explain(b, a)
    assert used[0] == {"sim:0", "sim:1"}
    assert used[-1] == {"sim:1"}
    np.testing.assert_array_equal(a.numpy(), on_the_cpu(jacobi, u, 20))


@pytest.mark.gpu
def test_large_launches_are_timed_beside_a_gpu_and_stay_right():
    u = field(6000, 6000)
    with tg.on("cuda"):
        expected, spare = tg.array(u), tg.array(u)
        sweeps(jacobi, expected, spare, 60)
    for spec in "cpu+cuda", "cuda:0+cuda:0":
        with tg.on(spec):
            a, b = tg.array(u), tg.array(u)
            with tg.record() as r:
                sweeps(jacobi, a, b, 1)
            sweeps(jacobi, a, b, 20)
            r.replay(40)
        np.testing.assert_array_equal(a.numpy(), expected.numpy())
