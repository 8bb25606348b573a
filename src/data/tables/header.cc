#include "data/tables/header.h"

#include <cctype>

#include "base/error.h"
#include "base/lists.h"

namespace gradloom::data {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// What is left of a name whichever way an exporter or a data frame has made an identifier of it.
struct LooseName {
  explicit LooseName(const std::string& name) {
    const std::string text = case_folded(name);
    const auto is_letter = [&](size_t i) {
      const auto byte = static_cast<unsigned char>(i < text.size() ? text[i] : ' ');
      return byte >= 0x80 || std::isalnum(byte) != 0;
    };
    for (size_t i = 0; i < text.size(); ++i) {
      const bool is_minus = text[i] == '-' && is_letter(i - 1) != is_letter(i + 1);
      // lag_1_2 is not lag_12.
      if (is_digit(text[i]) && !is_letter(i - 1) && !letters.empty() && is_digit(letters.back())) letters += '_';
      if (is_letter(i)) letters += text[i];
      if (is_minus || std::string_view("+<>=%*^!").find(text[i]) != std::string_view::npos) signs += text[i];
      has_stand_ins = has_stand_ins || text[i] == '_' || text[i] == '.';
    }
  }

  // CD4+ may have become CD4_, but neither CD4- nor CD4.
  bool may_lack_signs() const { return signs.empty() && has_stand_ins; }
  bool has_signs_of(const LooseName& other) const {
    return signs == other.signs || may_lack_signs() || other.may_lack_signs();
  }

  std::string letters;
  std::string signs;
  bool has_stand_ins = false;
};

}  // namespace

Header::Header(Strings columns) : columns_(std::move(columns)) {
  for (size_t i = 0; i < columns_.size(); ++i) {
    exact_.emplace(composed(columns_[i]), i);
    if (const LooseName loose(columns_[i]); !loose.letters.empty()) by_letters_.emplace(loose.letters, i);
  }
}

Positions Header::find(const Strings& names, const Strings& rivals, std::string_view purpose) const {
  const Header wanted(chain(names, rivals));
  Positions positions;
  std::map<std::string, size_t> repeats;
  for (const std::string& name : names) {
    // Columns that share a name are taken in order, if all of them are wanted.
    if (const Positions alike = equal_to(name);
        alike.size() > 1 && std::ranges::count(names, name) == std::ssize(alike)) {
      positions.push_back(alike[repeats[name]++]);
    } else if (const std::optional<size_t> position = find_one(name, wanted)) {
      positions.push_back(*position);
    } else if (!purpose.empty()) {
      fail("found no column '{}' {}; the columns are {}", name, purpose, list_some(columns_));
    }
  }
  return positions;
}

std::optional<size_t> Header::find_one(const std::string& name, const Header& wanted) const {
  Positions found = equal_to(name);
  if (found.empty()) {
    found = like(name);
    std::erase_if(found, [&](size_t column) { return !wanted.equal_to(columns_[column]).empty(); });
    if (found.size() == 1 && wanted.like(columns_[found[0]]).size() > wanted.equal_to(name).size()) return std::nullopt;
  }
  if (found.size() > 1) {
    fail("the columns {} and {} are both named like '{}'; rename one", found[0] + 1, found[1] + 1, name);
  }
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

Positions Header::equal_to(const std::string& name) const {
  Positions found;
  for (auto [at, end] = exact_.equal_range(composed(name)); at != end; ++at) found.push_back(at->second);
  return found;
}

Positions Header::like(const std::string& name) const {
  const LooseName loose(name);
  Positions found;
  for (auto [at, end] = by_letters_.equal_range(loose.letters); at != end; ++at) {
    if (loose.has_signs_of(LooseName(columns_[at->second]))) found.push_back(at->second);
  }
  return found;
}

}  // namespace gradloom::data
