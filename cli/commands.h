#pragma once

#include "arguments.h"

namespace gradloom::cli {

void run_command(Arguments arguments);

}  // namespace gradloom::cli
