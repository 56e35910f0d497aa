"""`np.einsum`: its subscripts are read at compile time, and its operands joined two at a time."""

from __future__ import annotations

import itertools
import string
from collections import Counter
from typing import Any

import numpy as np

from triga.language.arrays.axes import delivered, working
from triga.language.arrays.primitives import Array, Index, at_compile_time, fold, tabulate
from triga.language.arrays.products import number_or_array
from triga.language.arrays.registry import implements

Labels = tuple[int, ...]  # one for each axis. Those of an ellipsis count back from -1
Step = tuple[Labels, Labels, Labels]  # the operands that it takes, what it keeps and what it sums

_LETTERS = string.ascii_uppercase + string.ascii_lowercase


@implements("numpy.einsum")
def einsum(*operands: Any, out: Array = None, dtype: Any = None, optimize: Any = False) -> Any:
    """`optimize` only asks for a good order, which is sought in any case."""
    if isinstance(operands[0], str):
        subscripts, given = operands[0], operands[1:]
    else:
        lists, given = operands[1::2], operands[:-1:2]
        subscripts = at_compile_time(_spelled, lists, operands[-1] if len(operands) % 2 else None)
    arrays = tuple([np.asarray(each) for each in given])
    inputs, output = at_compile_time(_read, subscripts, tuple([a.ndim for a in arrays]))
    wanted = () if out is None else (out.dtype,)
    common = np.result_type(*[a.dtype for a in arrays], *wanted) if dtype is None else dtype
    for a in arrays:
        if not at_compile_time(np.can_cast, a.dtype, common):
            raise TypeError(f"einsum cannot safely cast an operand from {a.dtype} to {common}")
    terms = tuple([_diagonals(a, inputs[n]) for n, a in enumerate(arrays)])
    steps = at_compile_time(_order, tuple([labels for _, labels in terms]), output)
    result, labels = _after(steps, terms, common)
    if not steps:  # as in NumPy, this is a view, whatever the dtype
        result = result.transpose(tuple([_find(labels, label) for label in output]))
    return delivered(number_or_array(result), out)


def _find(labels: Labels, label: int) -> int:
    return min([n for n, each in enumerate(labels) if each == label])


def _diagonals(a: Array, labels: Labels) -> tuple[Array, Labels]:
    """A view in which no label is repeated."""
    repeats = [n for n, label in enumerate(labels) if label in labels[:n]]
    if not repeats:
        return a, labels
    first, second = _find(labels, labels[repeats[0]]), repeats[0]
    if a.shape[first] != a.shape[second]:
        raise ValueError(
            "dimensions in an operand for a collapsing index don't match"
            f" ({a.shape[first]} != {a.shape[second]})"
        )
    others = [label for n, label in enumerate(labels) if n not in (first, second)]
    return _diagonals(np.diagonal(a, 0, first, second), (*others, labels[first]))


def _after(
    steps: tuple[Step, ...], terms: tuple[tuple[Array, Labels], ...], dtype: Any
) -> tuple[Array, Labels]:
    if not steps:
        return terms[0]
    taken, kept, summed = steps[0]
    made = _contracted(tuple([terms[n] for n in taken]), kept, summed, dtype)
    others = [term for n, term in enumerate(terms) if n not in taken]
    return _after(steps[1:], (*others, (made, kept)), dtype)


def _contracted(
    terms: tuple[tuple[Array, Labels], ...], kept: Labels, summed: Labels, dtype: Any
) -> Array:
    def length(label: int) -> Any:
        own = [(a.shape[_find(labels, label)],) for a, labels in terms if label in labels]
        return np.broadcast_shapes(*own)[0]

    everything = (*kept, *summed)
    shape = tuple([length(label) for label in everything])
    places = [tuple([_find(everything, label) for label in labels]) for _, labels in terms]
    factors = [
        np.broadcast_to(a, tuple([shape[p] for p in places[n]])) for n, (a, _) in enumerate(terms)
    ]

    def term(index: Index) -> Any:
        each = [a[tuple([index[p] for p in places[n]])] for n, a in enumerate(factors)]
        first = working(dtype).type(each[0])
        return first * each[1] if len(each) > 1 else first

    def element(index: Index) -> Any:
        return fold(np.add, shape[len(kept) :], lambda rest: term((*index, *rest)), working(dtype))

    return tabulate(shape[: len(kept)], element if summed else term, dtype)


# Python itself runs the rest.


def _spelled(inputs: Any, output: Any) -> str:
    """The subscripts that lists of numbers stand for."""

    def word(labels: Any) -> str:
        if any(each is not ... and each not in range(len(_LETTERS)) for each in labels):
            raise ValueError("subscript is not within the valid range [0, 52)")
        return "".join("..." if each is ... else _LETTERS[each] for each in labels)

    return ",".join(map(word, inputs)) + ("" if output is None else f"->{word(output)}")


def _read(subscripts: str, ndims: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    if len(words := left.split(",")) != len(ndims):
        raise ValueError(f"einsum has subscripts for {len(words)} operands, but got {len(ndims)}")
    inputs = tuple(map(_labels, words, ndims))
    counts = Counter(itertools.chain(*inputs))
    spare = sum(label < 0 for label in counts)
    if not arrow:
        return inputs, tuple(sorted(label for label in counts if label < 0 or counts[label] == 1))
    if spare and "..." not in right:
        raise ValueError("einsum's output needs an ellipsis, for the axes that have no subscript")
    output = _labels(right, len(right.replace("...", "")) + spare)
    if len(set(output)) < len(output) or not counts.keys() >= set(output):
        raise ValueError("each subscript of einsum's output must be there once, and in an input")
    return inputs, output


def _labels(word: str, ndim: int) -> Labels:
    before, ellipsis, after = word.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise ValueError(f"invalid subscript in {word!r}: subscripts must be letters")
    spare = ndim - len(before + after)
    if spare < 0 or (spare and not ellipsis):
        raise ValueError(f"the subscripts {word!r} do not suit an operand of {ndim} dimensions")
    return (*map(_LETTERS.index, before), *range(-spare, 0), *map(_LETTERS.index, after))


def _order(inputs: tuple[Labels, ...], output: Labels) -> tuple[Step, ...]:
    """Greedily, by the numbers of axes, since the lengths are not known yet."""
    terms, steps = list(inputs), []

    def step(taken: Labels) -> Step:
        own = dict.fromkeys(label for n in taken for label in terms[n])
        others = [labels for n, labels in enumerate(terms) if n not in taken]
        wanted = set(output).union(*others)
        kept = tuple(label for label in own if label in wanted) if others else output
        return taken, kept, tuple(label for label in own if label not in wanted)

    while len(terms) > 1 or len(terms[0]) > len(output):
        choices = map(step, itertools.combinations(range(len(terms)), min(len(terms), 2)))
        steps.append(best := min(choices, key=lambda each: (len(each[1]), -len(each[2]))))
        terms = [*(labels for n, labels in enumerate(terms) if n not in best[0]), best[1]]
    return tuple(steps)
