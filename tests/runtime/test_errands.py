"""A brief op runs on the thread that made it ready, unless that is one of the program's own."""

import threading

import pytest

from triga.runtime import graph
from triga.runtime.guard import guard
from triga.runtime.lanes import Workers


class Witness(graph.Action):
    def __init__(self, is_brief, go):
        self.is_brief, self.go = is_brief, go

    def run(self, stream, status):
        assert self.go.wait(60)
        self.thread = threading.current_thread().name


def threads_of_a_chain(briefs):
    """Each op has a lane of its own, whose one thread is named by the op's place in the chain."""
    go, ops = threading.Event(), []
    actions = [Witness(is_brief, go) for is_brief in briefs]
    with guard:
        for place, action in enumerate(actions):
            ops.append(graph.Op(action, Workers(str(place), 1)))
            graph.add(ops[-1], set(ops[-2:-1]), set())
    go.set()
    graph.wait(ops)
    return "".join(action.thread for action in actions)


@pytest.mark.parametrize(
    ("briefs", "threads"),
    [([False, True, True, False, True], "00033"), ([True, False, False], "012")],
)
def test_who_runs_each_op(briefs, threads):
    assert threads_of_a_chain(briefs) == threads


def test_a_long_chain_of_errands_needs_no_deep_stack():
    assert threads_of_a_chain([False] + [True] * 3000) == "0" * 3001
