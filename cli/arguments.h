#pragma once

#include <variant>

#include "gradloom/options.h"

namespace gradloom::cli {

struct Arguments {
  std::string command;
  std::string file;
  std::vector<std::string> data;  // each FILE or NAME=FILE
  std::vector<std::string> validation;
  std::string out;
  std::string log;
  bool json = false;
  bool profile = false;
  std::vector<std::string> wrt;
  std::vector<std::string> passes;
  TrainOptions options;
};

// Gives an exit status instead, once it has printed help or what is wrong with the call.
std::variant<Arguments, int> parse_arguments(int argc, char** argv);

constexpr int kFailed = 1;
constexpr int kWrongCall = 2;

}  // namespace gradloom::cli
