#include "base/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "gradloom/words.h"

namespace gradloom {
namespace {

constexpr size_t kLongestTyped = 256;
constexpr size_t kMostSlips = 3;

bool fits(unsigned char typed, unsigned char letter) {
  return typed == '?' || std::tolower(typed) == std::tolower(letter);
}

// The fewest letters to add, drop, change or swap with a neighbour, for the glob to match the name.
size_t slips(const std::string& glob, const std::string& name) {
  // Each row has that number for one prefix of the glob and every prefix of the name.
  std::vector<size_t> row(name.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<size_t> last;
  for (size_t i = 0; i < glob.size(); ++i) {
    const std::vector<size_t> before_last = std::exchange(last, row);
    const size_t gap = glob[i] == '*' ? 0 : 1;
    row[0] += gap;
    for (size_t j = 0; j < name.size(); ++j) {
      row[j + 1] = std::min({last[j + 1] + gap, row[j] + gap, last[j] + (fits(glob[i], name[j]) ? 0 : 1)});
      if (i > 0 && j > 0 && fits(glob[i], name[j - 1]) && fits(glob[i - 1], name[j])) {
        row[j + 1] = std::min(row[j + 1], before_last[j - 1] + 1);
      }
    }
  }
  return row.back();
}

std::string initials_of(const std::string& word) {
  std::string initials;
  for (size_t i = 0; i < word.size(); ++i) {
    if (i == 0 || word[i - 1] == '-') initials += word[i];
  }
  return initials;
}

std::string nearest_name(const std::string& typed, const std::vector<std::string>& known) {
  const size_t letters = typed.size() - std::ranges::count(typed, '*');
  if (letters < 2 || typed.size() > kLongestTyped) return "";
  const std::string* nearest = nullptr;
  size_t fewest = std::clamp<size_t>(letters / 3, 1, kMostSlips) + 1;
  for (const std::string& name : known) {
    // To give only a part of a name is one slip.
    const size_t count = std::min(slips(typed, name), slips('*' + typed + '*', name) + 1);
    if (count >= fewest) continue;
    fewest = count;
    nearest = &name;
  }
  return nearest == nullptr ? "" : *nearest;
}

}  // namespace

std::string suggest(const std::string& typed, const std::vector<std::string>& known) {
  const std::string nearest = nearest_name(typed, known);
  return nearest.empty() ? "" : strf(" (did you mean '{}'?)", nearest);
}

std::string nearest_word(std::string typed, const std::vector<std::string>& known) {
  std::ranges::replace(typed, '_', '-');
  if (std::string nearest = nearest_name(typed, known); !nearest.empty()) return nearest;
  // It may be spelt out, as `evaluate` and `learning-rate` are.
  const auto found = std::ranges::find_if(
      known, [&](const std::string& word) { return typed.starts_with(word) || word == initials_of(typed); });
  return found == known.end() ? "" : *found;
}

}  // namespace gradloom
