"""Imports point one way, and the solvers are users like any other."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import triga as tg

SOURCE = Path(__file__).parents[1] / "src"
HELPERS = ["files", "interrupts"]  # public, and below everything
RANKS = "ranks"  # private, and shared by the core and `mpi`
CORE = ["errors", "language", "compiler", "debug", "backends", "runtime"]
PUBLIC_API = ""  # triga/__init__.py, which gathers the core
SOLVERS = ["mpi", "algorithms", "linalg", "hydro", "lattice", "transport"]
ORDER = [*HELPERS, RANKS, *CORE, PUBLIC_API, *SOLVERS, "cli", "__main__"]

FILES = sorted(path.relative_to(SOURCE) for path in SOURCE.rglob("*.py"))


def layer(name):
    """The layer of a dotted name: `triga.runtime.array` is in `runtime`, `triga.on` in the API."""
    second = name.partition(".")[2].partition(".")[0]
    return second if second in ORDER else PUBLIC_API


def layer_of_file(file):
    return PUBLIC_API if file.parts[1] == "__init__.py" else file.parts[1].removesuffix(".py")


def walk(file):
    return ast.walk(ast.parse((SOURCE / file).read_text(encoding="utf-8")))


def imports(file):
    """Every name in Triga that a file imports, inside functions too."""
    names = []
    for node in walk(file):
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
