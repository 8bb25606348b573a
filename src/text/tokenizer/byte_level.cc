#include "text/tokenizer/byte_level.h"

#include <array>

namespace gradloom::text::tokenizer {
namespace {

// The visible characters of Latin-1 stand for themselves, and the other 68 bytes take U+0100 and those after it.
constexpr auto kCharacterOfByte = [] {
  std::array<char32_t, 256> characters{};
  char32_t spare = 0x100;
  for (char32_t byte = 0; byte < characters.size(); ++byte) {
    const bool is_visible = (byte > 0x20 && byte < 0x7f) || (byte > 0xa0 && byte != 0xad);
    characters[byte] = is_visible ? byte : spare++;
  }
  return characters;
}();

constexpr auto kByteOfCharacter = [] {
  std::array<int, 256 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0; byte < 256; ++byte) bytes[kCharacterOfByte[byte]] = byte;
  return bytes;
}();

}  // namespace

void spell_bytes(const Piece& piece, Draft& out) {
  for_each_character(piece.text, [&](char32_t /*character*/, size_t begin, size_t end) {
    const Span origin = piece.origin(begin, end);
    for (size_t i = begin; i < end; ++i) out.add(kCharacterOfByte[static_cast<std::uint8_t>(piece.text[i])], origin);
  });
}

std::string spelt_bytes(std::string_view token) {
  std::string bytes;
  for (size_t at = 0; at < token.size(); at = next_character(token, at)) {
    const char32_t character = character_at(token, at);
    if (character >= kByteOfCharacter.size() || kByteOfCharacter[character] < 0) return std::string(token);
    bytes += static_cast<char>(kByteOfCharacter[character]);
  }
  return bytes;
}

}  // namespace gradloom::text::tokenizer
