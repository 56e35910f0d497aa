"""A kernel's command list, assembled for one device; and what a run of it hands back."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from triga.backends.base import Backend, Stream
from triga.backends.commands import CommandList
from triga.backends.cpu.executor import assemble
from triga.compiler import STATUS_BYTES, Program
from triga.runtime.launch.linking import Packer
from triga.runtime.scheduler.graph import Gate

NO_STATUS = bytes(16)  # for a launch that can neither fail nor follow a failure


class Outcome:
    """The status block and the report of a launch that was waited for."""

    __slots__ = ("_answer", "program")

    def __init__(self, program: Program, answer: bytes) -> None:
        self.program, self._answer = program, answer

    def value(self, arrays: Sequence[Any]) -> Any:
        """Print what it printed, and give what it returned."""
        report = self._answer[STATUS_BYTES:]
        return self.program.finish(report, arrays) if report else None

    def error(self) -> BaseException | None:
        return None if self._answer.startswith(b"\0\0\0\0") else self.program.error(self._answer)

    def result(self, arrays: Sequence[Any]) -> Any:
        value = self.value(arrays)
        if error := self.error():
            raise error
        return value


class Executable:
    def __init__(
        self, program: Program, code: Any, commands: CommandList, pack: Packer, backend: Backend
    ) -> None:
        self.program, self.commands, self.pack = program, commands, pack
        self._code = code  # whose functions the list names
        self.run = assemble(commands, backend)
        # Whether a GPU's host has to stay with it. Any other failure can be read later.
        self.waits = bool(program.report_bytes) or program.has_open_loop or program.talks
        self.fallible = {program.tag: program} if program.can_fail else {}

    def queue(
        self, stream: Stream, placements: list[bytes], scalars: bytes, gate: Gate | None
    ) -> Outcome | None:
        """For arguments that its guards have passed. With no gate, a failure is waited for."""
        status = (gate[0].block, gate[1]) if gate else ()
        if (answer := self.run(stream.queue, placements, scalars, *status)) is False:
            stream.reserve(self.program.frame_bytes)
            answer = self.run(stream.queue, placements, scalars, *status)
        assert answer is not False
        return Outcome(self.program, answer) if answer else None
