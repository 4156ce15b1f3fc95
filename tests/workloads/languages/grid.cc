// A template, an operator, a lambda and an OpenMP loop, each left as a function of its own.
#include <cstdio>

namespace mesh {
template <class T, int N> struct Grid {
    T cells[N];
    __attribute__((noinline)) T operator()(int at) const { return cells[at % N]; }
    __attribute__((noinline)) void relax(T weight)
    {
#pragma omp parallel for
        for (int at = 0; at < N; at++)
            cells[at] *= weight;
    }
};
} // namespace mesh

int main(int argc, char **)
{
    static mesh::Grid<double, 64> grid;
    grid.relax(argc);
    std::printf("%f\n", [&](int at) { return grid(at); }(argc));
}
