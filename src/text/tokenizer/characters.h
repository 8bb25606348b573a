// The classes of characters, as the `tokenizers` library draws them.
#pragma once

#include <string_view>

namespace gradloom::text::tokenizer {

// What Rust's regular expressions mean by \w, as the inside of a class.
inline constexpr std::string_view kWordClass = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control})";

bool is_space(char32_t c);
bool is_numeral(char32_t c);
bool is_punctuation(char32_t c);  // with all of ASCII's symbols
bool is_control(char32_t c);      // with the characters for formatting and for private use
bool is_mark(char32_t c);
bool is_nonspacing_mark(char32_t c);
bool is_ideograph(char32_t c);

// Whether the library's normal forms know the character. They leave later additions to Unicode as they are.
bool has_normal_forms(char32_t c);

// Where the white space that begins at `at` ends, and where the white space that ends at `at` begins.
size_t skip_spaces(std::string_view text, size_t at);
size_t skip_spaces_back(std::string_view text, size_t at);

}  // namespace gradloom::text::tokenizer
