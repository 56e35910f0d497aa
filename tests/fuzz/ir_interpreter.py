"""Runs the IR directly, at any point between translation and emission.

A block runs for several *lanes* in step: the items of a group, or the lanes of a CPU's vector.
Every value is an array with an element for each lane, and `active` marks the lanes that passed the
conditions around a statement. Serial code, and a parallel loop that is not yet scheduled, have one.

What a device would get wrong in silence is an `UndefinedError` here: an access out of bounds, a
barrier that only some items reach, or items that share memory with no barrier between them.
"""

import itertools
import math
from collections import defaultdict

import numpy as np

from tests.fuzz.ir_operations import OPERATIONS, collective
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.items import with_local_ids
from triga.compiler.ir.operations import SELECTING, identity, runs_of
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import component

MOST_TURNS = 1000  # of a loop with no counter, far more than a generated program takes
RUBBISH = 0x55  # fills memory that nothing has written


class UndefinedError(Exception):
    pass


class _StoppedError(Exception):
    """A check has failed, and the rest of the stage does not matter."""


class Machine:
    """The memory and the inputs of one launch.

    Set `has_flat_addresses` once they are flattened.
    """

    def __init__(self, arrays, scalars, groups, has_flat_addresses=False, operations=OPERATIONS):
        self.arrays, self.scalars, self.groups = arrays, scalars, groups
        self.has_flat_addresses, self.operations = has_flat_addresses, operations
        self.frame = {}
        self.watches_all_memory = False  # for races, and not only the local memory
        self.error = None  # That of the first check to fail.
        self.end_of_loop = ir.END_OF_LOOP.make(())

    def evaluate(self, value):
        """An expression of the launch's inputs, as the host works it out."""
        if isinstance(value, ir.Op):
            with np.errstate(all="ignore"):
                return value.type.type(OPERATIONS[value.name](*map(self.evaluate, value.args)))
        return value.type.type(value.value if isinstance(value, ir.Constant) else self.input(value))

    def run(self, block, lanes=1, inputs=()):
        """Run a block for the lanes of one vector."""
        inputs = {ir.input_("lane"): np.arange(lanes), **dict(inputs)}
        self._run(_Lanes(self, lanes, inputs), block)

    def run_groups(self, block, groups, size, inputs=()):
        """Run a block for every item of every group."""
        z, y, x = np.unravel_index(np.arange(math.prod(size)), size[::-1])
        visits = _Visits("groups")
        for group in itertools.product(*map(range, groups)):
            ids = {ir.input_("local_id", d): each for d, each in enumerate((x, y, z))}
            ids |= {ir.input_("group_id", d): each for d, each in enumerate(group)}
            ids[ir.input_("clean", type=np.dtype(bool))] = self.error is None
            self._run(_Items(self, len(x), ids | dict(inputs), group, visits), block)

    def outcome(self, kernel):
        """Give what the kernel returned, or raise its error."""
        if self.error is not None:
            raise self.error
        report = bytes(self.frame.get(kernel.result_buffer, b""))
        return kernel.result and kernel.result.read(report, 0, self.arrays)

    def _run(self, lanes, block):
        try:
            with np.errstate(all="ignore"):
                lanes.block(block, np.ones(lanes.count, bool))
        except _StoppedError:
            pass

    def input(self, value):
        match value.name, *value.key:
            case "scalar", number:
                return self.scalars[number]
            case "scalar", number, part:
                return (self.scalars[number].real, self.scalars[number].imag)[part]
            case "extent", number, axis:
                return self.arrays[number].shape[axis]
            case "stride", number, axis:
                return self.arrays[number].strides[axis] // _unit(self.arrays[number])
            case "address", number:
                return self.arrays[number].ctypes.data // _unit(self.arrays[number])
            case "num_groups", dimension:
                return self.groups[dimension]
        raise UndefinedError(f"nothing provides {value.name}{value.key}")

    def place_in_argument(self, buffer, index):
        """All the memory that an argument is a view of, and the positions in it of an index."""
        array = self.arrays[buffer.number]
        owner = array if array.base is None else array.base
        if self.has_flat_addresses:
            offset = index[0] * _unit(array)
        else:
            for positions, length in zip(index, array.shape, strict=True):
                _require_within(positions, length, buffer)
            offsets = [each * stride for each, stride in zip(index, array.strides, strict=True)]
            offset = sum(offsets) if offsets else np.zeros(1, int)
        offset += array.ctypes.data - owner.ctypes.data
        return owner.reshape(-1).view(buffer.type), offset // buffer.type.itemsize

    def observe(self, op, values):
        """A hook that sees what the active lanes of each floating-point operation computed."""


class _Lanes:
    def __init__(self, machine, count, inputs):
        self.machine, self.count, self.inputs = machine, count, inputs
        self.values, self.memory = {}, {}
        self.running = set()  # The values on the way from a reduction's variable back to it.

    def value(self, value):
        if value not in self.values:
            if isinstance(value, ir.Constant):
                number = value.value
            else:
                number = self.inputs[value] if value in self.inputs else self.machine.input(value)
            self.values[value] = np.full(self.count, number, value.type)
        return self.values[value]

    def each(self, values):
        return [self.value(value) for value in values]

    def bind(self, variables, values):
        for variable, value in zip(variables, values, strict=True):
            self.values[variable] = value.astype(variable.type, copy=False)

    def block(self, block, active):
        for statement in block.statements:
            run = getattr(self, f"run_{type(statement).__name__.lower()}")
            self.bind(statement.defined, run(statement, active) or ())
        return self.each(block.yields)

    def run_op(self, op, active):
        args = self.each(op.args)
        if op.name == "bitcast":
            return [args[0].view(op.type)]
        nan_wins = op in self.running and op.name in ("min", "max")
        result = self.machine.operations[f"{op.name}imum" if nan_wins else op.name](*args)
        if op.type.kind == "f":
            self.machine.observe(op, result[active].astype(op.type))
        return [result]

    # Memory.

    def place(self, access, active):
        """The flat memory that an access reaches, and the position of each active lane in it."""
        buffer, index = access.buffer, [value[active] for value in self.each(access.index)]
        if buffer.space == "argument":
            memory, positions = self.machine.place_in_argument(buffer, index)
            _require_within(positions, len(memory), buffer)
            return memory, positions
        _require_within(index[0], buffer.size, buffer)
        if buffer.space == "table":
            return buffer.data, index[0]
        if buffer.space == "private":
            return self.memory[buffer], index[0] + buffer.size * np.flatnonzero(active)
        kept = self.machine.frame if buffer.space == "frame" else self.memory
        if buffer not in kept:
            kept[buffer] = _rubbish(buffer.size, buffer.type)
        return kept[buffer], index[0]

    def run_declare(self, s, active):
        self.memory[s.buffer] = _rubbish(self.count * s.buffer.size, s.buffer.type)

    def run_load(self, s, active):
        memory, positions = self.place(s, active)
        loaded = _rubbish(self.count, s.type)
        loaded[active] = memory[positions]
        return [loaded]

    def run_store(self, s, active):
        memory, positions = self.place(s, active)
        memory[positions] = self.value(s.value)[active]

    def run_atomic(self, s, active):
        memory, positions = self.place(s, active)
        old, (*expected, given) = _rubbish(self.count, s.type), self.each(s.args)
        for lane, position in zip(np.flatnonzero(active), positions, strict=True):
            old[lane] = memory[position]
            if s.name not in ("exchange", "cas"):
                memory[position] = OPERATIONS[s.name](old[lane], given[lane])
            elif all(each[lane].tobytes() == old[lane].tobytes() for each in expected):
                memory[position] = given[lane]
        return [old]

    def run_fence(self, s, active):
        pass

    # Control.

    def run_check(self, s, active):
        failed = np.flatnonzero(active & ~self.value(s.condition))
        if len(failed) and self.machine.error is None:
            error = s.fault.make([value[failed[0]] for value in self.each(s.saved)])
            self.machine.error = self.machine.end_of_loop if s.fault is ir.END_OF_LOOP else error
        if len(failed) and s.stops:
            raise _StoppedError

    def run_if(self, s, active):
        condition = self.value(s.condition)
        if not (active & ~condition).any():
            return self.block(s.then, active)
        if not (active & condition).any():
            return self.block(s.otherwise, active)
        yes, no = (
            self.block(s.then, active & condition),
            self.block(s.otherwise, active & ~condition),
        )
        return _choose(condition, yes, no)

    def run_loop(self, s, active):
        carried = self.each(s.initial)
        for turn in range(MOST_TURNS**2 if s.span else MOST_TURNS):
            self.bind(s.carried, carried)
            if s.span:
                start, stop, step = self.each(s.span[1:])
                counter = self.values[s.span.counter] = start + turn * step
                active = active & np.where(step > 0, counter < stop, counter > stop)
            if active.any():
                active = active & self.block(s.head, active)[0]
            if not active.any():
                return carried
            carried = _choose(active, self.block(s.body, active), carried)
        raise UndefinedError("a loop never ends")

    def run_parallel(self, s, active):
        """Last iteration first, and with each reduction starting from its identity.

        Until those are known, what it carries may be a position or a scan, so it runs in order.
        """
        totals = self.each(s.initial)
        if not s.reductions:
            self.running = _computed_from(set(s.carried), s.body)
        identities = [
            identity(name, v.type) for name, v in zip(s.reductions, s.carried, strict=False)
        ]
        order = 1 if s.carried and not s.reductions else -1
        counts = [range(count[0])[::order] for count in self.each(s.counts)]
        for position in itertools.product(*counts):
            self.bind(s.counters, np.array(position)[:, None])
            self.bind(s.carried, self.each(identities) or totals)
            shares = self.block(s.body, active)
            totals = _combine(s.reductions, totals, shares) or shares
        return totals

    def run_groups(self, s, active):
        copy = Rewriter()
        copy.bind(s.counters[:3], [ir.input_("group_id", d) for d in range(3)])
        counts = [count[0] for count in self.each(s.counts)]
        self.machine.run_groups(copy.run(with_local_ids(s)), counts, s.size, self.values)


class _Items(_Lanes):
    """The items of a group. A device does not keep them in step, except at barriers."""

    def __init__(self, machine, count, inputs, group, visits_of_groups):
        super().__init__(machine, count, {})
        self.values = {value: np.full(count, given, value.type) for value, given in inputs.items()}
        self.group, self.visits_of_groups = group, visits_of_groups
        self.visits = _Visits("items")  # since the last barrier

    def place(self, access, active):
        memory, positions = super().place(access, active)
        space = access.buffer.space
        is_global = self.machine.watches_all_memory and space in ("argument", "frame")
        if (is_global or space == "local") and self.machine.error is None:
            addresses = (memory.ctypes.data + positions.astype(int) * memory.itemsize).tolist()
            self.visits.add(access, addresses, np.flatnonzero(active).tolist())
            if is_global:
                self.visits_of_groups.add(access, addresses, itertools.repeat(self.group))
        return memory, positions

    def run_barrier(self, s, active):
        _require_all(active)
        self.visits = _Visits("items")

    def run_collective(self, s, active):
        _require_all(active)
        return [collective(s.name, *self.each(s.args))]


class _Visits:
    """Who has accessed each element, and how, while nothing orders them."""

    SEVERAL = object()

    def __init__(self, visitors):
        self.visitors, self.by_kind = visitors, defaultdict(dict)

    def add(self, access, addresses, visitors):
        own, rivals = self.by_kind[type(access)], [self.by_kind[k] for k in _races_with(access)]
        for address, who in zip(addresses, visitors, strict=False):
            for others in rivals:
                if others.get(address, who) != who:
                    raise UndefinedError(f"{self.visitors} race for `{access.buffer.name}`")
            own[address] = who if own.get(address, who) == who else self.SEVERAL


def _races_with(access):
    """In global memory, one of several stores is kept, and a read beside atomics may be stale."""
    if access.buffer.space != "local":
        return (ir.Load, ir.Atomic) if isinstance(access, ir.Store) else (ir.Store,)
    kinds = ir.Load, ir.Store, ir.Atomic
    return [kind for kind in kinds if kind is ir.Store or kind is not type(access)]


def _computed_from(values, block):
    for s in block.statements:
        if isinstance(s, ir.Op) and not values.isdisjoint(s.args):
            values.add(s)
        if isinstance(s, ir.Loop):
            values |= {new for new, old in zip(s.carried, s.initial, strict=True) if old in values}
        for inner in s.blocks:
            _computed_from(values, inner)
            values |= {
                new for new, old in zip(s.defined, inner.yields, strict=False) if old in values
            }
    return values


def _choose(condition, yes, no):
    return [np.where(condition, *pair) for pair in zip(yes, no, strict=True)]


def _unit(array):
    return component(array.dtype).itemsize


def _rubbish(length, type):
    if type.kind == "b":
        return np.ones(length, bool)
    return np.full(length * type.itemsize, RUBBISH, np.uint8).view(type)


def _require_within(positions, length, buffer):
    if len(positions) and not 0 <= positions.min() <= positions.max() < length:
        raise UndefinedError(f"`{buffer.name}`, of length {length}, is accessed at {positions}")


def _require_all(active):
    if not active.all():
        raise UndefinedError("only some items reach a barrier or a collective")


def _combine(reductions, totals, shares):
    joined = []
    for run in runs_of(reductions):
        names, old, new = reductions[run], totals[run], shares[run]
        if names[0] not in SELECTING:
            joined.append(OPERATIONS[names[0]](*old, *new))
            continue
        wins = False
        for name, a, b in reversed([*zip(names, old, new, strict=True)]):
            if name != "with":
                wins = (b > a if name in ("argmax", "last") else b < a) | (a == b) & wins
        joined += _choose(wins, new, old)
    return joined
