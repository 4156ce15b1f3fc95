! Routines with local arrays of a megabyte, which -frecursive or -fopenmp puts on the stack.
! It runs for as many seconds as its argument says. Only the ends of the outer array are touched.
module kernels
contains
  subroutine smooth(r)
    real(8) :: r, w(131072)
    integer :: i
    w(1) = r
    do i = 2, size(w)
      w(i) = 0.5d0 * w(i - 1) + 1
    end do
    r = sum(w) / size(w)
  end subroutine

  subroutine sweep(r)
    real(8) :: r
    real(8), volatile :: unused(131072)
    unused(1) = r
    call smooth(r)
    unused(size(unused)) = r
  end subroutine
end module

program arrays
  use kernels
  real(8) :: r = 1, seconds, now = 0
  character(16) :: word
  call get_command_argument(1, word)
  read (word, *) seconds
  do while (now < seconds)
    call sweep(r)
    call cpu_time(now)
  end do
  if (r < 0) print *, r
end program
