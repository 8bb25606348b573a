#include "text/jinja/characters.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

namespace gradloom::text::jinja {
namespace {

constexpr int32_t kFeminineOrdinal = 0xaa;
constexpr int32_t kMasculineOrdinal = 0xba;
constexpr int32_t kCapitalDottedI = 0x130;
constexpr int32_t kCapitalSigma = 0x3a3;

bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

bool has_category(int32_t code, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= first && category <= last;
}

// Whether the nearest character that `take` gives is cased, apart from accents and marks within words.
bool cased_neighbour(std::string_view text, std::string_view (*take)(std::string_view&)) {
  while (!text.empty()) {
    const int32_t code = code_point(take(text));
    const utf8proc_category_t category = utf8proc_category(code);
    const bool is_passed_over = category == UTF8PROC_CATEGORY_MN || category == UTF8PROC_CATEGORY_ME ||
                                category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_LM ||
                                category == UTF8PROC_CATEGORY_SK ||
                                std::u32string_view(U"'.:·‘’").find(code) != std::u32string_view::npos;
    if (!is_passed_over) return is_cased(code);
  }
  return false;
}

std::string lowered(int32_t code, std::string_view before, std::string_view after) {
  if (code == kCapitalDottedI) return "i\u0307";
  if (code == kCapitalSigma && cased_neighbour(before, take_last) && !cased_neighbour(after, take_first)) return "ς";
  return to_utf8(utf8proc_tolower(code));
}

// utf8proc maps one character to one. Those that become several, as ß becomes SS, are the ones that fold to several.
std::string raised(int32_t code, bool as_title) {
  std::array<int32_t, 4> folded = {};
  const int64_t count = utf8proc_decompose_char(code, folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  const int32_t simple = as_title ? utf8proc_totitle(code) : utf8proc_toupper(code);
  const bool has_title_case = as_title && utf8proc_category(simple) == UTF8PROC_CATEGORY_LT;
  if (count <= 1 || is_upper_case(code) || has_title_case) return to_utf8(simple);
  std::string text;
  for (int64_t i = 0; i < count; ++i) text += to_utf8(as_title && i > 0 ? folded[i] : utf8proc_toupper(folded[i]));
  return text;
}

}  // namespace

std::string_view first_character(std::string_view text) {
  size_t end = 1;
  while (end < text.size() && continues_character(text[end])) ++end;
  return text.substr(0, end);
}

std::string_view last_character(std::string_view text) {
  size_t begin = text.empty() ? 0 : text.size() - 1;
  while (begin > 0 && continues_character(text[begin])) --begin;
  return text.substr(begin);
}

std::string_view take_first(std::string_view& text) {
  const std::string_view character = first_character(text);
  text.remove_prefix(character.size());
  return character;
}

std::string_view take_last(std::string_view& text) {
  const std::string_view character = last_character(text);
  text.remove_suffix(character.size());
  return character;
}

int64_t count_characters(std::string_view text) {
  return text.empty() ? 0 : std::ssize(text) - std::ranges::count_if(text.substr(1), continues_character);
}

std::string_view substring(std::string_view text, int64_t begin, int64_t end) {
  for (int64_t i = 0; i < begin && !text.empty(); ++i) take_first(text);
  std::string_view rest = text;
  for (int64_t i = begin; i < end && !rest.empty(); ++i) take_first(rest);
  return text.substr(0, text.size() - rest.size());
}

int32_t code_point(std::string_view character) {
  if (character.size() == 1 && (character[0] & 0x80) == 0) return character[0];
  int32_t code = -1;
  const int64_t size = std::ssize(character);
  return utf8proc_iterate(reinterpret_cast<const uint8_t*>(character.data()), size, &code) == size ? code : -1;
}

std::string to_utf8(int32_t code) {
  std::array<uint8_t, 4> bytes = {};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data())};
}

bool is_whitespace(int32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1c && code <= ' ');
  return code == 0x85 || has_category(code, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_printable(int32_t code) {
  return code == ' ' || has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}
bool is_letter(int32_t code) { return has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO); }
bool is_decimal(int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_ND; }
bool is_lower_case(int32_t code) {
  return utf8proc_category(code) == UTF8PROC_CATEGORY_LL || code == kFeminineOrdinal || code == kMasculineOrdinal;
}
bool is_upper_case(int32_t code) { return utf8proc_category(code) == UTF8PROC_CATEGORY_LU; }
bool is_cased(int32_t code) {
  return is_lower_case(code) || has_category(code, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

std::string_view without_leading_space(std::string_view text) {
  while (is_whitespace(code_point(first_character(text)))) take_first(text);
  return text;
}

std::string_view without_trailing_space(std::string_view text) {
  while (is_whitespace(code_point(last_character(text)))) take_last(text);
  return text;
}

std::string recased(std::string_view text, Casing casing) {
  std::string result;
  bool follows_cased = false;
  for (std::string_view rest = text; !rest.empty();) {
    const std::string_view before = text.substr(0, text.size() - rest.size());
    const std::string_view character = take_first(rest);
    const int32_t code = code_point(character);
    const bool as_title = casing == Casing::kTitle ? !follows_cased : casing == Casing::kCapitalize && before.empty();
    const bool rises = as_title || casing == Casing::kUpper;
    if (code >= 0x80) {
      result += rises ? raised(code, as_title) : lowered(code, before, rest);
    } else if (rises ? code >= 'a' && code <= 'z' : code >= 'A' && code <= 'Z') {
      result += static_cast<char>(code ^ ('a' ^ 'A'));
    } else {
      result += character;
    }
    follows_cased = is_cased(code);
  }
  return result;
}

}  // namespace gradloom::text::jinja
