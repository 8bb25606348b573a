#include "text/tokenizer/utf8.h"

#include <utf8proc.h>

#include <array>

namespace gradloom::text::tokenizer {
namespace {

bool can_lead(std::uint8_t byte) { return byte < 0x80 || (byte >= 0xc2 && byte <= 0xf4); }

// Where the bytes from `at` on stop fitting one character. The second byte alone rules out overlong forms, surrogates
// and what lies beyond U+10FFFF.
size_t end_of_fit(std::string_view bytes, size_t at) {
  const auto lead = static_cast<std::uint8_t>(bytes[at]);
  if (lead < 0x80 || !can_lead(lead) || at + 1 == bytes.size()) return at + 1;
  const auto second = static_cast<std::uint8_t>(bytes[at + 1]);
  if (second < (lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80)) return at + 1;
  if (second > (lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf)) return at + 1;
  const size_t last = std::min(next_character(bytes, at), bytes.size());
  size_t end = at + 2;
  while (end < last && is_continuation(bytes[end])) ++end;
  return end;
}

}  // namespace

std::string utf8_of(char32_t character) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const size_t size = utf8proc_encode_char(character, bytes.data());
  return {reinterpret_cast<const char*>(bytes.data()), size};
}

size_t well_formed_size(std::string_view bytes) {
  size_t at = 0;
  while (at < bytes.size() && can_lead(bytes[at]) && end_of_fit(bytes, at) == next_character(bytes, at)) {
    at = next_character(bytes, at);
  }
  return at;
}

std::string mended(std::string_view bytes) {
  std::string text;
  while (true) {
    const size_t size = well_formed_size(bytes);
    text += bytes.substr(0, size);
    if (size == bytes.size()) return text;
    text += kReplacementCharacter;
    bytes.remove_prefix(end_of_fit(bytes, size));
  }
}

}  // namespace gradloom::text::tokenizer
