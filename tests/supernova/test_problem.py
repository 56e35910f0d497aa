"""A problem's file: what its keys mean together."""

import pytest

from triga.supernova.problem import read_problem


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[eos]\ngamma1 = 1.28", 'eos.gamma1 has no meaning, since eos.kind is "table"'),
        ("eos = {kind = 'hybrid', path = 'a'}", "eos.path has no meaning"),
        (
            "star = {progenitor = 'a', ye = 0.45}",
            "star.ye has no meaning, since star.progenitor is",
        ),
        ("[star]\nradius_unit = 'km'", "star.radius_unit has no meaning"),
        ("eos.kind = 'hybrid'\nneutrinos.enabled = true", "neutrinos need a temperature"),
        ("[neutrinos]\nangles = 5", "neutrinos.angles must be an even number"),
        ("[neutrinos]\ngroups = 4", "groups must be at least 5 for energies from 4 to 300 MeV"),
        ("[grid]\ngroups = 8", "the nearest known one is neutrinos.groups"),
        ("[gravity]\nkind = 'mond'", 'gravity.kind must be "gr" or "newtonian"'),
    ],
)
def test_faults(tmp_path, text, message):
    (path := tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ValueError, match=f"bad.toml.*{message}"):
        read_problem(path)


def test_files_are_found_beside_the_problem(tmp_path):
    text = "star.progenitor = 's15'\neos.path = 'a.h5'\ngravity.kind = 'Newtonian'"
    (path := tmp_path / "run.toml").write_text(text)
    problem = read_problem(path, {"eos.path": "b.h5"})
    assert (problem.star.progenitor, problem.eos.path) == (str(tmp_path / "s15"), "b.h5")
    assert problem.gravity.kind == "newtonian"


@pytest.mark.parametrize("kind", ["table", "hybrid"])
def test_a_problem_is_made_again_from_its_sections(kind):
    problem = read_problem({"eos": {"kind": kind}})
    assert problem.neutrinos.enabled == (kind == "table")
    assert read_problem(problem.sections()) == problem
