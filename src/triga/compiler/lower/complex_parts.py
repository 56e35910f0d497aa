"""Splits every complex value into its two parts, and every complex buffer into pairs of reals."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Values
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import component
from triga.compiler.transform.reductions import combine


def split_complex(block: ir.Block) -> ir.Block:
    """Addresses must be flat by now. Those of arguments already count in parts."""
    return _Splitter().run(block) if any(map(_is_complex, ir.uses(block))) else block


def _is_complex(value: ir.Value) -> bool:
    return value.type.kind == "c"


class _Splitter(Rewriter):
    """Lists of values are flattened, so branches and loops need no cases of their own."""

    def __init__(self) -> None:
        super().__init__()
        self.pairs: dict[ir.Value, Values] = {}
        self.halved = cache(_halved)

    def parts(self, old: ir.Value) -> Values:
        if not _is_complex(old):
            return [self.value(old)]
        if isinstance(old, ir.Constant):
            return [ir.constant(x, component(old.type)) for x in (old.value.real, old.value.imag)]
        return self.pairs[old]

    def values(self, olds: Iterable[ir.Value]) -> list[ir.Value]:
        return [part for old in olds for part in self.parts(old)]

    def bind(self, olds: Sequence[ir.Value], news: Values) -> None:
        remaining = iter(news)
        for old in olds:
            if _is_complex(old):
                self.pairs[old] = next(remaining), next(remaining)
            else:
                self.mapping[old] = next(remaining)

    def fresh(self, olds: Sequence[ir.Variable]) -> tuple[ir.Variable, ...]:
        each = (old for old in olds for _ in range(1 + _is_complex(old)))
        news = tuple(ir.Variable(component(old.type), old.name) for old in each)
        self.bind(olds, news)
        return news

    def buffer(self, old: ir.Buffer) -> ir.Buffer:
        return self.halved(old) if old.type.kind == "c" else old

    def reductions(self, loop: ir.Loop | ir.Parallel) -> tuple[str, ...]:
        names: list[str] = []
        for name, carried in zip(loop.reductions or (), loop.carried, strict=True):
            pair = ["mul.real", "mul.imag"] if name == "mul" else [name, name]
            names += pair if _is_complex(carried) else [name]
        return tuple(names)

    def rewrite(self, s: ir.Statement) -> Values:
        if isinstance(s, ir.Access) and s.buffer.type.kind == "c":
            return self._access(s)
        if isinstance(s, ir.Op) and any(map(_is_complex, (s, *s.args))):
            return self._op(s)
        if isinstance(s, ir.Collective) and _is_complex(s):
            others = self.values(s.args[1:])
            return [self.build.collective(s.name, part, *others) for part in self.parts(s.args[0])]
        return super().rewrite(s)

    def _access(self, s: ir.Access) -> Values:
        build, buffer = self.build, self.buffer(s.buffer)
        first = build.op("mul", self.value(s.index[0]), 1 if buffer.space == "argument" else 2)
        places = [first, build.op("add", first, 1)]
        if isinstance(s, ir.Load):
            return [build.load(buffer, place) for place in places]
        pairs = list(zip(places, self.parts(s.operands[-1]), strict=True))
        if isinstance(s, ir.Atomic):
            return [build.atomic(s.name, buffer, [place], part) for place, part in pairs]
        for place, part in pairs:
            build.store(buffer, [place], part)
        return ()

    def _op(self, op: ir.Op) -> Values:
        build, args = self.build, [self.parts(arg) for arg in op.args]
        match op.name:
            case "complex":
                return [args[0][0], args[1][0]]
            case "real" | "imag":
                return [args[0][op.name == "imag"]]
            case "cast":
                part = component(op.type)
                return [build.cast(x, part) for x in (*args[0], ir.constant(0, part))][:2]
            case "select":
                return [build.op("select", *args[0], *xs) for xs in zip(*args[1:], strict=True)]
            case "mul":
                return combine(build, ["mul.real", "mul.imag"], *args)
        each = [build.op(op.name, *parts) for parts in zip(*args, strict=True)]
        if op.name in ("eq", "ne"):
            return [build.op("and" if op.name == "eq" else "or", *each)]
        return each


def _halved(buffer: ir.Buffer) -> ir.Buffer:
    part = component(buffer.type)
    data = None if buffer.data is None else buffer.data.view(part)
    return replace(buffer, type=part, size=2 * buffer.size, data=data)
