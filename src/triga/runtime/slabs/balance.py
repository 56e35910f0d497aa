"""Each device's share of the work, and when to change it.

Some launches are timed, piece by piece, which gives each kernel's rate g on each device. Shares r
then take max(r / g) over the devices, plus what splitting itself costs. Moving the cut costs
copies, and nobody knows how long the program will go on. So the cut moves once the time lost by
staying has grown to the price of moving, which is at worst twice as dear as knowing the future.
"""

from __future__ import annotations

import functools
import math
import threading
from collections import defaultdict, deque
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from triga.runtime.caches import keep
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.residence import limit_of
from triga.runtime.memory.section import HasSection, section_of
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import Future
from triga.runtime.slabs.cut import LONG, Cut, natural_axis

if TYPE_CHECKING:
    from triga.runtime.launch.plan import Plan
    from triga.runtime.scope import Scope

Shares: TypeAlias = dict[Node, float]

# Rough costs. They only need to be good enough to tell a gain from a loss.
_PIECE_SECONDS = 100e-6  # to submit one piece, and hand its halos over
_ARRANGING_SECONDS = 0.03
_COMPILING_SECONDS = 1.0
_BUS_RATE = 10e9  # bytes a second
_CORE_RATE, _MULTIPROCESSOR_RATE = 1e10, 3e10  # operations a second, until they are measured

_LEAST_GAIN = 0.05  # of the time, for a device to be worth having
_TOLERATED_LOSS = 0.03  # which timings cannot tell from noise
_HEAVY_SECONDS = 200e-6
_SAMPLES = 4  # kept for each rate, and taken in a row after each move
_SPLIT_PERIOD, _ALONE_PERIOD = 16, 256  # launches from one timing to the next
_LEAD = 8  # launches by which the program may get ahead of a heavy one that is being timed
_HISTORY = 64  # launches, after which the older half is forgotten unless time is being lost
_MEMORY_SECONDS = 60.0  # after this, an idle device may have another trial


class Timing(NamedTuple):
    """The pieces of a timed launch, each with its work, and what it cost to split it."""

    pieces: list[tuple[Future, int]]
    traffic: int  # bytes
    planning: float = 0.0  # seconds


class _Usage:
    """One kernel's speeds, and its recent launches."""

    def __init__(self) -> None:
        self.rates: dict[Node, deque[float]] = defaultdict(lambda: deque(maxlen=_SAMPLES))
        # Seconds. The least counts, as the first launches also plan, and bring whole slabs.
        self.overheads = deque([0.0], maxlen=_SAMPLES + 2)
        self.work = self.launches = self.numpy_bytes = 0
        self.nbytes = 0  # of one launch
        self.owed = _SAMPLES  # timings still to take
        self.since_timed = 0

    def add(self, plan: Plan, times: int) -> None:
        self.work += plan.work * times
        self.numpy_bytes += plan.numpy_bytes * times
        self.launches += times
        self.since_timed += times
        self.nbytes = plan.nbytes

    def halve(self) -> None:
        kept = self.launches // 2 / self.launches
        self.work, self.numpy_bytes = int(self.work * kept), int(self.numpy_bytes * kept)
        self.launches //= 2

    def forget_all_but(self, working: Collection[Node]) -> None:
        self.overheads.append(0.0)
        for idle in self.rates.keys() - working:
            self.rates[idle].clear()

    def rate(self, node: Node) -> float:
        """The best recent one, since first launches are slow and noise only ever slows."""
        for other in (node, *self.rates):
            if len(self.rates.get(other, ())) == _SAMPLES and are_alike((node, other)):
                return max(self.rates[other])
        return _rough_rate(node)


class Balancer:
    """The cut of all arrays of about one length, within one `tg.on` block."""

    def __init__(self, scope: Scope, plan: Plan | None) -> None:
        self._nodes, self._cap = scope.nodes, scope.cap
        self.is_fixed = scope.shares is not None or len(scope.nodes) == 1
        self._usage: dict[object, _Usage] = {}
        self._pending: deque[tuple[float, _Usage, Timing]] = deque()  # each with its deadline
        self._reviewing = threading.Lock()
        self._launches = self._next_review = 0
        self._age = 0.0  # seconds of work under this cut
        self.cut = Cut((), ())
        if self.is_fixed:
            self._adopt(dict(zip(scope.nodes, scope.shares or [1.0], strict=True)))
        else:
            first = _Usage()
            if plan is not None:
                first.add(plan, 1)
                # A first launch that fills arrays from NumPy's says nothing of those to come.
                first.numpy_bytes *= plan.case.on_numpy
            self._adopt(_Model(scope.nodes, scope.cap, [first], piece_seconds=0).best())

    def count(self, plan: Plan, times: int = 1) -> None:
        """Note launches that are about to be made. The cut may move."""
        if self.is_fixed:
            return
        usage = self._usage.get(plan.compiled) or self._meet(plan)
        usage.add(plan, times)
        self._launches += times
        is_due = self._pending or self._launches >= self._next_review
        if is_due and self._reviewing.acquire(blocking=False):
            try:
                if self._collect() or self._launches >= self._next_review:
                    self._review()
            finally:
                self._reviewing.release()

    def wants_timing(self, plan: Plan) -> bool:
        usage = self._usage.get(plan.compiled)
        if usage is None or not (usage.owed or usage.since_timed >= self._period):
            return False
        if len(self._pending) < _ALONE_PERIOD and (not self.alone or self._is_heavy(plan, usage)):
            return True
        usage.owed = usage.since_timed = 0
        return False

    @property
    def is_timing(self) -> bool:
        return bool(self._pending)

    def note(self, plan: Plan, timing: Timing) -> None:
        if usage := self._usage.get(plan.compiled):
            usage.owed, usage.since_timed = max(usage.owed - 1, 0), 0
            deadline = self._launches + _LEAD if self._is_heavy(plan, usage) else math.inf
            self._pending.append((deadline, usage, timing))

    def _meet(self, plan: Plan) -> _Usage:
        return keep(self._usage, plan.compiled, _Usage())

    def _is_heavy(self, plan: Plan, usage: _Usage) -> bool:
        return plan.work >= _HEAVY_SECONDS * usage.rate(self.cut.lead)

    def _adopt(self, shares: Shares) -> None:
        nodes = tuple(node for node in self._nodes if shares.get(node))
        self.cut = Cut(nodes, tuple(shares[node] for node in nodes), self.cut.grains)
        self.alone = nodes[0] if len(nodes) == 1 else None
        self._period = _ALONE_PERIOD if self.alone else _SPLIT_PERIOD
        self._age = 0.0
        self._pending.clear()
        for usage in list(self._usage.values()):
            usage.owed = _SAMPLES

    def _collect(self) -> bool:
        """Read the timings that have ended, and wait for any that is overdue."""
        found = False
        while self._pending:
            deadline, usage, (pieces, traffic, planning) = self._pending[0]
            if self._launches >= deadline:
                graph.wait(future for future, _ in pieces)
            elif not all(
                future.done or (future.event and future.event.is_done()) for future, _ in pieces
            ):
                break
            self._pending.popleft()
            work: dict[Node, float] = defaultdict(float)
            seconds: dict[Node, float] = defaultdict(float)
            for future, amount in pieces:
                if future.entry and not future.failure:
                    work[future.entry.node] += amount
                    seconds[future.entry.node] += future.entry.seconds
            for node in work:
                if work[node] and seconds[node] > 0:
                    usage.rates[node].append(work[node] / seconds[node])
            if not self.alone:
                usage.overheads.append(traffic / _BUS_RATE + planning)
            found = True
        return found

    def _review(self) -> None:
        self._next_review = self._launches + self._period
        used = [usage for usage in list(self._usage.values()) if usage.launches]
        model = _Model(self._nodes, self._cap, used, _PIECE_SECONDS)
        now, best = dict(zip(self.cut.nodes, self.cut.shares, strict=True)), model.best()
        seconds = model.seconds(now)
        loss = seconds - model.seconds(best)
        if loss > _TOLERATED_LOSS * seconds:
            if loss > model.price(now, best):
                self._adopt(best)
        elif sum(usage.launches for usage in used) >= _HISTORY:
            for usage in used:
                usage.halve()
            self._age += seconds / 2
            if self._age > _MEMORY_SECONDS:
                self._age = 0.0
                for usage in used:
                    usage.forget_all_but(now)


class _Model:
    """How long some launches would take under other shares."""

    def __init__(
        self, nodes: Sequence[Node], cap: int | None, used: Sequence[_Usage], piece_seconds: float
    ) -> None:
        self._used = used
        # NumPy's arrays cross the bus at every call, unless the host does the work.
        carrying = sum(usage.numpy_bytes for usage in used) / _BUS_RATE
        self._alone = {
            node: sum(max(u.work, 1) / u.rate(node) for u in used) + carrying * (not node.is_host)
            for node in nodes
        }
        self._room = {node: math.inf if node.is_host else limit_of(node, cap) for node in nodes}
        self._nbytes = max((usage.nbytes for usage in used), default=0)
        self._piece = piece_seconds * sum(usage.launches for usage in used)
        self._overhead = sum(usage.launches * min(usage.overheads) for usage in used)

    def seconds(self, shares: Shares) -> float:
        def busy(node: Node, share: float) -> float:
            streamed = (u for u in self._used if share * u.nbytes > self._room[node])
            copying = sum(usage.launches * usage.nbytes for usage in streamed) / _BUS_RATE
            return share * (self._alone[node] + copying)

        splitting = (len(shares) > 1) * (len(shares) * self._piece + self._overhead)
        return max(busy(*pair) for pair in shares.items()) + splitting

    def best(self) -> Shares:
        """Take on devices, fastest first, for as long as each is worth it."""
        ranked = sorted(self._alone, key=lambda node: (self._alone[node], node.is_host))
        best = {ranked[0]: 1.0}
        for count in range(2, len(ranked) + 1) if self._used else ():
            team = ranked[:count]
            shares = min(self._by_speed(team, 1.0), self._within_memory(team), key=self.seconds)
            if self.seconds(shares) * (1 + _LEAST_GAIN / len(best)) < self.seconds(best):
                best = shares
        return best

    def price(self, old: Shares, new: Shares) -> float:
        moved = sum(max(share - old.get(node, 0), 0) for node, share in new.items())
        strangers = [node for node in new if not any(are_alike((node, known)) for known in old)]
        untried = sum(node not in usage.rates for node in strangers for usage in self._used)
        return _ARRANGING_SECONDS + moved * self._nbytes / _BUS_RATE + untried * _COMPILING_SECONDS

    def _by_speed(self, team: Sequence[Node], total: float) -> Shares:
        speed = sum(1 / self._alone[node] for node in team)
        return {node: total / self._alone[node] / speed for node in team}

    def _within_memory(self, team: Sequence[Node]) -> Shares:
        """Devices that would have to stream take only what fits, leaving a tenth for halos."""
        full: Shares = {}
        while rest := [node for node in team if node not in full]:
            shares = self._by_speed(rest, 1 - sum(full.values()))
            most = {node: 0.9 * self._room[node] / max(self._nbytes, 1) for node in rest}
            over = {node: most[node] for node in rest if shares[node] > most[node]}
            if not over:
                return full | shares
            full |= over
        return {node: share / sum(full.values()) for node, share in full.items()}


def _rough_rate(node: Node) -> float:
    facts = node.backend.facts
    return facts.compute_units * (_MULTIPROCESSOR_RATE if facts.is_gpu else _CORE_RATE)


def is_worth_waves(work: Sequence[tuple[Node, int]], waves: int) -> bool:
    """Whether devices that have so much work gain more than it costs them to meet so often."""
    return sum(amount / _rough_rate(node) for node, amount in work) > waves * _PIECE_SECONDS


def are_alike(nodes: Sequence[Node]) -> bool:
    return len({(node.kind, node.backend.facts.name) for node in nodes}) == 1


def balancer_for(scope: Scope, arrays: Sequence[Any], plan: Plan | None = None) -> Balancer:
    """Small work on short arrays, such as a clock's, goes along with the work before it."""
    shapes = [
        section_of(a).storage.view.shape if isinstance(a, HasSection) else a.shape for a in arrays
    ]
    size = max(map(_size, shapes), default=(0, 0))[1]
    balancers = scope.balancers
    is_minor = not size and (plan is None or plan.work < _HEAVY_SECONDS * _CORE_RATE)
    if is_minor and None in balancers:
        return balancers[None]
    balancer = balancers.get(size) or balancers.setdefault(size, Balancer(scope, plan))
    balancers[None] = balancer
    return balancer


@functools.lru_cache(maxsize=1024)
def _size(shape: tuple[int, ...]) -> tuple[int, int]:
    """An array's elements, and a number that it shares with those of about the same length."""
    length = shape[natural_axis(shape)] if shape else 0
    return math.prod(shape), round(math.log2(length)) if length >= LONG else 0
