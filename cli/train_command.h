#pragma once

#include "arguments.h"

namespace gradloom::cli {

// Returns the exit status.
int train_command(const Arguments& arguments, Model& model);
int export_command(const Arguments& arguments, Model& model);

}  // namespace gradloom::cli
