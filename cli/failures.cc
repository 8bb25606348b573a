#include "failures.h"

#include <stdexcept>

#include "terminal.h"

namespace gradloom::cli {

bool Failures::attempt(const std::function<void()>& write) {
  try {
    write();
    return true;
  } catch (const std::runtime_error& error) {
    say("warning", messages_.emplace_back(error.what()));
    return false;
  }
}

void Failures::add(const std::vector<std::string>& messages) {
  messages_.insert(messages_.end(), messages.begin(), messages.end());
}

bool Failures::report() const {
  for (const std::string& message : messages_) say("error", message);
  return !messages_.empty();
}

}  // namespace gradloom::cli
