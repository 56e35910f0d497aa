"""The nests of `nests_plain.py`, for Numba.

Most are the same source, with `prange` on the outermost loop. Where that would race, or lose what
one turn hands to the next, Numba gets two right forms instead: the source run serially, and one
below that cuts the work into a piece for each thread.
"""

import ast
import inspect

import numba
import numpy as np
from numba import prange

THREADS = numba.get_num_threads()


def forms(function, fastmath):
    """The right ways to run a function with Numba, by name."""
    serial, parallel = (numba.njit(parallel=p, fastmath=fastmath) for p in (False, True))
    source = with_prange(function)
    if function.__name__ not in IN_PIECES:
        return {"Numba": parallel(source)}
    pieces = IN_PIECES[function.__name__](serial(source))
    return {"Numba (prange is wrong), serial": serial(source), "in pieces": parallel(pieces)}


def with_prange(function):
    if "prange" in function.__code__.co_names:
        return function
    module = ast.parse(inspect.getsource(function))
    [definition] = module.body
    definition.decorator_list = []
    definition.body = [as_prange(s) if isinstance(s, ast.For) else s for s in definition.body]
    names = function.__globals__ | {"prange": prange}
    exec(ast.unparse(ast.fix_missing_locations(module)), names)
    return names[definition.name]


def as_prange(loop):
    """A loop for each index of this one, of which the first is a `prange`."""
    indices = loop.target.elts if isinstance(loop.target, ast.Tuple) else [loop.target]
    extents = loop.iter.args if ast.unparse(loop.iter.func) == "tg.parallel" else [loop.iter]
    body = loop.body
    for axis, index in reversed(list(enumerate(indices))):
        if isinstance(extents[0], ast.Starred):
            bounds = f"{ast.unparse(extents[0].value)}[{axis}]"
        else:
            bounds = ast.unparse(extents[axis]).removeprefix("range")
        bounds = bounds if bounds.startswith("(") else f"({bounds})"
        counter = ast.parse(("range" if axis else "prange") + bounds, mode="eval").body
        body = [ast.For(index, counter, body, [])]
    return body[0]


@numba.njit
def piece(array, thread):
    length = -(-len(array) // THREADS)
    start = np.int64(thread) * length
    return array[start : start + length]


def into_copies(serial):
    def run(out, terms):
        copies = np.zeros((THREADS, len(out)), out.dtype)
        for thread in prange(THREADS):
            serial(copies[thread], piece(terms, thread))
        for thread in range(THREADS):
            out += copies[thread]

    return run


def deposit(serial):
    def run(grid, x, weight):
        copies = np.zeros((THREADS, grid.shape[0], grid.shape[1]))
        for thread in prange(THREADS):
            serial(copies[thread], piece(x, thread), piece(weight, thread))
        for thread in range(THREADS):
            grid += copies[thread]

    return run


def position_of_maximum(serial):
    def run(out, x):
        places = np.zeros(THREADS, np.int64)
        for thread in prange(THREADS):
            serial(places[thread:], piece(x, thread))
            places[thread] += np.int64(thread) * len(piece(x, 0))
        out[0] = places[np.argmax(x[places])]

    return run


def prefix_sum(_):
    def run(out, x):
        sums = np.zeros(THREADS)
        for thread in prange(THREADS):
            sums[thread] = piece(x, thread).sum()
        for thread in prange(THREADS):
            total, terms, own = sums[:thread].sum(), piece(x, thread), piece(out, thread)
            for i in range(len(terms)):
                total += terms[i]
                own[i] = total

    return run


IN_PIECES = {
    "column_sums": into_copies,
    "deposit": deposit,
    "histogram": into_copies,
    "position_of_maximum": position_of_maximum,
    "prefix_sum": prefix_sum,
}
