#include "text/tokenizer/oniguruma.h"

#include <algorithm>

#include "base/error.h"

namespace gradloom::text::tokenizer {
namespace {

constexpr std::string_view kWordInClass = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Outside a class, Oniguruma also takes these for parts of words.
constexpr std::string_view kLatinNumerals = "²³¹¼½¾";

class Translator {
 public:
  Translator(std::string_view expression, bool (*is_script)(std::string_view))
      : rest_(expression), is_script_(is_script) {}

  std::string translate() {
    // Anywhere else, the two disagree on how far a bare option reaches.
    std::string result = take("(?i)") ? "(?i)" : "";
    while (!rest_.empty()) result += depth_ > 0 ? member_of_class() : item();
    check(depth_ == 0, "a class is not closed");
    return result;
  }

 private:
  bool take(std::string_view text) {
    const bool is_next = rest_.starts_with(text);
    if (is_next) rest_.remove_prefix(text.size());
    return is_next;
  }

  std::string take_bytes(size_t count) {
    check(count <= rest_.size(), "it breaks off");
    std::string taken(rest_.substr(0, count));
    rest_.remove_prefix(count);
    return taken;
  }

  std::string take_until(char closer) {
    std::string taken = take_bytes(rest_.find(closer));
    rest_.remove_prefix(1);
    return taken;
  }

  void refuse(std::initializer_list<std::string_view> constructs) const {
    for (const std::string_view construct : constructs) {
      check(!rest_.starts_with(construct), "'{}' is not supported", construct);
    }
  }

  std::string item() {
    if (take("\\")) return escape();
    if (take("[")) return open_class();
    if (rest_.starts_with('{')) return repetition();
    for (const char* group : {"(?:", "(?i:", "(?-i:", "(?=", "(?!", "(?<", "(?>"}) {
      if (take(group)) return group;
    }
    check(!rest_.starts_with("(?") && !rest_.starts_with("(*"), "'{:.3}' is not supported", rest_);
    return take_bytes(1);
  }

  // To Oniguruma, the + of {1,3}+ and the ? of {3}? repeat the repetition.
  std::string repetition() {
    const size_t end = rest_.find_first_not_of("0123456789,", 1);
    if (end == 1 || end == std::string_view::npos || rest_[end] != '}') return "\\" + take_bytes(1);
    std::string counts = take_bytes(end + 1);
    const bool is_repeated = rest_.starts_with('+') || (rest_.starts_with('?') && std::ranges::count(counts, ',') == 0);
    check(!is_repeated, "'{}{:.1}' is not supported", counts, rest_);
    return counts;
  }

  std::string open_class() {
    depth_ = 1;
    const std::string opening = take("^") ? "[^" : "[";
    return take("]") ? opening + "\\]" : opening;
  }

  // A class inside a class adds its members, so its brackets are dropped.
  std::string member_of_class() {
    refuse({"[:", "[^", "[]", "[-", "&&"});
    if (take("\\")) return escape();
    if (take("[")) {
      ++depth_;
      return "";
    }
    if (take("-]")) return "\\-" + close_class();
    if (take("]")) return close_class();
    return take("^") ? "\\^" : take_bytes(1);
  }

  std::string close_class() {
    if (--depth_ == 0) return "]";
    return take("-") ? "\\-" : "";
  }

  std::string escape() {
    check(!rest_.empty(), "it breaks off");
    const char letter = take_bytes(1)[0];
    switch (letter) {
      // PCRE2's own \s takes the Mongolian vowel separator too.
      case 's': return "\\p{White_Space}";
      case 'S': return "\\P{White_Space}";
      case 'h': return "\\p{ASCII_Hex_Digit}";
      case 'H': return "\\P{ASCII_Hex_Digit}";
      case 'v': return "\\x0b";
      case 'u': return strf("\\x{{{}}}", take_bytes(4));
      case 'x': return take("{") ? strf("\\x{{{}}}", take_until('}')) : "\\x";
      case 'p':
      case 'P': return property(letter == 'P');
      case 'w':
      case 'W':
      case 'b':
      case 'B': return about_words(letter);
      default: break;
    }
    const bool is_letter = (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z');
    check(!is_letter || std::string_view("adDefnrtAzZR").find(letter) != std::string_view::npos,
          "'\\{}' is not supported", letter);
    return {'\\', letter};
  }

  // By a script's bare name, PCRE2 also means the punctuation that the script shares with others.
  std::string property(bool is_negated) {
    check(take("{"), "a property must be named in braces");
    if (take("^")) is_negated = !is_negated;
    const std::string name = take_until('}');
    return strf("\\{}{{{}{}}}", is_negated ? 'P' : 'p', is_script_(name) ? "sc=" : "", name);
  }

  std::string about_words(char letter) const {
    if (depth_ > 0) {
      check(letter == 'w', "'\\{}' is not supported in a class", letter);
      return std::string(kWordInClass);
    }
    const std::string word = strf("[{}{}]", kWordInClass, kLatinNumerals);
    if (letter == 'b') return strf("(?(?<={0})(?!{0})|(?={0}))", word);
    if (letter == 'B') return strf("(?(?<={0})(?={0})|(?!{0}))", word);
    return letter == 'w' ? word : "[^" + word.substr(1);
  }

  std::string_view rest_;
  bool (*is_script_)(std::string_view);
  int depth_ = 0;  // of classes
};

}  // namespace

std::string oniguruma_to_pcre2(std::string_view expression, bool (*is_script)(std::string_view)) {
  return Translator(expression, is_script).translate();
}

}  // namespace gradloom::text::tokenizer
