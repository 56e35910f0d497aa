"""The IR's printer and verifier."""

from dataclasses import replace

import numpy as np
import pytest

from triga.compiler.ir import nodes as ir
from triga.compiler.ir.builder import Builder
from triga.compiler.ir.printer import show
from triga.compiler.ir.rewriter import NOWHERE, Rewriter
from triga.compiler.ir.types import BOOL, F32, F64, I64
from triga.compiler.ir.verifier import InvalidIRError, verify

AT = ir.Location("kernel.py", 1)
A = ir.Buffer("a", "argument", F64, number=0)
N, X = ir.input_("extent", 0, 0), ir.input_("scalar", 0, type=F64)
FAULT = ir.Fault("it is small", lambda saved: ValueError())


def test_the_printer_shows_types_nesting_and_yields():
    build = Builder(AT)

    def turn(i, carried):
        item = build.load(A, i)
        build.check(build.op("lt", item, X), FAULT, [i])
        (root,) = build.if_(
            build.op("lt", 0, item), lambda: [build.op("sqrt", item)], lambda: [item]
        )
        return [build.op("add", carried[0], root)]

    (total,) = build.for_(0, N, 1, [ir.constant(0, F64)], turn)
    build.barrier()
    build.atomic("add", A, [ir.ZERO], total)
    block = build.draft.close()
    verify(block)
    assert show(block).splitlines() == [
        "%0: f64 = loop (%1: i64, %2: f64) from 0, extent(0, 0), 1, 0.0",
        "    yield True",
        "do",
        "    %3: f64 = load a[%1]",
        "    %4: bool = lt %3, scalar(0)",
        "    check <it is small> %4, %1",
        "    %5: bool = lt 0.0, %3",
        "    %6: f64 = if %5",
        "        %7: f64 = sqrt %3",
        "        yield %7",
        "    else",
        "        yield %3",
        "    %8: f64 = add %2, %6",
        "    yield %8",
        "barrier",
        "%9: f64 = atomic add a[0] %0",
    ]


def op(type, name, *args):
    return ir.Op(type, name, args, at=AT)


def store(value, index=ir.ZERO):
    return ir.Store(A, (index,), value, at=AT)


def block(*statements, yields=()):
    return ir.Block(statements, tuple(yields))


NEGATED, CARRIED, RESULT = op(F64, "neg", X), ir.Variable(F64), ir.Variable(F64)
BRANCH = ir.If(ir.TRUE, block(NEGATED, yields=[NEGATED]), block(yields=[X]), (RESULT,), at=AT)
LOOP = ir.Loop(
    None,
    (CARRIED,),
    (X,),
    block(NEGATED, yields=[ir.TRUE]),
    block(yields=[NEGATED]),  # a body sees the values of its head
    (RESULT,),
    at=AT,
)

OUT_OF_SCOPE = {
    "before its definition": block(store(NEGATED), NEGATED),
    "after its branch": block(BRANCH, store(NEGATED)),
    "in the other side": block(replace(BRANCH, otherwise=block(yields=[NEGATED]))),
    "in its own branch": block(replace(BRANCH, otherwise=block(yields=[RESULT]))),
    "after its loop": block(LOOP, store(CARRIED)),
    "yielded but never made": block(yields=[NEGATED]),
}

ILL_TYPED = {
    "mixed operands": op(F64, "add", X, N),
    "an unknown operation": op(F64, "frobnicate", X),
    "a comparison that is no bool": op(I64, "lt", N, N),
    "a select on a number": op(F64, "select", N, X, X),
    "a bitcast to another size": op(F32, "bitcast", N),
    "parts of another precision": op(np.dtype("c8"), "complex", X, X),
    "a stored value": store(N),
    "an index": store(X, index=X),
    "an atomic's operand": ir.Atomic(F64, "add", A, (N,), (N,), at=AT),
    "a check of a number": ir.Check(N, FAULT, (), at=AT),
    "a branch on a number": replace(BRANCH, condition=N),
    "a side that yields nothing": replace(BRANCH, otherwise=block()),
    "a head that yields a number": replace(LOOP, head=block(NEGATED, yields=[X])),
    "a result of another type": replace(LOOP, results=(ir.Variable(BOOL),)),
}


@pytest.mark.parametrize("case", OUT_OF_SCOPE)
def test_the_verifier_finds_a_value_out_of_scope(case):
    with pytest.raises(InvalidIRError, match="out of its scope"):
        verify(OUT_OF_SCOPE[case])


@pytest.mark.parametrize("case", ILL_TYPED)
def test_the_verifier_finds_a_wrong_type(case):
    with pytest.raises(InvalidIRError, match=r"ill-typed .*kernel\.py"):
        verify(block(ILL_TYPED[case]))


@pytest.mark.parametrize("statement", [BRANCH, LOOP], ids=["branch", "loop"])
def test_the_verifier_accepts_what_those_cases_spoil(statement):
    verify(block(statement, store(RESULT)))


def parallel_loop(*statements):
    counter = ir.Variable(ir.ZERO.type)
    return ir.Parallel((counter,), (ir.ONE,), (), (), ir.Block(statements), (), at=NOWHERE)


def serial_loop(*statements):
    return ir.Loop(None, (), (), ir.Block((), (ir.TRUE,)), ir.Block(statements), (), at=NOWHERE)


def branch(*statements):
    return ir.If(ir.TRUE, ir.Block(statements), ir.Block(), (), at=NOWHERE)


def groups(*statements):
    counters = tuple(ir.Variable(ir.ZERO.type) for _ in range(6))
    return ir.Groups(counters, (ir.ONE,) * 3, (1, 1, 1), ir.Block(statements), at=NOWHERE)


@pytest.mark.parametrize(
    "nest",
    [
        parallel_loop(serial_loop(groups())),
        parallel_loop(parallel_loop(groups())),
        groups(parallel_loop()),
        groups(branch(groups())),
    ],
)
def test_the_verifier_refuses_nesting_that_no_schedule_knows(nest):
    verify(ir.Block((branch(serial_loop(branch(parallel_loop(serial_loop())), groups())),)))
    with pytest.raises(InvalidIRError, match="nesting"):
        verify(ir.Block((nest,)))


def test_a_region_keeps_its_identity_and_shares_it_with_no_other():
    first, second = parallel_loop(), parallel_loop()
    copies = Rewriter().run(ir.Block((first, second))).statements
    assert [copy.id for copy in copies] == [first.id, second.id]
    with pytest.raises(InvalidIRError, match="identity"):
        verify(ir.Block((first, copies[0])))
