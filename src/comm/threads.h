// Ranks as threads of one process.
#pragma once

#include <functional>

#include "comm/communicator.h"

namespace gradloom {

// Runs `work` once for each rank, the first on this thread. A failure ends every other rank's waiting, and the first
// one is thrown from here.
void run_as_threads(int ranks, double timeout_seconds, const std::function<void(Communicator& world)>& work);

}  // namespace gradloom
