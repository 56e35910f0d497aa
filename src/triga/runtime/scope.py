"""Where work goes: `tg.on`, `tg.devices`, and the state that they keep for each thread."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from posix import environ  # the dict behind `os.environ`, which takes a quarter of a launch
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, get_args

import numpy as np

from triga.backends.base import Stream
from triga.runtime.memory import nodes
from triga.runtime.memory.nodes import Node
from triga.runtime.scheduler.monitor import monitor

if TYPE_CHECKING:
    from triga.runtime.record import Recorded
    from triga.runtime.slabs.balance import Balancer

Policy: TypeAlias = Literal["basic", "write-through", "write-invalidate", "write-back"]

_SIZE = re.compile(r"\s*([0-9]+\.?[0-9]*|\.[0-9]+)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Hardware:
    """What never changes about a device. Sizes are in bytes; None means "does not apply"."""

    spec: str  #: its name for `tg.on`, such as "cpu" or "cuda:1"
    kind: str  #: "cpu", "cuda", "opencl", "sim" or "debug"
    name: str  #: its maker's name for it
    is_gpu: bool  #: whether it is a GPU
    compute_units: int  #: threads on the CPU, multiprocessors on a GPU
    memory: int  #: the size of its memory
    local_memory: int | None  #: the most that a group's local arrays may take
    max_group_size: int | None  #: the most items in a group
    vector_bytes: int | None  #: the width of a CPU's vectors
    float64: bool  #: whether it computes in double precision


@dataclass(frozen=True)
class Device(Hardware):
    """A device, with its use of memory at the moment when `tg.devices` or `tg.on` listed it."""

    free_memory: int  #: what new arrays could take, within the cap of the current `tg.on`
    used_memory: int  #: what arrays hold now; always 0 on the host, where NumPy allocates
    share: float | None = None  #: its fixed part of a split launch, under the current `tg.on`
    cap: int | None = None  #: the most memory that the current `tg.on` lets it use


@dataclass(eq=False)
class Scope:
    """The settings in force. Never changed once made."""

    nodes: tuple[Node, ...]
    shares: tuple[float, ...] | None = None
    cap: int | None = None
    policy: Policy = "write-back"
    debug: bool = False
    recording: list[Recorded] | None = None  # what a `tg.record` block has captured so far
    task_stream: Stream | None = None  # set in the body of a task
    # For arrays of each size; and under None, the one that was used last.
    balancers: dict[int | None, Balancer] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.splits = len(self.nodes) > 1
        self._alone: dict[Node, Scope] = {}
        # Beside an accelerator, the CPU only takes the tasks that the accelerator cannot run.
        self.owners = tuple(node for node in self.nodes if not node.is_host) or self.nodes
        self.first = self.owners[0]
        self.runs_in_place = self.first.is_host and self.recording is None
        is_live = self.recording is None and self.task_stream is None and not self.debug
        is_simple = not self.splits and self.first.is_inline and self.policy == "write-back"
        self.may_lease = is_live and is_simple

    @functools.cached_property
    def unrecorded(self) -> Scope:
        return self if self.recording is None else dataclasses.replace(self, recording=None)

    @functools.cached_property
    def hardware(self) -> tuple[Hardware, ...]:
        return tuple(Hardware(**_facts(node, self.debug)) for node in self.nodes)

    def record(self, work: Any) -> None:
        """Keep a job, or a call, for the replays."""
        assert self.recording is not None
        self.recording.append((work, self.unrecorded))

    def alone(self, node: Node) -> Scope:
        """The same settings, for one of the devices."""
        if node not in self._alone:
            scope = dataclasses.replace(self, nodes=(node,), shares=None, balancers={})
            scope.owners = self.owners  # the policies still ask whose each tile is
            self._alone[node] = scope
        return self._alone[node]

    def owner(self, tile: tuple[int, ...] | None, among: Sequence[Node] = ()) -> Node:
        """Deal tiles cyclically, over the squarest grid of devices."""
        among = among or self.owners
        if not tile or len(among) == 1:
            return among[0]
        if len(tile) == 1:
            return among[tile[0] % len(among)]
        columns = _columns(len(among))
        return among[tile[0] % (len(among) // columns) * columns + tile[1] % columns]


@functools.cache
def _columns(count: int) -> int:
    return max(n for n in range(1, math.isqrt(count) + 1) if count % n == 0)


chosen: ContextVar[Scope | None] = ContextVar("triga.scope", default=None)
_main_scope: Scope | None = None  # other threads follow the main one until they choose
_VARIABLE = b"TRIGA_DEVICES"
_defaults: dict[bytes | None, Scope] = {}  # for each value that it has had


def current() -> Scope:
    return chosen.get() or _main_scope or _defaults.get(environ.get(_VARIABLE)) or _open_default()


def settled() -> Scope | None:
    """The current scope, unless its devices have yet to be opened."""
    return chosen.get() or _main_scope or _defaults.get(environ.get(_VARIABLE))


def _open_default() -> Scope:
    spec = os.environ.get("TRIGA_DEVICES", "").strip() or "auto"
    try:
        scope = Scope(nodes.resolve(spec), debug=spec == "debug")
    except Exception as error:
        error.add_note(f"TRIGA_DEVICES is {spec!r}")
        raise
    return _defaults.setdefault(environ.get(_VARIABLE), scope)


@contextlib.contextmanager
def on(
    spec: str | Hardware | None,
    shares: Sequence[float] | None = None,
    memory: int | str | None = None,
    policy: Policy = "write-back",
) -> Iterator[list[Device]]:
    """Run the kernels and tasks of a `with` block on these devices, and give a list of them.

    `spec` is such as "cpu", "cuda:1" or "cpu+cuda"; None keeps the current devices. `shares` has a
    number for each device, and fixes its part of a split launch. `memory` caps each device's own
    memory, in bytes or as "8GiB". `policy` says what devices keep between tasks: "write-back",
    "write-invalidate", "write-through" or "basic".

    Raises `DeviceError` if a device is missing. Leaving the block does not wait for its work.
    """
    global _main_scope
    if policy not in get_args(Policy):
        raise ValueError(f"policy must be one of {', '.join(get_args(Policy))}; not {policy!r}")
    outer = chosen.get()
    if outer is not None and outer.task_stream is not None:
        raise RuntimeError("a task's body cannot choose devices: it runs where the task was put")
    found, debug = _resolve(spec)
    shared = Scope(found, _check_shares(shares, len(found)), parse_size(memory), policy, debug)
    scope = dataclasses.replace(shared, recording=outer.recording if outer else None)

    is_main, before = threading.current_thread() is threading.main_thread(), _main_scope
    chosen.set(scope)
    try:
        if is_main:
            _main_scope = shared
        yield _describe_all(scope)
    finally:
        chosen.set(outer)
        if is_main:
            _main_scope = before


def devices(spec: str | None = None, *, current: bool = False) -> list[Device]:
    """List this machine's devices, as `tg.Device`s: the CPU and each usable GPU.

    With a `spec` such as "cuda", list those that it names, or raise a `DeviceError` that says why
    they are missing. With `current=True`, list those that work goes to now.
    """
    if current and spec is not None:
        raise TypeError("give either a spec or current=True")
    if not current and spec is None:
        return _describe_all(Scope(tuple(nodes.present())))
    if spec is None:
        return _describe_all(_current())
    found, debug = _resolve(spec)
    return _describe_all(Scope(found, debug=debug))


def hardware() -> tuple[Hardware, ...]:
    """List the devices that work goes to now, as `tg.Hardware`s.

    Unlike `tg.devices`, this asks the drivers nothing, so a library can afford it at every call.
    """
    return current().hardware


_current = current  # `devices` has a parameter of that name


def _resolve(spec: str | Hardware | None) -> tuple[tuple[Node, ...], bool]:
    if spec is None:
        return current().nodes, current().debug
    if isinstance(spec, Hardware):
        spec = spec.spec
    if not isinstance(spec, str):
        raise TypeError(f'a device spec is a string such as "cpu+cuda", not {spec!r}')
    return nodes.resolve(spec.strip()), spec.strip() == "debug"


def _describe_all(scope: Scope) -> list[Device]:
    return [_describe(node, scope) for node in scope.nodes]


def _describe(node: Node, scope: Scope) -> Device:
    memory, facts = node.memory, node.backend.facts
    if scope.task_stream is None:
        with monitor:
            memory.collect()
    unclaimed = node.backend.free_memory()
    free = facts.memory - memory.used if unclaimed is None else unclaimed + memory.pooled
    if scope.cap is not None and not node.is_host:
        free = min(free, max(scope.cap - memory.used, 0))
    share = scope.shares[scope.nodes.index(node)] if scope.shares else None
    known = _facts(node, scope.debug)
    return Device(**known, free_memory=free, used_memory=memory.used, share=share, cap=scope.cap)


def _facts(node: Node, is_debug: bool) -> dict[str, Any]:
    spec, kind = ("debug", "debug") if is_debug else (node.backend.spec, node.kind)
    return {"spec": spec, "kind": kind, **node.backend.facts._asdict()}


def _check_shares(shares: Sequence[float] | None, count: int) -> tuple[float, ...] | None:
    if shares is None:
        return None
    if len(shares) != count:
        raise ValueError(f"shares has {len(shares)} numbers, and there are {count} devices")
    if not all(0 <= share < math.inf for share in shares) or not any(shares):
        raise ValueError(f"shares must be finite, not negative and not all zero: {list(shares)}")
    return tuple(share / sum(shares) for share in shares)


def parse_size(size: int | str | None) -> int | None:
    if size is None:
        return None
    nbytes = 0.0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        power = " kmgt".index((match[2] or " ").lower())
        nbytes = float(match[1]) * (1024 if match[3] else 1000) ** power
    elif isinstance(size, int | float | np.integer) and not isinstance(size, bool):
        nbytes = float(size)
    if not 1 <= nbytes < math.inf:
        raise ValueError(f'memory must be a number of bytes, or such as "8GiB"; not {size!r}')
    return int(nbytes)
