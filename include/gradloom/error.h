#pragma once

#include <stdexcept>

namespace gradloom {

/// A bad file or a failed run. The message names what was found, what was expected, and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A wrong call: options that are out of range, missing or contradictory, whatever the files hold.
class UsageError : public Error {
 public:
  using Error::Error;
};

}  // namespace gradloom
