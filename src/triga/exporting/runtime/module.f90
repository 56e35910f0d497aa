! @mark@, for the device "@device@".
! Compile this file with your program, and link with -l@library@.
!
! u(i, j) here is u[i - 1, j - 1] in the kernel, whatever u's lower bounds. No section is copied.
!
! INDICES ARE PYTHON'S, AND COUNT FROM 0. That holds for those that a kernel reads from an array,
! takes as an argument, returns, or names in a message: subtract 1 from yours before a call.
!
! Returned numbers and arrays follow the arguments. Each subroutine takes an optional stat, which is
! zero on success, and @library@_error() then has the message. Without it, an error stops the program.
module @library@
  use, intrinsic :: iso_c_binding
  use, intrinsic :: iso_fortran_env, only: error_unit
  implicit none
  private

@public@
  public :: @library@_enter, @library@_exit, @library@_update_host, @library@_update_device
  public :: @library@_wait, @library@_set_device, @library@_set_stream, @library@_error

  type, bind(C) :: triga_array
    type(c_ptr) :: data, buffer
    integer(c_int32_t) :: type, ndim
    integer(c_int64_t) :: shape(15), strides(15)
  end type

  interface
    function triga_enter(array) bind(C, name="@library@_enter")
      import
      type(triga_array), value :: array
      integer(c_int) :: triga_enter
    end function
    function triga_exit(array) bind(C, name="@library@_exit")
      import
      type(triga_array), value :: array
      integer(c_int) :: triga_exit
    end function
    function triga_update_host(array) bind(C, name="@library@_update_host")
      import
      type(triga_array), value :: array
      integer(c_int) :: triga_update_host
    end function
    function triga_update_device(array) bind(C, name="@library@_update_device")
      import
      type(triga_array), value :: array
      integer(c_int) :: triga_update_device
    end function
    function triga_wait() bind(C, name="@library@_wait")
      import
      integer(c_int) :: triga_wait
    end function
    function triga_set_device(number) bind(C, name="@library@_set_device")
      import
      integer(c_int), value :: number
      integer(c_int) :: triga_set_device
    end function
    function triga_set_stream(stream) bind(C, name="@library@_set_stream")
      import
      type(c_ptr), value :: stream
      integer(c_int) :: triga_set_stream
    end function
    pure function triga_error() bind(C, name="@library@_error")
      import
      type(c_ptr) :: triga_error
    end function
    pure function triga_length(text) bind(C, name="strlen")
      import
      type(c_ptr), value :: text
      integer(c_size_t) :: triga_length
    end function
    subroutine triga_free(memory) bind(C, name="free")
      import
      type(c_ptr), value :: memory
    end subroutine
  end interface
@interfaces@

contains

  ! The message of this thread's latest error.
  recursive function @library@_error() result(triga_message)
    character(len=triga_length(triga_error())) :: triga_message
    character(kind=c_char), pointer :: triga_letters(:)
    call c_f_pointer(triga_error(), triga_letters, [len(triga_message)])
    if (len(triga_message) > 0) triga_message = transfer(triga_letters, triga_message)
  end function

  recursive subroutine triga_finish(triga_status, stat)
    integer(c_int), intent(in) :: triga_status
    integer, intent(out), optional :: stat
    if (present(stat)) then
      stat = triga_status
    else if (triga_status /= 0) then
      write (error_unit, '(a)') @library@_error()
      flush (error_unit)
      error stop 1
    end if
  end subroutine

  pure function triga_gap(first, second)
    type(c_ptr), intent(in) :: first, second
    integer(c_int64_t) :: triga_gap
    triga_gap = transfer(second, 0_c_intptr_t) - transfer(first, 0_c_intptr_t)
  end function

  ! Waits for the kernels so far. A call that needs nothing back returns before its kernel ends.
  recursive subroutine @library@_wait(stat)
    integer, intent(out), optional :: stat
    call triga_finish(triga_wait(), stat)
  end subroutine

  ! Before any other call. Devices count from 0.
  recursive subroutine @library@_set_device(number, stat)
    integer, intent(in) :: number
    integer, intent(out), optional :: stat
    call triga_finish(triga_set_device(int(number, c_int)), stat)
  end subroutine

  ! A CUDA stream or an OpenCL command queue for all later work, or c_null_ptr for the default.
  recursive subroutine @library@_set_stream(stream, stat)
    type(c_ptr), intent(in) :: stream
    integer, intent(out), optional :: stat
    call triga_finish(triga_set_stream(stream), stat)
  end subroutine
@procedures@
end module
