"""What a person at the keyboard sees: pdb, tracebacks, and functions of every shape."""

import dataclasses
import functools
import subprocess
import sys
import textwrap
import traceback

import numpy as np
import pytest

import triga.language as tg
from tests.debug.support import launch, line_of, run
from triga.errors import CompileError


def test_pdb_stops_in_the_kernel_and_steps_into_its_helpers(tmp_path):
    script = tmp_path / "stop.py"
    script.write_text(
        textwrap.dedent("""\
        import numpy as np
        import triga.language as tg
        from triga.debug import interpret

        def twice(x):
            return 2 * x

        def kernel(a):
            t = tg.local_id(0)
            tg.barrier()
            if t == 2:
                breakpoint()
            a[t] = twice(a[t])

        a = np.arange(4)
        interpret(kernel, (a,), (1, 1, 1), (4, 1, 1))
        print("finished", a)
        """)
    )
    commands = "p 'at', t, tg.local_id(0), a\nstep\nstep\nstep\ncontinue\n"
    session = subprocess.run(
        [sys.executable, script], input=commands, capture_output=True, text=True, check=True
    ).stdout
    assert "stop.py(13)kernel()" in session
    assert "('at', 2, 2, array([0, 2, 2, 3]))" in session
    assert "stop.py(6)twice()" in session
    assert "hooks.py" not in session
    assert "finished [0 2 4 6]" in session


def test_another_debugger_is_called_from_the_users_frame(monkeypatch):
    stops = []

    def debugger():
        frame = sys._getframe(1)
        stops.append((frame.f_code.co_name, f"line {frame.f_lineno} ", frame.f_locals["i"]))

    def kernel():
        for i in tg.parallel(2):
            breakpoint()

    monkeypatch.setattr(sys, "breakpointhook", debugger)
    run(kernel)
    assert stops == [("kernel", line_of(kernel, "breakpoint"), i) for i in range(2)]


def test_a_traceback_shows_the_users_lines_and_message():
    def helper(x):
        raise ValueError("mine")

    def kernel():
        helper(tg.local_id(0))

    with pytest.raises(ValueError, match=r"^mine$") as caught:
        launch(kernel, 1, 2)
    shown = [(frame.name, frame.line) for frame in traceback.extract_tb(caught.tb)]
    assert shown[-2:] == [
        ("kernel", "helper(tg.local_id(0))"),
        ("helper", 'raise ValueError("mine")'),
    ]


def passed_through(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args)

    return wrapper


@passed_through
def decorated(x, *, top=1.0):
    return top / x


def recursive(x, depth=2):
    return recursive(x, depth - 1) if depth else 1.0 / x


@dataclasses.dataclass(frozen=True)
class Ratio:
    top: np.ndarray

    def __call__(self, x):
        return float(self.top[0]) / x


ON_ONE_LINE = lambda x: x, lambda x: 1.0 / x, lambda y: lambda x: y / x


@pytest.mark.parametrize(
    "inverse", [decorated, recursive, Ratio(np.ones(1)), ON_ONE_LINE[1], ON_ONE_LINE[2](1.0)]
)
def test_helpers_of_every_shape_follow_the_kernels_rules(inverse):
    def kernel(f):
        return f(0.0), f(4.0)

    assert run(kernel, inverse) == (np.inf, 0.25)


def test_a_function_with_no_source():
    with pytest.raises(CompileError, match="no source for `<lambda>`"):
        run(eval("lambda: 1"))
