"""Keeps a program that crashes or hangs from ending a long run."""

import contextlib
import multiprocessing

from tests.fuzz.compare import Fault, find_fault

PATIENCE = 300  # Seconds, after which a program counts as hung.
PROGRAMS_PER_PROCESS = 500  # Compiled code is never unloaded.


class Sandbox:
    """Finds faults in a child process, which is replaced when it dies."""

    def __init__(self, devices):
        self.devices, self.child, self.served = devices, None, 0

    def find_fault(self, text):
        if self.child is None:
            context = multiprocessing.get_context("spawn")
            self.pipe, other_end = context.Pipe()
            self.child = context.Process(target=serve, args=(other_end, self.devices), daemon=True)
            self.child.start()
            other_end.close()
        self.pipe.send(text)
        self.served += 1
        try:
            fault = self.pipe.recv() if self.pipe.poll(PATIENCE) else Fault("hang", "")
        except EOFError:
            self.child.join()
            fault = Fault("crash", f"exit code {self.child.exitcode}")
        if self.served % PROGRAMS_PER_PROCESS == 0 or (fault and fault.kind in ("hang", "crash")):
            self.child.kill()
            self.child.join()
            self.child = None
        return fault


def serve(pipe, devices):
    with contextlib.suppress(EOFError, KeyboardInterrupt):
        while True:
            pipe.send(find_fault(pipe.recv(), devices))
