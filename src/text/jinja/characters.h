// UTF-8 text, seen as Python sees a string: as Unicode characters.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace gradloom::text::jinja {

// Each gives the bytes of one character, or nothing of an empty text.
std::string_view first_character(std::string_view text);
std::string_view last_character(std::string_view text);
// These also remove it from the text.
std::string_view take_first(std::string_view& text);
std::string_view take_last(std::string_view& text);

int64_t count_characters(std::string_view text);
// The characters [begin, end), as far as there are any.
std::string_view substring(std::string_view text, int64_t begin, int64_t end);

// It is -1 for bytes that are not UTF-8.
int32_t code_point(std::string_view character);
std::string to_utf8(int32_t code);

bool is_whitespace(int32_t code);
bool is_printable(int32_t code);
bool is_letter(int32_t code);
bool is_decimal(int32_t code);
bool is_lower_case(int32_t code);
bool is_upper_case(int32_t code);
bool is_cased(int32_t code);

std::string_view without_leading_space(std::string_view text);
std::string_view without_trailing_space(std::string_view text);

// As Python's methods of these names.
enum class Casing { kLower, kUpper, kCapitalize, kTitle };
std::string recased(std::string_view text, Casing casing);

}  // namespace gradloom::text::jinja
