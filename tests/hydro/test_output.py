"""Snapshots as VTK's own reader sees them, the picture, and the claim on a folder."""

from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

import triga as tg
from triga.hydro import output, vtk


def test_vtk_reads_the_snapshots(tmp_path, monkeypatch):
    from vtkmodules.util.numpy_support import vtk_to_numpy
    from vtkmodules.vtkIOXML import vtkXMLRectilinearGridReader

    monkeypatch.setattr(vtk, "BAND", 15)  # two rows at a time, and one left over
    states = {t: np.random.default_rng(0).normal(t, size=(4, 5, 7)) for t in (0.0, 0.1 + 0.2)}
    series = vtk.Series(tmp_path)
    for t, u in states.items():
        series.add(tg.array(u), 1e-7, t)

    listed = ElementTree.parse(tmp_path / "Hydro.pvd").findall("Collection/DataSet")
    assert [float(entry.get("timestep")) for entry in listed] == list(states)
    for entry, (t, u) in zip(listed, states.items(), strict=True):
        reader = vtkXMLRectilinearGridReader(file_name=str(tmp_path / entry.get("file")))
        reader.Update()
        grid = reader.GetOutput()
        assert grid.GetDimensions() == (8, 6, 2)
        assert grid.GetFieldData().GetArray("TimeValue").GetValue(0) == t
        np.testing.assert_array_equal(vtk_to_numpy(grid.GetXCoordinates()), 1e-7 * np.arange(8))
        np.testing.assert_array_equal(vtk_to_numpy(grid.GetYCoordinates()), 1e-7 * np.arange(6))
        for name, field in zip(["varID", "varIU", "varIV", "varIP"], u, strict=True):
            found = vtk_to_numpy(grid.GetCellData().GetArray(name))
            np.testing.assert_array_equal(found, field.astype(np.float32).ravel())


def test_a_large_field_is_averaged_for_the_picture(monkeypatch):
    monkeypatch.setattr(output, "MOST_PIXELS", 3)
    monkeypatch.setattr(vtk, "BAND", 1)
    field = np.arange(40.0).reshape(5, 8)
    expected = [[field[j : j + 2, i : i + 3].mean() for i in (0, 3, 6)] for j in (0, 2, 4)]
    np.testing.assert_allclose(output.coarsened(tg.array(field)), expected, rtol=1e-15)


@pytest.mark.parametrize("shape", [(10, 20), (1, 500), (500, 1)])
def test_the_picture(tmp_path, shape):
    u = tg.array(np.random.default_rng(0).uniform(size=(4, *shape)))
    output.draw_density(tmp_path / "a.png", u, 0.1, 1.0)
    assert len(np.unique(imread(tmp_path / "a.png")[..., :3].sum(axis=-1))) > 256


def test_a_folder_is_claimed_once(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    output.claim_folder(tmp_path, overwrite=False)
    (tmp_path / "Hydro_0009.vtr").touch()
    with pytest.raises(FileExistsError, match="another run"):
        output.claim_folder(tmp_path, overwrite=False)
    output.claim_folder(tmp_path, overwrite=True)
    assert {path.name for path in tmp_path.iterdir()} == {"notes.txt", "run.json"}


def test_new_folders_are_numbered(tmp_path):
    names = [output.claim_new_folder(tmp_path / "results" / "v1.5").name for _ in range(3)]
    assert names == ["v1.5", "v1.5-2", "v1.5-3"]
