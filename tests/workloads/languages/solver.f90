! A module procedure with an OpenMP loop, and an external one.
module solver
contains
  subroutine relax(cells)
    real :: cells(64)
    !$omp parallel do
    do i = 1, 64
      cells(i) = cells(i) / 2
    end do
  end subroutine
end module

subroutine dgemm(cells)
  real :: cells(64)
  cells = 1
end subroutine

program heat
  use solver
  real :: cells(64)
  call dgemm(cells)
  call relax(cells)
end program
