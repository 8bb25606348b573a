#include "terminal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <system_error>

#include "gradloom/error.h"

namespace gradloom::cli {

std::string printable(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if (byte == 0xc2 && next >= 0x80 && next < 0xa0) {  // UTF-8 for the second range of controls
      result += fmt::format("\\u{:04x}", next);
      ++i;
    } else {
      result += (byte < ' ' && byte != '\n') || byte == 0x7f ? fmt::format("\\x{:02x}", byte) : std::string(1, text[i]);
    }
  }
  return result;
}

std::string printable_line(std::string_view text) {
  std::string result;
  for (const char c : printable(text)) result += c == '\n' ? "\\x0a" : std::string(1, c);
  return result;
}

void say(std::string_view label, std::string_view message) {
  std::fputs(fmt::format("{}: {}\n", label, printable(message)).c_str(), stderr);
}

void print_result(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) == text.size() && std::fflush(stdout) == 0) return;
  throw Error("cannot write to standard output: " + std::generic_category().message(errno));
}

// Standard output is opened for reading, so that a result which goes nowhere is still an error.
void fill_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", stream == STDERR_FILENO ? O_WRONLY : O_RDONLY);
  }
}

}  // namespace gradloom::cli
