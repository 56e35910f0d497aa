"""Runs a transaction again and again, until its element has not changed under it.

The statements work on a copy of the element, and one compare-and-swap stores the result. If that
fails, it gives the value to try next. A swap fails only because another has succeeded, and nobody
holds a lock, so the lanes of a vector and the items of a GPU cannot wait for each other for ever.
"""

from __future__ import annotations

from collections.abc import Callable

from triga.compiler.analysis.transactions import Transaction
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Draft, Values
from triga.compiler.ir.types import BOOL, I64, Type, unsigned


class Attempt:
    """Its state is in private `variables`, for `promote` to turn into plain values."""

    def __init__(self, build: Builder, transaction: Transaction) -> None:
        self.build, self.array = build, transaction.accesses[0].buffer
        self.variables: list[ir.Buffer] = []
        # The element is loaded only where the kernel does so, as its index may be bad elsewhere.
        self._is_loaded, self._old = self._variable(BOOL), self._variable(self.array.type)
        self._is_stored, self._new = self._variable(BOOL), self._variable(self.array.type)
        self._index = [self._variable(I64) for _ in transaction.accesses[0].index]

    def _variable(self, type: Type) -> ir.Buffer:
        self.variables.append(ir.Buffer("attempt", "private", type, 1))
        return self.variables[-1]

    def _get(self, variable: ir.Buffer) -> ir.Value:
        return self.build.load(variable, ir.ZERO)

    def _set(self, variable: ir.Buffer, value: ir.Value) -> None:
        self.build.store(variable, [ir.ZERO], value)

    def repeat(self, statements: Callable[[], None]) -> None:
        build, at, zero = self.build, self.build.at, ir.constant(0, self.array.type)
        carried = is_due, is_loaded, old = [ir.Variable(t) for t in (BOOL, BOOL, zero.type)]
        with build.inside(Draft(repeats=True)) as body:
            for variable in self.variables:
                self._set(build.declare(variable), ir.constant(0, variable.type))
            self._set(self._is_loaded, is_loaded)
            self._set(self._old, old)
            statements()
            build.at = at
            failed, found = build.if_(
                self._get(self._is_stored), self._swap, lambda: [ir.FALSE, zero]
            )
        head, yields = ir.Block((), (is_due,)), [failed, ir.TRUE, found]
        build.loop(None, carried, [ir.TRUE, ir.FALSE, zero], head, body.close(yields))

    def load(self, index: Values) -> ir.Value:
        self._fetch(index)
        return self.build.op("select", *map(self._get, (self._is_stored, self._new, self._old)))

    def store(self, index: Values, value: ir.Value) -> None:
        self._fetch(index)
        for variable, position in zip(self._index, index, strict=True):
            self._set(variable, position)
        self._set(self._new, value)
        self._set(self._is_stored, ir.TRUE)

    def _fetch(self, index: Values) -> None:
        build = self.build
        if (is_loaded := self._get(self._is_loaded)) is not ir.TRUE:
            old = self._get(self._old)
            (old,) = build.if_(is_loaded, lambda: [old], lambda: [build.load(self.array, *index)])
            self._set(self._old, old)
            self._set(self._is_loaded, ir.TRUE)

    def _swap(self) -> Values:
        build, old, index = self.build, self._get(self._old), [*map(self._get, self._index)]
        found = build.atomic("cas", self.array, index, old, self._get(self._new))
        if old.type.kind == "f":  # a NaN does not equal itself
            bits = (build.op("bitcast", value, type=unsigned(old.type)) for value in (found, old))
            return [build.op("ne", *bits), found]
        return [build.op("xor" if old.type == BOOL else "ne", found, old), found]
