import numpy as np


def difference(u, expected):
    """The largest difference over a field's largest value, with one scale for both momenta."""
    scale = abs(expected).max(axis=(1, 2))
    scale[1:3] = scale[1:3].max()
    return (abs(u - expected).max(axis=(1, 2)) / scale).max()


def read_with_vtk(path):
    """A snapshot's time, its nodes along x and y, and its fields, as VTK's own reader has them."""
    from vtkmodules import vtkIOXML
    from vtkmodules.util.numpy_support import vtk_to_numpy

    kind = "PRectilinearGrid" if path.suffix == ".pvtr" else "RectilinearGrid"
    reader = getattr(vtkIOXML, f"vtkXML{kind}Reader")(file_name=str(path))
    reader.Update()
    grid = reader.GetOutput()
    x, y = vtk_to_numpy(grid.GetXCoordinates()), vtk_to_numpy(grid.GetYCoordinates())
    arrays = map(grid.GetCellData().GetArray, ["varID", "varIU", "varIV", "varIP"])
    u = np.array([vtk_to_numpy(array).reshape(len(y) - 1, len(x) - 1) for array in arrays])
    return grid.GetFieldData().GetArray("TimeValue").GetValue(0), x.copy(), y.copy(), u
