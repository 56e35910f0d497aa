"""What the compiler knows of a recording that a kernel is given: only that it can be replayed."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any


class Replayable(ABC):
    """The base of `tg.Recording`. It travels among a launch's scalars, but no device reads it."""

    @abstractmethod
    def _as_segment(self) -> Any:
        """All of it as one list, if it is always the same jobs on one device."""


def segment_of(recording: Replayable) -> Any:
    return recording._as_segment()


@dataclass(frozen=True)
class Recording:
    """A recording as a kernel sees it."""

    _scalar: int

    def replay(self) -> None:
        replay(self._scalar)


def replay(scalar: int) -> None:
    """Run the commands of the recording that is passed as this scalar."""
    raise NotImplementedError("only a compiled kernel can do this")
