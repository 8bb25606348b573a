#include "text/tokenizer/characters.h"

#include <utf8proc.h>

#include <algorithm>
#include <span>

#include "text/tokenizer/utf8.h"

namespace gradloom::text::tokenizer {
namespace {

struct CodeRange {
  char32_t first;
  char32_t last;
};

bool is_among(char32_t c, std::span<const CodeRange> ranges) {
  return c >= ranges.front().first && c <= ranges.back().last &&
         std::ranges::lower_bound(ranges, c, {}, &CodeRange::last)->first <= c;
}

bool has_category(char32_t c, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(c);
  return category >= first && category <= last;
}

// BERT's list. It leaves out U+2B820 to U+2B91F by a slip that the library's users depend on.
constexpr CodeRange kIdeographs[] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},  {0x20000, 0x2a6df},
                                     {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}};

}  // namespace

bool is_space(char32_t c) {
  if (c < 0xa0) return c == ' ' || (c >= '\t' && c <= '\r') || c == 0x85;
  return has_category(c, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_numeral(char32_t c) { return has_category(c, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }

bool is_punctuation(char32_t c) {
  return has_category(c, UTF8PROC_CATEGORY_PC, c < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

bool is_control(char32_t c) { return has_category(c, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO); }
bool is_mark(char32_t c) { return has_category(c, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME); }
bool is_nonspacing_mark(char32_t c) { return has_category(c, UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_MN); }
bool is_ideograph(char32_t c) { return is_among(c, kIdeographs); }
bool has_normal_forms(char32_t c) { return c != 0x110000; }

size_t skip_spaces(std::string_view text, size_t at) {
  while (at < text.size() && is_space(character_at(text, at))) at = next_character(text, at);
  return at;
}

size_t skip_spaces_back(std::string_view text, size_t at) {
  while (at > 0 && is_space(character_at(text, previous_character(text, at)))) at = previous_character(text, at);
  return at;
}

}  // namespace gradloom::text::tokenizer
