"""Reads the counters around some work, and adds them up over all ranks."""

import math
import threading
import time
from typing import Any, Self

import triga as tg
from triga import mpi
from triga.cli.energy import counters
from triga.cli.energy.counters import Counter, UnreadableError
from triga.ranks.place import machine

SECONDS_BETWEEN_READINGS = 1.0
LONGEST_GAP = 60.0  # a CPU's counter can wrap in two minutes, and a whole turn would not show


class Tally:
    """What one counter has counted since this was made; or the `problem` that spoilt it."""

    def __init__(self, counter: Counter) -> None:
        self.counter, self.joules = counter, 0.0
        self.problem: str | None = None
        self._last: tuple[float, float] | None = None  # a time, and the reading then
        self.update()

    def update(self) -> None:
        try:
            now, reading = time.monotonic(), self.counter.read()
        except UnreadableError as error:
            self.problem = self.problem or str(error)
            return
        then, before = self._last or (now, reading)
        self._last, wraps_at = (now, reading), self.counter.wraps_at
        gained = reading - before + (wraps_at if reading < before else 0)
        if not 0 <= gained < math.inf:
            self.problem = "its counter was reset"
        elif wraps_at < math.inf and now - then > LONGEST_GAP:
            self.problem = "the run was suspended, and its counter may have wrapped"
        self.joules += gained

    def part(self, seconds: float) -> dict[str, Any]:
        counter, problem = self.counter, self.problem
        if not problem and seconds < counter.shortest:
            problem = f"its counter needs a run of {counter.shortest:g} s or more"
        if not problem and not self.joules:
            problem = "its counter stands still"
        joules = None if problem else self.joules
        return {"kind": counter.kind, "name": counter.name, "joules": joules, "problem": problem}


class Meter:
    """Measures the work of one `with` block on the current devices."""

    def __enter__(self) -> Self:
        self._devices = tg.hardware()
        tg.wait()
        self._tallies = [Tally(counter) for counter in counters.of_devices(self._devices)]
        self._start, self._end = time.perf_counter(), 0.0
        self._has_ended = threading.Event()
        self._reader = threading.Thread(target=self._follow, name="triga-energy", daemon=True)
        self._reader.start()
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        try:
            if failure is None:
                tg.wait()
        finally:
            self._has_ended.set()
            self._reader.join()
        self._end = time.perf_counter()
        for tally in self._tallies:
            tally.update()

    @property
    def seconds(self) -> float:
        """How long the block has lasted."""
        return (self._end or time.perf_counter()) - self._start

    @property
    def shortest(self) -> float:
        """The seconds that the block must last for every counter to count; 0 if none can."""
        return max((t.counter.shortest for t in self._tallies if not t.problem), default=0.0)

    def summary(self, work: float, unit: str) -> dict[str, Any]:
        """The result, as `--json` prints it. All ranks must ask, with the `work` of them all."""
        own = [tally.part(self.seconds) for tally in self._tallies]
        computing = {"GPU" if device.is_gpu else "CPU" for device in self._devices}
        hosts, readings, kinds, times = zip(
            *mpi.world().allgather((machine(), own, computing, self.seconds)), strict=True
        )
        parts = _each_once(hosts, readings)
        counted = [part["joules"] for part in parts if not part["problem"]]
        # To leave out an idle host is usual. To leave out what did the work would flatter it.
        is_fair = not {part["kind"] for part in parts if part["problem"]} & set().union(*kinds)
        return {
            "joules": sum(counted) if counted else None,
            "seconds": max(times) if counted else None,
            "work_per_joule": work / sum(counted) if is_fair else None,
            "unit": f"{unit}/J",
            "parts": parts,
        }

    def _follow(self) -> None:
        wrapping = [t for t in self._tallies if t.counter.wraps_at < math.inf and not t.problem]
        while wrapping and not self._has_ended.wait(SECONDS_BETWEEN_READINGS):
            for tally in wrapping:
                tally.update()


def _each_once(
    hosts: tuple[str, ...], readings: tuple[list[dict[str, Any]], ...]
) -> list[dict[str, Any]]:
    """Ranks that share a CPU or a GPU read the same counter. The one that read longest counts."""
    machines = list(dict.fromkeys(hosts))
    parts: dict[tuple[str, str], dict[str, Any]] = {}
    for host, own in zip(hosts, readings, strict=True):
        for part in own:
            known = parts.get(key := (host, part["name"]))
            if known is None or (part["joules"] or 0) > (known["joules"] or 0):
                parts[key] = {"machine": machines.index(host), **part}
    return list(parts.values())
