#include "data/text.h"

#include <filesystem>

#include "base/error.h"

namespace gradloom::data {
namespace {

std::string shift_letters(std::string_view text, char from, char to) {
  std::string shifted(text);
  for (char& letter : shifted) {
    if (letter >= from && letter < from + 26) letter = static_cast<char>(letter - from + to);
  }
  return shifted;
}

}  // namespace

std::string lowercase(std::string_view text) { return shift_letters(text, 'A', 'a'); }
std::string uppercase(std::string_view text) { return shift_letters(text, 'a', 'A'); }

std::string_view trimmed(std::string_view text) {
  for (size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\r", "\n", "\u00a0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string extension_of(const std::string& path) {
  return lowercase(std::filesystem::path(path).extension().string());
}

std::string list_some(const Strings& names) {
  constexpr size_t kShown = 12;
  Strings shown;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) shown.push_back(strf("'{:.60}'", names[i]));
  if (names.size() > kShown) return strf("{} and {} more", join(shown), names.size() - kShown);
  return names.empty() ? "none" : join(shown);
}

}  // namespace gradloom::data
