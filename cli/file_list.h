#pragma once

#include "arguments.h"
#include "gradloom/files.h"

namespace gradloom::cli {

// All that the command reads and writes, but for the model's external data. A loss model must have been read.
Files list_files(const Arguments& arguments);

}  // namespace gradloom::cli
