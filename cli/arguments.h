#pragma once

#include <variant>

#include "data.h"
#include "gradloom/train.h"
#include "learning.h"

namespace gradloom::cli {

struct Arguments {
  std::string command;
  std::string file;
  std::string config;
  DataArguments data;
  LearningArguments learning;
  std::string out;
  std::string html;
  std::string emit;
  bool keep_loss = false;
  std::string log;
  std::string tensorboard;
  bool json = false;
  bool profile = false;
  bool has_layout = false;
  std::vector<std::string> wrt;
  std::vector<std::string> passes;
  TrainOptions options;
};

// Gives an exit status instead, once it has printed help. Fails with a UsageError on a wrong call.
std::variant<Arguments, int> parse_arguments(int argc, char** argv);

constexpr int kFailed = 1;
constexpr int kWrongCall = 2;
constexpr int kSignalled = 128;  // plus the signal's number, as shells count

}  // namespace gradloom::cli
