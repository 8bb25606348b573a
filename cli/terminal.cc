#include "terminal.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <system_error>

#include "gradloom/error.h"

namespace gradloom::cli {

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
