// Ordinary C++ at work: containers, strings, regular expressions and exceptions. It prints the seconds that it took.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <map>
#include <regex>
#include <sstream>
#include <stdexcept>

static long parse(const std::string &text) {
    static const std::regex pair("([a-z]+)=([0-9]+)");
    std::smatch found;
    if (!std::regex_search(text, found, pair)) throw std::invalid_argument(text);
    return std::stol(found[2]);
}

static long one_round(int round) {
    std::map<std::string, long> values;
    for (int i = 0; i < 500; i++) {
        std::ostringstream text;
        text << (i % 50 ? "key=" : "?") << (i * 7919L + round) % 100003;
        try {
            values[text.str()] = parse(text.str());
        } catch (const std::invalid_argument &) {
        }
    }
    std::vector<std::pair<std::string, long>> sorted(values.begin(), values.end());
    std::sort(sorted.begin(), sorted.end(), [](auto &a, auto &b) { return a.second < b.second; });
    return sorted.back().second;
}

int main(int, char **arguments) {
    auto start = std::chrono::steady_clock::now();
    long total = 0;
    for (int round = std::stoi(arguments[1]); round; round--) total += one_round(round);
    std::cout << std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() << "\n";
    return total == 0;
}
