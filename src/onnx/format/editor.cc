#include "onnx/format/editor.h"

namespace gradloom::onnx {
namespace {

std::optional<Tensor> constant_of(const NodeDef* node) {
  if (!is_any(node, {"Constant"})) return std::nullopt;
  if (node->attributes.contains("value")) return attribute_or(*node, "value", Tensor());
  const Ints list = attribute_or(*node, "value_ints", Ints());
  return list.empty() ? std::nullopt : std::optional(int_list(list));
}

void edit_copy(GraphDef& graph, const GraphDef& original, const GraphEdit& edit) {
  edit(graph, original);
  for (NodeDef& node : graph.nodes) {
    for (auto& [key, attribute] : node.attributes) {
      auto* subgraph = std::get_if<std::shared_ptr<const GraphDef>>(&attribute);
      if (subgraph == nullptr) continue;
      GraphDef copy = **subgraph;
      edit_copy(copy, **subgraph, edit);
      *subgraph = std::make_shared<const GraphDef>(std::move(copy));
    }
  }
}

}  // namespace

bool is_any(const NodeDef& node, std::initializer_list<std::string_view> standard_ops) {
  return std::ranges::any_of(standard_ops, [&](std::string_view op) { return node.is(op); });
}

bool is_ml(const NodeDef& node, std::string_view op) { return node.domain == "ai.onnx.ml" && node.op_type == op; }

std::string input_of(const NodeDef& node, size_t index) { return index < node.inputs.size() ? node.inputs[index] : ""; }

const NodeDef* producer_of(const GraphDef& graph, const std::string& name) {
  if (name.empty()) return nullptr;
  const auto found = std::ranges::find_if(graph.nodes, [&](const NodeDef& node) { return has(node.outputs, name); });
  return found == graph.nodes.end() ? nullptr : &*found;
}

std::optional<Tensor> known_value(const GraphDef& graph, const std::string& name) {
  if (graph.initializers.contains(name)) return graph.initializers.at(name).value;
  return constant_of(producer_of(graph, name));
}

void edit_graphs(GraphDef& graph, const GraphEdit& edit) { edit_copy(graph, graph, edit); }

void FreshNames::add(const GraphDef& graph) {
  for (const std::string& name : tensor_names(graph)) taken_.insert(name);
  for (const auto& [name, reason] : graph.unreadable_initializers) taken_.insert(name);
  for (const NodeDef& node : graph.nodes) {
    for (const GraphDef* subgraph : node.subgraphs()) add(*subgraph);
  }
}

std::string FreshNames::take(const std::string& wanted) {
  std::string name = wanted;
  for (int n = 2; taken_.contains(name); ++n) name = strf("{}_{}", wanted, n);
  return *taken_.insert(name);
}

Producers::Producers(const GraphDef& graph) : graph_(graph) {
  for (const NodeDef& node : graph.nodes) {
    for (const std::string& name : node.outputs) nodes_[name] = &node;
  }
  nodes_.erase("");
}

const NodeDef* Producers::of(const std::string& name) const {
  return nodes_.contains(name) ? nodes_.at(name) : nullptr;
}

std::optional<Tensor> Producers::known_value(const std::string& name) const {
  return graph_.initializers.contains(name) ? graph_.initializers.at(name).value : constant_of(of(name));
}

std::vector<const NodeDef*> all_nodes(const GraphDef& graph) {
  std::vector<const NodeDef*> nodes;
  for (const NodeDef& node : graph.nodes) {
    nodes.push_back(&node);
    for (const GraphDef* subgraph : node.subgraphs()) nodes = chain(std::move(nodes), all_nodes(*subgraph));
  }
  return nodes;
}

std::string Patch::add(const char* standard_op, Names inputs, AttributeDefs attributes) {
  nodes.push_back({.op_type = standard_op,
                   .inputs = std::move(inputs),
                   .outputs = {fresh.take(stem + "_" + standard_op)},
                   .attributes = std::move(attributes),
                   .metadata = metadata});
  return nodes.back().outputs[0];
}

std::string Patch::add_initializer(const char* suffix, Tensor value) {
  return model.graph.initializers.emplace(fresh.take(stem + suffix), Initializer{std::move(value)}).first->first;
}

Editor::Editor(Model& model, std::string stem) : graph_(model.graph), stem_(std::move(stem)) {
  // A file that has only scikit-learn's operators need not name the standard set.
  model.opsets.emplace("", kNewestOpset);
  for (const std::string& name : tensor_names(graph_)) {
    if (name.starts_with(stem_)) taken_.insert(name);
  }
}

std::string Editor::fresh_name() {
  for (;;) {
    std::string name = strf("{}:{}", stem_, ++count_);
    if (!taken_.contains(name)) return name;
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
