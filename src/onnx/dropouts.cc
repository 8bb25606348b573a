// PyTorch's newer exporter spells the mask of Dropout2d and its kin as Cast(RandomUniformLike(t) < keep) / keep, which
// nothing can switch off. That is a Dropout of ones.
#include "onnx/editor.h"
#include "onnx/restore.h"
#include "onnx/restore_steps.h"

namespace gradloom::onnx {
namespace {

constexpr int64_t kOpsetWithTrainingMode = 12;

// What surrounds a mask. Nodes may be replaced while it is in use, if they keep their outputs.
class Surroundings {
 public:
  explicit Surroundings(GraphDef& graph) : graph_(graph), producers_(graph) {
    for (const Port& output : graph.outputs) ++readers_[output.name];
    for (const NodeDef& node : graph.nodes) {
      for (const std::string& name : node.is("CastLike") ? Names{input_of(node, 0)} : node.reads()) ++readers_[name];
    }
  }

  // A literal number, past the casts that an unoptimized export puts after it.
  std::optional<double> known_number(std::string name) const {
    const NodeDef* node = producers_.of(name);
    for (; node != nullptr && is_any(*node, {"Cast", "CastLike"}); node = producers_.of(name)) {
      name = input_of(*node, 0);
    }
    if (node != nullptr && node->is("Constant") && node->attributes.contains("value_float")) {
      return attribute_or(*node, "value_float", 0.0);
    }
    const std::optional<Tensor> value = producers_.known_value(name);
    return value && value->size() == 1 && value->shape().empty() ? std::optional(to_doubles(*value)[0]) : std::nullopt;
  }

  // The node that computes the first input of `reader`, if it is one of `operators` and nothing else needs its
  // elements.
  NodeDef* private_operand(const NodeDef* reader, std::initializer_list<std::string_view> operators) const {
    const NodeDef* node = reader == nullptr ? nullptr : producers_.of(input_of(*reader, 0));
    if (node == nullptr || !is_any(*node, operators) || node->outputs.size() != 1) return nullptr;
    return readers_.at(node->outputs[0]) == 1 ? &graph_.nodes[node - graph_.nodes.data()] : nullptr;
  }

 private:
  GraphDef& graph_;
  Producers producers_;
  std::map<std::string, int> readers_;  // of each tensor's elements
};

bool draws_from_unit_interval(const NodeDef& draw) {
  return attribute_or(draw, "low", 0.0) == 0 && attribute_or(draw, "high", 1.0) == 1 &&
         !draw.attributes.contains("dtype");
}

void replace(NodeDef& node, const char* op_type, Names inputs) {
  node = {.name = node.name, .op_type = op_type, .inputs = std::move(inputs), .outputs = node.outputs};
}

}  // namespace

Names restore_dropouts(Model& model) {
  if (model.producer != "pytorch" || !model.opsets.contains("") || model.opsets.at("") < kOpsetWithTrainingMode)
    return {};
  GraphDef& graph = model.graph;
  FreshNames fresh(model);
  const Surroundings around(graph);
  Names masks;
  for (NodeDef& node : graph.nodes) {
    if (!node.is("Div") || node.outputs.size() != 1) continue;
    NodeDef* less = around.private_operand(around.private_operand(&node, {"Cast", "CastLike"}), {"Less"});
    NodeDef* draw = around.private_operand(less, {"RandomUniformLike"});
    if (draw == nullptr || !draws_from_unit_interval(*draw)) continue;
    const auto keep = static_cast<float>(around.known_number(input_of(*less, 1)).value_or(0));
    const auto divisor = static_cast<float>(around.known_number(input_of(node, 1)).value_or(0));
    if (keep <= 0 || keep > 1 || keep != divisor) continue;

    const std::string ratio = fresh.take(node.outputs[0] + "_ratio");
    const std::string is_on = fresh.take(node.outputs[0] + "_training");
    graph.initializers[ratio] = {from_doubles({DType::kF32, {}}, {1.0 - keep})};
    graph.initializers[is_on] = {from_ints({DType::kBool, {}}, {1})};
    // Every tensor keeps its name and type, so the file's declarations hold. The cast of `t == t` is the ones.
    replace(*draw, "Identity", {input_of(*draw, 0)});
    replace(*less, "Equal", {draw->outputs[0], draw->outputs[0]});
    replace(node, "Dropout", {node.inputs[0], ratio, is_on});
    masks.push_back(node.outputs[0]);
  }
  return masks;
}

}  // namespace gradloom::onnx
