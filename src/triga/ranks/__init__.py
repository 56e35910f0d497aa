"""What both the core and `triga.mpi` must know about being one of several ranks, without MPI."""
