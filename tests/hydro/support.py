import numpy as np


def difference(u, expected):
    """The largest difference over a field's largest value, with one scale for both momenta."""
    scale = abs(expected).max(axis=(1, 2))
    scale[1:3] = scale[1:3].max()
    return (abs(u - expected).max(axis=(1, 2)) / scale).max()


def read_with_vtk(path, names=("varID", "varIU", "varIV", "varIP")):
    """A snapshot's time, its nodes along x and y, and its fields, as VTK's own reader has them."""
    from vtkmodules import vtkIOXML
    from vtkmodules.util.numpy_support import vtk_to_numpy

    kind = "PRectilinearGrid" if path.suffix == ".pvtr" else "RectilinearGrid"
    reader = getattr(vtkIOXML, f"vtkXML{kind}Reader")(file_name=str(path))
    reader.Update()
    grid = reader.GetOutput()
    x, y = vtk_to_numpy(grid.GetXCoordinates()), vtk_to_numpy(grid.GetYCoordinates())
    arrays = map(grid.GetCellData().GetArray, names)
    columns = np.column_stack([vtk_to_numpy(array) for array in arrays])
    u = columns.T.reshape(-1, len(y) - 1, len(x) - 1)
    return grid.GetFieldData().GetArray("TimeValue").GetValue(0), x.copy(), y.copy(), u


def read_with_yt(ds, names):
    """Fields `[y, x]` in cgs, placed by the coordinates that yt gives their cells."""
    x, y = (ds.r["index", axis].d for axis in "xy")
    order, (nx, ny, _) = np.lexsort((x, y)), ds.domain_dimensions
    return [ds.r[name].in_cgs().d[order].reshape(ny, nx) for name in names]
