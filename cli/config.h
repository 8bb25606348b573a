#pragma once

#include "arguments.h"

namespace gradloom::cli {

// Sets the options of the TOML file `arguments.config`, but for those that the command line has set or ruled out.
void read_config(const Command& command, Arguments& arguments);

}  // namespace gradloom::cli
