/* OpenMP workers whose time is spread over templates, the allocator and libm. */
#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

__attribute__((noinline)) double forces(const std::vector<double> &places)
{
    double sum = 0;
    for (double place : places)
        sum += std::exp(-place) * std::sin(place);
    return sum;
}

__attribute__((noinline)) double neighbours(std::vector<double> places)
{
    std::map<int, double> cells;
    std::sort(places.begin(), places.end());
    for (double place : places)
        cells[place * 50] += place;
    return cells.size();
}

int main()
{
    double total = 0;
#pragma omp parallel for reduction(+ : total) num_threads(2)
    for (int round = 0; round < 600; round++) {
        std::vector<double> places;
        for (int index = 0; index < 20000; index++)
            places.push_back((index * 7919 + round) % 1009 / 100.0);
        total += forces(places) + neighbours(places);
    }
    return total == 42;
}
