"""A kernel's command list, assembled for one device; and what a run of it hands back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from triga.backends.base import Backend, Stream
from triga.backends.commands import CommandList
from triga.backends.cpu.executor import assemble
from triga.backends.cpu.queue import failed_tag
from triga.compiler import STATUS_BYTES, Program, RoomError
from triga.runtime.launch.linking import Packer
from triga.runtime.scheduler.graph import Gate

NO_STATUS = bytes(16)  # for a launch that can neither fail nor follow a failure


class Outcome:
    """The status block and the report of a launch that was waited for.

    `others` has the programs of the recordings that it replayed, by their tags.
    """

    __slots__ = ("_answer", "_others", "program")

    def __init__(
        self, program: Program, answer: bytes, others: Mapping[int, Program] | None = None
    ) -> None:
        self.program, self._answer, self._others = program, answer, others

    def value(self, arrays: Sequence[Any]) -> Any:
        """Print what it printed, and give what it returned. One that lacked room will run again."""
        report = self._answer[STATUS_BYTES:]
        is_final = report and not isinstance(self.error(), RoomError)
        return self.program.finish(report, arrays) if is_final else None

    def error(self) -> BaseException | None:
        if self._answer.startswith(b"\0\0\0\0"):
            return None
        return (self._others or {}).get(failed_tag(self._answer), self.program).error(self._answer)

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
        self._backend = backend
        self._code = code  # whose functions the list names
        self.run = assemble(commands, backend)
        # Whether a GPU's host has to stay with it. Any other failure can be read later.
        self.waits = bool(program.report_bytes) or program.has_open_loop or program.talks
        self.fallible = {program.tag: program} if program.can_fail else {}

    def with_commands(self, commands: CommandList, others: Mapping[int, Program]) -> Executable:
        """The same launch with a longer list, which runs these other programs too."""
        longer = Executable(self.program, self._code, commands, self.pack, self._backend)
        longer.fallible |= others
        return longer

    def queue(
        self, stream: Stream, placements: list[bytes], scalars: bytes, gate: Gate | None
    ) -> Outcome | None:
        """For arguments that its guards have passed. With no gate, a failure is waited for."""
        status = (gate[0].block, gate[1]) if gate else ()
        if (answer := self.run(stream.queue, placements, scalars, *status)) is False:
            stream.reserve(self.commands.frame_bytes)
            answer = self.run(stream.queue, placements, scalars, *status)
        assert answer is not False
        return Outcome(self.program, answer, self.fallible) if answer else None
