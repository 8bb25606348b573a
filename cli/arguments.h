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
  const char* file;                   // what its one positional argument is
  std::vector<std::string> required;  // options
  const char* examples;
};

extern const std::array<Command, 11> kCommands;
// What `gradloom --help` ends with.
extern const char* const kFirstRun;

struct Arguments : Request {
  explicit Arguments(const Command& chosen) : Request(chosen.use), command(chosen) {}

  const Command& command;
  std::string file;
  std::string config;
};

// Gives an exit status instead, once it has printed help. Fails with a UsageError on a wrong call.
std::variant<Arguments, int> parse_arguments(int argc, char** argv);

// Sets the options of the TOML file `arguments.config`, but for those that the command line has set or ruled out.
void read_config(Arguments& arguments);

// The end of a message about an option that the command lacks. `name` has no dashes in front, and `dashes` are put
// back.
std::string explain_unknown(const Command& command, const std::string& name, const std::string& dashes);

constexpr int kFailed = 1;
constexpr int kWrongCall = 2;
constexpr int kSignalled = 128;  // plus the signal's number, as shells count

}  // namespace gradloom::cli
