// Cuts a template into tokens, dropping its comments and the white space that its tags remove.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gradloom::text::jinja {

struct Token {
  // The marks include the four that open and close tags, which have lost their `-` or `+`.
  enum class Type { kText, kMark, kName, kString, kInteger, kFloat, kEnd };

  Type type;
  std::string text;  // A string's escapes are resolved, and a number has no underscores.
  int line;
};

// The last token is the end.
std::vector<Token> lex(std::string_view source);

}  // namespace gradloom::text::jinja
