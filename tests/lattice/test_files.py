import re
import struct
import tracemalloc
import warnings

import numpy as np
import pytest

from tests.lattice import oracle
from triga.lattice import Gauge, gauge, load

DIMS = 2, 4, 6, 2
LINKS = oracle.links(DIMS)
NERSC, ILDG, MILC, TEXT = (
    write(LINKS) for write in (oracle.nersc, oracle.ildg, oracle.milc, oracle.bridge)
)
BARE = oracle.lime_record("ildg-binary-data", oracle.stored(LINKS, ">f4"))
SCIDAC = oracle.lime_record("scidac-private-record-xml", b"") + BARE


@pytest.fixture
def path(tmp_path):
    return tmp_path / "field"


def flipped(content, place=-300):
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


GOOD = {
    **{
        f"nersc {real} {rows}": (oracle.nersc(LINKS, real, rows), None)
        for real in (">f4", "<f4", ">f8", "<f8")
        for rows in (2, 3)
    },
    "nersc with no type": (oracle.nersc(LINKS, ">f4", 2, FLOATING_POINT=None), None),
    "nersc IEEE32, little": (oracle.nersc(LINKS, "<f4", FLOATING_POINT="IEEE32"), None),
    "nersc IEEE64, big": (oracle.nersc(LINKS, ">f8", FLOATING_POINT="IEEE64"), None),
    "nersc with few keys": (oracle.nersc(LINKS, CHECKSUM=None, PLAQUETTE=None), DIMS),
    "nersc from Windows": (NERSC.replace(b"\n", b"\r\n", 11), None),
    "ildg 64": (ILDG, None),
    "ildg 32": (oracle.ildg(LINKS, 32), None),
    "bare lime": (BARE, DIMS),
    "milc little": (MILC, None),
    "milc big": (oracle.milc(LINKS, ">"), None),
    "text": (TEXT, DIMS),
    "text from Windows": (b"\xef\xbb\xbf" + TEXT.replace(b"\n", b" \r\n") + b"\r\n", DIMS),
    "text from Fortran": (TEXT.replace(b"e", b"D"), DIMS),
}


@pytest.mark.parametrize("name", GOOD)
def test_the_format_is_told_from_the_content(path, name):
    content, dims = GOOD[name]
    path.write_bytes(content)
    field, header, _ = gauge.read(path, dims, verify=True)
    assert field.dims == DIMS
    assert abs(field.links - LINKS).max() < 20 * np.finfo(header.real).eps


BAD = {
    "empty": (b"", None, "empty"),
    "unknown": (b"\x89PNG" * 99, None, "no format"),
    "gzip": (b"\x1f\x8b\x08" * 99, None, "compressed"),
    "nersc short": (NERSC[:-1], None, "cut short.*2×4×6×2 takes 55,296 bytes.*55,295"),
    "nersc long": (NERSC + bytes(8), None, "too long"),
    "nersc header short": (NERSC[:70], None, "no END_HEADER"),
    "nersc checksum": (flipped(NERSC), None, "checksum"),
    "nersc plaquette": (oracle.nersc(LINKS, PLAQUETTE=0.5), None, "plaquette as 0.5, but"),
    "nersc trace": (oracle.nersc(LINKS, LINK_TRACE="nan"), None, "link trace as nan"),
    "nersc dims": (oracle.nersc(LINKS, DIMENSION_4=4), None, "dimensions are wrong"),
    "nersc large": (oracle.nersc(LINKS, DIMENSION_1=4096, DIMENSION_4=4096), None, "cut short"),
    "nersc absurd": (oracle.nersc(LINKS, DIMENSION_2=10**30), None, "absurd"),
    "nersc negative": (oracle.nersc(LINKS, DIMENSION_2=-4, DIMENSION_3=-6), None, "absurd"),
    "nersc odd": (oracle.nersc(LINKS, DIMENSION_2=8, DIMENSION_3=3), None, "odd extent"),
    "nersc no dims": (oracle.nersc(LINKS, DIMENSION_3=None), None, "no DIMENSION_3"),
    "nersc su2": (oracle.nersc(LINKS, DATATYPE="4D_SU2_GAUGE"), None, "DATATYPE = '4D_SU2_GAUGE'"),
    "nersc type": (oracle.nersc(LINKS, FLOATING_POINT="VAX"), None, "FLOATING_POINT = 'VAX'"),
    "other dims": (NERSC, (2, 4, 2, 6), "are 2×4×6×2, and not 2×4×2×6"),
    "ildg short": (ILDG[:9000], None, "cut short.*'ildg-binary-data' claims 55,296"),
    "ildg short of its checksum": (ILDG[:-100], None, "cut short"),
    "scidac short of its checksum": (SCIDAC, DIMS, "ends without a checksum"),
    "two in one": (ILDG + ILDG, None, "several fields"),
    "checkpoint": (oracle.lime_record("triga-langevin-json", b""), None, "Langevin run"),
    "ildg checksum": (flipped(ILDG), None, "checksum"),
    "ildg dims": (oracle.ildg(LINKS, dims=(2, 4, 6, 4)), None, "dimensions are wrong"),
    "ildg absurd": (ILDG[:8] + struct.pack(">Q", 2**63) + ILDG[16:], None, "a size in it is wrong"),
    "ildg precision": (ILDG.replace(b">64<", b">16<"), None, "precision of 16"),
    "lime with no links": (oracle.lime_record("other", b"1"), None, "no record"),
    "bare lime": (BARE, None, "give them as dims"),
    "milc short": (MILC[:-4], None, "cut short"),
    "milc header short": (MILC[:50], None, "cut short"),
    "milc checksum": (flipped(MILC), None, "checksum"),
    "milc absurd": (oracle.milc(LINKS, dims=[2**31 - 2] * 4), None, "absurd"),
    "milc site list": (oracle.milc(LINKS, site_order=1), None, "natural order"),
    "text with no dims": (TEXT, None, "give them as dims.* 96 sites"),
    "text short": (TEXT[:-100], DIMS, "cut short"),
    "text dims": (TEXT, (4096,) * 4, "dimensions are wrong"),
    "text commas": (TEXT.replace(b".", b","), DIMS, "entry 1 is .* not a number"),
    "text nan": (TEXT[:-24].rpartition(b"\n")[0] + b"\n1\nnan", DIMS, "NaN|numbers"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_refused_with_its_cause_and_little_memory(path, name):
    content, dims, message = BAD[name]
    path.write_bytes(content)
    Gauge(LINKS).plaquette()  # so that no compiling is counted
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"^{re.escape(str(path))}: .*({message})"):
            load(path, dims)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("wrong", [(8, 4, 2, 2), (4, 2, 8, 2)])
def test_dimensions_in_the_wrong_order_are_warned_of(path, wrong):
    omega = oracle.matrices((8, 2, 2, 4), seed=1, spread=2.0)
    path.write_bytes(
        oracle.bridge(oracle.transformed(oracle.links((4, 2, 2, 8), spread=0.2), omega))
    )
    with warnings.catch_warnings(action="error"):
        load(path, (4, 2, 2, 8))
    with pytest.warns(UserWarning, match="in the order x, y, z, t"):
        load(path, wrong)


def test_checks_can_be_waived(path):
    path.write_bytes(oracle.nersc(LINKS, CHECKSUM="0", PLAQUETTE=0.5))
    assert (load(path, verify=False).links == LINKS).all()


def test_links_that_are_not_in_su3_are_warned_of(path):
    path.write_bytes(oracle.bridge(1.01 * LINKS))
    with pytest.warns(UserWarning, match=r"not all links are in SU\(3\)"):
        load(path, DIMS)


@pytest.mark.parametrize(("precision", "rows"), [(64, 3), (32, 2)])
def test_nersc_is_written_as_others_write_it(path, precision, rows):
    Gauge(LINKS).save(path, "nersc", precision=precision, rows=rows)
    ours, theirs = (
        content.partition(b"END_HEADER\n")
        for content in (path.read_bytes(), oracle.nersc(LINKS, f">f{precision // 8}", rows))
    )
    assert ours[2] == theirs[2]
    values, expected = (dict(re.findall(rb"(\w+) = 0*(.*)", text[0])) for text in (ours, theirs))
    for key, value in expected.items():
        assert values[key] == value or float(values[key]) == pytest.approx(float(value), abs=1e-10)
    assert abs(load(path).links - LINKS).max() < 1e-6


@pytest.mark.parametrize("precision", [64, 32])
def test_ildg_is_written_as_others_write_it(tmp_path, precision):
    Gauge(LINKS).save(path := tmp_path / "field.ildg", precision=precision)
    content, data = path.read_bytes(), oracle.stored(LINKS, f">f{precision // 8}")
    assert oracle.lime_record("ildg-binary-data", data) in content
    assert b"<suma>%08x</suma><sumb>%08x</sumb>" % (*oracle.scidac_checksum(data, 96),) in content
    assert abs(load(path).links - LINKS).max() < 1e-6


def test_labels_are_always_written_and_kept_where_known(path):
    name = oracle.lime_record("ildg-data-lfn", b"lfn://a/b.7")
    for content, format, expected in [
        (oracle.nersc(LINKS, SEQUENCE_NUMBER=750), "nersc", b"\nSEQUENCE_NUMBER = 750\n"),
        (name + ILDG, "ildg", name),
        (MILC, "nersc", b"\nSEQUENCE_NUMBER = 0\n"),
        (MILC, "ildg", oracle.lime_record("ildg-data-lfn", b"unknown")),
    ]:
        path.write_bytes(content)
        load(path).save(path, format)
        assert expected in path.read_bytes()


def test_a_save_that_fails_loses_nothing(path, monkeypatch):
    path.write_bytes(MILC)
    for links, options in [
        (LINKS, {"format": "milc"}),
        (LINKS, {"format": "ildg", "rows": 2}),
        (LINKS, {"precision": 16}),
        (2 * LINKS, {"rows": 2}),
        (np.nan * LINKS, {}),
    ]:
        with pytest.raises(ValueError, match=r"must be|rows|NaN"):
            Gauge(links).save(path, **options)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match=r"No space.*field'"):
        Gauge(LINKS).save(path)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [MILC]
