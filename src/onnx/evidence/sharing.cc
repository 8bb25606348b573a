#include "onnx/evidence/sharing.h"

namespace gradloom::onnx {
namespace {

constexpr const char* kSharedTopic = "shared";

// The TorchScript exporter numbers the later calls of a module: "encoder.fc_1" is "encoder.fc" again.
bool is_call_of(const std::string& call, const std::string& module) {
  const auto is_step = [](const std::string& step, const std::string& own) {
    return step == own || (step.starts_with(own) && replace_numbers(step.substr(own.size()), "#") == "_#");
  };
  return std::ranges::equal(words_of(call, "."), words_of(module, "."), is_step);
}

}  // namespace

std::optional<bool> Sharing::option_for(const Parameter& first, const Parameter& second) const {
  for (const auto& [a, b] : tuning_.tie) {
    if ((matches(a, first) && matches(b, second)) || (matches(b, first) && matches(a, second))) return kShared;
  }
  if (matches_any(tuning_.untie, first) || matches_any(tuning_.untie, second)) return kSeparate;
  return std::nullopt;
}

// A second weight that the run did not train was either one with the first, or frozen.
std::optional<bool> Sharing::was_shared(const Parameter& first, const std::string& second,
                                        const Parameter& matched) const {
  if (precedent_->contains(second)) return kSeparate;
  if (!precedent_->contains(first.name) || !tuning_.trainable.empty()) return std::nullopt;
  return !matches_any(tuning_.freeze, matched);
}

bool Sharing::stays_merged(const Parameter& whole, const std::string& part, const Evidence<bool>& evidence) {
  std::optional<bool> option = option_for({whole.name}, {part});
  if (!option && matches_any(tuning_.untie, whole)) option = kSeparate;
  if (!option && tuning_.keep_merged) option = kShared;
  if (!option && precedent_)
    return was_shared(whole, part, whole).value_or(evidence.weigh() ? evidence.weigh()->value : kShared);
  const std::optional<Fact<bool>> fact = inquiry_.settle({kSharedTopic, part}, evidence, option);
  if (!fact) merged_.emplace(whole.name, join(evidence.reasons(), "; "));
  return !fact || fact->value;
}

bool Sharing::is_copy(const Parameter& original, const Parameter& copy, const Evidence<bool>& evidence) {
  std::optional<bool> option = option_for(original, copy);
  if (!option && tuning_.keep_merged && !evidence.weigh()) option = kSeparate;
  if (!option && precedent_)
    return was_shared(original, copy.name, copy).value_or(evidence.weigh() && evidence.weigh()->value);
  const std::optional<Fact<bool>> fact = inquiry_.settle({kSharedTopic, copy.name}, evidence, option);
  if (!fact) {
    inquiry_.ask({strf("Are '{}' and '{}' one weight? They are equal bit for bit; {}.", original.name, copy.name,
                       join(evidence.reasons(), "; ")),
                  {original.name, copy.name},
                  {spell_option("--tie", original.name + "," + copy.name), "--keep-merged"}});
  }
  return fact && fact->value;
}

void Sharing::ask(const Model& model) {
  if (merged_.empty()) return;
  for (const Group& group : group_by_pattern(merged_, find_parameters(model))) {
    inquiry_.ask({strf("Do the layers that read {} share {}, or were theirs only equal? The file does not say: {}.",
                       list_names(group.tensors), group.tensors.size() == 1 ? "it" : "them", group.reason),
                  group.tensors,
                  {"--keep-merged", group.spell("--untie")}});
  }
}

Names SharingClues::layers_of(const UseList& readers, bool is_filled) const {
  // The first call of a module has the shortest path.
  Names modules;
  UseList ends;
  for (const Use& use : readers) {
    const UseList last = uses.follow({use});
    modules.push_back(module_path(*ends.emplace_back(last.empty() ? use : last[0]).node));
  }
  std::ranges::stable_sort(modules, {}, &std::string::size);
  Names names;
  for (const Use& use : ends) {
    const std::string& node = use.node->name;
    const std::string weight = roles.weight_before(use);
    if (exporter.kind() == Exporter::Kind::kTorchScript && node.starts_with('/')) {
      const std::string call = module_path(*use.node);
      const std::string module = *std::ranges::find_if(modules, std::bind_front(is_call_of, call));
      names.push_back(is_filled ? strf("{} {} {}", module, node.substr(node.rfind('/')), use.input) : module);
    } else if (is_filled && !weight.empty() && !is_uniform(model_.graph.initializers.at(weight).value)) {
      names.push_back("the bias beside " + weight);
    } else {
      names.push_back(strf("{} {}", join(use.node->outputs), use.input));
    }
  }
  return names;
}

bool SharingClues::marks_merge(const Use& use) const {
  return exporter.is_pytorch() && use.graph == &model_.graph && use.is({"Identity"}) && use.node->outputs.size() == 1 &&
         !use.node->name.starts_with('/') && torch_call(*use.node).result.empty();
}

bool SharingClues::has_deep_copies() const {
  const auto shows_copy = [&](const NodeDef& node) {
    const auto source = model_.graph.initializers.find(input_of(node, 0));
    return source != model_.graph.initializers.end() && marks_merge({&model_.graph, &node}) &&
           !exporter.is_generated(node.outputs[0]) && !is_uniform(source->second.value);
  };
  if (!has_deep_copies_) has_deep_copies_ = std::ranges::any_of(model_.graph.nodes, shows_copy);
  return *has_deep_copies_;
}

}  // namespace gradloom::onnx
