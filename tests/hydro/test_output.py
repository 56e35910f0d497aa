"""Snapshots as VTK's own reader sees them, pictures, and the claim on a folder."""

import threading
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

import triga as tg
from tests.hydro.support import read_with_vtk
from triga.hydro import Simulation, block, fields, output, pictures, snapshots, vtk
from triga.hydro.block import Block
from triga.hydro.deck import Deck


def test_vtk_reads_the_snapshots(tmp_path, monkeypatch):
    monkeypatch.setattr(block, "BAND", 15)  # two rows at a time, and one left over
    states = {t: np.random.default_rng(0).normal(t, size=(4, 5, 7)) for t in (0.0, 0.1 + 0.2)}
    series = snapshots.Series(tmp_path, Block(deck := Deck(nx=7, ny=5, dx=1e-7)), deck)
    for t, u in states.items():
        series.add(tg.array(u), t)
    series.flush()

    listed = ElementTree.parse(tmp_path / "Hydro.pvd").findall("Collection/DataSet")
    assert [float(entry.get("timestep")) for entry in listed] == list(states)
    for entry, (t, u) in zip(listed, states.items(), strict=True):
        expected = t, 1e-7 * np.arange(8), 1e-7 * np.arange(6), u.astype(np.float32)
        np.testing.assert_equal(read_with_vtk(tmp_path / entry.get("file")), expected)


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_a_snapshot_keeps_values_that_float32_cannot(tmp_path, scale):
    u = scale * np.random.default_rng(0).uniform(1, 2, (4, 5, 7))
    series = snapshots.Series(tmp_path, Block(deck := Deck(nx=7, ny=5)), deck)
    series.add(tg.array(u), 0.5)
    series.flush()
    ((_, stored),) = vtk.read_pieces(tmp_path / "Hydro_0001.vtr")
    assert np.array_equal([stored[name] for name in vtk.CONSERVED], u)
    assert np.array_equal(read_with_vtk(tmp_path / "Hydro_0001.vtr")[-1], u)


def test_the_run_goes_on_while_a_snapshot_is_written(tmp_path, monkeypatch):
    disk, encode = threading.Event(), vtk.rectilinear_grid
    monkeypatch.setattr(vtk, "rectilinear_grid", lambda *given: disk.wait(60) and encode(*given))
    deck = Deck(nx=3, ny=2)
    series, u = snapshots.Series(tmp_path, Block(deck), deck), tg.full((4, 2, 3), 1.0)
    series.add(u, 0.5)
    u[...] = 2
    series.poll()
    assert not (tmp_path / "Hydro.pvd").exists()
    disk.set()
    series.flush()
    assert snapshots.read_index(tmp_path) == [(0.5, "Hydro_0001.vtr")]
    assert (read_with_vtk(tmp_path / "Hydro_0001.vtr")[-1] == 1).all()


def test_a_large_field_is_averaged_for_the_picture(monkeypatch):
    monkeypatch.setattr(pictures, "MOST_PIXELS", 3)
    monkeypatch.setattr(block, "BAND", 1)
    u = np.arange(40.0).reshape(1, 5, 8)
    expected = [[u[0, j : j + 2, i : i + 3].mean() for i in (0, 3, 6)] for j in (0, 2, 4)]
    found = pictures.coarsened(*fields.stored(tg.array(u)), Block(Deck(nx=8, ny=5)))
    np.testing.assert_allclose(found, expected, rtol=1e-15)


@pytest.mark.parametrize("shape", [(1, 500), (500, 1)])
def test_the_picture_of_a_sliver(tmp_path, shape):
    density = np.random.default_rng(0).uniform(size=shape)
    Simulation((density, 0, 0, 1)).plot(path=tmp_path / "a.png")
    assert len(np.unique(imread(tmp_path / "a.png")[..., :3].sum(axis=-1))) > 256


def test_a_folder_is_claimed_once(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    output.claim_folder(tmp_path, overwrite=False)
    for name in ("Hydro_0009.vtr", "Hydro_0001_00003.vtr", "checkpoint.h5"):
        (tmp_path / name).touch()
    with pytest.raises(FileExistsError, match="another run: continue it with --restart"):
        output.claim_folder(tmp_path, overwrite=False)
    output.claim_folder(tmp_path, overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", "run.json"}


def test_new_folders_are_numbered(tmp_path):
    names = [output.claim_new_folder(tmp_path / "results" / "v1.5").name for _ in range(3)]
    assert names == ["v1.5", "v1.5-2", "v1.5-3"]
