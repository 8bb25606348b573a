#include "network/adaptation.h"

#include "base/suggest.h"
#include "dataset/dataset_access.h"
#include "network/peft_names.h"
#include "onnx/edit/head.h"
#include "onnx/edit/layers.h"
#include "onnx/edit/pooling.h"
#include "onnx/evidence/source_names.h"
#include "onnx/format/torch_call.h"
#include "training/usage.h"

namespace gradloom {
namespace {

using onnx::LayerWeight;
using onnx::Parameter;

constexpr int64_t kMaxRank = 4096;
constexpr int64_t kMaxClasses = int64_t{1} << 22;

// Each weight as patterns see it. A quantized one is no parameter, but its layers have names.
std::vector<Parameter> as_parameters(const onnx::Model& model, const std::vector<LayerWeight>& weights) {
  std::map<std::string, Parameter> known;
  for (const Parameter& parameter : onnx::find_parameters(model)) known[parameter.name] = parameter;
  std::vector<Parameter> parameters;
  for (const LayerWeight& weight : weights) {
    Parameter& parameter = parameters.emplace_back(known[weight.name]);
    parameter.name = weight.name;
    parameter.aliases.push_back(weight.module);
    for (const onnx::Layer& layer : weight.layers) {
      parameter.aliases.insert(parameter.aliases.end(), {layer.use.node->label(), onnx::module_path(*layer.use.node)});
    }
  }
  return parameters;
}

// --lora-target also takes the names that PEFT's target_modules would.
void add_module_names(const onnx::Model& model, std::vector<Parameter>& parameters) {
  for (const onnx::SourceName& name : onnx::find_source_names(model)) {
    const auto parameter = std::ranges::find(parameters, name.tensor, &Parameter::name);
    if (name.is_layer && parameter != parameters.end()) parameter->aliases.push_back(name.module);
  }
}

// As PEFT's "all-linear". A branch beside a language model's head would double its logits, and the factors of a tied
// embedding could not be merged.
Flags usual_targets(const std::vector<LayerWeight>& weights, const std::vector<Parameter>& parameters,
                    const Tuning& tuning) {
  Flags free;
  Flags inner;
  for (size_t i = 0; i < weights.size(); ++i) {
    const bool is_taken = matches_any(chain(tuning.freeze, tuning.unfreeze, tuning.trainable), parameters[i]);
    const bool is_factor = weights[i].name.find(".lora_") != std::string::npos;
    free.push_back(parameters[i].kind == Parameter::Kind::kWeight && !is_taken && !is_factor);
    inner.push_back(free.back() && !weights[i].is_head && !weights[i].has_other_uses);
  }
  return any(inner) ? inner : free;
}

// The weights that LoRA adapts: those that the patterns match, or that the adapter has factors for, or the usual ones.
// `new_head` is never among them. Fails if there are none.
std::vector<LayerWeight> choose_lora_targets(const onnx::Model& model, const Tuning& tuning,
                                             const onnx::Names& new_head) {
  const Lora& lora = tuning.lora;
  std::vector<LayerWeight> weights = onnx::find_layer_weights(model);
  std::erase_if(weights, [&](const LayerWeight& weight) { return onnx::has(new_head, weight.name); });
  std::vector<Parameter> parameters = as_parameters(model, weights);
  if (!lora.targets.empty()) add_module_names(model, parameters);
  check_patterns("--lora-target", lora.targets, parameters, "weight of a matrix product or an ungrouped convolution");
  Flags chosen;
  for (size_t i = 0; i < weights.size(); ++i) {
    chosen.push_back(matches_any(lora.targets, parameters[i]) ||
                     lora.adapter.contains(onnx::factor_name(weights[i], 'A')));
  }
  if (lora.targets.empty() && lora.adapter.empty()) chosen = usual_targets(weights, parameters, tuning);
  check(any(chosen) || lora.adapter.empty(),
        "the adapter has no factors for this model's layers, such as '{}'; give the model that it was trained on",
        weights.empty() ? "NAME.lora_A.weight" : onnx::factor_name(weights[0], 'A'));
  check(any(chosen),
        "--lora finds no weight to adapt; it needs a MatMul, a Gemm or an ungrouped Conv, or a quantized "
        "form of one, that neither --freeze nor --trainable matches");
  return flagged(weights, chosen);
}

// With its adapter in the model's own names.
Tuning in_own_names(Tuning tuning, const onnx::Model& model) {
  Lora& lora = tuning.lora;
  if (!has_peft_names(lora.adapter, model)) return tuning;
  check(lora.alpha || lora.adapter.contains(kAlpha),
        "the adapter has PEFT's factors without their scale; give the folder that holds {} too", kPeftConfig);
  lora.adapter = from_peft(lora.adapter, model);
  return tuning;
}

// A layer that the adapter has no factors for gets the rank of the first that it has.
int64_t rank_of(const Lora& lora, const LayerWeight& weight, const std::vector<LayerWeight>& targets) {
  if (lora.rank > 0) return lora.rank;
  if (const std::optional<int64_t> own = stored_rank(lora.adapter, weight.module)) return *own;
  for (const LayerWeight& target : targets) {
    if (const std::optional<int64_t> rank = stored_rank(lora.adapter, target.module)) return *rank;
  }
  fail("the adapter does not tell its rank; give --lora RANK");
}

// Takes the alphas of these layers out of the adapter. --lora-alpha replaces them all.
Arrays take_alphas(Lora& lora, const std::vector<LayerWeight>& targets) {
  Arrays alphas;
  alphas.insert(lora.adapter.extract(kAlpha));
  for (const LayerWeight& target : targets) alphas.insert(lora.adapter.extract(target.module + kOwnAlpha));
  return lora.alpha ? Arrays{{kAlpha, filled({DType::kF64, {}}, *lora.alpha)}} : alphas;
}

void load(const std::string& name, const Tensor& value, onnx::GraphDef& graph) {
  if (!graph.initializers.contains(name)) {
    onnx::Names names;
    for (const auto& [known, initializer] : graph.initializers) names.push_back(known);
    fail("the adapter has '{}', which the model lacks{}; give the model that it was trained on", name,
         suggest(name, names));
  }
  Tensor& own = graph.initializers.at(name).value;
  check(own.shape() == value.shape() && is_float(own.dtype()),
        "the adapter's '{}' is {}, but the model's is {}; give the --lora and --new-head that it was trained with",
        name, type_of(value), type_of(own));
  own = converted(value, own.dtype()).clone();
}

}  // namespace

void check_tuning(const Tuning& tuning) {
  const Lora& lora = tuning.lora;
  require_range("--new-head", static_cast<double>(tuning.new_head.value_or(0)), kMaxClasses);
  require_range("--lora", static_cast<double>(lora.rank), kMaxRank + 1);
  require_range("--lora-alpha", lora.alpha.value_or(0));
  require(uses_lora(tuning) || (!lora.alpha && lora.targets.empty()), "--lora-alpha and --lora-target need --lora");
}

std::string Adaptation::add_head(onnx::Model& model, int64_t classes, const Dataset& data, const Loss& loss,
                                 int64_t width, std::uint64_t seed) {
  if (classes == 0) classes = count_classes(data, loss);
  check(classes > 0, "the data does not tell how many classes there are; give --new-head N");
  check(classes < kMaxClasses, "the labels in '{}' go up to {}; expected classes counted from 0", loss.target,
        classes - 1);
  const std::string output = loss.output.empty() ? model.graph.outputs[0].name : loss.output;
  head_ = with_context("--new-head", [&] {
    return width > 0 ? onnx::append_head(model, output, width, classes, seed)
                     : onnx::replace_head(model, output, classes, seed);
  });
  return strf("the new head has {} {}: {}", classes, classes == 1 ? "output" : "classes", join(head_));
}

std::string Adaptation::add_lora(onnx::Model& model, const Tuning& tuning, std::uint64_t seed) {
  Tuning own = in_own_names(tuning, model);
  const std::vector<LayerWeight> targets = choose_lora_targets(model, own, head_);
  alphas_ = take_alphas(own.lora, targets);
  std::map<int64_t, std::vector<LayerWeight>> by_rank;
  for (const LayerWeight& target : targets) by_rank[rank_of(own.lora, target, targets)].push_back(target);
  for (const auto& [rank, weights] : by_rank) {
    adapter_.factors.merge(onnx::add_factors(model, weights, rank, seed));
    for (const LayerWeight& weight : weights) {
      const std::optional<double> alpha = stored_alpha(alphas_, weight.module);
      if (alpha) adapter_.factors.at(weight.name).scale = *alpha / static_cast<double>(rank);
    }
  }
  if (std::ranges::all_of(adapter_.factors, [](const auto& one) { return one.second.scale == 1; })) alphas_.clear();
  for (const auto& [name, value] : own.lora.adapter) {
    load(name, value, model.graph);
    saved_.insert(name);
  }
  const int64_t lowest = by_rank.begin()->first;
  const auto apart = std::ranges::count_if(adapter_.factors, [](const auto& one) { return !one.second.is_mergeable; });
  return strf("LoRA adapts {} {} at {}{}", targets.size(), targets.size() == 1 ? "weight" : "weights",
              by_rank.size() == 1 ? strf("rank {}", lowest) : strf("ranks {} to {}", lowest, by_rank.rbegin()->first),
              apart == 0 ? "" : strf("; for {} quantized or shared, the factors are written as further nodes", apart));
}

void Adaptation::choose(std::vector<Weight>& weights, const Tuning& tuning, const std::set<std::string>& needed) {
  std::map<std::string, std::string> adapted;  // by factor
  for (const auto& [name, factors] : adapter_.factors) adapted[factors.a] = adapted[factors.b] = name;
  for (Weight& weight : weights) {
    const auto decide = [&](bool is_trainable, std::string reason) {
      weight.kind = Weight::Kind::kWeight;
      weight.is_trainable = is_trainable;
      weight.reason = std::move(reason);
    };
    if (onnx::has(head_, weight.name)) {
      decide(true, "the new head");
    } else if (adapted.contains(weight.name)) {
      decide(true, strf("a LoRA factor of {}", adapted.at(weight.name)));
      if (!needed.contains(weight.name)) decide(false, "the loss does not depend on it");
      if (matches_any(tuning.freeze, weight)) decide(false, "matched by --freeze");
    } else if (adapter_.factors.contains(weight.name) && !weight.is_trainable) {
      weight.reason = "adapted by LoRA";
    }
    if (weight.is_trainable || adapted.contains(weight.name)) saved_.insert(weight.name);
  }
}

void Adaptation::save_statistics(const std::vector<Weight>& weights) {
  for (const Weight& weight : weights) {
    if (weight.kind == Weight::Kind::kStatistic) saved_.insert(weight.name);
  }
}

Arrays Adaptation::arrays(const onnx::Model& model) const {
  Arrays arrays = alphas_;
  for (const std::string& name : saved_) arrays[name] = model.graph.initializers.at(name).value;
  return arrays;
}

void Adaptation::finish(onnx::Model& model) const {
  model.adapter.clear();
  if (adapter_.factors.empty()) return;
  model.adapter = cloned(arrays(model));
  onnx::merge_adapter(model, adapter_);
}

}  // namespace gradloom
