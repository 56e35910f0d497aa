"""`@tg.task`: a Python function that the runtime schedules as it does a kernel."""

from __future__ import annotations

import functools
import inspect
import weakref
from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeAlias, TypeVar, get_args, overload

import numpy as np

from triga.backends.base import MemoryView, QueuedStream, Stream
from triga.language.subclasses import objection_to
from triga.runtime.array import Array, stand_in
from triga.runtime.borrowing import Loan, check_numpy, check_writable
from triga.runtime.device_view import DeviceView
from triga.runtime.inputs import Visit
from triga.runtime.launch.arguments import Parameters
from triga.runtime.memory import nodes
from triga.runtime.memory.boxes import Box
from triga.runtime.memory.nodes import Node
from triga.runtime.memory.section import section_of
from triga.runtime.memory.storage import Mode, Storage
from triga.runtime.scheduler import graph
from triga.runtime.scheduler.graph import Action
from triga.runtime.scope import Scope, chosen, current
from triga.runtime.submit import Job, check_allowed, submit
from triga.runtime.tasks.bodies import heeds_read_only, overwrites
from triga.runtime.tasks.host_inputs import Watched
from triga.runtime.tasks.value_kinds import kind_of
from triga.runtime.tasks.values import Values
from triga.runtime.tiled import Tiled

In: TypeAlias = Annotated[Any, "triga.In"]
"""Marks a task's parameter as an array that it only reads."""
Out: TypeAlias = Annotated[Any, "triga.Out"]
"""Marks an array that a task writes without reading. Elements that it skips stay as they were."""
InOut: TypeAlias = Annotated[Any, "triga.InOut"]
"""Marks an array that a task reads and writes."""

Modes: TypeAlias = Sequence[Mode | None]  # for each argument; None for a value
# Where each `In` is from, by argument. It is weak, so that an array may die with its task pending.
Origins: TypeAlias = "dict[int, tuple[weakref.ref[Storage], Sequence[Box]]]"
Body = TypeVar("Body", bound=Callable[..., Any])

_MODES: dict[str, Mode] = {"In": "r", "Out": "kw", "InOut": "rw"}
_KINDS = ("cpu", "cuda", "opencl", "sim")


class Task:
    """A function that `@tg.task` has marked. Calling it submits it, and returns at once."""

    __module__ = "triga"
    _opaque = "A task"  # for the compiler, which has no derivative of one

    def __init__(
        self,
        function: Callable[..., Any],
        priority: int = 0,
        host: bool = False,
        checked: bool = True,
    ) -> None:
        if not inspect.isfunction(function):
            raise TypeError(f"@tg.task takes a function written in Python, not {function!r}")
        functools.update_wrapper(self, function, updated=())
        self.py_func = function  #: the function as it was written
        self._name = function.__name__
        self._priority = priority
        self._checked = checked
        self._parameters = Parameters(function)
        if any(p.kind is p.VAR_KEYWORD for p in self._parameters.all):
            raise TypeError(f"the task {self._name} cannot take **keywords: name each parameter")
        self._declared = [_mode(p.annotation, function) for p in self._parameters.all]
        self._bodies: dict[str, Callable[..., Any]] = {"cpu": function}
        if not host:
            self._bodies["sim"] = function
        self._settle_modes()

    def variant(self, kind: str) -> Callable[[Body], Body]:
        """Decorate the body to use on "cuda", "opencl" or "sim". It takes the same parameters."""
        if kind not in _KINDS:
            raise ValueError(f"a variant is for one of {', '.join(_KINDS)}; not {kind!r}")

        def register(body: Body) -> Body:
            if kind == "cpu" and self._bodies.get("sim") is self._bodies["cpu"]:
                self._bodies["sim"] = body
            self._bodies[kind] = body
            self._settle_modes()
            return body

        return register

    def __call__(self, /, *args: Any, **kwargs: Any) -> None:
        modes = self._modes
        if kwargs or len(args) != self._parameters.count:
            args = self._parameters.bind(args, kwargs)
            modes = self._spread(modes, len(args))
        scope = current()
        operands, held = [], None
        for number, mode in enumerate(modes):
            if (type(args[number]) is Array) != bool(mode) or scope.debug:
                self._call_with_others(list(args), modes, scope)
                return
            if mode:
                operands.append(section_of(args[number]).whole(mode))
            elif held is None and kind_of(args[number].__class__):
                held = self._hold(args, modes, scope)
        submit(self._job(args, modes, held, operands, self._place(args, modes, scope)), scope)

    def __reduce__(self) -> str:
        return self.py_func.__qualname__  # by name, as a function is

    def __repr__(self) -> str:
        return f"<task {self.py_func.__qualname__}>"

    def _settle_modes(self) -> None:
        """An `Out` needs its old contents in place, unless every body writes all of it."""

        def is_overwritten(number: int) -> bool:
            is_positional = self._parameters.all[number].kind < inspect.Parameter.VAR_POSITIONAL
            return is_positional and all(overwrites(body, number) for body in self._bodies.values())

        self._modes: Modes = [
            "w" if mode == "kw" and (not self._checked or is_overwritten(number)) else mode
            for number, mode in enumerate(self._declared)
        ]

    def _spread(self, items: Sequence[Any], count: int) -> list[Any]:
        """From one item for each parameter, one for each argument: a `*parameter`'s repeats."""
        repeats = count - len(items) + 1
        return [
            item
            for item, parameter in zip(items, self._parameters.all, strict=True)
            for _ in range(repeats if parameter.kind is parameter.VAR_POSITIONAL else 1)
        ]

    def _place(self, args: Sequence[Any], modes: Modes, scope: Scope) -> Node:
        """The owner of the first tile written, among the devices that have a body for this task."""
        if len(scope.owners) == 1:
            return scope.first if scope.first.kind in self._bodies else nodes.host()
        able = [node for node in scope.owners if node.kind in self._bodies]
        pairs = sorted(zip(args, modes, strict=True), key=lambda pair: pair[1] == "r")
        tiles = (section_of(value).tile for value, mode in pairs if mode and type(value) is Array)
        return scope.owner(next(filter(None, tiles), None), able) if able else nodes.host()

    def _hold(self, args: Sequence[Any], modes: Modes, scope: Scope) -> Values | None:
        if not self._checked:
            return None
        return Values({n: args[n] for n, mode in enumerate(modes) if not mode}, scope.recording)

    def _job(
        self, args: Sequence[Any], modes: Modes, held: Values | None, operands: Any, node: Node
    ) -> Job:
        bind = functools.partial(_Call, self, node, args, modes, held)
        return Job(self._name, node, operands, bind, is_task=True)

    def _call_with_others(self, args: list[Any], modes: Modes, scope: Scope) -> None:
        """Check the arguments, and deal with all those that are not simply `tg.Array`s."""
        labels = [f"argument `{name}`" for name in self._spread(self._parameters.names, len(args))]
        places = [number for number, mode in enumerate(modes) if mode]
        for number, (label, mode) in enumerate(zip(labels, modes, strict=True)):
            args[number] = check_argument(self._name, label, args[number], mode)
        given = [args[number] for number in places]
        uses: list[Mode] = [mode for mode in modes if mode]
        held = self._hold(args, modes, scope)

        if scope.debug:
            from triga.runtime.launch.interpreted import run_on_host

            def run(hosts: list[Any]) -> None:
                arrays = dict(zip(places, hosts, strict=True))
                values = [arrays.get(number, value) for number, value in enumerate(args)]
                self._run_on_host("cpu", values, modes, held, self._origins(args, modes))

            run_on_host(self._name, given, uses, run, scope)
            return

        node = self._place(args, modes, scope)
        names = [labels[number] for number in places]
        make = functools.partial(self._job, args, modes, held, node=node)
        run_job(make, given, uses, names, node, scope)

    def _origins(self, args: Sequence[Any], modes: Modes) -> Origins:
        return {
            number: (weakref.ref(section_of(array).storage), section_of(array).whole("r").reads)
            for number, array in enumerate(args if self._checked else ())
            if modes[number] == "r" and type(array) is Array
        }

    def _run_on_host(
        self, kind: str, values: list[Any], modes: Modes, held: Values | None, origins: Origins
    ) -> None:
        inputs = [number for number, mode in enumerate(modes) if mode == "r"]
        for number in inputs:
            values[number] = values[number].view()
            values[number].setflags(write=False)
        if not (self._checked and inputs) or heeds_read_only([self._bodies[kind], *values]):
            self._run(kind, values, held)
            return

        outputs = [values[number] for number, mode in enumerate(modes) if mode and mode != "r"]
        watched = {number: Watched(values[number], outputs) for number in inputs}
        for number in inputs:
            values[number] = watched[number].array
        try:
            self._run(kind, values, held)
        finally:
            changed = [number for number in inputs if watched[number].has_changed()]
            spoilt = [number for number in changed if not watched[number].is_private]
            for storage, boxes in (origins[number] for number in spoilt if number in origins):
                if alive := storage():
                    alive.spoilt += boxes
                    if lease := alive.lease:
                        lease.revoke()
        if changed:
            raise self._wrote_to_input((spoilt or changed)[0], len(modes), is_restored=not spoilt)

    def _wrote_to_input(self, number: int, count: int, is_restored: bool) -> ValueError:
        name = self._spread(self._parameters.names, count)[number]
        outcome = "The write was undone" if is_restored else "Its contents are lost"
        return ValueError(
            f"the task {self._name} wrote to argument `{name}`, which is a tg.In and so read-only. "
            f"{outcome}. Annotate it tg.InOut, or work on a copy"
        )

    def _run(self, kind: str, values: list[Any], held: Values | None) -> None:
        if held:
            held.substitute(values)
        try:
            result = self._parameters.call(self._bodies[kind], values)
        finally:
            clash = held.write_back() if held else None
        if clash is not None:
            name = self._spread(self._parameters.names, len(values))[clash]
            raise RuntimeError(
                f"the task {self._name} changed argument `{name}`, which was also changed after "
                "the call, so one change would be lost. Give each call a value of its own, or "
                "write results to a tg.Out"
            )
        if result is not None:
            raise TypeError(f"the task {self._name} returned a value: write results to a tg.Out")


class _Call(Action):
    cancellable = takes_any_stream = True
    _visit: Visit | None = None

    def __init__(
        self,
        task: Task,
        node: Node,
        args: Sequence[Any],
        modes: Modes,
        held: Values | None,
        views: list[MemoryView],
    ) -> None:
        self.priority = task._priority
        self._task, self._node, self._modes, self._held = task, node, modes, held
        self._origins = {} if node.backend.queued else task._origins(args, modes)
        # It keeps views in place of arrays, which may therefore die while it is pending.
        self._values: list[Any] = views
        for number, mode in enumerate(modes):
            if not mode:
                self._values.insert(number, args[number])

    def run(self, stream: Any, gate: object) -> None:
        node = self._node
        node.backend.before_task()
        token = chosen.set(_inside(node, stream))
        try:
            if node.backend.queued:
                self._run_on_device(stream)
            else:
                values = self._values
                for number, mode in enumerate(self._modes):
                    if mode:
                        values[number] = values[number].numpy()
                self._task._run_on_host(node.kind, values, self._modes, self._held, self._origins)
        except Exception as error:
            error.add_note(f"in the task {self._task._name}, on {node.name}")
            raise
        finally:
            chosen.reset(token)
            node.backend.after_task()

    def conclude(self) -> None:
        if self._visit and (changed := self._visit.changed_inputs()):
            raise self._task._wrote_to_input(changed[0], len(self._modes), is_restored=True)

    def _run_on_device(self, stream: QueuedStream) -> None:
        task, node, modes = self._task, self._node, self._modes
        visit = self._visit = Visit(node, stream, self._values, modes, task._checked)
        values = [
            DeviceView(value, visit, number if mode == "r" else None) if mode else value
            for number, (value, mode) in enumerate(zip(self._values, modes, strict=True))
        ]
        try:
            task._run(node.kind, values, self._held)
        finally:
            visit.end()


@functools.lru_cache(maxsize=1024)
def _inside(node: Node, stream: Stream) -> Scope:
    return Scope((node if node.backend.queued else nodes.host(),), task_stream=stream)


def check_argument(user: str, label: str, value: Any, mode: Mode | None) -> Any:
    """Return an array argument as a `tg.Array` or a NumPy array, and any other as it is."""
    if mode is None:
        if isinstance(value, Array | Tiled):
            raise TypeError(f"{label} of {user} is an array: annotate it tg.In, tg.Out or tg.InOut")
        return value
    if isinstance(value, Tiled):
        value = value.array
    elif isinstance(value, DeviceView):
        raise RuntimeError(f"{user} cannot be used in the body of a task")
    elif not isinstance(value, Array | np.ndarray) and hasattr(value, "__dlpack__"):
        value = stand_in(value)
    if not isinstance(value, Array | np.ndarray):
        raise TypeError(f"{label} of {user} must be an array, not {type(value).__name__}")
    if why := objection_to(value):
        raise TypeError(f"{label} of {user} is {why}")
    value = value if isinstance(value, Array) else check_numpy(f"{label} of {user}", value)
    if "w" in mode:
        check_writable(label, user, value)
    return value


def run_job(
    make: Callable[[Any], Job],
    given: Sequence[Any],
    modes: Sequence[Mode],
    labels: Sequence[str],
    node: Node,
    scope: Scope,
) -> None:
    """Submit a job on whole arrays of any kind. It waits unless they are all `tg.Array`s."""
    written = [number for number, mode in enumerate(modes) if "w" in mode]
    loan = Loan(given, written, labels, share_memory=node.is_host)
    operands = [
        section_of(array).whole(mode) for array, mode in zip(loan.arrays(), modes, strict=True)
    ]
    waits = any(type(array) is not Array or section_of(array).is_guest for array in given)
    job = make(operands)
    job.waits = waits
    check_allowed(job.name, scope, waits)
    future = submit(job, scope)
    if waits:
        loan.settle(operands)
        graph.wait([future])
        if future.failure:
            future.failure.throw()


def _mode(annotation: Any, function: Callable[..., Any]) -> Mode | None:
    if isinstance(annotation, str):
        name, *attributes = annotation.strip("'\"").split(".")
        try:
            annotation = functools.reduce(getattr, attributes, function.__globals__[name])
        except (KeyError, AttributeError):  # a local name, which Python has not kept
            return _MODES.get([name, *attributes][-1])
    marks = [mark for mark in get_args(annotation) if isinstance(mark, str)]
    return next((mode for name, mode in _MODES.items() if f"triga.{name}" in marks), None)


@overload
def task(
    function: Callable[..., Any], /, *, priority: int = ..., host: bool = ..., checked: bool = ...
) -> Task: ...
@overload
def task(
    *, priority: int = ..., host: bool = ..., checked: bool = ...
) -> Callable[[Callable[..., Any]], Task]: ...
def task(
    function: Callable[..., Any] | None = None,
    /,
    *,
    priority: int = 0,
    host: bool = False,
    checked: bool = True,
) -> Task | Callable[[Callable[..., Any]], Task]:
    """Make a task of a function whose array parameters are annotated `In`, `Out` or `InOut`.

    The body gets NumPy views, sees its other arguments as they were at the call, and returns
    nothing. Among tasks that are ready, those of a higher `priority` go first; on a GPU, a
    positive one also overtakes work that is already queued.
    With `host`, the body stays on the host even under `sim`, as it would beside a real GPU.

    `checked=False` promises that the body writes to no `In`, that it writes all of each `Out`, and
    that nobody changes a value while the task is pending. Triga then spends nothing on these.
    """
    if not isinstance(priority, int):
        raise TypeError(f"a task's priority is an int, not {priority!r}")
    make = functools.partial(Task, priority=priority, host=host, checked=checked)
    return make if function is None else make(function)


def stream() -> Any:
    """The stream on which the running task's body must put its work.

    On CUDA it is the `CUstream` as an int, which also has `__cuda_stream__`. On OpenCL it is a
    `pyopencl.CommandQueue`. On the host it is None.
    """
    scope = chosen.get()
    if scope is None or scope.task_stream is None:
        if current().debug:
            return None
        raise RuntimeError("tg.stream() only has a meaning in the body of a task")
    return scope.task_stream.handle
