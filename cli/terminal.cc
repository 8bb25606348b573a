#include "terminal.h"

#include <fmt/format.h>

namespace gradloom::cli {

std::string printable(std::string_view text) {
  std::string result;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    result += (byte < ' ' && c != '\n') || byte == 0x7f ? fmt::format("\\x{:02x}", byte) : std::string(1, c);
  }
  return result;
}

void say(std::string_view label, std::string_view message) {
  std::fputs(fmt::format("{}: {}\n", label, printable(message)).c_str(), stderr);
}

}  // namespace gradloom::cli
