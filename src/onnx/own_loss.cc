#include "onnx/own_loss.h"

#include "onnx/editor.h"

namespace gradloom::onnx {
namespace {

using enum OwnLoss::Reduction;

// The input that the node multiplies or divides by one stored number, if it does that.
std::optional<size_t> scaled_input(const GraphDef& graph, const NodeDef& node) {
  const auto is_number = [&](size_t input) {
    const std::optional<Tensor> value = known_value(graph, input_of(node, input));
    return value && value->size() == 1;
  };
  if (node.is("Neg") || (is_any(node, {"Mul", "Div"}) && is_number(1))) return 0;
  return node.is("Mul") && is_number(0) ? std::optional<size_t>(1) : std::nullopt;
}

// Ranks are not known yet, so listed axes are all of them only if the model declares that one number is left.
bool reduces_all(const GraphDef& graph, const NodeDef& node, const std::string& loss) {
  Ints axes = attribute_or(node, "axes", Ints());
  if (const std::string name = input_of(node, 1); !name.empty()) {
    const NodeDef* producer = producer_of(graph, name);
    const std::optional<Tensor> value = known_value(graph, name);
    if (value && is_integer(value->dtype())) {
      axes = to_ints(*value);
    } else if (producer != nullptr && producer->is("Constant") && producer->attributes.contains("value_ints")) {
      axes = attribute_or(*producer, "value_ints", Ints());
    } else {
      return false;
    }
  }
  if (axes.empty()) return attribute_or<int64_t>(node, "noop_with_empty_axes", 0) == 0;
  const auto port = std::ranges::find(graph.outputs, loss, &Port::name);
  return contains(axes, 0) && port != graph.outputs.end() && port->shape &&
         std::ranges::count(*port->shape, 1) == std::ssize(*port->shape);
}

bool is_class_loss(const NodeDef& node) {
  return is_any(node, {"SoftmaxCrossEntropyLoss", "NegativeLogLikelihoodLoss"});
}

OwnLoss::Reduction reduction_of(const GraphDef& graph, const NodeDef& node, const std::string& loss) {
  if (is_any(node, {"ReduceMean", "ReduceSum"}) && reduces_all(graph, node, loss))
    return node.is("ReduceSum") ? kSum : kMean;
  // A divisor passes no gradient, so class weights that are computed must stay in the model.
  const NodeDef* weights = producer_of(graph, input_of(node, 2));
  if (!is_class_loss(node) || (weights != nullptr && !weights->is("Constant"))) return kUnknown;
  const auto reduction = attribute_or<std::string>(node, "reduction", "mean");
  if (reduction == "sum") return kSum;
  return reduction == "mean" ? kMean : kUnknown;
}

// Each label's class weight, or 0 if it is ignored. No score is read, so counting does not run the network.
std::string add_label_weights(Editor& editor, const NodeDef& node) {
  const auto cast = [&](const std::string& name, DType dtype) {
    return editor.add("Cast", {name}, {{"to", code_of(dtype)}});
  };
  const std::string labels = cast(input_of(node, 1), DType::kI64);
  const int64_t ignored = attribute_or(node, "ignore_index", std::numeric_limits<int64_t>::min());
  std::string is_kept = editor.add("Not", {editor.add("Equal", {labels, editor.add_ints({}, {ignored})})});
  if (input_of(node, 2).empty()) return is_kept;
  const std::string classes = editor.add("Mul", {labels, cast(is_kept, DType::kI64)});
  const std::string weights = editor.add("Gather", {node.inputs[2], classes});
  return editor.add("Mul", {cast(is_kept, DType::kF64), cast(weights, DType::kF64)});
}

}  // namespace

OwnLoss peel_reduction(Model& model, const std::string& loss) {
  const GraphDef& graph = model.graph;
  std::vector<std::pair<NodeDef, size_t>> scalings;
  std::string name = loss;
  const NodeDef* node = producer_of(graph, name);
  for (; node != nullptr; node = producer_of(graph, name)) {
    const std::optional<size_t> scaled = scaled_input(graph, *node);
    if (!scaled && !is_any(*node, {"Identity", "Squeeze", "Unsqueeze", "Reshape"})) break;
    if (scaled) scalings.emplace_back(*node, *scaled);
    name = input_of(*node, scaled.value_or(0));
  }
  if (node == nullptr || node->outputs[0] != name) return {kUnknown, {loss}};
  NodeDef last = *node;
  OwnLoss own = {reduction_of(graph, last, loss), {input_of(last, 0)}};
  // What a sum is divided by is likely the exported batch size, which would be wrong for any other.
  const bool is_divided = std::ranges::any_of(scalings, [](const auto& scaling) { return scaling.first.is("Div"); });
  if (own.reduction == kUnknown || (own.reduction == kSum && is_divided)) return {kUnknown, {loss}};

  Editor editor(model, loss);
  if (is_class_loss(last)) {
    last.attributes["reduction"] = std::string("none");
    own.tensors[0] = editor.add(last.op_type, last.inputs, last.attributes);
    model.graph.nodes.back().name = last.label();  // for errors
    if (own.reduction == kMean) own.tensors.push_back(add_label_weights(editor, last));
  }
  for (auto& [scaling, input] : scalings) {
    scaling.inputs[input] = own.tensors[0];
    own.tensors[0] = editor.add(scaling.op_type, scaling.inputs, scaling.attributes);
  }
  return own;
}

}  // namespace gradloom::onnx
