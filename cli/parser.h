// The groups of options, which commands share.
#pragma once

#include <CLI/CLI.hpp>

#include "arguments.h"

namespace gradloom::cli {

using Strings = std::vector<std::string>;

// An option that may repeat. It takes one value each time, so that it neither swallows the model's name nor reads a
// glob's brackets as a list.
inline CLI::Option* add_repeated(CLI::App& app, const std::string& name, Strings& values, const std::string& kind,
                                 const std::string& help) {
  const auto add = [&values](const std::string& value) { values.push_back(value); };
  return app.add_option_function<std::string>(name, add, help)->trigger_on_parse()->type_name(kind);
}

// arguments.cc
void describe_program(CLI::App& app, Arguments& arguments);

// parser.cc
// The end of a message about an option that `command` lacks. `name` has no dashes in front, and `dashes` are put back.
std::string suggest_option(const CLI::App& command, const std::string& name, const std::string& dashes);

// data_options.cc
void add_data(CLI::App& app, DataArguments& data);
// What only training reads.
void add_training_data(CLI::App& app, DataArguments& data);

// learning_options.cc
void add_objective(CLI::App& app, LearningArguments& arguments, Objective& objective);
void add_tuning(CLI::App& app, LearningArguments& arguments, Tuning& tuning);
void add_optimizer(CLI::App& app, Optimizer& optimizer);
// Puts together what several options make up, once all are parsed.
void finish_learning(const LearningArguments& arguments, TrainOptions& options);

}  // namespace gradloom::cli
