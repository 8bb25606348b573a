// --config: a command's options, from a TOML file.
#pragma once

#include <CLI/CLI.hpp>

namespace gradloom::cli {

// The words that the file adds to a command line, which `command` has parsed. What that gave is left out.
std::vector<std::string> read_config(const std::string& path, const CLI::App& command);

}  // namespace gradloom::cli
