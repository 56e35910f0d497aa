! A blast in the corner of a closed box: `blast DECK [STATE]`.
!
! The deck, MPI and the time loop are Fortran's, and the sweeps are Hydro's, from sweeps.py. Each
! rank has a band of rows. The answer is that of `triga hydro -i DECK`, to the last bit.
program blast
  use, intrinsic :: iso_fortran_env, only: dp => real64
  use mpi
  use sweeps
  implicit none

  integer, parameter :: mass = 1, energy = 4
  real(dp), parameter :: least_speed = 1e-10_dp
  real(dp) :: tend = huge(tend), dtoutput, dx = 1, courant_factor = 0.5_dp, slope_type
  integer :: nstepmax = huge(nstepmax), nx = 20, ny = 20, testcase = 1
  namelist /run/ tend, nstepmax, dtoutput /mesh/ nx, ny, dx, testcase
  namelist /hydro/ courant_factor, slope_type

  real(dp), allocatable :: u(:, :, :), spare(:, :, :)
  real(dp) :: t = 0, dt = 0, speed, fastest(1), unused
  integer :: rank, ranks, below, above, first, last, step = 0, error

  call MPI_Init(error)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, error)
  call read_deck()
  below = merge(rank - 1, MPI_PROC_NULL, rank > 0)
  above = merge(rank + 1, MPI_PROC_NULL, rank < ranks - 1)
  first = rank * ny / ranks + 1
  last = (rank + 1) * ny / ranks

  ! Two layers of ghost cells lie round this rank's own.
  allocate (u(-1:nx + 2, first - 2:last + 2, 4), source=0.0_dp)
  u(:, :, mass) = 1
  u(:, :, energy) = 1e-5_dp
  if (first == 1) u(1, 1, energy) = 1 / dx / dx
  spare = u
  call sweeps_enter(u)
  call sweeps_enter(spare)

  ! A pair of steps share a length, and sweep in opposite orders. The first pair's is halved.
  call sweeps_along_x(spare, u, 0.0_dp, speed)
  do while (t < tend .and. step < nstepmax)
    if (mod(step, 2) == 0) then
      call greatest_of_ranks([speed], fastest, 1)
      dt = courant_factor * dx / max(fastest(1), least_speed) * merge(1.0_dp, 0.5_dp, step > 0)
      call sweeps_along_x(spare, u, dt / dx, unused)
      call sweep_along_y(u, spare)
    else
      call sweep_along_y(spare, u)
      call sweeps_along_x(u, spare, dt / dx, speed)
    end if
    t = t + dt
    step = step + 1
  end do

  call sweeps_exit(spare)
  call sweeps_exit(u)
  call report()
  call MPI_Finalize(error)

contains

  subroutine read_deck()
    character(len=4096) :: path
    integer :: deck
    if (command_argument_count() < 1) error stop 'usage: blast DECK [STATE]'
    call get_command_argument(1, path)
    open (newunit=deck, file=path, status='old', action='read')
    read (deck, run)
    read (deck, mesh)
    read (deck, hydro)
    close (deck)
    if (testcase /= 1) error stop 'this program knows only testcase = 1'
    if (ny < 2 * ranks) error stop 'each rank needs two rows'
  end subroutine

  subroutine sweep_along_y(out, in)
    real(dp), intent(inout) :: out(:, :, :), in(-1:, first - 2:, :)
    call pass(in(:, last - 1:last, :), above, in(:, first - 2:first - 1, :), below)
    call pass(in(:, first:first + 1, :), below, in(:, last + 1:last + 2, :), above)
    call sweeps_along_y(out, in, dt / dx, first == 1, last == ny)
  end subroutine

  ! Only these rows travel between the device and the host.
  subroutine pass(rows, to, ghosts, from)
    real(dp), intent(inout) :: rows(:, :, :), ghosts(:, :, :)
    integer, intent(in) :: to, from
    real(dp), allocatable :: sent(:, :, :), received(:, :, :)
    integer :: status(MPI_STATUS_SIZE)
    if (to /= MPI_PROC_NULL) call sweeps_update_host(rows)
    allocate (sent, received, source=rows)
    call MPI_Sendrecv(sent, size(sent), MPI_DOUBLE_PRECISION, to, 0, received, size(received), &
                      MPI_DOUBLE_PRECISION, from, 0, MPI_COMM_WORLD, status, error)
    if (from == MPI_PROC_NULL) return
    ghosts = received
    call sweeps_update_device(ghosts)
  end subroutine

  subroutine greatest_of_ranks(own, greatest, count)
    integer, intent(in) :: count
    real(dp), intent(in) :: own(count)
    real(dp), intent(out) :: greatest(count)
    call MPI_Allreduce(own, greatest, count, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD, error)
  end subroutine

  ! The file holds u(nx, ny, 4), as bare numbers.
  subroutine report()
    real(dp), allocatable :: own(:, :, :), whole(:, :, :)
    character(len=4096) :: path
    integer :: file
    allocate (own(nx, ny, 4), whole(nx, ny, 4), source=-huge(t))
    own(:, first:last, :) = u(1:nx, first:last, :)
    call greatest_of_ranks(own, whole, size(own))
    if (rank > 0) return
    print '(a, i0, a, es23.16, a, f0.6)', 'After ', step, ' steps, at t =', t, &
      ', the densest cell has ', maxval(whole(:, :, mass))
    if (command_argument_count() < 2) return
    call get_command_argument(2, path)
    open (newunit=file, file=path, access='stream', status='replace')
    write (file) whole
    close (file)
  end subroutine
end program
