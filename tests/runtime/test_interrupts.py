"""Ctrl-C during a kernel on the CPU.

A kernel here sets `flags[0]` once it runs, and goes on until `flags[1]` is set. So a test can press
Ctrl-C at the right moment, and can end a kernel that it fails to stop.
"""

import contextlib
import os
import signal
import textwrap
import threading
import time

import numpy as np
import pytest

import triga as tg

PATIENCE = 20  # seconds, before a test gives up on a kernel


@tg.kernel
def spin(out, flags):
    flags[0] = 1
    while tg.atomic.add(flags, 1, 0) == 0:
        pass
    out[0] += 1


@tg.kernel
def spin_in_one_iteration(out, flags, which):
    for i in tg.parallel(len(out)):
        if i == which:
            flags[0] = 1
            while tg.atomic.add(flags, 1, 0) == 0:
                pass
        out[i] += 1


@tg.kernel
def double(a):
    for i in tg.parallel(len(a)):
        a[i] *= 2


@contextlib.contextmanager
def handling(handler, number=signal.SIGINT):
    before = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, before)


@contextlib.contextmanager
def meanwhile(action):
    thread = threading.Thread(target=action)
    thread.start()
    try:
        yield
    finally:
        thread.join()


def until(condition):
    end = time.monotonic() + PATIENCE
    while not condition() and time.monotonic() < end:
        time.sleep(0.005)


def press():
    os.kill(os.getpid(), signal.SIGINT)


@contextlib.contextmanager
def pressing(flags, release_when=lambda: False, press=press):
    """Presses Ctrl-C once the kernel runs, and lets the kernel end if the test does not."""
    is_over = threading.Event()

    def act():
        until(lambda: flags[0])
        press()
        until(lambda: is_over.is_set() or release_when())
        flags[1] = 1

    with meanwhile(act):
        try:
            yield
        finally:
            is_over.set()


@contextlib.contextmanager
def stopped(flags, error=KeyboardInterrupt):
    with pressing(flags):
        with pytest.raises(error):
            yield
        assert not flags[1]


@pytest.fixture
def flags():
    return np.zeros(2, np.int64)


def shared(flags):
    """The flags as an array that is in their own memory."""
    return tg.from_dlpack(flags)


def assert_spoilt_until_overwritten(a):
    with pytest.raises(RuntimeError, match="stopped by Ctrl-C"):
        a.numpy()
    a[...] = 3
    double(a)
    assert (a.numpy() == 6).all()


@pytest.mark.parametrize("which", [0, 99_999])
def test_whichever_thread_has_the_endless_iteration(flags, which):
    out = np.zeros(100_000)
    with stopped(flags):
        spin_in_one_iteration(out, flags, which)
    assert out[which] == 0
    out[:] = 0
    spin_in_one_iteration(out, flags, which)
    assert (out == 1).all()


def test_nothing_runs_after_a_loop_that_was_stopped(flags):
    out = np.zeros(1)
    with stopped(flags):
        spin(out, flags)
    assert out[0] == 0


def test_a_refusal_after_ctrl_c_is_not_taken_for_a_stop(flags):
    @tg.kernel
    def copy(out, x):
        for i in tg.parallel(len(out)):
            out[i] = x[i]

    a = tg.zeros(4)
    with stopped(flags):
        spin(np.zeros(1), flags)
    with pytest.raises(ValueError, match="depend on each other"):
        copy(a[1:], a[:3])
    assert a.numpy().tolist() == [0] * 4


@pytest.mark.parametrize("is_repeat", [False, True])
def test_a_stopped_kernel_spoils_only_its_outputs(flags, is_repeat):
    out, other, theirs = tg.zeros(1), tg.full(4, 1.0), shared(flags)
    double(other)
    if is_repeat:
        flags[1] = 1
        spin(out, theirs)
        spin(out, theirs)
        flags[:] = 0
    with stopped(flags):
        spin(out, theirs)
    assert_spoilt_until_overwritten(out)
    assert other.numpy().tolist() == [2] * 4


@pytest.mark.parametrize("on_arrays", [False, True])
@pytest.mark.parametrize("ignores", [False, True])
def test_a_kernel_goes_on_if_the_handler_does_not_raise(flags, on_arrays, ignores):
    calls, late = [], time.monotonic() + 0.8
    out, theirs = (tg.zeros(1), shared(flags)) if on_arrays else (np.zeros(1), flags)
    handler = signal.SIG_IGN if ignores else lambda *_: calls.append(flags[1])
    with handling(handler), pressing(flags, lambda: time.monotonic() > late if ignores else calls):
        spin(out, theirs)
        assert signal.getsignal(signal.SIGINT) is handler
    assert (float(out[0]), calls) == (1, [] if ignores else [0])


@pytest.mark.parametrize("on_arrays", [False, True])
def test_the_caller_gets_what_the_handler_raises(flags, on_arrays):
    def leave(*_):
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        raise SystemExit

    out, theirs = (tg.zeros(1), shared(flags)) if on_arrays else (np.zeros(1), flags)
    with handling(leave):
        with stopped(flags, SystemExit):
            spin(out, theirs)
        assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN


@pytest.mark.parametrize("launches_before", [0, 2])
def test_a_handler_that_reads_an_array_gets_the_finished_result(flags, launches_before):
    out, theirs, tried, saved = tg.zeros(1), shared(flags), [], []

    def save(*_):
        tried.append(True)
        saved.append(float(out[0]))

    flags[1] = 1
    for _ in range(launches_before):
        spin(out, theirs)
    flags[:] = 0
    with handling(save), pressing(flags, lambda: tried):
        spin(out, theirs)
    assert saved == [launches_before + 1]


def test_other_signals_wait_for_the_kernel(flags):
    out, seen, late = np.zeros(1), [], time.monotonic() + 0.8
    with (
        handling(lambda *_: seen.append(out[0]), signal.SIGUSR1),
        pressing(
            flags, lambda: time.monotonic() > late, lambda: signal.raise_signal(signal.SIGUSR1)
        ),
    ):
        spin(out, flags)
    assert seen == [1]


@pytest.mark.parametrize(("number", "stops"), [(signal.SIGUSR1, False), (signal.SIGINT, True)])
def test_only_ctrl_c_stops_the_kernels_of_a_wait(flags, number, stops):
    @tg.task
    def in_a_task(out: tg.InOut):
        spin(out, flags)

    def give_up(*_):
        raise TimeoutError

    out = tg.zeros(1)
    spin(np.zeros(1), np.ones(2, np.int64))
    in_a_task(out)
    with handling(give_up, number), pytest.raises(TimeoutError):  # noqa: PT012
        threading.Timer(0.2, os.kill, (os.getpid(), number)).start()
        tg.wait()
    if stops:
        assert_spoilt_until_overwritten(out)
    else:
        threading.Timer(0.8, flags.fill, [1]).start()
        assert float(out[0]) == 1


def test_a_kernel_of_another_thread_goes_on(flags):
    out, its_flags = np.zeros(1), np.zeros(2, np.int64)
    with meanwhile(lambda: spin(out, its_flags)):
        until(lambda: its_flags[0])
        with stopped(flags):
            spin(np.zeros(1), flags)
        its_flags[1] = 1
    assert out[0] == 1


def test_waiting_for_another_threads_kernel(flags):
    out, theirs = tg.zeros(1), shared(flags)
    with meanwhile(lambda: spin(out, theirs)):
        until(lambda: flags[0])
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            threading.Timer(0.2, press).start()
            out.numpy()
        flags[1] = 1
    assert float(out[0]) == 1


def test_a_replay_is_whole_if_the_handler_does_not_raise():
    @tg.kernel
    def count(n):
        n[0] += 1

    seen, calls = np.zeros(1, np.int64), []
    n = shared(seen)
    with tg.record() as recording:
        count(n)
    with handling(lambda *_: calls.append(1)), meanwhile(lambda: (until(seen.any), press())):
        recording.replay(100_000)
        until(lambda: calls)
    assert (int(n[0]), calls) == (100_000, [1])


def test_a_replay_stops_between_turns():
    @tg.kernel
    def count(n, which):
        n[which] += 1

    seen = np.zeros(2, np.int64)
    n = shared(seen)
    with tg.record() as recording:
        count(n, 0)
        count(n, 1)
    with meanwhile(lambda: (until(seen.any), press())), pytest.raises(KeyboardInterrupt):
        recording.replay(10**7)
    assert 0 < int(n[0]) == int(n[1]) < 10**7


# Kernels that nothing but Ctrl-C can end run in a process of their own.
ENDLESS = """
import os, signal, threading, time

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.alarm(100)

@tg.kernel
def roots(out, a):
    for i in tg.parallel(len(a)):
        x = 1.0
        while not abs(x * x - a[i]) < 1e-9:
            x = 0.5 * (x + a[i] / x)
        out[i] = x

def interrupt(call):
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        call()
        time.sleep(100)
    except KeyboardInterrupt:
        pass

def is_spoilt(a):
    try:
        a.numpy()
    except RuntimeError as error:
        return "stopped by Ctrl-C" in str(error)

def check():
    out = np.zeros(100_000)
    roots(out, np.full(100_000, 4.0))
    assert np.allclose(out, 2)
"""


@pytest.fixture
def run_endless(run_script):
    def run(text, **environment):
        result = run_script(ENDLESS + textwrap.dedent(text), **environment)
        assert (result.returncode, result.stderr) == (0, "")

    return run


@pytest.mark.parametrize("compiler", ["", "cc -U_OPENMP"])
def test_every_kind_of_loop_before_and_after_a_fork(run_endless, compiler):
    run_endless(
        """
        @tg.kernel(checked=False)
        def huge(n):
            total = 0.0
            for i in tg.parallel(n):
                total += np.sin(i)
            return total

        @tg.kernel
        def together(out, n):
            x = 1.0
            for _ in range(n):
                x = tg.group.sum(x) % 7
                tg.barrier()
            out[tg.global_id(0)] = x

        calls = [
            lambda n: roots(np.zeros(100_000), np.full(100_000, -2.0 if n > 1 else 2.0)),
            huge,
            lambda n: together[4, 32](np.zeros(128), n),
        ]
        for call in calls:
            call(1)
            interrupt(lambda: call(2**45))
        check()
        if os.fork() == 0:
            signal.alarm(100)
            interrupt(lambda: huge(2**45))
            check()
            os._exit(0)
        assert os.wait()[1] == 0
        """,
        TRIGA_CC=compiler,
        OMP_NUM_THREADS="3",
        PYTHONWARNINGS="ignore::DeprecationWarning",
    )


@pytest.mark.parametrize("spec", ["sim", "sim+sim", "cpu+sim"])
def test_on_other_threads_and_in_splits(run_endless, spec):
    run_endless(f"""
        with tg.on("{spec}"):
            check()
            out, bad = tg.zeros(100_000), tg.full(100_000, -2.0)
            interrupt(lambda: (roots(out, bad), tg.wait()))
            assert is_spoilt(out)
            interrupt(lambda: roots(np.zeros(100_000), np.full(100_000, -2.0)))
            tg.wait()
            check()
    """)


def test_a_kernel_that_only_stands_in_the_way(run_endless):
    run_endless("""
        with tg.on("sim"):
            check()
            out, good = tg.zeros(100_000), tg.zeros(100_000)
            roots(out, tg.full(100_000, -2.0))
            roots(good, tg.full(100_000, 4.0))
            interrupt(good.numpy)
            assert np.allclose(good.numpy(), 2) and is_spoilt(out)
    """)


def test_leaving_a_borrowed_array(run_endless):
    run_endless("""
        def work():
            with tg.on("sim"), tg.borrow(np.zeros(8)) as out:
                roots(out, tg.full(8, -2.0))
                raise KeyboardInterrupt

        try:
            work()
        except KeyboardInterrupt:
            tg.wait()
    """)


def test_in_replays_and_tasks(run_endless):
    run_endless("""
        @tg.task
        def in_a_task(out: tg.Out, a: tg.In):
            roots(out, a)

        for spec, value, turns in ("cpu", -2.0, 1), ("sim", -2.0, 1), ("sim", 2.0, 10**12):
            with tg.on(spec):
                out, a = tg.zeros(8), tg.full(8, value)
                roots(out, tg.full(8, 2.0))
                with tg.record() as recording:
                    roots(out, a)
                interrupt(lambda: (recording.replay(turns), tg.wait()))
                assert is_spoilt(out)
        interrupt(lambda: (in_a_task(out, tg.full(8, -2.0)), tg.wait()))
        assert is_spoilt(out)
    """)


def test_a_program_that_ctrl_c_ends_does_not_wait_for_its_kernels(run_script):
    ending = """
with tg.on("sim"):
    roots(tg.zeros(8), tg.full(8, -2.0))
signal.raise_signal(signal.SIGINT)
"""
    result = run_script(ENDLESS + ending)
    assert result.returncode == -signal.SIGINT
    assert result.stderr.endswith("KeyboardInterrupt\n")
