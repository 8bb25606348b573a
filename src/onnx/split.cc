#include "onnx/parameters.h"
#include "onnx/pytorch.h"
#include "onnx/restore_steps.h"

namespace gradloom::onnx {
namespace {

using Kind = Provenance::Kind;
// The new name that each of these inputs reads.
using Rewiring = std::map<std::pair<const NodeDef*, size_t>, std::string>;

GraphDef rewired(const GraphDef& graph, const Rewiring& rewiring) {
  GraphDef copy = graph;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    NodeDef& node = copy.nodes[i];
    for (size_t input = 0; input < node.inputs.size(); ++input) {
      const auto found = rewiring.find({&graph.nodes[i], input});
      if (found != rewiring.end()) node.inputs[input] = found->second;
    }
    for (auto& [key, attribute] : node.attributes) {
      if (auto* subgraph = std::get_if<std::shared_ptr<const GraphDef>>(&attribute)) {
        *subgraph = std::make_shared<const GraphDef>(rewired(**subgraph, rewiring));
      }
    }
  }
  return copy;
}

// Turns each Identity of a float initializer that `is_separate` picks into an initializer of that name.
template <class IsSeparate>
Names split_identities(Model& model, const IsSeparate& is_separate) {
  const Uses uses(model);
  std::map<std::string, Initializer> copies;
  for (const auto& [name, initializer] : model.graph.initializers) {
    if (!is_float(initializer.value.dtype())) continue;
    const UseList readers = uses.direct(name);
    for (const Use& use : readers) {
      const bool is_copy = use.graph == &model.graph && use.is({"Identity"}) && use.node->outputs.size() == 1;
      if (is_copy && readers.size() > 1 && is_separate(uses, name, *use.node)) {
        copies[use.node->outputs[0]] = {initializer.value.clone()};
      }
    }
  }
  std::erase_if(model.graph.nodes,
                [&](const NodeDef& node) { return node.outputs.size() == 1 && copies.contains(node.outputs[0]); });
  Names names;
  for (const auto& [name, copy] : copies) names.push_back(name);
  model.graph.initializers.merge(copies);
  return names;
}

// Gives each float initializer a copy for each further tensor that its readers stand for. `identify` names that
// tensor, given the initializer's name, its own provenance and a reader.
template <class Identify>
Names split_readers(Model& model, const PyTorchRecord& pytorch, const Identify& identify) {
  const Uses uses(model);
  FreshNames fresh(model);
  Rewiring rewiring;
  std::map<std::string, Initializer> copies;
  Names names;
  for (const auto& [name, initializer] : model.graph.initializers) {
    const UseList readers = uses.direct(name);
    if (!is_float(initializer.value.dtype()) || readers.size() < 2) continue;
    const Provenance own = pytorch.of(name, initializer.metadata);
    std::vector<Provenance> sources;
    for (const Use& use : readers) sources.push_back(identify(uses, name, own, use));
    const Provenance keeper = std::ranges::min(
        sources, {}, [&](const Provenance& one) { return std::pair(one != own, one.kind != Kind::kUnknown); });
    std::map<std::pair<Kind, std::string>, std::string> copy_names;
    for (size_t i = 0; i < readers.size(); ++i) {
      const Provenance& source = sources[i];
      if (source == keeper) continue;
      std::string& copy = copy_names[{source.kind, source.name}];
      if (copy.empty()) {
        // A tensor that was folded may be transposed or reshaped, so it must not pass for the parameter itself.
        copy = fresh.take(pytorch.lists(name) && pytorch.lists(source.name) ? source.name : name);
        copies[copy] = {initializer.value.clone(), source.kind == Kind::kUnknown ? Metadata() : to_metadata(source)};
        names.push_back(copy);
      }
      rewiring[{readers[i].node, readers[i].input}] = copy;
    }
  }
  if (!names.empty()) model.graph = rewired(model.graph, rewiring);
  model.graph.initializers.merge(copies);
  return names;
}

// Whether an Identity feeds the same place in another layer of a stack as its input does. A fresh
// nn.TransformerEncoder's layers are copies of one, so their random weights are equal.
bool feeds_cloned_layer(const Uses& uses, const std::string& name, const NodeDef& identity) {
  const UseList copy = uses.direct(identity.outputs[0]);
  if (copy.empty()) return false;
  const std::string path = module_path(*copy[0].node);
  return std::ranges::any_of(uses.direct(name), [&](const Use& use) {
    const std::string other = module_path(*use.node);
    return other != path && without_indices(other) == without_indices(path);
  });
}

// A node that the newer exporter rewrote has no record of its call. But if one layer's parameter has a reader for each
// layer of its stack, and the other layers' are gone, then the readers stand for those in turn.
std::optional<Provenance> layer_in_turn(const Model& model, const PyTorchRecord& pytorch, const Provenance& own,
                                        const UseList& readers, const Use& use) {
  if (own.kind != Kind::kParameter || has_call_record(*use.node)) return std::nullopt;
  const Names stack = pytorch.stack_of(own.name);
  const auto is_stored = [&](const std::string& name) {
    return name != own.name && model.graph.initializers.contains(name);
  };
  if (stack.size() != readers.size() || std::ranges::any_of(stack, is_stored)) return std::nullopt;
  return Provenance{Kind::kParameter, stack[std::ranges::find(readers, use.node, &Use::node) - readers.begin()]};
}

bool is_statistic(const UseList& uses) { return std::ranges::any_of(uses, &Use::is_statistic); }

}  // namespace

Names split_merged_parameters(Model& model) {
  if (model.producer != "pytorch" && model.producer != "tf2onnx") return {};
  const PyTorchRecord pytorch(model);
  const auto value = [&](const std::string& name) -> const Tensor& { return model.graph.initializers.at(name).value; };
  Names named = split_identities(model, [&](const Uses& uses, const std::string& name, const NodeDef& identity) {
    const bool is_modules_own = identity.name.starts_with('/') || has_call_record(identity);
    return !is_modules_own && (is_uniform(value(name)) || feeds_cloned_layer(uses, name, identity));
  });
  if (pytorch.is_torchscript()) return named;

  std::set<std::string> constants;
  for (const Parameter& parameter : find_parameters(model)) {
    if (parameter.kind == Parameter::Kind::kConstant) constants.insert(parameter.name);
  }
  const auto identify = [&](const Uses& uses, const std::string& name, const Provenance& own, const Use& use) {
    Provenance source = layer_in_turn(model, pytorch, own, uses.direct(name), use).value_or(pytorch.of(use, own));
    if (source.kind == Kind::kParameter || (source.kind == Kind::kBuffer && use.is_statistic())) return source;
    if (constants.contains(name) || !is_uniform(value(name))) return own;
    if (source.kind != Kind::kUnknown) return source;
    if (value(name).size() == 1 && !use.is({"PRelu"})) return own;
    return std::ranges::all_of(uses.follow({use}), &Use::is_setting) ? own : source;
  };
  return chain(named, split_readers(model, pytorch, identify));
}

Names split_statistics(Model& model) {
  const PyTorchRecord pytorch(model);
  const Names named = split_identities(model, [](const Uses& uses, const std::string& name, const NodeDef& identity) {
    return is_statistic(uses.of(identity.outputs[0])) || is_statistic(uses.direct(name));
  });
  const auto identify = [&](const Uses& uses, const std::string& /*name*/, const Provenance& own, const Use& use) {
    if (!is_statistic(uses.follow({use}))) return own;
    if (Provenance source = pytorch.of(use, own); source.kind == Kind::kBuffer) return source;
    // A layer that is called twice reads the same initializers both times, and does share its statistics.
    Names layer = use.node->inputs;
    std::erase_if(layer, [&](const std::string& input) { return !model.graph.initializers.contains(input); });
    return Provenance{Kind::kUnknown, strf("{} {}", join(layer), use.input)};
  };
  return chain(named, split_readers(model, pytorch, identify));
}

}  // namespace gradloom::onnx
