// What modules/mpi exports.
#pragma once

#include <functional>

#include "comm/communicator.h"

namespace gradloom {

struct MpiModule {
  // Starts MPI, unless the program has, and runs `work` for this process's rank. Fails unless there are so many ranks.
  // If it started MPI, it ends it when the process exits, but not after a failure: the launcher then ends the others.
  void (*run)(int ranks, double timeout_seconds, const std::function<void(Communicator& world)>& work);
  // Instead of that, makes the other ranks' `run` fail. Gives whether rank 0 has withdrawn too. Does nothing after a
  // run.
  bool (*withdraw)(double timeout_seconds);
};

constexpr const char* kMpiSymbol = "gradloom_mpi_1";

}  // namespace gradloom
