// What the program tells its user.
#pragma once

#include <functional>

#include "gradloom/parallel.h"
#include "gradloom/words.h"

namespace gradloom::cli {

// Prints "label: message" on standard error.
void say(std::string_view label, std::string_view message);
// Prints on standard output, and fails if the text does not get there.
void print_result(std::string_view text);

// This process's rank under an MPI launcher, or else 0. Only rank 0 prints notes and writes files.
inline int own_rank() { return launched_process().value_or(Process()).rank; }

// The outputs that could not be written. One failure must not cost another output, so the command goes on, and fails at
// its end.
struct Failures {
  // Runs `write`. If that fails, it warns at once and returns false.
  bool attempt(const std::function<void()>& write);
  // Prints each failure as an error, and returns whether there were any.
  bool report() const;

  std::vector<std::string> messages;
};

}  // namespace gradloom::cli
