"""Imports point one way, and the solvers are users like any other."""

import ast
import functools
import graphlib
from importlib.util import resolve_name
from pathlib import Path

import pytest

import triga as tg

SOURCE = Path(__file__).parents[1] / "src"
HELPERS = ["files", "interrupts"]  # public, and below everything
RANKS = "ranks"  # private, and shared by the core and `mpi`
VENDOR = "vendor"  # private too, and shared by the core and `linalg`
CORE = ["errors", "language", "compiler", "debug", "backends", "runtime", "exporting"]
PUBLIC_API = ""  # triga/__init__.py, which gathers the core
SOLVERS = ["algorithms", "linalg", "hydro", "lattice", "transport", "supernova"]
ORDER = [
    *HELPERS,
    RANKS,
    CORE[0],
    VENDOR,
    *CORE[1:],
    PUBLIC_API,
    "mpi",
    *SOLVERS,
    "cli",
    "__main__",
]

# Inside these packages too, each module or folder imports only those before it.
INNER_ORDERS = {
    "compiler": """signature ir diagnostics reports frontend analysis transform arrays
        derivatives lower
        schedule emit limits pipeline program explain listing specialisation array_program
        general""",
    "backends": "formulas commands base cache host support routines cpu sim cuda opencl",
    "runtime": """caches scheduler memory scope leased submit conversation segment slabs dlpack
        inputs device_view array_methods array array_views borrowing tiled launch trace_files trace
        kernel one_liners index_arrays operations record tune tasks task raw derivatives""",
}

FILES = sorted(path.relative_to(SOURCE) for path in SOURCE.rglob("*.py"))


def layer(name):
    """The layer of a dotted name: `triga.runtime.array` is in `runtime`, `triga.on` in the API."""
    second = name.partition(".")[2].partition(".")[0]
    return second if second in ORDER else PUBLIC_API


def layer_of_file(file):
    return PUBLIC_API if file.parts[1] == "__init__.py" else file.parts[1].removesuffix(".py")


@functools.cache
def walk(file):
    return list(ast.walk(ast.parse((SOURCE / file).read_text(encoding="utf-8"))))


def imports(file):
    """Every name in Triga that a file imports, inside functions too."""
    return imported_by(walk(file), file)


def imports_that_run(file):
    """The same, without those that only a type checker follows."""
    nodes = walk(file)
    guards = (n for n in nodes if isinstance(n, ast.If) and "TYPE_CHECKING" in ast.dump(n.test))
    unseen = {statement for guard in guards for statement in guard.body}
    return imported_by((node for node in nodes if node not in unseen), file)


def module_of(file):
    return ".".join(file.with_suffix("").parts).removesuffix(".__init__")


def imported_by(nodes, file):
    names = []
    for node in nodes:
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), ".".join(file.parts[:-1]))
            names += [f"{module}.{alias.name}" for alias in node.names]
    return [name for name in names if name.partition(".")[0] == "triga"]


@pytest.mark.parametrize("file", FILES, ids=str)
def test_imports_point_down(file):
    own = ORDER.index(layer_of_file(file))
    assert [name for name in imports(file) if ORDER.index(layer(name)) > own] == []


@pytest.mark.parametrize("file", [f for f in FILES if layer_of_file(f) in SOLVERS], ids=str)
def test_solvers_use_only_the_public_api(file):
    assert [name for name in imports(file) if layer(name) in CORE] == []
    used = {name.partition(".")[2] for name in imports(file) if layer(name) == PUBLIC_API}
    used |= {
        node.attr
        for node in walk(file)
        if isinstance(node, ast.Attribute) and getattr(node.value, "id", None) in ("tg", "triga")
    }
    assert used - {"", "raw_kernel"} <= set(tg.__all__)
    assert "raw_kernel" not in used, "solvers are written in the kernel language alone"


@pytest.mark.parametrize("package", INNER_ORDERS)
def test_imports_point_down_inside_the_core(package):
    order, upward = INNER_ORDERS[package].split(), []
    for file in FILES:
        if file.parts[1] == package and file.parts[2] != "__init__.py":
            above = order[order.index(file.parts[2].removesuffix(".py")) + 1 :]
            prefixes = tuple(f"triga.{package}.{name}." for name in above)
            upward += [(file, n) for n in imports_that_run(file) if f"{n}.".startswith(prefixes)]
    assert upward == []


def test_no_modules_import_each_other():
    modules = set(map(module_of, FILES))
    needs = {}
    for file in FILES:
        sources = (n if n in modules else n.rpartition(".")[0] for n in imports_that_run(file))
        needs[module_of(file)] = set(sources) - {module_of(file)}
    ordered = graphlib.TopologicalSorter(needs).static_order()  # which raises on a cycle
    assert set(ordered) == modules


# Public, in spite of their names, in named tuples, sys, os and ctypes.
NOT_PRIVATE = {"_replace", "_asdict", "_fields", "_field_defaults", "_getframe", "_exit", "_handle"}
NOT_PRIVATE |= {"_make", "_sizeof"}  # the second in mpi4py


@pytest.mark.parametrize("file", FILES, ids=str)
def test_private_attributes_stay_in_their_module(file):
    defined, reached = set(), set()
    for node in walk(file):
        if isinstance(node, ast.Attribute):
            is_own = ast.unparse(node.value) in ("self", "cls", "super()")
            (defined if is_own else reached).add(node.attr)
        elif isinstance(node, ast.FunctionDef):
            defined.add(node.name)
        elif isinstance(node, ast.AnnAssign):
            defined.add(ast.unparse(node.target))
    private = {name for name in reached if name.startswith("_") and not name.endswith("__")}
    assert private - defined - NOT_PRIVATE == set()
