#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "spin.h"

namespace shapes {
template <typename T, unsigned N> struct Grid {
    KEPT Grid() { SPIN(); }
    KEPT T area(const std::string &) const { SPIN(); return N; }
    KEPT bool operator<(const Grid &) const { SPIN(); return true; }
};
template <typename T> KEPT std::vector<T> twice(T value) { SPIN(); return {value, value}; }
}

namespace { KEPT void hidden(int) { SPIN(); } }

int main() {
    shapes::Grid<double, 3> grid;
    grid.area("x");
    hidden(grid < grid);
    shapes::twice(1L);
    [](int) { SPIN(); }(1);
    std::map<std::string, int> counts;
    for (int n = 0; n < 30000; n++) counts[std::to_string(n * 7919 % 1000)]++;
}
