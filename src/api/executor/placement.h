// An executor's nodes on several devices. Its buffers are the host's, so what enters or leaves a GPU is copied.
#pragma once

#include "comm/communicator.h"
#include "gradloom/executor.h"
#include "ir/op.h"
#include "plan/plan.h"

namespace gradloom {

// The CPU's back end, which also runs groups of nodes on GPUs.
class Placement final : public WrappingBackend {
 public:
  // Fails with a UsageError on a name that is no device's. It opens the GPUs that are named.
  explicit Placement(const ExecutorOptions& options);

  // Puts each node on the device of the first pattern that matches its source, or else on the options' own.
  Graph place_nodes(const Graph& forward) const;
  // Makes one node of each run of a lowered graph's kernels that are on one GPU.
  Graph join_groups(Graph lowered);
  static std::string device_of(const Origin& origin);

  bool keeps(const Graph& graph, const Node& node) const override { return backend_of(node.origin).keeps(graph, node); }
  bool converts(const Node& node, const Types& operands, const Types& results) const override {
    return backend_of(node.origin).converts(node, operands, results);
  }
  PreparedKernel prepare(const KernelSpec& spec) const override;
  int64_t device_memory() const override { return gpus_.empty() ? 0 : gpus_.begin()->second->device_memory(); }
  // The passes that ask these do not know which nodes are a GPU's.
  bool skips_rows(DType factors) const override { return gpus_.empty() && inner().skips_rows(factors); }
  Cores cores() const override { return gpus_.empty() ? inner().cores() : Cores(); }

 private:
  struct Group : Op {
    Graph graph;
  };

  int open(const std::string& device, const RunOptions& options);
  const Backend& backend_of(const Origin& origin) const;
  void add_group(Builder& builder, const Graph& lowered, Interval nodes, const Origin& origin, const Ints& last_reader,
                 Values& values);
  static Types infer_group(const Signature& n);

  std::map<int, std::shared_ptr<const Backend>> gpus_;  // by placement
  std::vector<std::pair<std::string, int>> patterns_;
  std::deque<Group> groups_;
};

}  // namespace gradloom
