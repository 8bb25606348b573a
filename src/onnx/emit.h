// IR to ONNX. The model computes what the graph does, and the importer differentiates it as autodiff does the graph.
#pragma once

#include "ir/text.h"
#include "onnx/model.h"

namespace gradloom::onnx {

// The first in which the trigonometric and window operators take bf16, and the IR version that goes with it.
constexpr int64_t kEmittedOpset = 22;
constexpr int64_t kEmittedIrVersion = 10;

constexpr const char* kEmittedProducer = "gradloom";
// In the model's metadata. The version changes when the meaning of gradloom's metadata does.
constexpr const char* kFormatKey = "gradloom.format";
constexpr const char* kFormatVersion = "1";
// In each node's metadata: "forward", "loss", "backward" and so on.
constexpr const char* kRoleKey = "gradloom.role";
// In a training step's metadata: a JSON object that gives for each input of the state the output that is its next
// value; the output that is the loss; and the bool on which Where nodes choose the training form or the inference form.
constexpr const char* kStateKey = "gradloom.state";
constexpr const char* kLossKey = "gradloom.loss";
constexpr const char* kSwitchKey = "gradloom.switch";
// Each output of a training step has a role too. One that is the next value of a running statistic gives its name here.
constexpr const char* kStatisticKey = "gradloom.statistic";

inline std::string role_name(Role role) { return std::string(kRoleNames[static_cast<size_t>(role)]); }

// The inputs keep their names. Those named in `weights` become initializers, if they are used, and nothing else does:
// a constant is a Constant node. Fails, naming the node, on what ONNX cannot express.
GraphDef emit_graph(const Graph& graph, const Names& outputs, const std::map<std::string, Tensor>& weights = {});

// Fails with a UsageError on a standard operator's node that ONNX's checker would refuse.
void check_schema(const NodeDef& node, const Opsets& opsets);
// Readies a model that was read from no file for write_model.
void attach_source(Model& model);
// An emitted graph as a model for write_model.
Model emit_model(GraphDef graph);

// `model` for write_model, with this metadata, and with a graph that is a part of its own. A node of that graph may
// have other inputs or, if it has no attributes, another operator. A new one has at most a tensor for an attribute.
Model part_of_model(const Model& model, GraphDef part, Metadata metadata);

}  // namespace gradloom::onnx
