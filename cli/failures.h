#pragma once

#include <functional>
#include <string>
#include <vector>

namespace gradloom::cli {

// The outputs that could not be written. None may cost another, so the command goes on, and fails at its end.
class Failures {
 public:
  // Runs `write`. If that fails, it warns at once and returns false.
  bool attempt(const std::function<void()>& write);
  // Of those that have been warned of elsewhere.
  void add(const std::vector<std::string>& messages);
  // Says each as an error, and returns whether there were any.
  bool report() const;

 private:
  std::vector<std::string> messages_;
};

}  // namespace gradloom::cli
