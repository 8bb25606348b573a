// Letter case, of ASCII letters only.
#pragma once

#include <string>
#include <string_view>

namespace gradloom {

inline std::string shift_letters(std::string_view text, char from, char to) {
  std::string shifted(text);
  for (char& letter : shifted) {
    if (letter >= from && letter < from + 26) letter = static_cast<char>(letter - from + to);
  }
  return shifted;
}

inline std::string lowercase(std::string_view text) { return shift_letters(text, 'A', 'a'); }
inline std::string uppercase(std::string_view text) { return shift_letters(text, 'a', 'A'); }

}  // namespace gradloom
