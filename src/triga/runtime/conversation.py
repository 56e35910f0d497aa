"""Keeps the work that talks to other ranks in the program's order, which all ranks share.

Each job that `talks` takes the last one as an input. So none overtakes another, and once one has
failed or been skipped, no message follows that another rank could mistake for the missing one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from triga.errors import ClipError
from triga.language.messages import Route
from triga.runtime.memory import nodes
from triga.runtime.memory.nodes import Node
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import Action
from triga.runtime.scope import Scope
from triga.runtime.submit import Job, submit


def is_free(node: Node) -> bool:
    """Whether work under leases may talk now."""
    return node.lane.is_behind(graph.last_to_talk)


def wait() -> None:
    """Raise if anything that talked has failed."""
    if not (last := graph.last_to_talk).done or last.failure:
        graph.result(last)


def say(function: Callable[[], object]) -> None:
    """Call a function on the host, in its turn."""
    job = Job("a call", nodes.host(), [], lambda _: _Call(function), True, False, talks=True)
    submit(job, Scope((nodes.host(),)))


class _Call(Action):
    def __init__(self, function: Callable[[], object]) -> None:
        self._function = function

    def run(self, stream: Any, gate: object) -> None:
        self._function()


@contextmanager
def in_turn(routes: Sequence[Route]) -> Iterator[None]:
    """Around a launch that talks, which is waited for. So its caller hears of any failure, and may
    go on. The routes see to it that the other ranks do so only if they have all failed too."""
    wait()
    try:
        yield
        wait()
    except ClipError:  # nothing has run, and the launch will be made again
        raise
    except BaseException:
        graph.wait([graph.last_to_talk])
        graph.last_to_talk = graph.DONE
        for route in {route.channel: route for route in routes}.values():
            route.give_up()
        raise
