"""Every refusal says what is wrong, shows where, and says what to write instead.

A case is the body of a kernel and the start of its message. « and » mark what the carets are under.
"""

import collections
import dataclasses
import math
import re
import textwrap
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

import triga as tg
from tests.compiler.support import CUDA, OPENCL, C, Launch, define, line_of


class Point(NamedTuple):
    x: float
    y: float


@dataclasses.dataclass(frozen=True)
class Validated:
    x: float

    def __post_init__(self):
        assert self.x > 0


class Peculiar(NamedTuple):
    x: float

    def __bool__(self):
        return False

    def __getitem__(self, index):
        return 0

    def __iadd__(self, other):
        return other


def twice(x):
    return 2 * x


def countdown():
    yield 1


GLOBALS = {
    "np": np,
    "tg": tg,
    "math": math,
    "replace": replace,
    "twice": twice,
    "Point": Point,
    "Validated": Validated,
    "VALIDATED": Validated(1.0),
    "Peculiar": Peculiar,
    "countdown": countdown,
    "QUEUE": collections.deque(),
    "LIST": [1, 2] * 200,
    "SOURCELESS": eval("lambda: 1"),
    "TABLE": np.arange(4.0),
    "LARGE": np.zeros(4097),
    "NAMES": np.array(["a"]),
}
ARGUMENTS = {
    "a": np.zeros(100),
    "b": np.zeros(100),
    "m": np.zeros((3, 3)),
    "k": np.zeros(100, np.int64),
    "z": np.zeros(100, complex),
    "n": 5,
    "x": 0.5,
}

STATEMENTS = {
    "«try:»\n  pass\nfinally:\n  pass": "Kernels have no `finally`.\nPut its statements",
    "«with a:»\n  pass": "In a kernel, `with` takes only an `np.errstate` that ignores or warns.",
    "«with np.errstate(all='raise'):»\n  pass": "In a kernel, `with` takes only an `np.errstate`",
    "«import os»": "Kernels do not have this kind of statement (Import).\nImport it at the top",
    "«from os import sep»": "Kernels do not have this kind of statement (ImportFrom).\nImport it",
    "«global g»": "Kernels do not have this kind of statement (Global).\nA kernel can read globals",
    "def f():\n  «nonlocal n»\nf()": "Kernels do not have this kind of statement (Nonlocal).",
    "«match n:»\n  case 1: pass": "Kernels do not have this kind of statement (Match).\nUse `if`",
    "«class A: pass»": "Kernels do not have this kind of statement (ClassDef).\nDo it outside",
    "p = Point(x, x); «p.x» = 1": "A kernel can assign only to its variables and to elements",
    "«p, q» = 1, 2, 3": "There are 3 values here for 2 names.",
    "t = (1, 2); «t[0]» = 1": "A kernel cannot change an item of a tuple of 2.",
    "t = u = [1]; «t += [2]»": "In a kernel `+=` does not change a list.",
    "t = [1]; u = t; «t[0]» = 2": "A kernel cannot change an item of a list of 1.",
    "t = [1]\nfor i in range(2):\n  «t.append»(i)\n  u = t": "In a kernel, a list of 1 has no",
    "t = [1]; f = lambda: t; «t[0]» = 2": "A kernel cannot change an item of a list of 1.",
    "«del a[0]»": "A kernel can delete only its variables.",
    "@twice\n«def f(): pass»": "A function inside a kernel takes no decorator.",
    "«raise»": "A kernel can raise only a new exception.",
    "«raise ValueError(*a[:31])»": "An exception can carry at most 30 numbers.",
    "«while (n := n - 1): pass»": "A loop's condition cannot assign.",
    "«while True: a[0] += 1»": "This loop never ends.",
    "«print(range(n))»": "A kernel cannot hand a range to Python.",
    "«breakpoint()»": 'A compiled kernel cannot stop.\nRun it under `with tg.on("debug"):`.',
    "«g = zip(a, b)»": "A kernel cannot keep an iterator, which is used up as it is read.",
    "«g = (j for j in range(3))»": "A kernel cannot keep an iterator",
}

EXPRESSIONS = {
    "«{1, 2}»": "Kernels do not have this kind of expression (Set).",
    "«{n: 2}»": "A dict is made of pairs, whose keys must be known at compile time.",
    "«{1: 2} == {1: 2}»": "Kernels do not compare dicts.",
    "«missing»": "`missing` is not defined.",
    "a[0] = «y»; y = 1": "`y` is read before it is set.",
    "«np.sqroot»": "The module `numpy` has no `.sqroot`.",
    "«Point(x, x).z»": "In a kernel, a Point has no `.z`.\nIts fields are x, y.",
    "«[1].append»(2)": "In a kernel, a list of 1 has no `.append`.\nOnly a list that this",
    "«a.tobytes»()": "In a kernel, a 1-dimensional array has no `.tobytes`.",
    "«x.dtype»": "In a kernel, a float has no `.dtype`.",
    "«x[0]»": "A float cannot be indexed.",
    "«a is b»": "`is` can only compare with None or a constant.",
    "«(x, x) - 1»": "This operator does not work on a tuple of 2 and an int.",
    "«float(m)»": "An array stands where one number is needed.",
    "for i in «n»: pass": "A kernel cannot loop over or unpack an int.",
    "«tuple([j for j in range(n)])»": "The number of items here must be known at compile time.",
    "«(twice, abs)[n]»": "An index into a tuple of other than numbers must be known at compile",
    "«LIST»[0]": "A kernel cannot use a list from outside, which could change unseen.",
    "«LARGE[0]» = 1": "A global array is a read-only table in a kernel.",
    "«NAMES»[0]": "This array has dtype <U1; Triga supports",
    "if «QUEUE»: pass": "A kernel cannot compute with a deque, which could change unseen.",
    "if «Peculiar(x)»: pass": "`Peculiar` has its own `__bool__`, which kernels do not run.",
    "«Peculiar(x)[0]»": "`Peculiar` has its own `__getitem__`",
    "p = Peculiar(x); «p += p»": "`Peculiar` has its own `__iadd__`",
    "«(1, 2)[::0]»": "Python refuses this: slice step cannot be zero.",
    "«'a' + 1»": "Python refuses this: can only concatenate str",
}

CALLS = {
    "«open('f')»": "A kernel cannot call `open`.",
    "«np.linalg.eig(m)»": "A kernel cannot call `eig`.",
    "«np.random.rand()»": "A kernel cannot call `rand`, since a generator's state",
    "«x(1)»": "A kernel cannot call a float.",
    "«math.perm(-1)»": "Python refuses this call: factorial() not defined for negative",
    "«np.sin(a, subok=False)»": "In a kernel `sin` takes 1 operand",
    "«set()»": "A kernel cannot make a `set`.",
    "«Validated(x)»": "A kernel cannot make a `Validated`.",
    "«Point(x)»": "These are not the fields of `Point`.\nGive x, y.",
    "«Point(x, x)._replace(z=1)»": "This record has no field `z`.\nIt has x, y.",
    "«twice()»": "This call does not fit: `x` is missing.\nIt takes (x).",
    "«twice(1, 2)»": "This call does not fit: there are too many arguments.",
    "«twice(1, x=2)»": "This call does not fit: `x` is given twice.",
    "«twice(1, y=2)»": "This call does not fit: there is no parameter `y`.",
    "«twice(**Point(x, x))»": "`**` takes a dict, not a Point.",
    "«math.erf(x, x)»": "This function takes 1 argument",
    "«isinstance(x, 3)»": "`isinstance` needs a class to compare with.",
    "«max(())»": "`max` of nothing has no value.",
    "«range()»": "`range` takes one to three integers.",
    "«range(x)»": "A bound of a range must be an integer, not a float.",
    "«SOURCELESS()»": "Python keeps no source for `<lambda>`, so it cannot be compiled.",
    "def f(j): return «f(j - 1)» if j else 0\nf(n)": "Calls are nested 40 deep here",
    "«countdown()»": "`countdown` is a generator or a coroutine, which kernels do not have.",
    "«tg.zeros(3)»": "A kernel cannot call `zeros`.",
    "«replace(1)»": "Only a record has fields to replace, not an int.",
    "«replace(VALIDATED, x=x)»": "`Validated` has its own `__post_init__`",
    "«math.gcd(x, n)»": "This argument must be an integer, not a float.",
}

NUMBERS = {
    "«np.arcsin(z[0])»": "Kernels do not have `arcsin` for complex128.",
    "«x << 1»": "NumPy has no `left_shift` of a float and an int.",
    "«z[0] < 1»": "Complex numbers have no order.",
    "«max(z[0], z[1])»": "Complex numbers have no order.",
    "«a[0]» = z[0]": "Converting a complex number to float64 would drop its imaginary part.",
    "«np.longdouble(n)»": "NumPy gives this the type float128, which kernels do not have.",
    "«n * 2**64»": "This integer of 65 bits does not fit int64.",
    "«a[0].view(np.int32)»": "The bits of float64 cannot be seen as int32.",
}

ARRAYS = {
    "«a[x]»": "An index must be an integer, not a float.\nDivide with `//`",
    "«a[0, 0]»": "There are too many indices for an array of 1 dimension",
    "«print(a)»": "The shape of this array must be known at compile"
    " time, but comes from an axis of 100 elements, and only those of at most 64 are compiled in.",
    "«np.zeros(2.5)»": "The length of an axis must be an integer, not a float.",
    "«np.zeros(3, x)»": "A dtype is needed here, not a float.",
    "«np.array([[1, 2], [3]])»": "The rows of this array differ in shape.",
    "«np.broadcast_to(x, 3)[:]» = 1": "A broadcast array is read-only, as in NumPy.",
    "«a[a]»": "An array of indices must hold integers or bools, not float64.",
    "«m.sum((0, 0))»": "An axis is named twice.",
    "«m.reshape(-1, -1)»": "Only one length of a new shape can be -1.",
    "«m.ravel('K')»": "Kernels do not have the order 'K' here.",
    "«np.sin(a, out=x)»": "`out` must be an array, not a float.",
    "«a.shape» = 10, 10": "A kernel can set the shape only of an array that it made",
    "«k[:2] += 0.5»": "NumPy does not put a result of float64 back into an array of int64.",
    "«m.sum(axis=2)»": "An array of 2 dimensions has no axis 2.",
    "«np.trace(m[0])»": "An array of 1 dimension has no axis 1.",
    "«m.transpose(0, 0)»": "(0, 0) is no order of 2 axes.",
    "«TABLE[0]» = 1": "A global array is a read-only table in a kernel.",
}

PATHS = {
    "y = x if n else (x, x); «y» + 1": "This value is a float on one path and a tuple of 2 on",
    "y = None\nif n: y = x\n«y» + 1": "`y` is a float on one path and None on another.",
    "f = abs\nif n: f = max\n«f»(x)": "`f` is a function on one path and another",
    "v = a + 1\nif n: v = m + 1\n«v»[0]": "`v` is an array of 1 axes on one path and 2 on another.",
    "for i in tg.parallel(n):\n  v = a\n  if i: v = b\n  «v»[0]": "`v` is a different array on"
    " different paths.",
    "if n: r = range(n)\n«r»": "`r` is a range that only one path makes.",
    "for i in tg.parallel(n): v = a[:2] if i else b[:2]; «v[0]» = 1": "Another name may or may"
    " not see this write",
    "v = m.T.ravel()\n«v[0]» = 1": "Another name may or may not see this write",
}

LOOPS = {
    "for i in «tg.parallel(n)»: break": "The iterations of a parallel loop run in any order, so",
    "for i in «tg.parallel(a.shape)»: pass": "`tg.parallel` takes a count or a range for each",
    "«sum(tg.parallel(n))»": "`tg.parallel` can only be the whole subject of a `for` statement.",
    "for i in tg.parallel(n): y = a[i]\nreturn «y»": "`y` was set by the iterations of a parallel",
    "for i in tg.parallel(n): «x += x»; b[i] = x": "`x` passes from one iteration of a parallel"
    " loop to the next, or out of the loop, and is not a reduction.\nUpdate it only by one of + -",
    "for i in tg.parallel(n):\n  if «a[i] > x»: x, n = b[i], i\nreturn n": "`x` passes from one"
    "\nTo keep the position",
    "for i in tg.parallel(n): x = «2 * x + a[i]»\nreturn x": "`x` passes from one iteration",
    "f = True\nfor i in tg.parallel(n):\n  «while f: f = f and a[i] > 0»": "`f` passes from one",
    "for i in tg.parallel(n): x = «a[i]»\nreturn x": "`x` passes from one iteration",
    "v = np.zeros(2)\nfor i in tg.parallel(n): v[0] = «a[i]»\nreturn v": "An array's element",
    "for i in tg.parallel(n): «z[0] *= 2j»": "Several iterations may meet at this element",
    "«tg.barrier()»": "This has a meaning only in a group kernel, and the launch gave no groups.",
    "«tg.atomic.add(a[0], 0, 1)»": "An atomic updates an argument or a local array, not a float64.",
    "«tg.atomic.add(np.zeros(2), 0, 1)»": "An atomic updates an argument or a local array, not an",
    "«tg.atomic.xor(a, 0, 1)»": "There is no such atomic for float64.",
    "«tg.atomic.add(m, 0, 1)»": "An atomic updates one element.\nGive an index for all 2 axes.",
    "v = np.zeros(3)\nfor i in tg.parallel(n): «v[0]» = i; b[i] = v[k[i]]": "This array was made"
    " before the parallel loop, so all its iterations share it.\nMake the array inside the loop",
}

GROUPS = {
    "for i in «tg.parallel(n)»: pass": "This kernel has a parallel loop, but was launched with `[",
    "«tg.local_id(3)»": "A dimension is 0, 1 or 2, not 3.",
    "«tg.local_id(n)»": "A dimension must be known at compile time.",
    "«tg.local_array(n, float)»": "The shape of a local array must be known at compile time.",
    "«tg.group.max(z[0])»": "Complex numbers have no order.",
    "if tg.local_id(0) > n: return\n«tg.barrier()»": "The whole group must reach this barrier, but",
    "for _ in range(tg.local_id(0)): a[0] = «tg.group.sum(x)»": "The whole group must reach this"
    " collective, but its items may part ways before it",
    "v = a[:2] if n else b[:2]; «tg.barrier()»; m[0, 0] = v[0]": "A view of `a` would miss what"
    " other items write before here",
}

UNROLLING = "Unrolled, this kernel would pass the limit of 50,000 operations."
SIZES = {
    "«(0,) * 10**9»": UNROLLING,
    "for j in «range(10**9)»: a[j] = (twice, abs)[j % 2](x)": UNROLLING,
}


def refusal_of(path, body, **options):
    text = f"def kernel({', '.join(ARGUMENTS)}):\n{textwrap.indent(body, '    ')}\n"
    function = define(path, unmarked(text), GLOBALS)["kernel"]
    with pytest.raises(tg.CompileError) as caught:
        Launch(function, *ARGUMENTS.values(), **options)
    return str(caught.value)


def check_refusal(path, body, expected, **options):
    problem, place, line, carets, advice, *_ = refusal_of(path, body, **options).splitlines()
    start, _, start_of_advice = expected.partition("\n")
    assert problem.startswith(start)
    assert advice.startswith(start_of_advice)
    assert advice.endswith(".")
    number = 2 + body[: body.index("«")].count("\n")
    assert place == f'  File "{path}", line {number}'
    assert line[carets.index("^") : len(carets)] == re.search("«(.*)»", body)[1]


CASES = STATEMENTS | EXPRESSIONS | CALLS | NUMBERS | ARRAYS | PATHS | LOOPS | SIZES


def unmarked(text):
    return re.sub("[«»]", "", text)


@pytest.mark.parametrize("body", CASES, ids=unmarked)
def test_a_loop_kernel_is_refused(tmp_path, body):
    check_refusal(tmp_path / "case.py", body, CASES[body])


@pytest.mark.parametrize("body", GROUPS, ids=unmarked)
def test_a_group_kernel_is_refused(tmp_path, body):
    check_refusal(tmp_path / "case.py", body, GROUPS[body], grid=(2, 8))


def test_a_group_kernel_returns_nothing(tmp_path):
    message = refusal_of(tmp_path / "case.py", "return x", grid=(2, 8))
    assert message.startswith("A group kernel runs once for each item, so it cannot return a float")


def test_a_kernel_that_is_nested_too_deeply(tmp_path):
    body = "if n == 0: a[0] = 0" + "".join(f"\nelif n == {j}: a[0] = {j}" for j in range(1, 190))
    assert refusal_of(tmp_path / "case.py", body).startswith("This kernel is nested too deeply.")


def inner(γ):
    return "é" and γ + γ.missing


def outer(x):
    return inner(x)


def test_the_whole_message_of_a_refusal_two_calls_down():
    @tg.kernel
    def kernel(a):
        a[0] = outer(a[1])

    with pytest.raises(tg.CompileError) as caught:
        kernel(np.zeros(2))
    assert str(caught.value).splitlines() == [
        "In a kernel, a float64 has no `.missing`.",
        f'  File "{__file__}", line {line_of(inner, "missing")}',
        '    return "é" and γ + γ.missing',
        "                       ^^^^^^^^^",
        "The manual's page on the language lists what it has.",
        f'  called from "{__file__}", line {line_of(outer, "inner")}',
        f'  called from "{__file__}", line {line_of(kernel, "outer")}',
    ]


def test_a_recursion_names_each_caller_once(tmp_path):
    message = refusal_of(tmp_path / "case.py", "def f(j):\n  return f(j - 1) if j else 0\nf(n)")
    assert re.findall(r"called from .*, line (\d+)", message) == ["3", "4"]


def test_a_fault_inside_a_built_in_points_at_the_users_call(tmp_path):
    message = refusal_of(tmp_path / "case.py", "np.argmax(m, m)")
    assert f'File "{tmp_path / "case.py"}", line 2' in message
    assert "library" not in message


def test_a_source_that_was_edited_after_it_was_imported(tmp_path):
    path = tmp_path / "edited.py"
    function = define(path, "def kernel(a):\n    a[0] = 1\n")["kernel"]
    path.write_text("def kernel(a):\n    a[0] = 22\n")
    with pytest.raises(tg.CompileError, match="source of `kernel` has changed since Python read"):
        Launch(function, np.zeros(1))


def test_lambdas_on_one_line_need_columns_to_tell_them_apart(tmp_path):
    path = tmp_path / "cell.py"
    first, second = define(path, "pair = lambda a: a[0], lambda a: a[1]\n")["pair"]
    assert Launch(second, np.zeros(2)).reads("a") == {((1, 2),)}
    first.__code__ = first.__code__.replace(co_linetable=b"")  # as under -X no_debug_ranges
    with pytest.raises(
        tg.CompileError, match="This lambda cannot be told from another on its line"
    ):
        Launch(first, np.zeros(2))


def test_a_dependence_names_both_accesses_and_the_overlap():
    def shift(out, x):
        for i in tg.parallel(len(out)):
            value = x[i]
            out[i] = value

    both = np.zeros(9)
    with pytest.raises(ValueError, match="in kernel `shift` depend on each other") as caught:
        Launch(shift, both[1:], both[:-1])
    _, write, written, read, loaded, overlap, advice = str(caught.value).splitlines()
    place = f'in file "{__file__}", line {line_of(shift, "x[i]")}'
    element = int(re.match(r"  One writes out\[(\d)\]", write)[1])
    assert read == f"  Another reads x[{element + 1}] {place}"
    assert (written.strip(), loaded.strip()) == ("out[i] = value", "value = x[i]")
    assert overlap == "The arguments `out` and `x` overlap in memory."
    assert advice == "Write to a separate array, or loop with `range`."


def test_a_copied_view_may_not_overlap_an_argument_that_is_written():
    def stale(z, other):
        parts = z.ravel()
        other[0] = 1
        return parts[0]

    z = np.zeros(2, complex)
    assert Launch(stale, z, z.copy()).writes("other") == {((0, 1),)}
    with pytest.raises(ValueError, match="`other` and `z` of kernel `stale` overlap in memory"):
        Launch(stale, z, z)


LONG_TUPLE = tuple(map(float, range(8192)))


def with_tables(a, n):
    a[0] = LONG_TUPLE[n]


def with_local_memory(a, n):
    part = tg.local_array(140_000, np.float64)
    part[n] = 1
    a[0] = part[0]


def with_private_arrays(a, n):
    for v in [np.zeros(4096) for _ in range(9)]:
        v[n] = 1
        a[tg.global_id(0)] += v[0]


@pytest.mark.parametrize(
    ("function", "target", "error", "needs", "limit"),
    [
        (with_tables, CUDA, tg.CompileError, "65,536 bytes for tuples and global arrays", "64,512"),
        (with_local_memory, CUDA, tg.DeviceError, "1,120,000 bytes for local memory", "49,152"),
        (with_local_memory, C, tg.DeviceError, "bytes for local and private arrays", "1,048,576"),
        (with_private_arrays, OPENCL, tg.DeviceError, "294,912 bytes for private", "262,144"),
    ],
)
def test_too_much_memory(function, target, error, needs, limit):
    launch = Launch(function, np.zeros(1), 0, grid=(1, 1))
    with pytest.raises(error, match=f"`{function.__name__}` needs .*{needs}.* here is {limit}\\."):
        launch.source(target)


@pytest.mark.parametrize("size", [(2048, 1, 1), (64, 32, 1), (1, 1, 128)])
def test_too_large_a_group(size):
    def fill(a):
        a[0] = 1

    launch = Launch(fill, np.zeros(1), grid=(1, size))
    assert "triga_main" in launch.source(C)
    message = f"groups of {size}, but this device takes at most 1024 items, and (1024, 1024, 64)"
    with pytest.raises(tg.DeviceError, match=re.escape(message)):
        launch.source(CUDA)


SINGLE = replace(OPENCL, float64=False)


def axpy(y, x, alpha):
    total = 0.0
    for i in tg.parallel(len(y)):
        y[i] += alpha * np.sqrt(x[i]) * 0.1
        total += y[i]
    return total


def test_a_device_without_float64_refuses_the_line_that_needs_it():
    def grow(y):
        for i in tg.parallel(len(y)):
            y[i] += 1
            y[i] = math.exp(y[i])

    with pytest.raises(tg.DeviceError, match="This device has no float64") as caught:
        Launch(grow, np.zeros(9, "f4")).source(SINGLE)
    assert f"line {line_of(grow, 'math.exp')}\n" in str(caught.value)
    assert "Use float32 arrays" in str(caught.value)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_device_without_float64_takes_python_floats_beside_narrow_ones(dtype):
    source = Launch(axpy, np.zeros(9, dtype), np.zeros(9, dtype), 0.5).source(SINGLE)
    assert "f64" not in source[source.index("typedef struct") :]


@pytest.mark.parametrize("dtype", ["i8", "f8"])
def test_a_device_without_wide_atomics_refuses_only_those(dtype):
    def count(bins, where):
        for i in tg.parallel(len(where)):
            bins[where[i]] += 1

    target, where = replace(OPENCL, atomics64=False), np.zeros(9, int)
    assert "atomic_add" in Launch(count, np.zeros(4, "i4"), where).source(target)
    with pytest.raises(tg.DeviceError, match=r"no 64-bit atomics(?s:.*)bins\[where\[i\]\] \+= 1"):
        Launch(count, np.zeros(4, dtype), where).source(target)


def test_a_refusal_is_not_buried_under_the_compilers_frames():
    @tg.kernel
    def halve(a):
        return a[0.5]

    with pytest.raises(tg.CompileError) as caught:
        halve(np.zeros(4))
    assert len(caught.traceback) == 2  # this test's, and the call's
