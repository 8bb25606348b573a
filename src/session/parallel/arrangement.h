// What is decided once for a parallel run: each layer's stage, and where each parameter lives. Every rank decides the
// same.
#pragma once

#include "gradloom/train.h"
#include "runtime/pipeline.h"
#include "session/network.h"
#include "shard/stages.h"
#include "shard/step.h"

namespace gradloom {

// Fails with a UsageError on options that are wrong whatever the model is.
Mesh mesh_of(const Parallel& options);

// The ranks of a stage that memory is planned for: the one with the largest shares, and the first. That has the
// smallest, but alone adds whole terms to partial sums, so its arena may be larger.
std::vector<Position> telling_ranks(const Mesh& mesh, int stage);

// In a parameter's metadata: the axis along which tensor ranks split it.
constexpr const char* kShardAxisKey = "gradloom.shard_axis";

// Keys in the state, for the sums over a batch's parts.
constexpr const char* kLossSumKey = "batch/loss";
std::string gradient_sum_key(const std::string& weight, int stage);
// The name of the parameter that a key in the state belongs to, if there is one.
std::string parameter_in(std::string_view key);

class Arrangement {
 public:
  struct Parameter {
    Layout tensor;
    int turn = 0;  // in which that is spread
    Layout data;   // that ZeRO gives what it divides
    Stages stages;
  };

  // Looks at the step for such a batch. Fails if the layout does not fit the model.
  Arrangement(const Network& network, const TrainOptions& options, const Batch& batch, const Workspace& workspace);

  const Mesh& mesh() const { return mesh_; }
  // Null for one that every rank has whole.
  const Parameter* parameter(const std::string& name) const;
  // Of a tensor of the state.
  Holding holding(const std::string& key) const;
  // The first layer of each stage.
  const onnx::Names& first_layers() const { return first_layers_; }

  void place_in_stages(Forward& forward) const;
  // The graph is tidy, and its first inputs are the batch's arrays.
  GlobalStep describe(const Graph& step, const StateUpdates& updates, size_t arrays, bool is_phased) const;

  // Its registers' counts, for a step in so many parts, of which it may hold at most `in_flight`.
  Pipeline::Stage stage(int index, int64_t parts, int64_t in_flight = INT64_MAX) const;
  Overlap overlap(const Workspace& workspace, const LinkBytes& links) const;

 private:
  void choose_stages(Forward forward, int64_t parts);
  Ints named_starts(const std::vector<Layer>& layers) const;
  void choose_splits(const Network& network, const TrainOptions& options, const Batch& batch,
                     const Workspace& workspace);

  Parallel options_;
  Mesh mesh_;
  bool defers_;
  size_t arrays_;
  Flags has_samples_;  // of each array
  std::map<std::string, Parameter> parameters_;
  std::map<std::string, int> stages_;  // by layer
  onnx::Names first_layers_;
};

}  // namespace gradloom
