! Calls two exported libraries in all the ways that Fortran has. With an argument, it fails instead.
program caller
  use, intrinsic :: iso_c_binding
  use first
  use second
  implicit none
  type :: particle
    integer(c_int) :: tag
    real(c_double) :: mass, charge
  end type
  real(c_double) :: u(-2:5, 0:6), out(8, 7), expected(8, 7), total, sums(7), x(5), own(40, 40)
  real(c_double), allocatable :: picked(:)
  complex(c_double_complex) :: z(3), product
  logical :: mask(5), is_any
  logical(c_bool) :: small_mask(5)
  type(particle) :: particles(5)
  integer(c_int64_t) :: count
  integer :: i, j, stat, failures

  u = reshape([(real(i, c_double), i = 1, size(u))], shape(u))
  if (command_argument_count() > 0) call first_weigh(out, u(0:, :), 1)

  call first_enter(u)
  call first_weigh(out, u, 10)
  call first_exit(u)
  expected = reshape([((u(i - 3, j - 1) + 10 * (i - 1) + (j - 1), i = 1, 8), j = 1, 7)], [8, 7])
  call check(all(out == expected), 'u(i, j) is u[i - 1, j - 1], whatever its lower bounds')

  out = 0
  call first_weigh(out(8:2:-2, 2:3), u(0:3, 1:4:3), 0_c_int64_t)
  call check(all(out(8:2:-2, 2) == u(0:3, 1)) .and. all(out(8:2:-2, 3) == u(0:3, 4) + 1), 'sections')
  call check(all(out(1:7:2, :) == 0) .and. all(out(:, 4:) == 0), 'nothing beside a section')
  call first_weigh(out(2:1, :), u, 1)

  call first_weigh(out, u(0:, :), 1, stat=stat)
  call check(stat == 1 .and. index(first_error(), 'IndexError') == 1, 'a status')
  call check(index(first_error(), 'test_callers.py", line') > 0, 'the line in Python')
  call check(second_error() == '', 'each library has its own message')

  x = [1, -2, 3, -4, 5]
  mask = transfer(int(x) * 256, mask)  ! as if it had never been set
  call first_mark(mask, x, .false., count, is_any)
  call check(all(transfer(mask, [0]) == [1, 0, 1, 0, 1]) .and. count == 3 .and. is_any, 'logical')
  call first_mark(small_mask, -x, .true., count, is_any)
  call check(logical(all(small_mask .eqv. mask)) .and. count == 3, 'logical(c_bool)')
  particles = [(particle(i, x(i), 0), i = 1, 5)]
  call first_mark(mask, particles%mass, .true., count, is_any)
  call check(all(mask .eqv. x < 0), 'a component')

  z = [(1, 1), (0, 2), (3, 0)]
  call second_turn(z, (0.0_c_double, 1.0_c_double), product)
  call check(all(z == [(-1, 1), (-2, 0), (0, 3)]) .and. product == (-3, 4), 'complex')

  call second_summary(u, sums, picked)
  call check(all(sums == sum(u, 1)) .and. all(picked == [55, 56]), 'returned arrays')

  failures = 0
  !$omp parallel do num_threads(4) private(own, total) reduction(+: failures)
  do i = 1, 64
    own = i
    call first_weigh(own, own, 0)
    total = sum(own)
    if (total /= 1600 * i + 40 * 780) failures = failures + 1
  end do
  call check(failures == 0, 'inside a parallel region')
  print '(a)', 'all is well'

contains

  subroutine check(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (.not. holds) print '(2a)', 'wrong: ', what
  end subroutine
end program
