#pragma once

#include "arguments.h"

namespace gradloom::cli {

// Returns the exit status. Fails with an Error.
int run_command(Arguments arguments);

}  // namespace gradloom::cli
