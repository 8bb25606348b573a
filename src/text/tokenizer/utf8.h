// Reading and writing UTF-8. Text is checked where it enters, so the functions that read characters trust it.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace gradloom::text::tokenizer {

inline constexpr std::string_view kReplacementCharacter = "\ufffd";

inline bool is_continuation(char byte) { return (byte & 0xc0) == 0x80; }

// Where the character that begins at `at` ends, and where the one that ends at `at` begins.
inline size_t next_character(std::string_view text, size_t at) {
  const int ones = std::countl_one(static_cast<std::uint8_t>(text[at]));
  return at + (ones == 0 ? 1 : ones);
}
inline size_t previous_character(std::string_view text, size_t at) {
  while (is_continuation(text[--at])) {
  }
  return at;
}

inline char32_t character_at(std::string_view text, size_t at) {
  const auto lead = static_cast<std::uint8_t>(text[at]);
  const int ones = std::countl_one(lead);
  char32_t code = lead & (0x7f >> ones);
  for (int i = 1; i < ones; ++i) code = code << 6 | (text[at + i] & 0x3f);
  return code;
}

// Calls visit(character, begin, end) for each.
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end) {
    end = next_character(text, begin);
    visit(character_at(text, begin), begin, end);
  }
}

std::string utf8_of(char32_t character);

// How many of the first bytes are well-formed.
size_t well_formed_size(std::string_view bytes);
inline bool is_utf8(std::string_view bytes) { return well_formed_size(bytes) == bytes.size(); }

// With U+FFFD for each character that breaks off, and for each byte that begins none.
std::string mended(std::string_view bytes);

}  // namespace gradloom::text::tokenizer
