/// One training run on several ranks, with the numbers of one.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "gradloom/api.h"

namespace gradloom {

/// The ranks are an MPI launcher's processes if there is one, and otherwise threads of this process.
struct Parallel {
  /// The ranks that share each batch's samples.
  int data = 1;
  /// The ranks that share each layer.
  int tensor = 1;
  /// The stages that the layers are cut into.
  int pipeline = 1;
  /// What the data ranks divide among them: 1 the optimizer's state, 2 the gradients too, 3 the weights too.
  int zero = 0;
  /// Each is "GLOB=AXIS" or "GLOB=none": how the tensor ranks must split the parameters that match.
  std::vector<std::string> splits;
  /// For each stage but the first, a glob. The first node whose name matches begins that stage.
  std::vector<std::string> stage_starts;
  /// "1f1b" or "gpipe".
  std::string schedule = "1f1b";
  /// The most micro-batches whose activations a stage may hold. By default as many as the schedule can use.
  std::optional<std::int64_t> in_flight;
  /// A rank that keeps another waiting for this many seconds ends the run.
  double timeout = 600;
  /// For a plan's forecast alone: the bytes a second that a rank can send. By default those of ranks on one host.
  std::optional<double> link_speed;
};

/// Sets the counts of ranks from text such as "data=2,tensor=4". One that is left out is 1.
GRADLOOM_API void parse_layout(const std::string& text, Parallel& parallel);

/// This process's place among those that a launcher such as mpirun or srun started.
struct Process {
  int rank = 0;
  int count = 1;
};
/// Nothing if no launcher started it whose processes MPI can join, or if GRADLOOM_INDEPENDENT_TASKS is 1. Without that,
/// `train` and `Trainer` refuse to work alone in one of several tasks, whichever launcher started them.
GRADLOOM_API std::optional<Process> launched_process();

/// For a launched process that has failed before `train` could join it to the others, who would wait for it. Their
/// `train` then ends with Cancelled. Returns whether rank 0 has withdrawn too. It does nothing once they are joined.
GRADLOOM_API bool withdraw_process();

}  // namespace gradloom
