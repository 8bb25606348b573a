// The steps of restore_parameters. Each returns the names of the initializers that it made or tied.
#pragma once

#include "onnx/evidence/sharing.h"

namespace gradloom::onnx {

// lift.cc: weights that are stored elsewhere, or not at all, become initializers of the top-level graph.
Names lift_subgraph_initializers(Model& model);
Names lift_constant_nodes(Model& model);
Names lift_function_constants(Model& model);
Names lift_linear_models(Model& model);
Names restore_zero_biases(Model& model);

// split_merged.cc: one tensor that stands for several becomes several.
Names split_merged_parameters(Model& model, Sharing& sharing);
Names split_statistics(Model& model);
Names split_every_use(Model& model, const Names& patterns);

// tie.cc: a copy of a parameter becomes a node that computes it.
Names tie_copies(Model& model, Sharing& sharing);
Names tie_batch_copies(Model& model, const Precedent& precedent);
void tie_pair(Model& model, const std::string& first, const std::string& second);

}  // namespace gradloom::onnx
