"""A problem's file: every fault is named by its key."""

import pytest

from triga.transport.problem import read_problem
from triga.transport.solver import Solver


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[grid]\nzone = 3", "unknown key grid.zone; the nearest known one is grid.zones"),
        ("[star]\nzones = 3", "unknown key star.zones; the nearest known one is grid.zones"),
        ("zones = 3", "unknown key zones; the nearest known one is grid.zones"),
        ("[grids]", r"unknown section \[grids\]; there are \[star\], \[grid\]"),
        ("[grid]\nzones = 0", "grid.zones must be a whole number from 1 to 10,000,000, not 0"),
        ("[grid]\nzones = 2.5", "grid.zones must be a whole number"),
        ("[grid]\nzones = true", "grid.zones must be a whole number"),
        ("[grid]\nupwind = 1", "grid.upwind must be true or false"),
        ("[grid]\nlowest_energy = 300", "lowest_energy must be below grid.highest_energy"),
        ("[time]\nend = '1 ms'", "time.end must be a number from .*, not '1 ms'"),
        ("[time]\nend = nan", "time.end must be a number"),
        ("[time]\naccuracy = 1" + "0" * 400, "time.accuracy must be a number"),
        ("[star]\ndensity = -1", "star.density must be a number from 0"),
        ("[star]\nprofile = 'sun'", 'star.profile must be "supernova" or "sphere"'),
        (
            "[star]\ntable = 'a'\ndensity = 1",
            "star.density has no meaning, since star.table is given",
        ),
        ("[star]\nradius_unit = 'm'", "star.radius_unit has no meaning, since star.table is not"),
        ("[star]\nradius = 1,5", r"not valid TOML: .*line 2"),
        ("a = " + "[" * 5000, "not valid TOML"),
        ("", "is empty"),
    ],
    ids=lambda text: text[:30],
)
def test_faults(tmp_path, text, message):
    (path := tmp_path / "bad.toml").write_text(text)
    with pytest.raises(ValueError, match=f"bad.toml.*{message}"):
        read_problem(path)


def test_a_file_from_windows(tmp_path):
    (path := tmp_path / "good.toml").write_text("[grid]\r\nzones = 3\r\n", encoding="utf-8-sig")
    assert read_problem(path).grid.zones == 3


def test_a_grid_that_cannot_fit():
    problem = read_problem({"grid": {"zones": 10**7, "groups": 1000, "angles": 1000}})
    with pytest.raises(MemoryError, match="10,000,000 zones with blocks of 2,000,000 need"):
        Solver(problem, {})


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("[grid]\nzones =\xa03".encode(), "line 2.* no-break spaces"),
        ("[grid]\n# 10 µm".encode("cp1252"), "line 2: .* save it as UTF-8"),
    ],
)
def test_characters_that_cannot_be_seen_are_named(tmp_path, contents, message):
    (path := tmp_path / "problem.toml").write_bytes(contents)
    with pytest.raises(ValueError, match=message):
        read_problem(path)
