// What --help says beside the options.
#pragma once

#include <string>
#include <string_view>

namespace gradloom::cli {

// Examples and hints for a command, or for the program if `command` is empty.
std::string examples_for(std::string_view command);

}  // namespace gradloom::cli
