"""Arrays that stay on one device are used with no job, and behave just as any others do."""

import functools
import signal
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest

import triga as tg
from tests.conformance.oracle import scheduled
from triga.runtime import submit
from triga.runtime.launch.plan import Plan
from triga.runtime.memory import coherence, nodes, residence
from triga.runtime.memory.fragments import Fragments
from triga.runtime.memory.pool import Memory
from triga.runtime.memory.section import section_of
from triga.runtime.scheduler import graph, verdicts
from triga.runtime.scheduler.streams import Streams
from triga.runtime.scope import current


@tg.kernel
def double(out, x):
    for i in tg.parallel(len(out)):
        out[i] = 2 * x[i]


@tg.kernel
def gather(out, x, places):
    for i in tg.parallel(len(out)):
        out[i] = x[places[i]]


@tg.task
def add_one(a: tg.InOut):
    a += 1


@pytest.fixture
def jobs(monkeypatch):
    names, enter = [], submit._enter
    monkeypatch.setattr(submit, "_enter", lambda job, s: names.append(job.name) or enter(job, s))
    return names


def test_a_loop_of_small_work_needs_no_jobs(compiled_device, jobs):
    x, y, places = tg.array(np.arange(8.0)), tg.zeros(8), tg.array(np.arange(8)[::-1])
    picked = tg.empty(8)
    for step in range(12):
        if step == 6:
            jobs.clear()
        double(doubled := tg.empty(8), x)
        y[:4] = doubled[4:]
        y[4:] = step
        gather(picked, y, places)
        assert y.numpy().tolist() == [8, 10, 12, 14, *[step] * 4]
    assert jobs == [] or compiled_device == "sim"  # whose work is on threads of its own
    assert picked.numpy().tolist() == [*[step] * 4, 14, 12, 10, 8]


def test_a_new_array_never_takes_memory_that_can_still_be_seen(compiled_device):
    x, kept = tg.array(np.arange(4.0)), []
    for turn in range(1, 9):
        for _ in range(3):
            double(a := tg.empty(4), x)
        a[0] = turn
        if turn % 2:
            kept.append(a[:2])
        else:
            with a.map("r") as host:
                kept.append(host)
            double(tg.empty(4), a)
    assert [np.asarray(view)[0] for view in kept] == list(range(1, 9))


def test_a_new_array_has_no_part_in_an_old_ones_failure(compiled_device):
    x, wrong = tg.zeros(4), tg.full(4, 9)
    for _ in range(4):
        gather(tg.empty(4), x, wrong)
        fresh = tg.empty(4)
        fresh[:2] = 1
        assert fresh.numpy()[:2].tolist() == [1, 1]
        with pytest.raises(IndexError):
            tg.wait()


def test_a_copy_passes_a_failure_on_and_a_fill_ends_it(compiled_device):
    x, a, b = tg.zeros(4), tg.zeros(4), tg.zeros(4)
    for places in (*[tg.zeros(4, int)] * 3, tg.full(4, 9)):
        gather(a, x, places)
        b[:2] = a[2:]
    with pytest.raises(IndexError):
        b.numpy()
    assert b[2:].numpy().tolist() == [0, 0]
    a[...] = 5
    assert a.numpy().tolist() == [5] * 4


def test_more_unrelated_checks_than_there_are_status_blocks(compiled_device):
    x, right, wrong = tg.array(np.arange(4.0)), tg.full(4, 3), tg.full(4, 9)
    good, bad = tg.zeros(4), tg.zeros(4)
    for turn in range(verdicts._RING + 100):
        gather(good, x, right)
        if turn == verdicts._RING:
            gather(bad, x, wrong)
    assert good.numpy().tolist() == [3] * 4
    with pytest.raises(IndexError):
        bad.numpy()


def test_a_recording_is_batched_on_both_sides_of_a_task(compiled_device, jobs):
    x, y = tg.full(4, 1.0), tg.empty(4)
    with tg.record() as step:
        for _ in range(2):
            double(y, x)
            double(x, y)
        with tg.on("cpu"):
            add_one(x)
        double(y, x)
        x[...] = y
    step.replay(2)
    assert jobs == ["replay", "add_one", "replay"] * 2
    assert x.numpy().tolist() == [(34 * 16 + 1) * 2] * 4


def test_a_kernel_that_fails_returns_no_value_after_checked_launches(compiled_device):
    @tg.kernel
    def total(x, places):
        result = 0.0
        for i in tg.parallel(len(x)):
            result += x[places[i]]
        return result

    x, y, right, wrong = tg.full(4, 1.0), tg.zeros(4), tg.zeros(4, int), tg.full(4, 9)
    for _ in range(3):
        gather(y, x, right)
    double(tg.zeros(4, int), wrong)
    tg.wait()
    with pytest.raises(IndexError):
        total(y[:2], wrong)


def test_a_new_array_never_takes_memory_that_was_evicted(compiled_device, monkeypatch):
    """The garbage collector, or another thread, may drop an array while a job looks for room."""
    with tg.on(None, memory=2 * 8000):
        x, doomed, later = tg.full(1000, 1.0), [tg.zeros(1000)], tg.array(np.zeros(1000))
        for _ in range(3):
            double(doomed[0], x)
        choose = residence._choose
        monkeypatch.setattr(residence, "_choose", lambda *args: doomed.clear() or choose(*args))
        double(later, x)
        tg.empty(1000)[...] = 5
        assert later.numpy().tolist() == [2] * 1000


def test_a_loop_of_new_arrays_and_slices_keeps_no_history(compiled_device):
    x = tg.full(300, 1.0)
    for n in range(299):
        double(temporary := tg.zeros(2), x[n : n + 2])
    for array in (temporary, x) if compiled_device != "sim" else ():
        for windows in section_of(array).storage.windows.values():
            assert all(len(w.fence) + len(w.users) < 40 for w in windows.values())
    assert temporary.numpy().tolist() == [2, 2]


def test_an_array_that_single_elements_cut_up_is_joined_again(compiled_device):
    x, y = tg.array(np.arange(400.0)), tg.zeros(400)
    for n in range(0, 400, 2):
        double(y, x)
        assert float(y[n]) == 2 * n
    assert section_of(y).storage.fragments.cuts < 100


def test_a_step_visits_only_its_own_part_of_an_array_that_is_cut_up(compiled_device, monkeypatch):
    @tg.kernel
    def note(series, step):
        for i in tg.parallel(2):
            series[2 * step + i] = step

    series, visited, cover = tg.zeros(400), [], Fragments.cover
    monkeypatch.setattr(Fragments, "cover", lambda *a: visited.append(len(r := cover(*a))) or r)
    for step in range(200):
        note(series, step)
        assert float(series[2 * step]) == step
    assert max(visited) < 100


@functools.partial(scheduled, chained_work=0)  # so that each turn is a launch
def churn(a, steps):
    for _ in range(steps):
        for i in tg.parallel(len(a)):
            a[i] = np.sin(a[i])


@tg.kernel
def churn_once(a):
    for i in tg.parallel(len(a)):
        a[i] = np.sin(a[i])


@pytest.mark.parametrize("way", ["launches", "time loop", "replay"])
def test_a_program_cannot_get_far_ahead_of_a_queue(compiled_device, way, monkeypatch):
    lane, a = current().first.lane, tg.full(2000, 1.0)
    if not lane.ordered:
        pytest.skip("its work is not queued")
    monkeypatch.setattr(graph, "WINDOW", 64)
    monkeypatch.setattr(lane, "allowance", 0)
    with tg.record() as step:
        churn_once(a)
    work = {
        "launches": lambda count: [churn_once(a) for _ in range(count // 8)],
        "time loop": lambda count: churn(a, count),
        "replay": step.replay,
    }[way]
    work(3000)
    passed = lane.stream.record()
    work(3000)
    assert passed.is_done()


@pytest.mark.parametrize("is_before", [True, False])
def test_a_signal_handler_may_read_an_array_during_a_launch(
    compiled_device, is_before, monkeypatch
):
    def run(*args):
        if is_before:
            signal.raise_signal(signal.SIGUSR1)
        outcome = plain_run(*args)
        if not is_before:
            signal.raise_signal(signal.SIGUSR1)
        return outcome

    x, y, plain_run = tg.full(1000, 1.0), tg.zeros(1000), Plan.run
    for _ in range(2):
        double(y, x), double(x, y)
    monkeypatch.setattr(Plan, "run", run)
    monkeypatch.setattr(Streams, "poll", lambda *args: None)  # as if the queue were long
    previous = signal.signal(signal.SIGUSR1, lambda *args: y.numpy())
    try:
        double(y, x)
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert y.numpy().tolist() == [32] * 1000


def test_ctrl_c_leaves_the_pool_in_order(compiled_device, fresh_devices, monkeypatch):
    def add(*args):
        signal.raise_signal(signal.SIGINT)
        plain_add(*args)

    if compiled_device == "cpu":
        pytest.skip("the host has no pool")
    x = tg.full(77, 1.0)
    double(tg.zeros(77), x)
    used = tg.devices(current=True)[0].used_memory
    y, plain_add = tg.zeros(77), Memory.add
    monkeypatch.setattr(Memory, "add", add)
    with pytest.raises(KeyboardInterrupt):
        double(y, x)
    assert tg.devices(current=True)[0].used_memory == used + 77 * 8


def test_a_leased_array_that_is_in_use_is_not_evicted(compiled_device, fresh_devices):
    with tg.on(None, memory=8 * (1000 + 3 * 10)):
        hot, cold = tg.full(1000, 1.0), [tg.array(np.ones(10)) for _ in range(12)]
        churn_once(hot)
        before = coherence.traffic.nbytes
        for array in cold:
            churn_once(array), churn_once(hot)
    assert coherence.traffic.nbytes - before < 8 * 1000


def test_threads_may_read_and_write_their_own_slices_of_one_array():
    def work(own):
        for n in range(1500):
            part = own[n % 13 : 14 + n % 17]
            part[...] = n
            assert part.numpy()[0] == n

    shared, interval = tg.zeros((4, 32)), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with tg.on("cpu"), ThreadPoolExecutor(4) as threads:
            list(threads.map(work, shared))
    finally:
        sys.setswitchinterval(interval)


def test_a_forked_child_makes_no_array_on_a_device_that_it_has_lost(compiled_device, monkeypatch):
    x = tg.full(4, 1.0)
    for _ in range(3):
        double(tg.empty(4), x)
    if (node := current().first).lane.ordered:
        monkeypatch.setattr(nodes, "lost", {node.kind})
    a = tg.empty(4)
    with tg.on("cpu"):
        a[:2] = 1
        assert a.numpy()[:2].tolist() == [1, 1]


def test_opencl_queues_no_transfer_during_a_launch(compiled_device):
    if compiled_device != "opencl":
        pytest.skip("other devices allow it")
    node, a = current().first, tg.array(np.ones(4))
    a.prefetch()
    tg.wait()
    view = section_of(a).storage.windows[node][((0, 4),)].view
    with ThreadPoolExecutor(2) as threads, node.lane.lock:
        upload = threads.submit(node.backend.upload, view, np.ones(4))
        download = threads.submit(node.backend.download, np.ones(4), view)
        assert not wait([upload, download], timeout=0.1).done
    assert upload.result() is download.result() is None


def test_an_element_of_a_leased_array_is_still_a_read_only_copy(compiled_device):
    x, y, elements = tg.array(np.arange(8.0)), tg.empty(8), []
    for turn in range(8):
        for _ in range(2):
            double(y, x)
        float(y[0])  # whose memory the next may take
        elements.append(y[turn])
        y[...] = -1
        with pytest.raises(ValueError, match="read-only copy"):
            elements[-1][...] = 5
    assert list(map(float, elements)) == [2 * turn for turn in range(8)]
