#include "onnx/uses.h"

#include <utility>

#include "onnx/operators.h"

namespace gradloom::onnx {
namespace {

bool only_moves(const Use& use) {
  if (use.is_setting()) return false;
  return use.is({"Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile",
                 "Transpose", "Unsqueeze"});
}

bool casts_to_integer(const NodeDef& node) {
  const auto code = attribute_or<int64_t>(node, "to", 0);
  return node.is("Cast") && std::ranges::any_of(std::vector{DType::kBool, DType::kU8, DType::kI32, DType::kI64},
                                                [&](DType dtype) { return code_of(dtype) == code; });
}

}  // namespace

bool Use::is_setting() const {
  const Operator* known = find_operator(node->domain, node->op_type);
  return (known != nullptr && contains(known->settings, input)) || casts_to_integer(*node);
}

Uses::Uses(const Model& model) : model_(model) {
  Owners owners;
  add(model.graph, owners);
  for (const auto& [key, function] : model.functions) add(function.body, owners);
}

// Leaves `owners` as it found it.
void Uses::add(const GraphDef& graph, Owners& owners) {
  Owners hidden;
  const auto define = [&](const std::string& name) { hidden.emplace(name, std::exchange(owners[name], &graph)); };
  for (const Port& input : graph.inputs) define(input.name);
  for (const auto& [name, initializer] : graph.initializers) define(name);
  for (const NodeDef& node : graph.nodes) {
    for (int64_t i = 0; i < std::ssize(node.inputs); ++i) {
      const std::string& name = node.inputs[i];
      if (!name.empty()) readers_.emplace(Key{owners[name], name}, Use{&graph, &node, i});
    }
    for (const GraphDef* subgraph : node.subgraphs()) add(*subgraph, owners);
    for (const std::string& name : node.outputs) {
      define(name);
      producers_[{&graph, name}] = &node;
    }
  }
  for (const auto& [name, outer] : hidden) owners[name] = outer;
}

UseList Uses::direct(const Key& key) const {
  UseList uses;
  for (auto [entry, end] = readers_.equal_range(key); entry != end; ++entry) uses.push_back(entry->second);
  return uses;
}

UseList Uses::follow(UseList uses) const {
  UseList found;
  std::set<Key> seen;
  for (size_t i = 0; i < uses.size(); ++i) {
    const Use use = uses[i];
    std::vector<Key> next;
    const auto function = model_.functions.find(function_key(use.node->domain, use.node->op_type, use.node->overload));
    if (function != model_.functions.end()) {
      const GraphDef& body = function->second.body;
      if (use.input < std::ssize(body.inputs)) next.emplace_back(&body, body.inputs[use.input].name);
    } else if (only_moves(use)) {
      for (const std::string& name : use.node->outputs) next.emplace_back(use.graph, name);
    }
    // What no node reads may still leave its graph as an output, so the trail ends at its last reader.
    std::erase_if(next, [&](const Key& key) { return !readers_.contains(key); });
    if (next.empty()) found.push_back(use);
    for (const Key& key : next) {
      if (seen.insert(key).second) uses = chain(std::move(uses), direct(key));
    }
  }
  return found;
}

UseList Uses::readers(const Use& use) const {
  return use.node->outputs.empty() ? UseList() : direct({use.graph, use.node->outputs[0]});
}

bool Uses::leads_to(const Use& use, std::initializer_list<std::string_view> operators, int steps) const {
  return steps > 0 && std::ranges::any_of(after(use), [&](const Use& next) {
           return next.is(operators) || (!next.is_setting() && leads_to(next, operators, steps - 1));
         });
}

const NodeDef* Uses::producer(const Use& use, size_t input) const {
  if (input >= use.node->inputs.size()) return nullptr;
  const auto found = producers_.find({use.graph, use.node->inputs[input]});
  return found == producers_.end() ? nullptr : found->second;
}

}  // namespace gradloom::onnx
