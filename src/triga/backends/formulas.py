"""Integers that a command list works out from its parameters, each time that it is run.

Code that sizes a launch is written for plain ints. Given formulas, the same code leaves a record of
its arithmetic. Each formula also has its value in the launch at hand, so Python can branch on it;
and whenever it does, the way taken becomes a *guard*. A list is run only if all its guards hold,
so it is right for every launch that it accepts.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

Number: TypeAlias = "int | Formula"

# In the order of `executor.c`. They wrap at 64 bits, and a division by zero gives zero.
OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": lambda a, b: a // b if b else 0,
    "and": operator.and_,
    "or": operator.or_,
    "shl": lambda a, b: a << (b & 63),
    "shr": lambda a, b: a >> (b & 63),
    "less": operator.lt,
    "equal": operator.eq,
}


class Formula:
    """An operation on two numbers. `guards` is shared by all the formulas of one list."""

    __slots__ = ("guards", "left", "name", "right", "value")

    def __init__(
        self, name: str, left: Number, right: Number, value: int, guards: list[Formula]
    ) -> None:
        self.name, self.left, self.right, self.guards = name, left, right, guards
        self.value = (value + 2**63) % 2**64 - 2**63

    @classmethod
    def parameter(cls, slot: int, value: int, guards: list[Formula]) -> Formula:
        return cls("parameter", slot, 0, value, guards)

    def __bool__(self) -> bool:
        self.guards.append(self if self.value else self == 0)
        return bool(self.value)

    def __index__(self) -> int:
        self.guards.append(self == self.value)
        return self.value

    def bit_length(self) -> int:
        length = self.value.bit_length()
        self.guards += [self >> length == 0, self >= 1 << length >> 1]
        return length

    def _with(self, name: str, left: Number, right: Number) -> Formula:
        value = OPERATIONS[name](value_of(left), value_of(right))
        return Formula(name, left, right, value, self.guards)

    @staticmethod
    def _operator(name: str, reflected: bool = False) -> Callable[[Formula, Number], Formula]:
        if reflected:
            return lambda self, other: self._with(name, other, self)
        return lambda self, other: self._with(name, self, other)

    __add__, __radd__ = _operator("add"), _operator("add", True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", True)
    __floordiv__, __rfloordiv__ = _operator("floordiv"), _operator("floordiv", True)
    __and__, __rand__ = _operator("and"), _operator("and", True)
    __or__, __ror__ = _operator("or"), _operator("or", True)
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    __lt__, __gt__ = _operator("less"), _operator("less", True)

    def __eq__(self, other: Any) -> Formula:  # type: ignore[override]
        return self._with("equal", self, other)

    def __ne__(self, other: Any) -> Formula:  # type: ignore[override]
        return self._with("equal", self == other, 0)

    def __le__(self, other: Number) -> Formula:
        return (self > other) == 0

    def __ge__(self, other: Number) -> Formula:
        return (self < other) == 0

    def __neg__(self) -> Formula:
        return self._with("sub", 0, self)

    def __mod__(self, other: Number) -> Formula:
        return self._with("sub", self, self._with("floordiv", self, other) * other)


def value_of(number: Number) -> int:
    return number.value if isinstance(number, Formula) else int(number)
