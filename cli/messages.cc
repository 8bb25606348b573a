#include "messages.h"

#include <fmt/format.h>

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

bool Failures::attempt(const std::function<void()>& write) {
  try {
    write();
    return true;
  } catch (const std::runtime_error& error) {
    say("warning", messages.emplace_back(error.what()));
    return false;
  }
}

bool Failures::report() const {
  for (const std::string& message : messages) say("error", message);
  return !messages.empty();
}

}  // namespace gradloom::cli
