// Templates, lambdas and a local class, which give deep inlining and functions in odd places of the debug data.
#include <algorithm>
#include <map>
#include <vector>

namespace books {
struct Index {
    std::map<int, int> pages;
    int add(int word) { return pages[word % 97] += word; }
};
}  // namespace books

int main(int argc, char **) {
    struct Local {
        __attribute__((noinline)) static int fill(books::Index &index, int word) { return index.add(word); }
    };
    books::Index index;
    std::vector<int> totals;
    auto keep = [&](int word) __attribute__((noinline)) { totals.push_back(Local::fill(index, word)); };
    for (int word = 0; word < 1000 * argc; word++) keep(word);
    std::sort(totals.begin(), totals.end(), [](int left, int right) { return left % 7 < right % 7; });
    return totals[0] == 42;
}
