// From the words of a command line to what they ask for.
#pragma once

#include <array>
#include <variant>

#include "gradloom/request.h"

namespace gradloom::cli {

struct Command {
  const char* name;
  Use use;
  const char* help;
  const char* file;  // what its one positional argument is
  std::array<const char*, 2> required = {};
};

constexpr std::array<Command, 8> kCommands = {{
    {"train", kTrainCommand, "Train a model, and write it with its new weights", "The ONNX file", {"out"}},
    {"plan", kPlanCommand, "Show what training would do, or all that blocks it", "The ONNX file"},
    {"eval", kEvalCommand, "Print a model's loss, and its accuracy where there are classes", "The ONNX file"},
    {"run", kRunCommand, "Run a model as ONNX defines it", "The ONNX file", {"out"}},
    {"grad", kGradCommand, "Write the gradients of one batch", "The ONNX file", {"out"}},
    {"export",
     kExportCommand,
     "Write a checkpoint as an ONNX model",
     "The ONNX file that the run started from",
     {"checkpoint", "out"}},
    {"extract",
     kExtractCommand,
     "Write the forward part of an emitted training graph",
     "What `plan --emit` wrote",
     {"out"}},
    {"opt", kOptCommand, "Run passes on the IR's text form", "A graph as text"},
}};

struct Arguments : Request {
  explicit Arguments(const Command& chosen) : Request(chosen.use), command(chosen.name) {}

  std::string command;
  std::string file;
  std::string config;
};

// Gives an exit status instead, once it has printed help. Fails with a UsageError on a wrong call.
std::variant<Arguments, int> parse_arguments(int argc, char** argv);

// A message about an option that the command lacks. `name` has no dashes in front, and `dashes` are put back.
std::string explain_unknown(const Command& command, const std::string& name, const std::string& dashes);

constexpr int kFailed = 1;
constexpr int kWrongCall = 2;
constexpr int kSignalled = 128;  // plus the signal's number, as shells count

}  // namespace gradloom::cli
