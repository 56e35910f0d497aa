"""Snapshots as VTK's own reader sees them, pictures, and the claim on a folder."""

import threading
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
from matplotlib.image import imread

import triga as tg
from tests.hydro.support import read_with_vtk, read_with_yt
from triga.hydro import Simulation, block, fields, output, pictures, snapshots, vtk
from triga.hydro.block import Block
from triga.hydro.deck import Deck
from triga.hydro.gas import FIELDS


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


@pytest.fixture
def series(tmp_path):
    """Two snapshots of a gas so fast that float32 could not tell its pressure from its energy."""
    gas = Simulation(lambda x, y: (1 + x, 1e5, -y, 2 + x * y), nx=9, ny=8, dx=0.25, gamma=1.5)
    found = {}
    for t in (0.0, 1e-7):
        gas.advance(until=t)
        state = [gas.gather(name).astype(np.float32) for name in FIELDS]
        found[gas.snapshot(tmp_path / "out")] = t, state
    return found


def test_a_snapshot_holds_pressure_and_velocity(series):
    for path, (t, (density, u, v, pressure)) in series.items():
        time, _, _, found = read_with_vtk(path.with_suffix(".vtr"), ["velocity", "pressure"])
        np.testing.assert_equal((time, found), (t, [u, v, 0 * u, pressure]))
        with h5py.File(path) as hdf:
            assert hdf["simulation_parameters"].attrs["current_time"] == t
            stored = [hdf["data/grid_0000000000"][name][0] for name in FIELDS]
        np.testing.assert_equal(stored, [density, u, v, pressure])
    frame = pictures.sampled(
        path.with_suffix(".vtr"), "pressure", pictures.read_settings(path.parent)
    )
    np.testing.assert_array_equal(frame, pressure)


@pytest.mark.slow
def test_yt_loads_the_series(series, tmp_path):
    yt = pytest.importorskip("yt")
    for ds, (t, state) in zip(yt.load(tmp_path / "out/Hydro_*.gdf"), series.values(), strict=True):
        assert (ds.current_time, ds.dimensionality, ds.periodicity[:2]) == (t, 2, (False, False))
        np.testing.assert_equal(ds.domain_right_edge.d, [2.25, 2, 1])
        np.testing.assert_equal(read_with_yt(ds, FIELDS), state)
        assert ds.r["gas", "mass"].sum().to("g").d == pytest.approx(state[0].sum() / 16)
        ds.gamma = ds.parameters["gamma"]
        sound = np.sqrt(1.5 * state[3] / state[0])
        np.testing.assert_allclose(read_with_yt(ds, ["sound_speed"])[0], sound, rtol=1e-6)


def test_a_program_replaces_snapshots_only_if_asked(tmp_path):
    gas = Simulation((1, 0, 0, 1), nx=9, ny=8)
    gas.snapshot(tmp_path)
    gas.save(tmp_path / "checkpoint.h5")
    for _ in range(2):  # the second time, the folder has gone beyond the checkpoint
        gas = Simulation.load(tmp_path / "checkpoint.h5")
        gas.advance(until=1)
        with pytest.raises(FileExistsError, match="overwrite=True"):
            Simulation((2, 0, 0, 1), nx=9, ny=8).snapshot(tmp_path)
        if (tmp_path / "Hydro_0002.gdf").exists():
            with pytest.raises(FileExistsError, match="overwrite=True"):
                gas.snapshot(tmp_path)
            assert gas.snapshot(tmp_path, overwrite=True).name == "Hydro_0002.gdf"
        gas.snapshot(tmp_path)
    assert [t for t, _ in snapshots.read_index(tmp_path)] == [0, 1, 1]
    Simulation((2, 0, 0, 1), nx=9, ny=8).snapshot(tmp_path, overwrite=True)
    kept = {"checkpoint.h5", "run.json", "Hydro.pvd", "Hydro_0001.vtr", "Hydro_0001.gdf"}
    assert {path.name for path in tmp_path.iterdir()} == kept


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
