// The commands that show a training graph, and take one apart.
#pragma once

#include "arguments.h"

namespace gradloom::cli {

void plan_command(const Arguments& arguments, const Model& model);
void extract_command(const Arguments& arguments, const Model& model);

}  // namespace gradloom::cli
