// Choosing one of cuDNN's engines for a graph, and running it.
#pragma once

#include <map>
#include <mutex>

#include "aligned_call.h"
#include "backends/cuda/driver.h"
#include "operation_graph.h"

namespace gradloom::cuda {

class Gpu;

class Engines {
 public:
  // Beyond these, an engine must be deterministic, and keep the precision of its inputs and its sums.
  struct Demands {
    bool allows_tensor_cores = true;  // which round f32 to TF32
    int64_t most_scratch_bytes = INT64_MAX;
    int choice = 0;  // so many that meet the demands are passed over
  };

  explicit Engines(const Gpu& gpu);
  // For a GPU that is only described, in cuDNN's JSON. What is chosen for it cannot be run.
  Engines(int architecture, const std::string& description);

  int architecture() const { return architecture_; }

  // The first that cuDNN's heuristics propose and that meets the demands. Its pointers are the graph's arguments and
  // the scratch, all aligned. Equal graphs are compiled once.
  std::optional<LibraryCall> choose(const OperationGraph& graph, const Demands& demands);

 private:
  struct Plan {
    Descriptor descriptor;
    int64_t scratch_bytes;
  };

  std::optional<Plan> find_plan(Descriptor& graph, const Demands& demands) const;
  void run(const Plan& plan, const Ints& ids, std::span<void* const> pointers);

  int architecture_;
  std::mutex mutex_;  // a handle serves one thread at a time
  std::shared_ptr<cudnnContext> handle_;
  std::optional<Descriptor> described_gpu_;
  std::map<std::string, std::optional<Plan>> plans_;
};

std::optional<AlignedCall> prepare_attention(Engines& engines, const Attention& attention);

std::optional<AlignedCall> prepare_convolution(Engines& engines, const Convolution& convolution, int choice);

}  // namespace gradloom::cuda
