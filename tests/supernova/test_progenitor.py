"""A progenitor reads the same in every format, and a fault is named by its line."""

import numpy as np
import pytest

from triga.supernova.problem import Star
from triga.supernova.progenitor import read_progenitor

FORTRAN = """\
       1 0.00000E+00 1.00000E+07 8.00000E+09 9.00000E+09-1.00000E+07 4.20000E-01
       3 1.00000E-01 2.00000E+07 7.00000E+09 5.00000E+09-2.50000E+07 4.30000E-01
       4 3.50000E-01 4.00000E+07 6.00000E+09 1.00000E+09 1.00000E+06 5.00000E-01
"""
SHORT = """\
3
1 1e31 1e7 8e9 9e9 -1e7 0.42 0
2 2e32 2e7 7e9 5e9 -2.5e7 0.43 0.1
3 7e32 4e7 6e9 1e9 1e6 0.5 0.2
"""
NAMED = """\
Ye,radius [km],density [g/cm^3],T [GK],velocity [km/s],entropy
0.42,100,9e9,8,-100,1
0.43,200,5e9,7,-250,1
0.5,400,1e9,6,10,1
"""
KELVIN = 8.617333262e-11
VALUES = [
    [1e7, 2e7, 4e7],
    [9e9, 5e9, 1e9],
    [8e9 * KELVIN, 7e9 * KELVIN, 6e9 * KELVIN],
    [-1e7, -2.5e7, 1e6],
    [0.42, 0.43, 0.5],
]
FORMS = {
    "fortran": FORTRAN,
    "fortran's g without a scale": FORTRAN.replace("-1.00000E+07", "-0.10000E+08").replace(
        " 4.20000E-01", " 0.42000    "
    ),
    "fortran's d": FORTRAN.replace("E", "D"),
    "fortran with a title": "Model 15, at 0.25 s\n\n" + FORTRAN,
    "fortran with a remark": "# radius in cm, density in g/cc\n" + FORTRAN,
    "short with a title": "Density and temperature of s15\n" + SHORT,
    "fortran with labels": "# i mass radius temp rho v ye\n" + FORTRAN,
    "fortran with a header": "i m r[cm] T[K] rho[g/cc] u[cm/s] Y_e\n" + FORTRAN,
    "fortran from windows": "\ufeff" + FORTRAN.replace("\n", "\r\n") + "\r\n",
    "short": SHORT,
    "short with tabs": SHORT.replace(" ", "\t"),
    "short from a spreadsheet": SHORT.replace(" ", ";").replace(".", ",").replace("3\n", "3;;\n"),
    "short without its count": SHORT[2:],
    "named": NAMED,
    "named, with blanks": NAMED.replace(",", "  ").replace("Ye", "electron fraction"),
    "named, with a row of units": "ye,r,rho,T,v,s\n-,km,g/cc,GK,km s^-1,k\n"
    + NAMED.split("\n", 1)[1],
}


@pytest.fixture
def read(tmp_path):
    def read(text, **stated):
        (path := tmp_path / "star").write_bytes(text.encode())
        return read_progenitor(Star(str(path), **stated))

    return read


@pytest.mark.parametrize("form", FORMS)
def test_forms(read, form):
    np.testing.assert_allclose(read(FORMS[form]), VALUES, rtol=1e-15)


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (
            FORTRAN,
            "4.00000E+07",
            "1.50000E+07",
            r"line 3 \(zone 4\): the radius '1.50000e\+07' follows",
        ),
        (
            FORTRAN,
            " 7.00000E+09",
            "",
            r"line 2 \(zone 3\): .* needs 7 columns, and this has 6. They are",
        ),
        (
            FORTRAN,
            " 8.00000E+09",
            " ***********",
            r"line 1 \(zone 1\): the temperature '\*+' is not a",
        ),
        (FORTRAN, " 5.00000E+09", "-5.00000E+09", r"line 2 \(zone 3\): the density .* is negative"),
        (
            FORTRAN,
            "4.30000E-01",
            "4.30000E+01",
            r"line 2 \(zone 3\): the electron fraction .* at most 1",
        ),
        (
            FORTRAN,
            "-2.50000E+07",
            "-2.50000E+11",
            r"line 2 \(zone 3\): the velocity .* faster than light",
        ),
        (FORTRAN, "9.00000E+09", "0.00000E+00", "the density of the first row is zero"),
        (FORTRAN, FORTRAN, "", "has no header"),
        (SHORT, "3\n", "4\n", "says that it has 4 rows, but has 3"),
        (SHORT, " 0.1", "", r"line 3 \(zone 2\): .* needs 8 columns, and this has 7"),
        (NAMED, "0.43", "#DIV/0!", "line 3: the electron fraction '#div/0!' is not a number"),
        (NAMED, "Ye", "Yl", "line 1: the header has no column for the electron fraction"),
        (NAMED, " [km/s]", "", "line 1: the velocity has no unit. .* star.velocity_unit"),
    ],
    ids=lambda text: text[:20],
)
def test_faults(read, text, old, new, message):
    with pytest.raises(ValueError, match=message):
        read(text.replace(old, new))


def test_units_from_the_problem(read):
    np.testing.assert_allclose(read(NAMED.replace(" [km/s]", ""), velocity_unit="km/s"), VALUES)
    with pytest.raises(ValueError, match=r"the radius is in cm, but star\.radius_unit is km"):
        read(FORTRAN, radius_unit="km")


def test_radii_in_other_units_show_in_the_mass(read):
    with pytest.warns(UserWarning, match=r"zone 4\): the enclosed mass is 0.35 solar masses, but"):
        read(FORTRAN.replace("E+07", "E+02"))


def test_rows_are_interpolated(read):
    star = read(FORTRAN).at(np.array([0, 5e6, 3e7]))
    np.testing.assert_allclose(star.density, [9e9, 9e9, 3e9])
    np.testing.assert_allclose(star.velocity, [0, -5e6, -1.2e7])
