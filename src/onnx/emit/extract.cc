#include "onnx/emit/extract.h"

#include "onnx/emit/emit.h"
#include "onnx/format/editor.h"

namespace gradloom::onnx {
namespace {

std::string value_or(const Metadata& metadata, const std::string& key, const std::string& fallback = "") {
  const auto found = metadata.find(key);
  return found == metadata.end() ? fallback : found->second;
}

std::optional<Role> role_in(const Metadata& metadata, const char* kind, const std::string& name) {
  const std::string text = value_or(metadata, kRoleKey);
  if (text.empty()) return std::nullopt;
  const auto* const found = std::ranges::find(kRoleNames, text);
  check(found != kRoleNames.end(), "the {} '{}' has the role '{}'; expected one of {}", kind, name, text,
        join(kRoleNames));
  return static_cast<Role>(found - kRoleNames.begin());
}

std::optional<Role> role_of(const NodeDef& node) { return role_in(node.metadata, "node", node.label()); }

// An output that does not give its own role has its node's.
Role role_of(const Port& output, const GraphDef& graph) {
  if (const std::optional<Role> role = role_in(output.metadata, "output", output.name)) return *role;
  const NodeDef* node = producer_of(graph, output.name);
  return node == nullptr ? Role::kForward : role_of(*node).value_or(Role::kForward);
}

void check_format(const Model& step) {
  const std::string format = value_or(step.metadata, kFormatKey, kFormatVersion);
  check(format == kFormatVersion, "its {} is '{}', and this gradloom reads {}; use the gradloom that wrote it",
        kFormatKey, format, kFormatVersion);
  check(std::ranges::any_of(step.graph.nodes, [](const NodeDef& node) { return role_of(node).has_value(); }),
        "none of its nodes has a role ({} in its metadata); expected what `gradloom plan --emit` writes", kRoleKey);
}

// Each Where on the switch becomes its last input. It stays as an Identity for any subgraph that reads it.
void take_inference_form(const std::string& is_training, GraphDef& graph) {
  std::map<std::string, std::string> replaced;
  for (NodeDef& node : graph.nodes) {
    for (std::string& input : node.inputs) input = value_or(replaced, input, input);
    if (!node.is("Where") || node.inputs.size() != 3 || node.outputs.size() != 1 || node.inputs[0] != is_training) {
      continue;
    }
    node.op_type = "Identity";
    node.inputs = sublist(node.inputs, 2);
    replaced[node.outputs[0]] = node.inputs[0];
  }
}

// As initializers they would be taken for weights, if the model were trained again.
void make_statistics_constant(GraphDef& graph) {
  std::vector<NodeDef> constants;
  for (const Port& output : graph.outputs) {
    const auto statistic = graph.initializers.extract(value_or(output.metadata, kStatisticKey));
    if (!statistic) continue;
    constants.push_back({.op_type = "Constant",
                         .outputs = {statistic.key()},
                         .attributes = {{"value", statistic.mapped().value}},
                         .metadata = {{kRoleKey, role_name(Role::kForward)}}});
  }
  graph.nodes = chain(std::move(constants), graph.nodes);
}

void keep_needed(GraphDef& graph) {
  const std::set<std::string> needed = remove_unneeded_nodes(graph, names_of(graph.outputs));
  const auto is_unused = [&](const auto& entry) { return !needed.contains(entry.first); };
  std::erase_if(graph.inputs, [&](const Port& input) { return !needed.contains(input.name); });
  std::erase_if(graph.initializers, is_unused);
  std::erase_if(graph.unreadable_initializers, is_unused);
}

// From the end, so that whatever reads the node that is named does belong.
void check_roles(const GraphDef& graph, Role last) {
  std::map<std::string, std::string> readers;
  for (const Port& output : graph.outputs) readers[output.name] = strf("the output '{}'", output.name);
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (const Role role = role_of(*node).value_or(Role::kForward); role > last) {
      const auto read = std::ranges::find_if(node->outputs, [&](const auto& name) { return readers.contains(name); });
      fail("{} needs the node '{}', which is dropped since its role is {}; correct the role of one of them",
           readers.at(*read), node->label(), role_name(role));
    }
    for (const std::string& name : node->reads()) readers[name] = strf("the node '{}'", node->label());
  }
}

void report_missing_roles(const GraphDef& graph, const std::function<void(const std::string&)>& warn) {
  constexpr size_t kShown = 8;
  Names nodes;
  for (const NodeDef& node : graph.nodes) {
    if (!role_of(node)) nodes.push_back(node.label());
  }
  if (nodes.empty() || !warn) return;
  const std::string others = nodes.size() > kShown ? strf(" and {} more", nodes.size() - kShown) : "";
  nodes.resize(std::min(nodes.size(), kShown));
  warn(strf("nodes with no role are kept, since the outputs need them: '{}'{}", join(nodes, "', '"), others));
}

}  // namespace

Model extract_forward(const Model& step, bool keeps_loss, const std::function<void(const std::string&)>& warn) {
  check_format(step);
  const Role last = keeps_loss ? Role::kLoss : Role::kForward;
  GraphDef graph = step.graph;
  if (step.metadata.contains(kSwitchKey)) take_inference_form(step.metadata.at(kSwitchKey), graph);
  make_statistics_constant(graph);
  const auto serves = [&](Role role) {
    return std::ranges::any_of(graph.outputs, [&](const Port& output) { return role_of(output, graph) == role; });
  };
  check(serves(last), "none of its outputs has the role {}; expected what `gradloom plan --emit` writes",
        role_name(last));
  std::erase_if(graph.outputs, [&](const Port& output) { return role_of(output, graph) > last; });
  keep_needed(graph);
  check_roles(graph, last);
  report_missing_roles(graph, warn);

  Metadata metadata = step.metadata;
  for (const char* key : {kStateKey, kSwitchKey}) metadata.erase(key);
  if (!keeps_loss) metadata.erase(kLossKey);
  return part_of_model(step, std::move(graph), std::move(metadata));
}

}  // namespace gradloom::onnx
