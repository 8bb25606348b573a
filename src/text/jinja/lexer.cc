#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "text/jinja/characters.h"

namespace gradloom::text::jinja {
namespace {

bool is_ascii_digit(char c) { return c >= '0' && c <= '9'; }
bool starts_name(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; }

// Jinja reads every kind of line break as \n, and drops one at the very end.
std::string with_plain_line_breaks(std::string_view source) {
  std::string text;
  for (size_t i = 0; i < source.size(); ++i) {
    if (!source.substr(i).starts_with("\r\n")) text += source[i] == '\r' ? '\n' : source[i];
  }
  if (text.ends_with('\n')) text.pop_back();
  return text;
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(with_plain_line_breaks(source)), rest_(source_) {}

  std::vector<Token> tokens() {
    try {
      check_encoding();
      while (!rest_.empty()) text_and_tag();
    } catch (const Error& error) {
      fail("line {}: {}", line(), error.what());
    }
    add(Token::Type::kEnd, "");
    return std::move(tokens_);
  }

 private:
  size_t offset() const { return source_.size() - rest_.size(); }
  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  int line() {
    for (; counted_ < offset(); ++counted_) line_ += source_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  void add(Token::Type type, std::string_view text) { tokens_.push_back({type, std::string(text), line()}); }

  std::string_view take(size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool accept(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    take(text.size());
    return true;
  }

  void skip_space() { rest_ = without_leading_space(rest_); }

  void check_encoding() {
    while (!rest_.empty()) check(code_point(take_first(rest_)) >= 0, "the template is not UTF-8");
    rest_ = source_;
  }

  // Takes the next `size` bytes as text, less the white space that the tag after them removes.
  void text(size_t size) {
    const bool starts_line = offset() == 0 || source_[offset() - 1] == '\n';
    std::string_view kept = take(size);
    if (peek(2) == '-') {
      kept = without_trailing_space(kept);
    } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+') {  // lstrip_blocks
      const size_t last_line = kept.rfind('\n') + 1;
      const bool is_indent = (last_line > 0 || starts_line) && without_leading_space(kept.substr(last_line)).empty();
      if (is_indent) kept = kept.substr(0, last_line);
    }
    if (!kept.empty()) add(Token::Type::kText, kept);
  }

  std::string_view open_tag() {
    const std::string_view opening = take(2);
    if (!accept("-")) accept("+");
    return opening;
  }

  // Takes `closing` if it comes next, and the white space that it removes.
  bool close_tag(std::string_view closing, bool trims_line_break) {
    const char sign = peek() == '-' || (peek() == '+' && trims_line_break) ? peek() : '\0';
    const size_t signs = sign == '\0' ? 0 : 1;
    if (!rest_.substr(signs).starts_with(closing)) return false;
    take(signs + closing.size());
    if (sign == '-') skip_space();
    if (sign == '\0' && trims_line_break) accept("\n");  // trim_blocks
    return true;
  }

  // Takes a whole tag of one word if it comes next.
  bool accept_tag(std::string_view word, bool trims_line_break) {
    const std::string_view before = rest_;
    if (open_tag() == "{%") {
      skip_space();
      const bool has_word = accept(word);
      skip_space();
      if (has_word && close_tag("%}", trims_line_break)) return true;
    }
    rest_ = before;
    return false;
  }

  void text_and_tag() {
    size_t size = rest_.find('{');
    while (size != std::string_view::npos && peek(size + 1) != '{' && peek(size + 1) != '%' && peek(size + 1) != '#') {
      size = rest_.find('{', size + 1);
    }
    text(size);
    if (rest_.empty()) return;
    if (accept_tag("raw", false)) return raw();
    const std::string_view opening = open_tag();
    if (opening == "{#") return comment();
    add(Token::Type::kMark, opening);
    code(opening == "{{" ? "}}" : "%}");
  }

  void comment() {
    const size_t end = rest_.find("#}");
    check(end != std::string_view::npos, "a comment is not closed");
    take(end > 0 ? end - 1 : 0);
    while (!close_tag("#}", true)) take(1);
  }

  void raw() {
    const std::string_view body = rest_;
    for (size_t size = body.find("{%"); size != std::string_view::npos; size = body.find("{%", size + 1)) {
      rest_ = body.substr(size);
      if (!accept_tag("endraw", true)) continue;
      const std::string_view after = std::exchange(rest_, body);
      text(size);
      rest_ = after;
      return;
    }
    rest_ = body;
    fail("'raw' is not closed");
  }

  void code(std::string_view closing) {
    // Within a dict, `}}` does not close the tag.
    int open_braces = 0;
    for (skip_space(); open_braces > 0 || !close_tag(closing, closing == "%}"); skip_space()) {
      check(!rest_.empty(), "expected '{}', found the end", closing);
      open_braces += peek() == '{' ? 1 : peek() == '}' ? -1 : 0;
      if (is_ascii_digit(peek())) {
        number();
      } else if (starts_name(peek())) {
        name();
      } else if (peek() == '"' || peek() == '\'') {
        string();
      } else {
        mark();
      }
    }
    tokens_.push_back({Token::Type::kMark, std::string(closing), tokens_.back().line});
  }

  void name() {
    size_t size = 1;
    while (starts_name(peek(size)) || is_ascii_digit(peek(size))) ++size;
    add(Token::Type::kName, take(size));
  }

  void mark() {
    for (const std::string_view pair : {"==", "!=", "<=", ">=", "//", "**"}) {
      if (accept(pair)) return add(Token::Type::kMark, pair);
    }
    const std::string_view character = take_first(rest_);
    check(character.find_first_of("+-*/%~<>=()[]{}.,:|") == 0, "unexpected {:?}", character);
    add(Token::Type::kMark, character);
  }

  void number() {
    std::string text;
    // Takes a prefix of this size and digits, if digits follow it.
    const auto digits = [&](size_t prefix) {
      if (!is_ascii_digit(peek(prefix))) return false;
      text += take(prefix);
      while (is_ascii_digit(peek()) || (is_ascii_digit(peek(1)) && accept("_"))) text += take(1);
      return true;
    };
    // In `pair.0.1`, both numbers are indices.
    const bool is_index = source_[offset() - 1] == '.';
    digits(0);
    const bool has_fraction = !is_index && peek() == '.' && digits(1);
    const bool has_exponent =
        !is_index && (peek() == 'e' || peek() == 'E') && digits(peek(1) == '-' || peek(1) == '+' ? 2 : 1);
    add(has_fraction || has_exponent ? Token::Type::kFloat : Token::Type::kInteger, text);
  }

  void string() {
    Token token = {Token::Type::kString, "", line()};
    for (const std::string_view quote = take(1); !accept(quote);) {
      check(!rest_.empty(), "a string from line {} is not closed", token.line);
      token.text += accept("\\") ? escape() : std::string(take(1));
    }
    tokens_.push_back(std::move(token));
  }

  // What the escape after a backslash stands for.
  std::string escape() {
    if (accept("\n")) return "";
    if (const size_t at = std::string_view("\\'\"abfnrtv").find(peek()); at != std::string_view::npos) {
      take(1);
      return {"\\'\"\a\b\f\n\r\t\v"[at]};
    }
    check(peek() != 'N' && (peek() & 0x80) == 0, "the escape \\{} is not supported", first_character(rest_));
    const bool is_octal = peek() >= '0' && peek() <= '7';
    const size_t size = is_octal ? 3 : accept("x") ? 2 : accept("u") ? 4 : accept("U") ? 8 : 0;
    if (size == 0) return "\\";
    uint32_t code = 0;
    const char* begin = std::to_address(rest_.begin());
    const size_t used =
        std::from_chars(begin, begin + std::min(size, rest_.size()), code, is_octal ? 8 : 16).ptr - begin;
    check((is_octal || used == size) && code <= 0x10ffff && (code < 0xd800 || code > 0xdfff),
          "an escape in a string is not a character");
    take(used);
    return to_utf8(code);
  }

  const std::string source_;
  std::string_view rest_;
  std::vector<Token> tokens_;
  size_t counted_ = 0;  // The line breaks before this offset are in `line_`.
  int line_ = 1;
};

}  // namespace

std::vector<Token> lex(std::string_view source) { return Lexer(source).tokens(); }

}  // namespace gradloom::text::jinja
