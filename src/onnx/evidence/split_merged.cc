#include "onnx/evidence/hints.h"
#include "onnx/evidence/restore_steps.h"

namespace gradloom::onnx {
namespace {

using enum Strength;
using Kind = Provenance::Kind;
// For each reader of an initializer, the tensor of the source that it stands for.
using Owners = std::vector<Provenance>;

bool is_statistic(const UseList& uses) { return std::ranges::any_of(uses, &Use::is_statistic); }

// A node that the default exporter rewrote has no record of its call. But if one layer's parameter has a reader for
// each layer of its stack, and the other layers' are gone, then the readers stand for those in turn.
std::optional<Provenance> layer_in_turn(const Model& model, const PyTorchRecord& pytorch, const Provenance& own,
                                        const UseList& readers, const Use& use) {
  if (own.kind != Kind::kParameter || !torch_call(*use.node).result.empty()) return std::nullopt;
  const Names stack = pytorch.stack_of(own.name);
  const auto is_stored = [&](const std::string& name) {
    return name != own.name && model.graph.initializers.contains(name);
  };
  if (stack.size() != readers.size() || std::ranges::any_of(stack, is_stored)) return std::nullopt;
  return Provenance{Kind::kParameter, stack[std::ranges::find(readers, use.node, &Use::node) - readers.begin()]};
}

class Splitter {
 public:
  explicit Splitter(Model& model) : model_(model), clues_(model), fresh_(model) {}

  Names split_merged(Sharing& sharing) {
    for (const Parameter& parameter : find_parameters(model_)) {
      const UseList readers = clues_.uses.direct(parameter.name);
      if (readers.size() < 2) continue;
      give_copies(
          parameter.name, readers,
          clues_.pytorch.empty() ? shown_owners(parameter, readers, sharing) : recorded_owners(parameter, readers));
    }
    return finish();
  }

  Names split_statistics() {
    for (const auto& [name, initializer] : model_.graph.initializers) {
      const UseList readers = clues_.uses.direct(name);
      if (readers.size() < 2 || !is_float(initializer.value.dtype()) || !is_statistic(clues_.uses.of(name))) continue;
      Owners owners;
      for (const Use& use : readers) owners.push_back(owner_of_statistic(name, use));
      give_copies(name, readers, owners);
    }
    return finish();
  }

  Names split_every_use(const Names& patterns) {
    const std::vector<Parameter> parameters = find_parameters(model_);
    check_patterns("--untie", patterns, parameters);
    for (const Parameter& parameter : parameters) {
      if (parameter.kind == Parameter::Kind::kConstant || !matches_any(patterns, parameter)) continue;
      UseList readers = clues_.uses.direct(parameter.name);
      std::erase_if(
          readers, [&](const Use& use) { return clues_.roles.of(parameter.name, {use}).kind <= Role::Kind::kSetting; });
      Owners owners;
      for (size_t i = 0; i < readers.size(); ++i) owners.push_back({Kind::kUnknown, std::to_string(i)});
      if (readers.size() > 1) give_copies(parameter.name, readers, owners);
    }
    return finish();
  }

 private:
  const Initializer& stored(const std::string& name) const { return model_.graph.initializers.at(name); }
  Provenance own(const std::string& name) const { return clues_.pytorch.of(name, stored(name).metadata); }

  Owners recorded_owners(const Parameter& parameter, const UseList& readers) const {
    const Tensor& value = stored(parameter.name).value;
    const Provenance itself = own(parameter.name);
    Owners owners;
    for (const Use& use : readers) {
      const Provenance source =
          layer_in_turn(model_, clues_.pytorch, itself, readers, use).value_or(clues_.pytorch.of(use, itself));
      const bool is_state = source.kind == Kind::kParameter || (source.kind == Kind::kBuffer && use.is_statistic());
      const bool may_be_other = parameter.kind != Parameter::Kind::kConstant && is_uniform(value);
      const bool is_layers =
          (value.size() > 1 || use.is({"PRelu"})) && !std::ranges::all_of(clues_.uses.follow({use}), &Use::is_setting);
      owners.push_back(is_state || (may_be_other && (source.kind != Kind::kUnknown || is_layers)) ? source : itself);
    }
    return owners;
  }

  // Without a record, the layers that read a tensor and the exporter's habits must show it.
  Owners shown_owners(const Parameter& parameter, const UseList& readers, Sharing& sharing) const {
    const std::string& name = parameter.name;
    const Tensor& value = stored(name).value;
    const bool is_filled = is_uniform(value);
    const Names layers = clues_.layers_of(readers, is_filled);
    // The readers that name the tensor itself and train it, and their layers.
    Flags is_direct;
    for (const Use& use : readers) {
      const Role role = clues_.roles.of(name, {use});
      const bool may_train = role.is_layers() || (parameter.kind != Parameter::Kind::kConstant && value.size() > 1);
      is_direct.push_back(!clues_.marks_merge(use) && role.kind > Role::Kind::kAdjustable && may_train);
    }
    const Names direct = flagged(layers, is_direct);
    const bool is_one = std::ranges::all_of(direct, [&](const std::string& layer) { return layer == direct[0]; }) ||
                        sharing.stays_merged(parameter, name + "_2", about_readers(name, flagged(readers, is_direct)));
    Owners owners(readers.size(), own(name));
    for (size_t i = 0; i < readers.size(); ++i) {
      if (is_direct[i] && !is_one && layers[i] != direct[0]) owners[i] = {Kind::kUnknown, layers[i]};
      if (!clues_.marks_merge(readers[i])) continue;
      const std::string& copy = readers[i].node->outputs[0];
      if (!sharing.stays_merged(parameter, copy, about_mark(name, copy, has(direct, layers[i])))) {
        owners[i] = {Kind::kUnknown, clues_.exporter.is_generated(copy) ? layers[i] : copy};
      }
    }
    return owners;
  }

  Evidence<bool> about_mark(const std::string& name, const std::string& copy, bool is_same_layer) const {
    Evidence<bool> evidence;
    if (!clues_.exporter.is_generated(copy))
      evidence.add(kProof, kSeparate, "the exporter names a shared parameter once");
    if (is_same_layer) evidence.add(kProof, kShared, "one module is called twice");
    if (is_uniform(stored(name).value) || clues_.has_deep_copies()) {
      evidence.add(kStructure, kSeparate, "its layers start alike");
    } else if (!clues_.exporter.is_generated(name)) {
      evidence.add(kStructure, kShared, "the other was computed from it");
    } else {
      evidence.add(kSuggestion, kShared, "the exporter writes a tied weight as it writes a copied one");
    }
    return evidence;
  }

  Evidence<bool> about_readers(const std::string& name, const UseList& readers) const {
    Evidence<bool> evidence;
    const bool is_torchscript = clues_.exporter.kind() == Exporter::Kind::kTorchScript;
    const bool may_merge = is_torchscript
                               ? clues_.exporter.was_optimized() != false
                               : clues_.exporter.is_pytorch() || clues_.exporter.kind() == Exporter::Kind::kTensorFlow;
    const bool is_filled = is_uniform(stored(name).value);
    const auto is_like_first = [&](const Use& use) {
      return use.node->op_type == readers[0].node->op_type && !use.is({"Gather"}) && !module_path(*use.node).empty();
    };
    // The layers of a fresh stack may be copies of its first, and an optimizer keeps only that one's name.
    const bool may_be_copies = !is_torchscript && clues_.exporter.is_pytorch() &&
                               (has_part(name, {".0."}) || pattern_of(stored(name).value) == Pattern::kStart) &&
                               !std::ranges::any_of(readers, [](const Use& use) { return use.is({"Gather"}); });
    if (!may_merge) {
      evidence.add(kProof, kShared, "the exporter merges nothing");
    } else if (is_filled && (!is_torchscript || clues_.exporter.was_optimized() == true)) {
      evidence.add(kStructure, kSeparate, "its layers start alike");
    } else if (is_filled || may_be_copies ||
               (is_torchscript && clues_.exporter.was_optimized() == true &&
                std::ranges::all_of(readers, is_like_first))) {
      evidence.add(kSuggestion, kShared, "an optimizer merges equal tensors without a mark");
    } else {
      evidence.add(kStructure, kShared, "drawn or learnt values are not equal by chance");
    }
    return evidence;
  }

  Provenance owner_of_statistic(const std::string& name, const Use& use) const {
    if (!is_statistic(clues_.uses.follow({use}))) return own(name);
    if (Provenance source = clues_.pytorch.of(use, own(name)); source.kind == Kind::kBuffer) return source;
    if (use.is({"Identity"})) return {Kind::kUnknown, join(use.node->outputs)};
    // A layer that is called twice reads the same initializers both times, and does share its statistics.
    Names layer = use.node->inputs;
    std::erase_if(layer, [&](const std::string& input) { return !model_.graph.initializers.contains(input); });
    return {Kind::kUnknown, strf("{} {}", join(layer), use.input)};
  }

  // An Identity that nothing but the exporter asked for has a name for its copy, and can go.
  bool stands_for_copy(const Use& use) const {
    return clues_.marks_merge(use) || (use.graph == &model_.graph && use.is({"Identity"}) &&
                                       use.node->outputs.size() == 1 && is_statistic(clues_.uses.follow({use})));
  }

  // Makes a copy for each owner but one.
  void give_copies(const std::string& name, const UseList& readers, const Owners& owners) {
    const Provenance itself = own(name);
    const Provenance keeper = owners[std::ranges::min(iota(0, std::ssize(owners)), {}, [&](int64_t i) {
      return std::tuple(owners[i] != itself, stands_for_copy(readers[i]), owners[i].kind != Kind::kUnknown);
    })];
    std::map<std::pair<Kind, std::string>, std::string> copy_names;
    for (size_t i = 0; i < readers.size(); ++i) {
      const Provenance& owner = owners[i];
      if (owner == keeper) continue;
      std::string& copy = copy_names[{owner.kind, owner.name}];
      if (copy.empty()) {
        // A tensor that was folded may be transposed or reshaped, so it must not pass for the parameter itself.
        copy = stands_for_copy(readers[i])
                   ? readers[i].node->outputs[0]
                   : fresh_.take(clues_.pytorch.lists(name) && clues_.pytorch.lists(owner.name) ? owner.name : name);
        Initializer& made = copies_[copy] = {stored(name).value.clone()};
        made.metadata = owner.kind != Kind::kUnknown    ? to_metadata(owner)
                        : itself.kind != Kind::kUnknown ? to_metadata(itself)
                                                        : Metadata();
        made.metadata[kMergedIntoKey] = name;
        merged_.push_back(name);
      }
      rewiring_[readers[i].node][readers[i].input] = copy;
    }
  }

  Names finish() {
    if (copies_.empty()) return {};
    GraphDef& graph = model_.graph;
    edit_graphs(graph, [&](GraphDef& edited, const GraphDef& original) {
      for (size_t i = 0; i < original.nodes.size(); ++i) {
        for (const auto& [input, name] : rewiring_[&original.nodes[i]]) edited.nodes[i].inputs[input] = name;
      }
    });
    std::erase_if(graph.nodes,
                  [&](const NodeDef& node) { return node.outputs.size() == 1 && copies_.contains(node.outputs[0]); });
    for (const std::string& name : merged_) graph.initializers.at(name).metadata.emplace(kMergedIntoKey, name);
    Names names;
    for (const auto& [name, copy] : copies_) names.push_back(name);
    graph.initializers.merge(copies_);
    return names;
  }

  Model& model_;
  SharingClues clues_;
  FreshNames fresh_;
  std::map<const NodeDef*, std::map<int64_t, std::string>> rewiring_;  // the new names that nodes read, by input
  std::map<std::string, Initializer> copies_;
  Names merged_;
};

}  // namespace

Names split_merged_parameters(Model& model, Sharing& sharing) { return Splitter(model).split_merged(sharing); }
Names split_statistics(Model& model) { return Splitter(model).split_statistics(); }
Names split_every_use(Model& model, const Names& patterns) {
  return patterns.empty() ? Names() : Splitter(model).split_every_use(patterns);
}

}  // namespace gradloom::onnx
