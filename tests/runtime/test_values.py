"""A task sees its values as they were at the call, and the caller gets what the task changes."""

import array
import collections
import copy
import dataclasses
import io
import queue
import random
import threading
import types

import numpy as np
import pytest

import triga as tg
from tests.runtime.test_tasks import hold


@dataclasses.dataclass(slots=True)
class Settings:
    step: object


@dataclasses.dataclass(frozen=True)
class Frozen:
    inner: object


class Plain:
    def __init__(self, step):
        self.step = step
        self.itself = self


class OtherArray:
    def __init__(self):
        self.data = np.zeros(1)

    def __getitem__(self, key):
        return self.data[key]

    def __setitem__(self, key, value):
        self.data[key] = value.data if key is ... else value

    def __dlpack__(self, **options):
        return self.data.__dlpack__(**options)


class Tagged(list):
    step = 0


Pair = collections.namedtuple("Pair", "name inner")


def by_index(make, index=0):
    return make, lambda value: value[index], lambda value, x: value.__setitem__(index, x)


def by_attribute(make):
    return make, lambda value: value.step, lambda value, x: setattr(value, "step", x)


def nested(wrap, unwrap, inner):
    make, get, put = inner
    return lambda: wrap(make()), lambda v: get(unwrap(v)), lambda v, x: put(unwrap(v), x)


ARRAY, LIST = by_index(lambda: np.zeros(4)[::-2]), by_index(lambda: [0])
KINDS = {  # how to make one, read its number, and change that
    "ndarray": ARRAY,
    "masked": by_index(lambda: np.ma.array([0, 0], mask=[False, True])),
    "other array": by_index(OtherArray),
    "list": LIST,
    "dict": by_index(lambda: {"step": 0}, "step"),
    "defaultdict": by_index(lambda: collections.defaultdict(int, step=0), "step"),
    "deque": by_index(lambda: collections.deque([0], 3)),
    "bytearray": by_index(lambda: bytearray(1)),
    "array": by_index(lambda: array.array("d", [0])),
    "set": (lambda: {0}, max, set.add),
    "dataclass": by_attribute(lambda: Settings(0)),
    "namespace": by_attribute(lambda: types.SimpleNamespace(step=0)),
    "object": nested(lambda x: x, lambda x: x.itself, by_attribute(lambda: Plain(0))),
    "subclass": by_attribute(Tagged),
    "frozen": nested(Frozen, lambda x: x.inner, ARRAY),
    "tuple": nested(lambda x: {1: [Pair("a", x)]}, lambda x: x[1][0].inner, LIST),
}
every_kind = pytest.mark.parametrize(("make", "get", "put"), KINDS.values(), ids=KINDS)


@tg.task
def apply(turn: tg.InOut, function, *values):
    function(*values)


@pytest.fixture
def turn():
    """An array whose tasks stay pending until `turn.go()`, which waits for them."""
    array, release = tg.zeros(1), threading.Event()
    hold(array, release)
    yield types.SimpleNamespace(array=array, go=lambda: (release.set(), tg.wait()))
    release.set()


@every_kind
def test_a_task_sees_the_value_at_the_call(turn, make, get, put):
    value, seen = make(), []
    for number in 1, 2, 2, 3:
        put(value, number)
        apply(turn.array, lambda value: seen.append(get(value)), value)
    put(value, 9)
    turn.go()
    assert (seen, get(value)) == ([1, 2, 2, 3], 9)


@every_kind
def test_what_tasks_change_reaches_later_tasks_and_the_caller(turn, make, get, put):
    value = make()
    for _ in range(3):
        apply(turn.array, lambda held: put(held[0], get(held[0]) + 1), [value])
    turn.go()
    assert get(value) == 3


@every_kind
def test_a_change_by_both_is_an_error(turn, make, get, put):
    value = make()
    apply(turn.array, put, value, 1)
    put(value, 2)
    with pytest.raises(RuntimeError, match="changed argument `values`, which was also changed"):
        turn.go()
    assert get(value) == 2


@pytest.mark.parametrize("spec", ["debug", "cpu", "sim"])
def test_a_recording_keeps_its_values(spec):
    step, log = np.ones(1), []
    with tg.on(spec), tg.record() as recording:
        apply(tg.zeros(1), lambda step, log: log.append(step[0]), step, log)
    step[0] = 2
    recording.replay(2)
    tg.wait()
    assert log == [1, 1]


def test_tasks_side_by_side_fill_one_list():
    log, item = [], [0]
    for item[0] in range(200):
        apply(tg.zeros(1), list.append, log, item)
    tg.wait()
    assert sorted(log) == [[number] for number in range(200)]


@pytest.mark.parametrize("make", [np.random.default_rng, np.random.RandomState, random.Random])
def test_a_random_generator_is_as_it_was_and_moves_on(turn, make):
    ours, expected, drawn = make(1), make(1), []
    for _ in range(3):
        apply(turn.array, lambda held: drawn.append(held.random()), ours)
    turn.go()
    assert [*drawn, ours.random()] == [expected.random() for _ in range(4)]


def test_a_generator_that_both_draw_from_is_an_error(turn):
    rng = np.random.default_rng(0)
    apply(turn.array, lambda rng: rng.spawn(1), rng)
    rng.random()
    with pytest.raises(RuntimeError, match="also changed"):
        turn.go()


def test_a_data_frame_is_as_it_was(turn):
    frame, seen = pytest.importorskip("pandas").DataFrame({"x": [0.0], "name": ["a"]}), []
    frame["y"] = 1.0
    for number in 1, 2:
        frame.loc[0, "x"] = number
        apply(turn.array, lambda held: seen.append(held.to_numpy()[0, 0]), frame)
    apply(turn.array, lambda held: held.insert(0, "z", 5), frame)
    turn.go()
    assert (seen, frame.loc[0].tolist()) == ([1, 2], [5, 2, "a", 1])


def test_an_object_is_found_among_the_keys_that_it_is_in(turn):
    one, two, seen = Plain(1), Plain(2), []

    def look(nodes, visited, weights):
        seen.append((nodes[0] in visited, nodes[1] in visited, weights[tuple(nodes)]))

    apply(turn.array, look, [one, two], {one}, {(one, two): 5})
    turn.go()
    assert seen == [(True, False, 5)]


def test_a_task_files_results_under_the_callers_objects(turn):
    nodes, results = [Plain(1), Plain(2)], {}
    for node in nodes:
        apply(turn.array, lambda node, results: results.update({node: node.step}), node, results)
    turn.go()
    assert results == {nodes[0]: 1, nodes[1]: 2}


def test_values_that_resist_being_copied(turn):
    class Sealed(dict):
        def __setitem__(self, key, value):
            raise TypeError("sealed")

    chain, sealed, seen = None, Sealed(steps=[1]), []
    for _ in range(3000):
        chain = Plain(chain)
    apply(
        turn.array, lambda f, d, _: seen.append(f(d["steps"][0])), np.poly1d([2, 1]), sealed, chain
    )
    sealed["steps"][0] = 5
    turn.go()
    assert seen == [3]


def test_a_task_fills_a_sparse_matrix(turn):
    matrix = pytest.importorskip("scipy.sparse").dok_array((2, 2))
    apply(turn.array, lambda held: held.__setitem__((0, 1), 4), matrix)
    turn.go()
    assert matrix.toarray().tolist() == [[0, 4], [0, 0]]


def test_what_is_there_to_be_shared_stays_itself():
    table = np.arange(3)
    table.flags.writeable = False
    shared = [threading.Event(), threading.Lock(), queue.Queue(), io.StringIO(), object(), table]
    shared += [Plain(threading.Lock()), random.SystemRandom(), copy, (1, "a")]
    seen = []
    apply(tg.zeros(1), lambda held, *bare: seen.extend([*held, *bare]), shared, *shared)
    tg.wait()
    assert list(map(id, seen)) == list(map(id, shared * 2))


def test_an_unchecked_task_gets_the_value_itself():
    value, seen = [], []
    tg.task(apply.py_func, checked=False)(tg.zeros(1), seen.append, value)
    tg.wait()
    assert seen[0] is value
