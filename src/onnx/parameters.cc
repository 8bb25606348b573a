#include "onnx/parameters.h"

#include "onnx/operators.h"

namespace gradloom::onnx {
namespace {

struct Use {
  const NodeDef* node;
  int64_t input;
};
using Uses = std::multimap<std::string, Use>;

void collect_uses(const GraphDef& graph, Uses& uses) {
  for (const NodeDef& node : graph.nodes) {
    for (int64_t i = 0; i < std::ssize(node.inputs); ++i) uses.emplace(node.inputs[i], Use{&node, i});
    for (const GraphDef* subgraph : node.subgraphs()) collect_uses(*subgraph, uses);
  }
}

// The uses of a tensor, looking through Identity nodes.
std::vector<Use> uses_of(const std::string& name, const Uses& uses) {
  std::vector<Use> found;
  for (Names names = {name}; !names.empty();) {
    const auto [begin, end] = uses.equal_range(names.back());
    names.pop_back();
    for (auto entry = begin; entry != end; ++entry) {
      const NodeDef& node = *entry->second.node;
      node.is("Identity") && node.outputs.size() == 1 ? names.push_back(node.outputs[0])
                                                      : found.push_back(entry->second);
    }
  }
  return found;
}

bool is_statistic(const Use& use) { return use.node->is("BatchNormalization") && use.input >= 3; }

bool is_setting(const Use& use) {
  const Operator* known = find_operator(use.node->domain, use.node->op_type);
  return known != nullptr && contains(known->settings, use.input);
}

Parameter classify(const std::string& name, const std::vector<Use>& uses) {
  using enum Parameter::Kind;
  if (std::ranges::any_of(uses, is_statistic)) return {name, kStatistic, "a running statistic"};
  if (!uses.empty() && std::ranges::all_of(uses, is_setting))
    return {name, kConstant, "a setting of " + uses[0].node->op_type};
  return {name, kWeight, "a weight"};
}

}  // namespace

std::vector<Parameter> find_parameters(const Model& model) {
  Uses all_uses;
  collect_uses(model.graph, all_uses);
  std::vector<Parameter> parameters;
  for (const auto& [name, initializer] : model.graph.initializers) {
    if (!is_float(initializer.value.dtype())) continue;
    const std::vector<Use> uses = uses_of(name, all_uses);
    Parameter& parameter = parameters.emplace_back(classify(name, uses));
    for (const Use& use : uses) parameter.aliases.push_back(use.node->label());
  }
  return parameters;
}

}  // namespace gradloom::onnx
