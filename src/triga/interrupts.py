"""Holds signals back until a run is between steps, where its state is whole."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType

__all__ = ["held"]


@contextlib.contextmanager
def held(*numbers: signal.Signals) -> Iterator[list[signal.Signals]]:
    """In a `with` block, note these signals in the list that it gives, and do nothing else.

    A long run can then look at the list between steps, save its state and stop. A second Ctrl-C
    raises `KeyboardInterrupt` at once.
    """
    caught: list[signal.Signals] = []

    def catch(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in caught:
            raise KeyboardInterrupt
        caught.append(signal.Signals(number))

    with contextlib.ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # no other hears signals
            for number in numbers:
                if signal.getsignal(number) is not None:  # or it could not be put back
                    restore.callback(signal.signal, number, signal.signal(number, catch))
        yield caught
