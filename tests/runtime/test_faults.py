"""After anything goes wrong, nothing hangs, other data is right, and the runtime still works."""

import signal
import threading

import numpy as np
import pytest

import triga as tg
from triga.backends import sim


@tg.task
def add(out: tg.InOut, x: tg.In):
    out += x


@tg.task
def fail(out: tg.InOut, error):
    raise error


def failing(*steps, error=OSError):
    def disturbance(device, step):
        if step in steps:
            raise error(step)

    return sim.disturb(disturbance)


def test_a_failure_spoils_only_what_depends_on_it(compiled_device):
    a, b, c = tg.Tiled(tg.full(4, 1.0), 2), tg.full(2, 1.0), tg.full(2, 1.0)
    add(c, a[0])
    fail(a[0], KeyError("first"))
    add(b, a[0])
    add(c, a[1])
    for spoilt in a[0], a.array, b, b.copy(), b:
        with pytest.raises(KeyError, match="first"):
            spoilt.numpy()
    with pytest.raises(KeyError), a.array.map("rw"):
        pass
    assert (a[1].numpy().tolist(), c.numpy().tolist()) == ([1, 1], [3, 3])
    a[0] = 5
    assert a.array.numpy().tolist() == [5, 5, 1, 1]


def test_wait_raises_once_and_mentions_the_rest():
    with tg.on("sim"):
        fail(tg.empty(1), KeyError("first"))
        fail(tg.empty(1), ValueError("second"))
    with pytest.raises(KeyError, match="(?s)in the task fail, on sim:0.*second"):
        tg.wait()
    tg.wait()


def test_system_exit_in_a_task_is_an_ordinary_error():
    fail(tg.zeros(1), SystemExit(3))
    with pytest.raises(RuntimeError, match="SystemExit"):
        tg.wait()


def test_a_cap_too_small_names_both_sizes():
    a, b = tg.full(100, 1.0), tg.full(100, 2.0)
    with (
        tg.on("sim", memory="1kB"),
        pytest.raises(tg.DeviceError, match="1,600 bytes.*1,000 bytes"),
    ):
        add(a, b)
    with tg.on("sim", memory=1600):
        add(a, b)
    assert (a.numpy() == 3).all()


def test_a_lower_cap_evicts_what_an_earlier_block_left():
    a = tg.full(100, 1.0)
    with tg.on("sim"):
        add(a, a)
    with tg.on("sim", memory=160), tg.trace() as t:
        add(a[:10], a[10:20])
    assert t.peak_bytes == 160
    assert a.numpy().tolist() == [4] * 10 + [2] * 90


def test_cached_tiles_leave_headroom_but_a_task_may_use_it(monkeypatch):
    from triga.runtime.memory import nodes

    node = nodes.node("sim", 20)
    monkeypatch.setattr(type(node.backend), "headroom", 200)
    monkeypatch.setattr(
        node.backend, "free_memory", lambda: 500 - node.memory.used - node.memory.pooled
    )
    a = tg.full(50, 1.0)
    with tg.on("sim:20"):
        with tg.trace() as t:
            for tile in tg.Tiled(a, 10):
                add(tile, tile)
        assert t.peak_bytes == 240
        add(a, a)
    assert (a.numpy() == 4).all()


def test_a_failed_allocation():
    with tg.on("sim"):
        a, b = tg.full(31, 1.0), tg.full(37, 1.0)
        add(a, a)
        with (
            failing("allocate", error=MemoryError),
            pytest.raises(tg.DeviceError, match="296 bytes"),
        ):
            add(b, b)
        add(b, b)
    assert (a.numpy() == 2).all()
    assert (b.numpy() == 2).all()


@pytest.mark.parametrize("step", ["upload", "download"])
def test_a_failed_transfer_loses_nothing(step):
    with tg.on("sim"):
        x, out = tg.array(np.ones(4)), tg.zeros(4)
        with failing(step):
            add(out, x)
            with pytest.raises(OSError, match=step):
                out.numpy()
        if step == "upload":
            out[...] = 0
            add(out, x)
        assert out.numpy().tolist() == [1] * 4


def test_a_failure_in_a_borrowed_array_is_raised_on_leaving():
    x = np.ones(4)
    with pytest.raises(KeyError), tg.on("sim"), tg.borrow(x) as a:  # noqa: PT012
        add(a[:2], a[:2])
        fail(a[2:], KeyError())
    assert x.tolist() == [2, 2, 1, 1]


@pytest.mark.parametrize("error", [ValueError, SystemExit, KeyboardInterrupt])
def test_a_borrowed_array_is_written_back_however_the_block_ends(error):
    x = np.ones(4)
    with pytest.raises(error), tg.on("sim"), tg.borrow(x) as a:  # noqa: PT012
        add(a, a)
        tg.wait()
        raise error
    assert x.tolist() == [2] * 4


def test_ctrl_c_cancels_waiting_work_on_a_borrowed_array():
    release, later = threading.Event(), []

    @tg.task
    def note(out: tg.InOut, event):
        later.append(event.wait(0.2))

    with pytest.raises(KeyboardInterrupt), tg.on("sim"), tg.borrow(np.ones(4)) as a:  # noqa: PT012
        for _ in range(1000):
            note(a, release)
        raise KeyboardInterrupt
    assert len(later) < 1000


def test_ctrl_c_during_a_wait():
    release = threading.Event()

    @tg.task
    def interrupt(out: tg.InOut, waiting):
        waiting.wait(60)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        release.wait(60)
        out += 1

    a, waiting = tg.zeros(2), threading.Event()
    with tg.on("sim"):
        interrupt(a, waiting)
        add(a, a)
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            waiting.set()
            tg.wait()
        release.set()
        add(a, a)
    assert a.numpy().tolist() == [4, 4]


def test_ctrl_c_at_any_moment_leaves_the_state_sound(run_script):
    result = run_script("""
        import random, signal

        @tg.task
        def step(a: tg.InOut, b: tg.InOut):
            a += 1
            b += 1

        signal.signal(signal.SIGALRM, lambda *_: signal.raise_signal(signal.SIGINT))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        A, B = tg.Tiled(tg.zeros(8), 2), tg.Tiled(tg.zeros(8), 2)
        with tg.on("sim+sim", memory=48):
            for _ in range(300):
                try:
                    signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 2e-3))
                    while True:
                        step(A[random.randrange(4)], B[random.randrange(4)])
                        if random.random() < 0.2:
                            A[0].numpy()
                except KeyboardInterrupt:
                    pass
        tg.wait()
        print(A.array.numpy().sum() == B.array.numpy().sum() > 0)
    """)
    assert (result.stdout, result.returncode) == ("True\n", 0), result.stderr


LATE = """
    import atexit, multiprocessing, time

    @tg.task
    def late(out: tg.Out):
        time.sleep(0.1)
        raise ValueError("nobody asked")

    def start():
        late(tg.empty(1))
"""


def test_an_error_that_nobody_waited_for_fails_the_program(run_script, tmp_path):
    result = run_script(f"""{LATE}
    import ctypes
    unflushed = open({str(tmp_path / "log")!r}, "w")
    unflushed.write("kept")
    atexit.register(print, "handled")
    atexit.register(ctypes.CDLL(None).puts, b"from C")
    start()
    """)
    assert "ValueError: nobody asked" in result.stderr
    assert (result.returncode, sorted(result.stdout.splitlines())) == (120, ["from C", "handled"])
    assert (tmp_path / "log").read_text() == "kept"


def test_an_error_that_was_caught_does_not_fail_the_program(run_script):
    result = run_script(f"""{LATE}
    start()
    try:
        tg.wait()
    except ValueError:
        pass
    """)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_an_error_that_nobody_waited_for_fails_a_worker(run_script, method):
    result = run_script(f"""{LATE}
    if __name__ == "__main__":
        worker = multiprocessing.get_context({method!r}).Process(target=start)
        worker.start()
        worker.join()
        print(worker.exitcode)
    """)
    assert (result.returncode, result.stdout) == (0, "1\n" if method == "fork" else "120\n")
    assert result.stderr.count("ValueError: nobody asked") == 1


def test_many_threads_share_arrays():
    total, one = tg.zeros(4), tg.full(4, 1.0)

    def work(spec):
        with tg.on(spec):
            for _ in range(100):
                add(total, one)
                assert float(total[0]) >= 1

    threads = [threading.Thread(target=work, args=(s,)) for s in ("cpu", "sim", "sim:1", "sim")]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert total.numpy().tolist() == [400] * 4
