#include "onnx/editor.h"

#include "onnx/import.h"

namespace gradloom::onnx {

bool is_any(const NodeDef& node, std::initializer_list<std::string_view> standard_ops) {
  return std::ranges::any_of(standard_ops, [&](std::string_view op) { return node.is(op); });
}

bool is_ml(const NodeDef& node, std::string_view op) { return node.domain == "ai.onnx.ml" && node.op_type == op; }

std::string input_of(const NodeDef& node, size_t index) { return index < node.inputs.size() ? node.inputs[index] : ""; }

const NodeDef* producer_of(const GraphDef& graph, const std::string& name) {
  if (name.empty()) return nullptr;
  const auto found = std::ranges::find_if(
      graph.nodes, [&](const NodeDef& node) { return std::ranges::count(node.outputs, name) > 0; });
  return found == graph.nodes.end() ? nullptr : &*found;
}

std::optional<Tensor> known_value(const GraphDef& graph, const std::string& name) {
  if (graph.initializers.contains(name)) return graph.initializers.at(name).value;
  const NodeDef* node = producer_of(graph, name);
  if (node == nullptr || !node->is("Constant") || !node->attributes.contains("value")) return std::nullopt;
  return attribute_or(*node, "value", Tensor());
}

std::vector<const NodeDef*> all_nodes(const GraphDef& graph) {
  std::vector<const NodeDef*> nodes;
  for (const NodeDef& node : graph.nodes) {
    nodes.push_back(&node);
    for (const GraphDef* subgraph : node.subgraphs()) nodes = chain(std::move(nodes), all_nodes(*subgraph));
  }
  return nodes;
}

Editor::Editor(Model& model, std::string stem) : graph_(model.graph), stem_(std::move(stem)) {
  // A file that has only scikit-learn's operators need not name the standard set.
  model.opsets.emplace("", kNewestOpset);
}

std::string Editor::fresh_name() {
  for (;;) {
    std::string name = strf("{}:{}", stem_, ++count_);
    const bool is_taken = graph_.initializers.contains(name) || producer_of(graph_, name) != nullptr ||
                          std::ranges::count(graph_.inputs, name, &Port::name) > 0;
    if (!is_taken) return name;
  }
}

std::string Editor::add(const std::string& standard_op, Names inputs, AttributeDefs attributes) {
  std::string name = fresh_name();
  graph_.nodes.push_back(
      {.op_type = standard_op, .inputs = std::move(inputs), .outputs = {name}, .attributes = std::move(attributes)});
  return name;
}

std::string Editor::add_ints(const Shape& shape, const Ints& values) {
  return add_constant(from_ints({DType::kI64, shape}, values));
}

}  // namespace gradloom::onnx
