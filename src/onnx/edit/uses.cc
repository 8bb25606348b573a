#include "onnx/edit/uses.h"

#include "onnx/import/operators.h"

namespace gradloom::onnx {
namespace {

bool casts_to_integer(const NodeDef& node) {
  const auto code = attribute_or<int64_t>(node, "to", 0);
  return node.is("Cast") && std::ranges::any_of(std::vector{DType::kBool, DType::kU8, DType::kI32, DType::kI64},
                                                [&](DType dtype) { return code_of(dtype) == code; });
}

// Whether a loop's body gives back one of its inputs as it got it.
bool hands_on(const GraphDef& body, int64_t input, int64_t output) {
  if (output < 0 || output >= std::ssize(body.outputs)) return false;
  std::string name = body.outputs[output].name;
  for (const NodeDef* node = producer_of(body, name); is_any(node, {"Identity"}); node = producer_of(body, name)) {
    name = input_of(*node, 0);
  }
  return name == body.inputs[input].name;
}

}  // namespace

bool Use::is_setting() const {
  const Operator* known = find_operator(node->domain, node->op_type);
  return (known != nullptr && contains(known->settings, input)) || casts_to_integer(*node);
}

bool Use::only_moves() const {
  return is({"Cast", "CastLike", "Expand", "Flatten", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Tile",
             "Transpose", "Unsqueeze"}) &&
         !is_setting();
}

Uses::Uses(const Model& model) : model_(model) {
  outer_[&model.graph] = nullptr;
  add(model.graph, {}, 0);
}

// An input that `varying_inputs` does not reach varies.
void Uses::add(const GraphDef& graph, const Flags& varying_inputs, int depth) {
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    definitions_[{&graph, graph.inputs[i].name}] = {.varies = i >= varying_inputs.size() || varying_inputs[i]};
  }
  for (const auto& [name, initializer] : graph.initializers) definitions_[{&graph, name}] = {};
  for (const NodeDef& node : graph.nodes) {
    bool is_varying = add_bodies({&graph, &node}, depth + 1);
    for (Use use = {&graph, &node}; use.input < std::ssize(node.inputs); ++use.input) {
      const auto* found = find(use);
      if (found == nullptr) continue;
      readers_.emplace(found->first, use);
      const bool reads_elements = !use.is({"Shape", "Size"}) && (!use.is({"CastLike"}) || use.input == 0);
      is_varying |= found->second.varies && reads_elements;
    }
    for (const std::string& name : node.outputs) definitions_[{&graph, name}] = {&node, is_varying};
  }
}

// A function is taken as its first call sees it. Returns whether the node has subgraphs, which may read anything.
bool Uses::add_bodies(const Use& first, int depth) {
  const GraphDef* function = function_of(*first.node);
  const std::vector<const GraphDef*> subgraphs = first.node->subgraphs();
  for (const GraphDef* body : function != nullptr ? std::vector{function} : subgraphs) {
    if (depth > kMaxNesting || !outer_.emplace(body, function != nullptr ? nullptr : first.graph).second) continue;
    Flags varying;
    for (Use use = first; use.input < std::ssize(first.node->inputs); ++use.input) {
      varying.push_back(body_that_sees(use) == nullptr || varies(use));
    }
    add(*body, varying, depth);
  }
  return !subgraphs.empty();
}

const GraphDef* Uses::function_of(const NodeDef& node) const {
  if (model_.functions.empty()) return nullptr;
  const auto found = model_.functions.find(function_key(node.domain, node.op_type, node.overload));
  return found == model_.functions.end() ? nullptr : &found->second.body;
}

// The function or the loop's body whose input at the same position always holds the elements that are used.
const GraphDef* Uses::body_that_sees(const Use& use) const {
  const GraphDef* function = function_of(*use.node);
  const std::vector<const GraphDef*> subgraphs = use.node->subgraphs();
  const GraphDef* body = use.is({"Loop", "Scan"}) && subgraphs.size() == 1 ? subgraphs[0] : function;
  if (body == nullptr || use.input >= std::ssize(body->inputs)) return nullptr;
  if (body == function) return body;
  const int64_t states = std::ssize(use.node->inputs) - attribute_or<int64_t>(*use.node, "num_scan_inputs", 0);
  const bool stays = use.input >= states || hands_on(*body, use.input, use.is({"Loop"}) ? use.input - 1 : use.input);
  return stays ? body : nullptr;
}

const Uses::Definitions::value_type* Uses::find(const Use& use) const {
  const std::string name = input_of(*use.node, use.input);
  for (const GraphDef* graph = use.graph; graph != nullptr && !name.empty(); graph = outer_.at(graph)) {
    if (const auto found = definitions_.find({graph, name}); found != definitions_.end()) return &*found;
  }
  return nullptr;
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
    if (const GraphDef* body = body_that_sees(use)) {
      next.emplace_back(body, body->inputs[use.input].name);
    } else if (use.only_moves()) {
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
  const auto* found = find(use.at(static_cast<int64_t>(input)));
  return found == nullptr ? nullptr : found->second.producer;
}

Use Uses::first_move(Use use) const {
  for (const auto* found = find(use); found != nullptr && found->second.producer != nullptr; found = find(use)) {
    const Use before = {found->first.first, found->second.producer};
    if (!before.only_moves()) break;
    use = before;
  }
  return use;
}

std::optional<Use> Uses::origin(const Use& use) const {
  const auto* found = find(first_move(use));
  if (found == nullptr || found->second.producer == nullptr) return std::nullopt;
  return Use{found->first.first, found->second.producer};
}

std::string Uses::stored(const Use& use) const {
  const auto* found = find(first_move(use));
  const bool is_stored = found != nullptr && found->first.first == &model_.graph &&
                         model_.graph.initializers.contains(found->first.second);
  return is_stored ? found->first.second : "";
}

bool Uses::varies(const Use& use) const {
  const auto* found = find(use);
  return found != nullptr && found->second.varies;
}

}  // namespace gradloom::onnx
