#include "spelling.h"

#include <algorithm>

namespace gradloom::cli {
namespace {

// The fewest insertions, deletions, replacements and swaps of neighbours that turn one into the other.
size_t edits_between(const std::string& a, const std::string& b) {
  std::vector edits(a.size() + 1, std::vector<size_t>(b.size() + 1));
  for (size_t i = 0; i <= a.size(); ++i) {
    for (size_t j = 0; j <= b.size(); ++j) {
      size_t& least = edits[i][j] = i + j;
      if (i == 0 || j == 0) continue;
      least =
          std::min({edits[i - 1][j] + 1, edits[i][j - 1] + 1, edits[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        least = std::min(least, edits[i - 2][j - 2] + 1);
    }
  }
  return edits.back().back();
}

std::string initials_of(const std::string& word) {
  std::string initials;
  for (size_t i = 0; i < word.size(); ++i) {
    if (i == 0 || word[i - 1] == '-') initials += word[i];
  }
  return initials;
}

}  // namespace

std::string nearest(std::string word, const std::vector<std::string>& names) {
  for (char& c : word) c = c == '_' ? '-' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  const size_t limit = std::max<size_t>(word.size() / 3, 1);
  // A word that is cut short or spelt out, as `batch` or `learning-rate`, is as far as a slip can be.
  const auto distance = [&](const std::string& name) {
    const bool is_related = (word.size() > 2 && (name.find(word) != std::string::npos || word.starts_with(name))) ||
                            name == initials_of(word);
    const size_t edits = edits_between(word, name);
    return std::pair(is_related ? std::min(edits, limit) : edits, edits);
  };
  const auto best = std::ranges::min_element(names, {}, distance);
  return best != names.end() && distance(*best).first <= limit ? *best : "";
}

}  // namespace gradloom::cli
