// The command line of `gradloom-runtime`.
#pragma once

#include "gradloom/train.h"

namespace gradloom::loom {

extern const char* const kUsage;

struct Arguments {
  std::string command;  // empty if help was asked for
  std::string step;
  std::string data, log, out;
  std::optional<std::int64_t> steps, batch_size, threads;
  bool keeps_order = false;
  bool drops_last = false;
  Checkpoints checkpoints;
};

// Fails with a UsageError.
Arguments parse_arguments(int count, char** words);

}  // namespace gradloom::loom
