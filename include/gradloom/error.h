#pragma once

#include <stdexcept>

#include "gradloom/api.h"

namespace gradloom {

/// A bad file or a failed run. The message names what was found, what was expected, and the remedy.
class GRADLOOM_API Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// A wrong call: options that are out of range, missing or contradictory, whatever the files hold.
class GRADLOOM_API UsageError : public Error {
 public:
  using Error::Error;
};

/// The caller asked for the work to end.
class GRADLOOM_API Cancelled : public Error {
 public:
  using Error::Error;
};

}  // namespace gradloom
