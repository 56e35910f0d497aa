! As much of the `mpi` module as blast.f90 uses, for an MPICH that was built with no Fortran, as
! the one from pip is. The Makefile takes it only where there is no mpifort.
module mpi
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: MPI_Init, MPI_Finalize, MPI_Comm_rank, MPI_Comm_size, MPI_Allreduce, MPI_Sendrecv

  ! MPICH's handles are ints, and its ABI fixes their values.
  integer, parameter, public :: MPI_COMM_WORLD = int(z'44000000'), MPI_MAX = int(z'58000001')
  integer, parameter, public :: MPI_DOUBLE_PRECISION = int(z'4c00080b')  ! C's MPI_DOUBLE
  integer, parameter, public :: MPI_PROC_NULL = -1, MPI_STATUS_SIZE = 5

  interface
    integer(c_int) function init(count, words) bind(C, name='MPI_Init')
      import
      type(c_ptr), value :: count, words
    end function
    integer(c_int) function finalize() bind(C, name='MPI_Finalize')
      import
    end function
    integer(c_int) function comm_rank(comm, rank) bind(C, name='MPI_Comm_rank')
      import
      integer(c_int), value :: comm
      integer(c_int) :: rank
    end function
    integer(c_int) function comm_size(comm, ranks) bind(C, name='MPI_Comm_size')
      import
      integer(c_int), value :: comm
      integer(c_int) :: ranks
    end function
    integer(c_int) function allreduce(own, all, count, type, op, comm) bind(C, name='MPI_Allreduce')
      import
      real(c_double) :: own(*), all(*)
      integer(c_int), value :: count, type, op, comm
    end function
    integer(c_int) function sendrecv(sent, count, type, to, tag, received, room, its_type, from, &
                                     its_tag, comm, status) bind(C, name='MPI_Sendrecv')
      import
      real(c_double) :: sent(*), received(*)
      integer(c_int), value :: count, type, to, tag, room, its_type, from, its_tag, comm
      integer(c_int) :: status(*)
    end function
  end interface

contains

  subroutine MPI_Init(error)
    integer :: error
    error = init(c_null_ptr, c_null_ptr)
  end subroutine

  subroutine MPI_Finalize(error)
    integer :: error
    error = finalize()
  end subroutine

  subroutine MPI_Comm_rank(comm, rank, error)
    integer :: comm, rank, error
    error = comm_rank(comm, rank)
  end subroutine

  subroutine MPI_Comm_size(comm, ranks, error)
    integer :: comm, ranks, error
    error = comm_size(comm, ranks)
  end subroutine

  subroutine MPI_Allreduce(own, all, count, type, op, comm, error)
    real(c_double) :: own(*), all(*)
    integer :: count, type, op, comm, error
    error = allreduce(own, all, count, type, op, comm)
  end subroutine

  subroutine MPI_Sendrecv(sent, count, type, to, tag, received, room, its_type, from, its_tag, &
                          comm, status, error)
    real(c_double) :: sent(*), received(*)
    integer :: count, type, to, tag, room, its_type, from, its_tag, comm, status(*), error
    error = sendrecv(sent, count, type, to, tag, received, room, its_type, from, its_tag, comm, status)
  end subroutine
end module
