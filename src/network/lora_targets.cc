#include "network/lora_targets.h"

#include "network/weights.h"
#include "onnx/edit/adapter.h"
#include "onnx/format/torch_call.h"

namespace gradloom {
namespace {

using onnx::LayerWeight;
using onnx::Parameter;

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

}  // namespace

std::vector<LayerWeight> choose_lora_targets(const onnx::Model& model, const Tuning& tuning,
                                             const onnx::Names& new_head) {
  const Lora& lora = tuning.lora;
  std::vector<LayerWeight> weights = onnx::find_layer_weights(model);
  std::erase_if(weights, [&](const LayerWeight& weight) { return onnx::has(new_head, weight.name); });
  const std::vector<Parameter> parameters = as_parameters(model, weights);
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
        "--lora finds no weight to adapt; it needs a MatMul, a Gemm or an ungrouped Conv, or a dynamically quantized "
        "form of one, that neither --freeze nor --trainable matches");
  return flagged(weights, chosen);
}

}  // namespace gradloom
