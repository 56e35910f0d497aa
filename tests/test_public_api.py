"""The public names, arguments and flags are a promise, so no change to them may pass unseen.

After adding one, write the list again with `python -m tests.test_public_api`. Nothing may be taken
from it, moved in it or given another default.
"""

import importlib
import inspect
import re
from pathlib import Path

import pytest
import typer

from docs.tools import reference
from tests.test_layers import HELPERS, SOLVERS
from triga import cli

LIST = Path(__file__).with_name("public_api.txt")
PACKAGES = ["triga", *(f"triga.{name}" for name in (*HELPERS, "mpi", *SOLVERS))]


def arguments(function):
    bare = inspect.Parameter.empty
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # an exception with no constructor of its own
        return ""
    return str(inspect.Signature([each.replace(annotation=bare) for each in parameters]))


def describe(name, value):
    if inspect.ismodule(value):
        for key in sorted(value.__all__):
            yield from describe(f"{name}.{key}", getattr(value, key))
        return
    is_made_by_users = inspect.isclass(value) and value.__name__ not in reference.MADE_BY_TRIGA
    yield name + (arguments(value) if inspect.isroutine(value) or is_made_by_users else "")
    if inspect.isclass(value):
        ours = [base for base in value.__mro__ if base.__module__.startswith("triga")]
        keys = {key for base in ours for key in (*vars(base), *inspect.get_annotations(base))}
        for key in sorted(key for key in keys if key[0] != "_"):
            yield from describe(f"{name}.{key}", getattr(value, key, None))


def commands(name, command):
    yield name, command
    for key, each in sorted(getattr(command, "commands", {}).items()):
        yield from commands(f"{name} {key}", each)


def public_api():
    for package in PACKAGES:
        yield from describe(package, importlib.import_module(package))
    for name, command in commands("$ triga", typer.main.get_command(cli.app)):
        yield " ".join([name, *(word for each in command.params for word in each.opts)])


def test_the_public_api_is_as_listed():
    assert list(public_api()) == LIST.read_text(encoding="utf-8").splitlines()


def test_the_reference_describes_every_public_name(pytestconfig):
    pages = (pytestconfig.rootpath / "docs").glob("api*.md")
    text = "".join(reference.expand(page.read_text(encoding="utf-8")) for page in pages)
    lines = LIST.read_text(encoding="utf-8").splitlines()
    names = {line.partition("(")[0] for line in lines if line[0] != "$"}
    assert names - set(re.findall(r"\{#(.*?)\}", text)) == set()

    sections = dict(re.findall(r"^## `(triga[ \w]*)`(.*?)(?=^#|\Z)", text, re.M | re.S))
    for name, command in commands("triga", typer.main.get_command(cli.app)):
        for each in command.params:
            assert each.help, f"{name} {each.name}"
            assert f"`{reference.spelling(each)}`" in sections[name]


@pytest.mark.parametrize("member", ["size: int", "def size(self): ..."])
def test_the_reference_refuses_a_name_that_nothing_describes(member):
    names = {"__name__": "triga.new"}
    exec(f"class New:\n    'Described.'\n    {member}", names)
    with pytest.raises(ValueError, match=r"triga\.New\.size needs"):
        list(reference.describe("triga.New", names["New"]))


if __name__ == "__main__":
    LIST.write_text("".join(f"{line}\n" for line in public_api()), encoding="utf-8")
