// What the environment says of the launcher that started this process.
#pragma once

#include "gradloom/parallel.h"

namespace gradloom {

// Fails with a UsageError if this process is one of several tasks, since it is about to train without the others.
// `remedy` is for where MPI could have joined them.
void check_is_only_task(const std::string& remedy);

}  // namespace gradloom
