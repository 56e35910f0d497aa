"""A star's table reads the same however it was saved, and a fault is named by its line."""

import numpy as np
import pytest

from triga.transport import star
from triga.transport.problem import read_problem
from triga.transport.table import read_table

PLAIN = """\
radius [km],density [g/cm^3],temperature [MeV],chemical potential [MeV]
0,3.5e14,12.5,110
10.5,9.5e13,21.5,52
120,2.0e8,1.25,-0.5
"""
VALUES = [[0, 3.5e14, 12.5, 110], [10.5e5, 9.5e13, 21.5, 52], [120e5, 2e8, 1.25, -0.5]]
HEADER, BODY = PLAIN.split("\n", 1)
GERMAN = PLAIN.replace(",", ";").replace(".", ",")


def quoted(text):
    return "".join('"' + line.replace(";", '","') + '"\n' for line in text.splitlines())


FORMS = {
    "plain": PLAIN,
    "semicolons": PLAIN.replace(",", " ; "),
    "tabs": PLAIN.replace(",", "\t"),
    "tabs that align": PLAIN.replace(",", "\t").replace("e13", "e13\t"),
    "tabs that align the header": (
        HEADER.replace(",", "\t").replace("]", "]\t", 1)
        + "\tYe\n"
        + BODY.replace(",", "\t").replace("\n", "\t0.4\t\n")
    ),
    "tab after the comment mark": "#\t" + PLAIN.replace(",", "\t"),
    "comment above the units": "r,rho,T,mu\n# note\nkm,g/cm3,MeV,MeV\n" + BODY,
    "a column of times": HEADER + ",t [s]\n" + BODY.replace("\n", ",7\n"),
    "blanks": "  " + PLAIN.replace(",", "   "),
    "decimal commas": GERMAN,
    "decimal commas, tabs": GERMAN.replace(";", "\t"),
    "decimal commas, blanks": GERMAN.replace(";", " "),
    "decimal commas, quoted": quoted(GERMAN),
    "both decimal marks": GERMAN.replace("3,5e", "3.5e"),
    "fortran": PLAIN.replace("e14", "D+14").replace("e13", "+013").replace("2.0e8", ".2d9"),
    "title": "Model 15: radius, density and temperature at 100 ms\n\n" + PLAIN,
    "title that names all": "radius, density, temperature, chemical potential\n" + PLAIN,
    "title of numbers": "256 14 6 4\n" + PLAIN,
    "comments": "# one\n! two\n" + PLAIN.replace("110\n", "110 # centre\n% 5,1,1,1\n"),
    "commented header": "# r[km] rho[g/cc] T[MeV] mu[MeV]\n" + BODY.replace(",", " "),
    "commented header over commas": "# r[km] rho[g/cc] T[MeV] mu[MeV]\n" + BODY,
    "empty rows": ",,,\n\n" + PLAIN.replace("52\n", "52\n,,,\n  \n") + "\n\n",
    "rule": HEADER + "\n---------\n" + BODY,
    "upper case": PLAIN.upper(),
    "bom": "\ufeff" + PLAIN,
    "windows": PLAIN.replace("^3", "³").replace("\n", "\r\n"),
    "old mac": PLAIN.replace("\n", "\r"),
    "symbols": "r (km),ρ (g cm⁻³),T (MeV),μ_ν (MeV)\n" + BODY.replace("-", "−"),
    "suffixes": "r_km,rho_g_cm3,temperature_MeV,mu_nu_MeV\n" + BODY,
    "row of units": "r,rho,T,mu\nkm,g/cm3,MeV,MeV\n" + BODY,
    "commented row of units": "# r rho T mu\n# [km] [g/cm3] [MeV] [MeV]\n" + BODY,
    "header again": PLAIN.replace("52\n", f"52\n{HEADER}\n"),
    "trailing commas": PLAIN.replace("\n", ",\n"),
    "other columns and order": (
        ",mu_e [MeV],mu [keV],T [MeV],r [m],rho [kg/m3],note\n"
        "0,9,110e3,12.5,0,3.5e17,the core\n1,9,52e3,21.5,10500,9.5e16,\n2,9,-500,1.25,12e4,2e11,\n"
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(text, decimal=None, **stated):
        path = tmp_path / "star.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_table(path, stated, decimal)

    return read


@pytest.mark.parametrize("form", FORMS)
def test_forms(read, form):
    np.testing.assert_allclose(read(FORMS[form]), VALUES, rtol=1e-15)


def test_units_from_the_problem(read):
    text = "r rho T mu\n0 1 1e10 0\n5 1 1e10 0\n"
    table = read(text, radius="cm", density="g/cc", temperature="K", chemical_potential="MeV")
    np.testing.assert_allclose(table[1], [5, 1, 0.8617333262, 0])
    with pytest.raises(ValueError, match=r"line 1: the radius is in \[km\], but .* is cm"):
        read(PLAIN, radius="cm")


def test_a_comma_that_could_mean_thousands(read):
    text = HEADER.replace(",", ";") + "\n0;1;1;0\n1,250;1;1;0\n"
    with pytest.raises(ValueError, match=r"line 3: the radius '1,250' could .* star.decimal"):
        read(text)
    assert read(text, ",")[1, 0] == 1.25e5


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("120,", "10,", "line 4: the radius '10' follows '10.5', but radii must increase"),
        ("120,", "10.5,", "line 4: .* must increase"),
        ("9.5e13", "-9.5e13", "line 3: the density '-9.5e13' is negative"),
        ("1.25", "0", "line 4: the temperature '0' must be above zero"),
        ("21.5", "NaN", "line 3: the temperature 'nan' is not a number"),
        ("21.5", "", "line 3: the temperature '' is not a number"),
        ("21.5", "10²", "line 3: the temperature .* is not a number"),
        ("21.5", "1e999", "line 3: .* is far too large"),
        ("21.5", "21,5", "line 3: the header has 4 columns, and this 5. With decimal commas"),
        ("21.5", '"21,500"', "line 3: the temperature '21,500' is ambiguous"),
        ("21.5,", "", "line 3: the header has 4 columns, and this 3"),
        ("temperature", "entropy", "line 1: the header has no column for the temperature"),
        ("temperature [MeV]", "T [MeV],T [K]", "line 1: .* several columns for the temperature"),
        (" [km]", "", "line 1: the radius has no unit. .* star.radius_unit"),
        ("km", "miles", r"line 1: the radius is in \[miles\], and must be in km, m or cm"),
        ("g/cm^3", "1e14 g/cm^3", "line 1: the density is in"),
        (HEADER, "", "has no header"),
        (BODY, "1,1,1,1", "at least two rows of numbers, and has 1"),
        ("110", "110\0", "not a text file"),
    ],
)
def test_faults(read, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(PLAIN.replace(old, new))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{HEADER},Ye,note\n0,1,1,1,.4,core\n1,1,,1,.4,a b".replace(",", "\t"), "temperature ''"),
        (f"{HEADER},Ye,note\n0,1,1,1,.4,\n1,1,5,5,1,.4,", "line 3: the header has 6 columns"),
        (HEADER.replace(",", ",,", 1) + "\n0,1,1,1,1\n1,1,1,1,1", "column 2 has a number, but no"),
        ("r[km] log rho[g/cc] T[MeV] mu[MeV]\n0 1 1 1 1\n1 1 1 1 1", "not their logarithms"),
        (f"{HEADER}\ncm,g/cc,MeV,MeV\n{BODY}", r"in \[km\], but the row below says cm"),
    ],
)
def test_columns_and_units_never_shift_silently(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_rows_are_interpolated(tmp_path):
    (tmp_path / "star.csv").write_text(f"{HEADER}\n1,100,4,8\n3,1,2,0\n5,0,1,0\n")
    (tmp_path / "star.toml").write_text("[star]\ntable = 'star.csv'\n")
    profile = star.profile_of(read_problem(tmp_path / "star.toml").star)
    found = profile.at(np.array([0, 2e5, 4e5]))[:, 1:]
    np.testing.assert_allclose(found, [[100, 4, 8], [10, 3, 4], [0.5, 1.5, 0]])
    assert profile.outer_radius(None) == 5e5
    with pytest.raises(ValueError, match=r"outer_radius is 6 km, but .*star\.csv ends at 5 km"):
        profile.outer_radius(6)
