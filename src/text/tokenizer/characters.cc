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

// The library's marks and normal forms are those of Unicode 9, and what BERT uses is from Unicode 8. These ranges hold
// the marks, punctuation, formatting and decomposable characters that came after 9, and none from before. They were
// found by comparing the library with Unicode 17 on each character.
constexpr CodeRange kAfterUnicode9[] = {
    {0x61d, 0x61d},     {0x7fd, 0x7fd},     {0x890, 0x8d3},     {0x8e2, 0x8e2},     {0x9fd, 0x9fe},
    {0xa76, 0xa76},     {0xafa, 0xaff},     {0xb55, 0xb55},     {0xc04, 0xc3c},     {0xc77, 0xc77},
    {0xc84, 0xc84},     {0xcf3, 0xd00},     {0xd3b, 0xd3c},     {0xd81, 0xd81},     {0xeba, 0xeba},
    {0xece, 0xece},     {0x1715, 0x1715},   {0x180f, 0x180f},   {0x1abf, 0x1aeb},   {0x1b4e, 0x1b4f},
    {0x1b7d, 0x1b7f},   {0x1cf7, 0x1cf7},   {0x1df6, 0x1dfa},   {0x2e43, 0x2e5d},   {0x32ff, 0x32ff},
    {0xa7f1, 0xa7f4},   {0xa82c, 0xa82c},   {0xa8ff, 0xa8ff},   {0xab69, 0xab69},   {0x105c9, 0x107ba},
    {0x10d24, 0x10f89}, {0x11070, 0x11074}, {0x110c2, 0x110cd}, {0x11145, 0x11146}, {0x111ce, 0x111cf},
    {0x11241, 0x11241}, {0x1133b, 0x1133b}, {0x11383, 0x113e2}, {0x1144b, 0x1145e}, {0x11660, 0x1166c},
    {0x116b9, 0x116b9}, {0x1182c, 0x11be1}, {0x11c41, 0x11c71}, {0x11d31, 0x11fff}, {0x12ff1, 0x1612f},
    {0x16d68, 0x16f4f}, {0x16f7f, 0x16f87}, {0x16fe2, 0x16ff1}, {0x1ccd6, 0x1cf46}, {0x1e030, 0x1e6f5},
    {0x1e95e, 0x1e95f}, {0x1f16c, 0x1f16c}, {0x1fbf0, 0x1fbf9}};
constexpr CodeRange kNonspacingSinceUnicode9[] = {
    {0x8d4, 0x8e1},     {0x1885, 0x1886},   {0x1dfb, 0x1dfb},   {0xa8c5, 0xa8c5},   {0xa9bd, 0xa9bd},
    {0x1123e, 0x1123e}, {0x11438, 0x11446}, {0x11c30, 0x11cb6}, {0x1e000, 0x1e02a}, {0x1e944, 0x1e94a}};

// BERT's list, which lacks U+2B820 to U+2B91F.
constexpr CodeRange kIdeographs[] = {{0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},  {0x20000, 0x2a6df},
                                     {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f}};

// The category that a character had in those versions.
utf8proc_category_t old_category(char32_t c) {
  if (c == 0x166d || c == 0x111c9) return UTF8PROC_CATEGORY_PO;
  if (c == 0x1734 || c == 0x1171e) return UTF8PROC_CATEGORY_MN;
  if (c == 0x1cf2 || c == 0x1cf3) return UTF8PROC_CATEGORY_MC;
  return is_among(c, kAfterUnicode9) ? UTF8PROC_CATEGORY_CN : utf8proc_category(c);
}

bool is_between(utf8proc_category_t category, utf8proc_category_t first, utf8proc_category_t last) {
  return category >= first && category <= last;
}

}  // namespace

bool is_space(char32_t c) {
  if (c < 0xa0) return c == ' ' || (c >= '\t' && c <= '\r') || c == 0x85;
  return is_between(utf8proc_category(c), UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool is_numeral(char32_t c) { return is_between(utf8proc_category(c), UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO); }

bool is_punctuation(char32_t c) {
  return is_between(old_category(c), UTF8PROC_CATEGORY_PC, c < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

bool is_control(char32_t c) { return is_between(old_category(c), UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO); }
bool is_mark(char32_t c) { return is_between(old_category(c), UTF8PROC_CATEGORY_MN, UTF8PROC_CATEGORY_ME); }
bool is_nonspacing_mark(char32_t c) {
  return old_category(c) == UTF8PROC_CATEGORY_MN && !is_among(c, kNonspacingSinceUnicode9);
}
bool is_ideograph(char32_t c) { return is_among(c, kIdeographs); }
bool has_normal_forms(char32_t c) { return !is_among(c, kAfterUnicode9); }

size_t skip_spaces(std::string_view text, size_t at) {
  while (at < text.size() && is_space(character_at(text, at))) at = next_character(text, at);
  return at;
}

size_t skip_spaces_back(std::string_view text, size_t at) {
  while (at > 0 && is_space(character_at(text, previous_character(text, at)))) at = previous_character(text, at);
  return at;
}

}  // namespace gradloom::text::tokenizer
