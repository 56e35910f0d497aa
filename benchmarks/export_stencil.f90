! The exported stencil beside the same loops in Fortran, and the cost of a call. They take turns.
program stencil
  use, intrinsic :: iso_fortran_env, only: dp => real64, int64
  use timed
  implicit none
  integer, parameter :: sides(*) = [8, 128, 512, 2000, 4000]
  real(dp), allocatable :: u(:, :), out(:, :)
  real(dp) :: best(2), total
  integer :: size_number, n, calls, round, who

  do size_number = 1, size(sides)
    n = sides(size_number)
    calls = max(3, min(20000, 20000000 / n**2))
    allocate (u(n, n), out(n, n), source=1.0_dp)
    best = huge(best)
    do round = 1, 9
      do who = 1, 2
        best(who) = min(best(who), seconds(who))
      end do
    end do
    print '(a, i4, a, f10.3, a, f10.3, a, f6.2)', 'Stencil, n = ', n, ':', 1e6 * best(1), &
      ' us; gfortran', 1e6 * best(2), ' us; ratio', best(1) / best(2)
    if (n == 8) print '(a, f6.3, a, f6.3, a)', 'Whole arrays, n = 8: ', &
      1e6 * minval([(seconds(3), round = 1, 9)]), ' us; a sum: ', &
      1e6 * minval([(seconds(4), round = 1, 9)]), ' us'
    deallocate (u, out)
  end do

contains

  real(dp) function seconds(who)
    integer, intent(in) :: who
    integer(int64) :: start, finish, rate
    integer :: k
    call system_clock(start, rate)
    do k = 1, calls
      if (who == 1) call timed_step(out, u, 0.1_dp)
      if (who == 2) call step(out, u, 0.1_dp, n)
      if (who == 3) call timed_slices(out, u, 0.1_dp)
      if (who == 4) call timed_norm(u, total)
    end do
    call system_clock(finish)
    seconds = real(finish - start, dp) / rate / calls
  end function

  subroutine step(out, u, k, n)
    integer, intent(in) :: n
    real(dp), intent(in) :: u(n, n), k
    real(dp), intent(inout) :: out(n, n)
    integer :: i, j
    !$omp parallel do
    do j = 2, n - 1
      do i = 2, n - 1
        out(i, j) = u(i, j) + k * (u(i - 1, j) + u(i + 1, j) + u(i, j - 1) + u(i, j + 1) - 4 * u(i, j))
      end do
    end do
  end subroutine
end program
