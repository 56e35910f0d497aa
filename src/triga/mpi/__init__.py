"""Grids that are cut across MPI ranks. With no launcher there is one rank, and no need of MPI."""

from triga.mpi.drafts import replacing
from triga.mpi.faults import abort
from triga.mpi.grid import Grid
from triga.mpi.job import together, world

__all__ = ["Grid", "abort", "replacing", "together", "world"]
