#pragma once

#include "gradloom/learning.h"

namespace gradloom::cli {

// What the options for learning give, beside the library's own options.
struct LearningArguments {
  std::vector<std::string> losses;
  Loss shared;  // the fields that a --loss does not set itself
  std::string loss_model;
  std::string adapter;
  std::string save_adapter;
};

}  // namespace gradloom::cli
