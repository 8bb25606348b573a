// What is decided once for a parallel run: each layer's stage, and where each parameter lives. Every rank decides the
// same.
#pragma once

#include "compile/compiler.h"
#include "gradloom/parallel.h"
#include "runtime/pipeline.h"
#include "shard/stages.h"
#include "shard/step.h"
#include "training/state.h"

namespace gradloom {

// Fails with a UsageError on options that are wrong whatever the model is.
Mesh mesh_of(const Parallel& options);

// The ranks of a stage that memory is planned for: the one with the largest shares, and the first. That has the
// smallest, but alone adds whole terms to partial sums, so its arena may be larger.
std::vector<Position> telling_ranks(const Mesh& mesh, int stage);

struct Arrangement {
  struct Parameter {
    Layout tensor;
    int turn = 0;  // in which that is spread
    Layout data;   // that ZeRO gives what it divides
    Stages stages;
  };

  // Null for one that every rank has whole.
  const Parameter* parameter(const std::string& name) const;
  // Of a tensor of the state.
  Holding holding(const StateKey& key) const;
  // The graph is tidy, and its inputs are the batch's arrays and then this state.
  GlobalStep describe(const Graph& step, const StateUpdates& updates, const std::vector<StateKey>& keys,
                      bool is_phased) const;

  // Its registers' counts, for a step in so many parts, of which it may hold at most `in_flight`.
  Pipeline::Stage stage(int index, int64_t parts, int64_t in_flight = INT64_MAX) const;
  // For the stage at this index.
  Overlap overlap(int index, int64_t parts, int64_t in_flight, const LinkBytes& links) const;

  Parallel options;
  Mesh mesh;
  bool defers = false;  // weights' gradients, which holds more activations
  Flags has_samples;    // of each array
  std::map<std::string, Parameter> parameters;
  std::map<std::string, int> stages;      // by layer
  std::vector<std::string> first_layers;  // of each stage
};

}  // namespace gradloom
