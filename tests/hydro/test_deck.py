"""Reading decks: every spelling of a good one gives the same run, and a bad one says why."""

import codecs
import warnings
from dataclasses import replace

import numpy as np
import pytest

from triga.hydro.deck import Deck, read_deck

pytestmark = pytest.mark.filterwarnings("error")

PLAIN = """\
Pierre's deck, réglé à la main
&RUN
tend=2.5   # pas très long
/
&MESH
nx=30
ny=40
dx=0.001
/
&HYDRO
scheme=plmde
/
"""
MEANT = Deck(tend=2.5, nx=30, ny=40, dx=0.001, scheme="plmde")


@pytest.fixture
def read(tmp_path):
    def read(content, **overrides):
        path = tmp_path / "deck.nml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_deck(path, overrides)

    return read


SPELLINGS = {
    "plain": PLAIN,
    "bom": codecs.BOM_UTF8 + PLAIN.partition("&RUN\n")[2].encode(),
    "next-line": PLAIN.replace("long", "long\x85nx=abc"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "cr": PLAIN.replace("\n", "\r"),
    "tabs": PLAIN.replace("=", "\t= \t").replace("\n", "\t\n\t"),
    "upper case": PLAIN.upper(),
    "trailing commas": PLAIN.replace("0\n", "0,\n"),
    "one line": "&RUN tend=2.5 / &MESH nx=30, ny = 40 dx=1.d-3/ &HYDRO scheme='plmde' /",
    "old terminators": "$RUN tend=2.5 $END\n&MESH nx=30;ny=40,dx=.001,scheme=plmde &end",
    "no groups": 'tend=25D-1\nnx=3e1\nny="40"\ndx=1.0-3\nscheme = "PLMDE" ! it\'s "best"',
    "commented out": PLAIN + "# nx=1\n! ny=2\n   #dx=abc",
    "last wins": "nx=7\n" + PLAIN,
    "speed keys": PLAIN + "tilesize=X, nxystep=999 morton=\nchkpt=0\nidimbloc=1 stepbystep=1",
    "prose that starts with a key": "Gamma ray burst\nScheme comparison\n" + PLAIN,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings(read, spelling):
    assert read(SPELLINGS[spelling]) == MEANT


@pytest.mark.parametrize(
    ("line", "changes", "warning"),
    [
        ("tend=200.02000.", {"tend": 200.02}, "line 13: tend .* reading 200.02"),
        ("courant=0.9", {}, "line 13: .*'courant'.*'courant_factor'"),
        ("nz=3, nx=5", {"nx": 5}, "unknown key 'nz'"),
        ("nimage=5", {}, "triga animate"),
        ("inflow_up=1 0 0 1", {"inflow_up": (1, 0, 0, 1)}, "boundary_up is not 'inflow'"),
        ("This deck once had nx = 99", {}, "line 13: ignoring 'This deck"),
        ("&RUN noutput=1", {"noutput": 1}, "cut short"),
    ],
)
def test_warnings(read, line, changes, warning):
    with pytest.warns(UserWarning, match=warning):
        assert read(PLAIN + line) == replace(MEANT, **changes)


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("dx=0,05", "dx = '0,05' is not a number.*point"),
        ("dx=0,05, nx=3", "dx = '0,05' is not a number"),
        ("dx=1/20", "dx = '1/20' is not a number"),
        ("dx=1.2.3", "not a number"),
        ("dx=nan", "not a number"),
        ("dx=-0.05", "dx .* must be between"),
        ("tend=1e999", "too large"),
        ("nx=abc", "nx = 'abc' is not a number"),
        ("nx=", "nx = '' is not a number"),
        ("nx= ny=3", "nx = '' is not a number"),
        ("nx=1 000", "not a number"),
        ("nx=1,000", "not a number"),
        ("nx=1.000", "units or thousands"),
        ("nx=10.5", "whole number"),
        ("nx=1e30", "too large"),
        ("nx=0", "nx .* must be positive"),
        ("nx 100", "write nx=100"),
        ("nx: 100", "write nx=100"),
        ("gamma=1", "gamma .* above 1"),
        ("testcase=4", "testcase .* 3 .wavy"),
        ("scheme=ppm", "muscl, plmde or collela"),
        ("boundary_up=0", "boundary_up .* 1 .wall"),
        ("boundary_left=4", "boundary_left .* 1 .wall"),
        ("boundary_right=3", "boundary_right .* boundary_left must be 3"),
        ("boundary_down=3", "boundary_down .* boundary_up must be 3"),
        ("boundary_up=mirror", "boundary_up .* 1 .wall"),
        ("boundary_up=inflow", "needs inflow_up = density"),
        ("inflow_up=1,0,1", "must be four numbers"),
        ("inflow_up=1,5, 0, 0, 1", "must be four numbers"),
        ("inflow_up=1,0,x,1", "'x' is not a number"),
        ("inflow_up=0,0,0,1", "positive density and pressure"),
        ("courant_factor=1.01", "courant_factor .* at most 1"),
        ("riemann=roe", "iterative or hllc"),
        ("dtype=float16", "float64 or float32"),
        ("problem=noh", "sod_x, sod_y, .* or wave"),
        ("problem=wave, boundary_left=1", "faces boundary_right, which wave makes periodic"),
        ("checkpoint_steps=-1", "zero or more"),
        ("on_output=maybe", ".true. or .false."),
    ],
)
def test_errors_name_the_line(read, line, complaint):
    with pytest.raises(ValueError, match=f"deck.nml, line 13: .*{complaint}"):
        read(PLAIN + line)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "set tend, nstepmax or both"),
        ("nx=10", "set tend, nstepmax or both"),
        (b"PK\3\4\0\0", "not a text file"),
        (PLAIN.encode("utf-16"), "deck.nml, line 1: .* save it as UTF-8"),
        ("tend=1\n! Müller".encode("latin-1"), "deck.nml, line 2: .* save it as UTF-8"),
        ("#" * 2**21, "too large"),
        ("nx=" + " ," * 10**5, "longer than"),
    ],
    ids=["empty", "endless", "binary", "utf-16", "latin-1", "huge", "long line"],
)
def test_files_that_are_no_deck(read, content, complaint):
    with pytest.raises(ValueError, match=complaint):
        read(content)


def test_a_setting_with_no_equals_sign_is_not_taken_for_prose(read):
    with pytest.raises(ValueError, match="write nx=30"):
        read("tend=1\nnx\uff1d30")
    for line in ("nx: 30, ny: 40", "dx 0.05 cm"):
        with pytest.warns(UserWarning, match="line 2: ignoring"):
            read(f"tend=1\n{line}")


def test_overrides(read):
    deck = read(PLAIN + "ny=abc", NX=np.int64(9), ny="1d1", dx=0.1 + 0.2, tend=None, nstepmax=3)
    assert deck == replace(MEANT, nx=9, ny=10, dx=0.1 + 0.2, tend=None, nstepmax=3)


def test_sides_in_words_and_an_inflow(read):
    deck = read(PLAIN + "boundary_left='Inflow', inflow_left=1.4, 3 0,1d0, boundary_right=outflow")
    assert (deck.inflow("left"), deck.boundary_right) == ((1.4, 3, 0, 1), "outflow")
    assert deck == read(
        PLAIN, boundary_left="inflow", inflow_left=np.array([1.4, 3, 0, 1]), boundary_right=2
    )


def test_a_problem_brings_settings_that_the_deck_may_change(read):
    deck = read("problem='Rayleigh-Taylor', ny=90, gamma=2")
    assert (deck.nx, deck.dx, deck.gravity_y, deck.gamma) == (30, 1.5 / 90, -0.1, 2)
    assert (deck.tend, deck.exact_times, deck.boundary_left) == (8.5, True, "periodic")
    assert read("problem=wave, nstepmax=3", tend=None).tend is None
    with pytest.warns(UserWarning, match="ignoring testcase"):
        read("problem=wave, testcase=2")


def test_bad_overrides(read):
    with pytest.raises(ValueError, match="unknown key 'gama'.*'gamma'"):
        read(PLAIN, gama=1.5)
    with pytest.raises(ValueError, match="override: nx = '2.5' must be a whole number"):
        read(PLAIN, nx=2.5)


def test_the_examples_load(pytestconfig):
    paths = list((pytestconfig.rootpath / "examples").glob("*.nml"))
    assert paths
    assert all(read_deck(path, {}).tend > 0 for path in paths)


@pytest.mark.parametrize(
    ("name", "nx", "ny", "tend", "nstepmax"),
    [
        ("input2", 2000, 2000, 200.02, 20),
        ("input6000", 6000, 6000, 20000, 100),
        ("inputX", 1000, 1000, 1, None),
        ("input_250x125_corner", 250, 125, 200, None),
        ("input_500x500_center", 500, 500, 1600, None),
        ("input_64k_64k_center", 65536, 65536, 1600, 10),
        ("input_sedov_250x250", 250, 250, 2, 200),
    ],
)
def test_hydros_own_decks(shared, name, nx, ny, tend, nstepmax):
    warnings.filterwarnings("ignore", ".*stray dot")
    deck = read_deck(shared / "hydro" / "decks" / f"{name}.nml", {})
    assert (deck.nx, deck.ny, deck.tend, deck.nstepmax) == (nx, ny, tend, nstepmax)
    assert deck.courant_factor == 0.8
