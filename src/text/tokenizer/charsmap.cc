#include "text/tokenizer/charsmap.h"

#include <utf8proc.h>

namespace gradloom::text::tokenizer {
namespace {

constexpr const char* kDamagedCharsmap = "the tokenizer's precompiled_charsmap is damaged";

std::string from_base64(std::string_view text) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  std::uint32_t bits = 0, count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    const size_t value = kDigits.find(digit);
    check(value != std::string_view::npos, kDamagedCharsmap);
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

std::uint32_t take_little_endian(std::string_view& bytes) {
  check(bytes.size() >= 4, kDamagedCharsmap);
  std::uint32_t value = 0;
  for (int i = 3; i >= 0; --i) value = value << 8 | static_cast<std::uint8_t>(bytes[i]);
  bytes.remove_prefix(4);
  return value;
}

std::uint32_t label_of_unit(std::uint32_t unit) { return unit & 0x800000ff; }
std::uint32_t offset_of_unit(std::uint32_t unit) { return unit >> 10 << ((unit & 0x200) >> 6); }
std::uint32_t value_of_unit(std::uint32_t unit) { return unit & 0x7fffffff; }
bool unit_ends_key(std::uint32_t unit) { return (unit & 0x100) != 0; }

size_t end_of_grapheme(std::string_view text, size_t begin) {
  utf8proc_int32_t state = 0;
  for (size_t at = begin;;) {
    const size_t next = next_character(text, at);
    if (next == text.size()) return next;
    const char32_t before = character_at(text, at), after = character_at(text, next);
    const bool is_plain = (before | after) < 0x80 && before != '\r';
    if (is_plain || utf8proc_grapheme_break_stateful(before, after, &state)) return next;
    at = next;
  }
}

}  // namespace

Charsmap::Charsmap(std::string_view base64) {
  const std::string bytes = from_base64(base64);
  std::string_view rest = bytes;
  for (std::uint32_t left = take_little_endian(rest) / 4; left > 0; --left) units_.push_back(take_little_endian(rest));
  replacements_ = rest;
  check(!units_.empty() && is_utf8(replacements_), kDamagedCharsmap);
}

std::optional<std::string_view> Charsmap::replacement_of(std::string_view text) const {
  size_t node = offset_of_unit(units_[0]);
  for (const std::uint8_t byte : text) {
    node ^= byte;
    if (byte == 0 || node >= units_.size() || label_of_unit(units_[node]) != byte) break;
    const std::uint32_t unit = units_[node];
    node ^= offset_of_unit(unit);
    if (!unit_ends_key(unit)) continue;
    const size_t start = node < units_.size() ? value_of_unit(units_[node]) : replacements_.size();
    check(start < replacements_.size() && !is_continuation(replacements_[start]), kDamagedCharsmap);
    return replacements_.c_str() + start;
  }
  return std::nullopt;
}

// SentencePiece takes the longest key at each place. The library instead replaces the whole of a short grapheme that
// begins with a key, and goes through any other grapheme character by character.
void Charsmap::operator()(const Piece& piece, Draft& out) const {
  constexpr size_t kShortGrapheme = 5;
  const auto replace = [&](size_t begin, size_t end) {
    const std::optional<std::string_view> replacement = replacement_of(piece.text.substr(begin, end - begin));
    if (replacement) out.add(*replacement, piece.origin(out.empty() ? 0 : begin, end));
    return replacement.has_value();
  };
  for (size_t begin = 0, end = 0; begin < piece.text.size(); begin = end) {
    end = end_of_grapheme(piece.text, begin);
    if (end > next_character(piece.text, begin) && end - begin <= kShortGrapheme && replace(begin, end)) continue;
    for (size_t at = begin, next = 0; at < end; at = next) {
      next = next_character(piece.text, at);
      // What is dropped at the start goes with the first character, which Metaspace then still takes for the first.
      if (!replace(at, next)) out.add(piece.text.substr(at, next - at), piece.origin(out.empty() ? 0 : at, next));
    }
  }
}

}  // namespace gradloom::text::tokenizer
