#include "base/error.h"
#include "gradloom/words.h"

namespace gradloom {

std::string printable(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {  // UTF-8 for the second range of controls
      result += strf("\\u{:04x}", next);
      ++i;
    } else {
      result += (byte < ' ' && byte != '\n') || byte == 0x7f ? strf("\\x{:02x}", byte) : std::string(1, text[i]);
    }
  }
  return result;
}

std::string printable_line(std::string_view text) {
  std::string result;
  for (const char c : printable(text)) result += c == '\n' ? "\\x0a" : std::string(1, c);
  return result;
}

}  // namespace gradloom
