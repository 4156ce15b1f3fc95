! OpenMP workers whose time is spread over a module, libgfortran and libm.
module waves
contains
  real(8) function damp(x)
    real(8), intent(in) :: x(:, :)
    damp = sum(exp(-x) * cos(x))
  end function
  real(8) function couple(x)
    real(8), intent(in) :: x(:, :)
    couple = sum(matmul(x, x))
  end function
end module

program main
  use waves
  real(8), allocatable :: x(:, :)
  real(8) :: total = 0
  integer :: round
  !$omp parallel do private(x) reduction(+:total) num_threads(2)
  do round = 1, 1200
    allocate(x(150, 150))
    call random_number(x)
    total = total + damp(x) + couple(x)
    deallocate(x)
  end do
  if (total == 42) stop 1
end program
