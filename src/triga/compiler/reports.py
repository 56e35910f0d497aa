"""What a kernel leaves in memory for the host: its first error, its result and what it printed.

Each saved number takes one 64-bit word, which holds its bits in the low end.
"""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from triga.compiler.ir.types import Type

# A status block holds one more than the fault's number, a tag, and the saved values. The tag's
# lower half names the program, and its upper half is the serial number of the launch.
STATUS_BYTES = 256
STATUS_HEADER_WORDS = 2
MOST_SAVED_VALUES = STATUS_BYTES // 8 - STATUS_HEADER_WORDS

LOOP_ENDED = 2**32 - 1  # in place of a fault, it tells the executor to leave a loop
LOG_WORDS = 1 << 17


def decode(memory: bytes, first_word: int, types: Sequence[Type]) -> list[Any]:
    return [np.frombuffer(memory, t, 1, 8 * word)[0] for word, t in enumerate(types, first_word)]


class Message(NamedTuple):
    """How to make a Python object, or print a line, from saved numbers and the launch's arrays."""

    types: tuple[Type, ...]
    rebuild: Callable[[Sequence[Any], Sequence[Any]], Any]

    def read(self, memory: bytes, first_word: int, arrays: Sequence[Any] = ()) -> Any:
        return self.rebuild(decode(memory, first_word, self.types), arrays)


def replay_log(memory: bytes, length_at: int, log_at: int, messages: Sequence[Message]) -> None:
    """Print the log's messages. The two places are offsets in bytes."""
    length = int(np.frombuffer(memory, np.uint32, 1, length_at)[0])
    log = np.frombuffer(memory, np.uint64, LOG_WORDS, log_at)
    word = 0
    while word < min(length, LOG_WORDS):
        message = messages[log[word]]
        if word + 1 + len(message.types) <= LOG_WORDS:
            message.read(memory, log_at // 8 + word + 1)
        word += 1 + len(message.types)
    if length > LOG_WORDS:
        warnings.warn(
            f"a kernel printed more than {LOG_WORDS:,} lines and numbers, and the rest was dropped",
            RuntimeWarning,
            stacklevel=2,
        )
