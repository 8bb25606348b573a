// PyTorch's newer exporter spells the mask of Dropout2d and its kin as Cast(RandomUniformLike(t) < keep) / keep, which
// nothing can switch off. That is a Dropout of ones.
#include "onnx/editor.h"
#include "onnx/restore.h"
#include "onnx/restore_steps.h"

namespace gradloom::onnx {
namespace {

constexpr int64_t kOpsetWithTrainingMode = 12;

// A literal number, past the casts that an unoptimized export puts after it.
std::optional<double> known_number(const GraphDef& graph, std::string name) {
  const NodeDef* node = producer_of(graph, name);
  for (; node != nullptr && is_any(*node, {"Cast", "CastLike"}); node = producer_of(graph, name))
    name = input_of(*node, 0);
  if (node != nullptr && node->is("Constant") && node->attributes.contains("value_float"))
    return attribute_or(*node, "value_float", 0.0);
  const std::optional<Tensor> value = known_value(graph, name);
  return value && value->size() == 1 && value->shape().empty() ? std::optional(to_doubles(*value)[0]) : std::nullopt;
}

// The node that computes the first input of `reader`, if it is one of `operators` and nothing else needs its elements.
NodeDef* private_operand(GraphDef& graph, const NodeDef* reader, std::initializer_list<std::string_view> operators) {
  if (reader == nullptr) return nullptr;
  const Names operand = {input_of(*reader, 0)};
  const auto found = std::ranges::find(graph.nodes, operand, &NodeDef::outputs);
  if (found == graph.nodes.end() || !is_any(*found, operators)) return nullptr;
  const auto also_reads = [&](const NodeDef& node) {
    const Names read = node.is("CastLike") ? Names{input_of(node, 0)} : node.reads();
    return &node != reader && std::ranges::count(read, operand[0]) > 0;
  };
  const bool is_output = std::ranges::count(graph.outputs, operand[0], &Port::name) > 0;
  return is_output || std::ranges::any_of(graph.nodes, also_reads) ? nullptr : &*found;
}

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
  Names masks;
  for (NodeDef& node : graph.nodes) {
    if (!node.is("Div") || node.outputs.size() != 1) continue;
    NodeDef* less = private_operand(graph, private_operand(graph, &node, {"Cast", "CastLike"}), {"Less"});
    NodeDef* draw = private_operand(graph, less, {"RandomUniformLike"});
    if (draw == nullptr || !draws_from_unit_interval(*draw)) continue;
    const auto keep = static_cast<float>(known_number(graph, input_of(*less, 1)).value_or(0));
    const auto divisor = static_cast<float>(known_number(graph, input_of(node, 1)).value_or(0));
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
