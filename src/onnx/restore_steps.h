// The steps of restore_parameters. Each returns the names of the initializers that it made or tied.
#pragma once

#include "onnx/model.h"

namespace gradloom::onnx {

// Hands out names that no tensor of the model has.
class FreshNames {
 public:
  explicit FreshNames(const Model& model) { add(model.graph); }

  // `wanted`, with a number after it if it is taken.
  std::string take(const std::string& wanted);
  bool is_defined_once(const std::string& name) const { return taken_.count(name) == 1; }

 private:
  void add(const GraphDef& graph);

  std::multiset<std::string> taken_;
};

// lift.cc: weights that are stored elsewhere become initializers of the top-level graph.
Names lift_subgraph_initializers(Model& model);
Names lift_constant_nodes(Model& model);
Names lift_linear_models(Model& model);

// split.cc: one tensor that stands for several becomes several.
Names split_merged_parameters(Model& model);
Names split_statistics(Model& model);

// tie.cc: a copy of a parameter becomes a node that computes it.
Names tie_copies(Model& model);
Names tie_batch_copies(Model& model);

}  // namespace gradloom::onnx
