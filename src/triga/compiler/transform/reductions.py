"""Names the reductions of each parallel loop, and joins their partial results.

No partial total of Python ints can tell whether the whole overflows. So its checks give way to the
`exact_` operations, and to one check after the loop.
"""

from __future__ import annotations

from collections.abc import Sequence

from triga.compiler.analysis.reductions import Chains
from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder, Values
from triga.compiler.ir.operations import OPERATIONS, WRAPPING
from triga.compiler.ir.rewriter import Rewriter
from triga.compiler.ir.types import OVERFLOWED
from triga.compiler.transform.prune import prune


def combine(build: Builder, reductions: Sequence[str], left: Values, right: Values) -> Values:
    """Join two sets of partial results."""
    joined = []
    for n, name in enumerate(reductions):
        if name == "mul.real":
            (a, b), (c, d) = left[n : n + 2], right[n : n + 2]
            joined.append(build.op("sub", build.op("mul", a, c), build.op("mul", b, d)))
            joined.append(build.op("add", build.op("mul", a, d), build.op("mul", b, c)))
        elif name != "mul.imag":
            joined.append(build.op(name, left[n], right[n]))
    return joined


def find_reductions(block: ir.Block) -> ir.Block:
    chains = {loop: Chains(loop) for loop in ir.find(block, ir.Parallel) if loop.carried}
    return prune(_Marker(chains).run(block)) if chains else block


class _Marker(Rewriter):
    def __init__(self, chains: dict[ir.Parallel, Chains]) -> None:
        super().__init__()
        self.chains = chains
        self.sources = {link: of for each in chains.values() for link, of in each.source.items()}
        self.overflows = {c: of for each in chains.values() for c, of in each.overflows.items()}
        self.faults = {carried: check.fault for check, carried in self.overflows.items()}

    def rewrite(self, s: ir.Statement) -> Values:
        if s in self.overflows:
            return ()
        if isinstance(s, ir.Op) and s in self.sources:
            name = (s.name in ("min", "max") and OPERATIONS[s.name].reduction) or s.name
            return [self.build.op(self._exact(name, self.sources[s]), *self.values(s.args))]
        return super().rewrite(s)

    def _exact(self, name: str, carried: ir.Variable) -> str:
        return f"exact_{name}" if carried in self.faults and name in WRAPPING.values() else name

    def rewrite_parallel(self, loop: ir.Parallel) -> Values:
        results = super().rewrite_parallel(loop)
        self.build.at = loop.at
        for carried, total in zip(loop.carried, results, strict=True):
            if carried in self.faults:
                is_exact = self.build.op("ne", total, OVERFLOWED)
                self.build.check(is_exact, self.faults[carried], ())
        return results

    def reductions(self, loop: ir.Loop | ir.Parallel) -> tuple[str, ...]:
        assert isinstance(loop, ir.Parallel)
        unchanged = {"b": "or"}
        families = self.chains[loop].families if loop.carried else {}
        return tuple(
            self._exact(families.get(each) or unchanged.get(each.type.kind, "add"), each)
            for each in loop.carried
        )
