#include "inspect/gradient_step.h"

#include "base/suggest.h"
#include "files/model_access.h"
#include "network/memory.h"
#include "onnx/edit/default_inputs.h"
#include "ops/ops.h"
#include "step/backward.h"
#include "training/loss_scale.h"

namespace gradloom {
namespace {

// Makes the parameters that the patterns match the trainable ones, and returns the inputs that they match.
onnx::Names choose_wrt(onnx::Model model, const Dataset& data, const onnx::Names& patterns, Tuning& tuning) {
  onnx::override_initializers(model, data.names());
  const std::vector<onnx::Parameter> parameters = onnx::find_parameters(restore_quietly(model, tuning));
  onnx::Names inputs;
  tuning.freeze = tuning.unfreeze = tuning.trainable = {};
  for (const std::string& pattern : patterns) {
    const size_t before = inputs.size();
    for (const onnx::Port& input : model.graph.inputs) {
      if (input.dtype && is_float(*input.dtype) && glob_matches(pattern, input.name)) inputs.push_back(input.name);
    }
    const bool names_parameter =
        std::ranges::any_of(parameters, [&](const onnx::Parameter& parameter) { return matches(pattern, parameter); });
    if (!names_parameter && inputs.size() == before) {
      fail("--wrt '{}' matches no parameter and no float input{}", pattern,
           suggest(pattern, onnx::tensor_names(model.graph)));
    }
    if (names_parameter) tuning.trainable.push_back(pattern);
  }
  if (tuning.trainable.empty() && !parameters.empty()) tuning.freeze = {"*"};
  std::set<std::string> seen;
  std::erase_if(inputs, [&](const std::string& name) { return !seen.insert(name).second; });
  return inputs;
}

}  // namespace

void with_gradient_step(const Model& model, const Dataset& data, const GradientOptions& options,
                        const std::function<void(const GradientStep&)>& use) {
  check_objective(options.objective);
  Tuning tuning = options.tuning;
  onnx::Names wrt = options.wrt.empty() ? onnx::Names() : choose_wrt(ModelAccess::of(model), data, options.wrt, tuning);
  Workspace workspace(options.run);
  const Circumstances circumstances = {
      .takes_arrays_whole = takes_whole(data, options.run),
      .training = tuning.trainable.empty() ? std::nullopt : std::optional(options.tuning)};
  const Network network(ModelAccess::of(model), options.objective, tuning, data, options.run, workspace, circumstances);
  if (wrt.empty() || !tuning.trainable.empty()) wrt = chain(wrt, trainable_names(network));

  const Feed feed = network.feed(data, options.run.batch_size == 0);
  network.inspect_labels(feed);
  workspace.limit_arena(count_state(network, workspace));
  onnx::Names specialized;
  const Program::Build build = [&](StepGraph& step) {
    const Forward forward = network.build(step, network.training_forms(), scalar(step.builder(), DType::kI64, 0));
    specialized = forward.specialized;
    network.check_targets(feed);
    const Value scale = workspace.state().contains(kLossScaleKey) ? read_loss_scale(step) : Value();
    Differentiated result = differentiate(step.builder(), forward, wrt, {}, scale);
    report_unreached(network, wrt, result);
    const Builder::Scope scope(step.builder(), {.role = scale ? Role::kOptimize : Role::kForward});
    for (auto& [name, gradient] : result.gradients)
      gradient = scale ? gradient / convert(scale, gradient.dtype()) : gradient;
    Values outputs;
    for (const std::string& name : wrt) {
      const auto argument = std::ranges::find(forward.names, name) - forward.names.begin();
      check(argument < std::ssize(forward.names), "the loss does not depend on the input '{}'", name);
      outputs.push_back(result.gradients.contains(name) ? result.gradients.at(name)
                                                        : zeros_like(forward.arguments[argument]));
    }
    return chain(outputs, Values{result.loss});
  };
  const int64_t samples = std::min(options.run.batch_size, feed.samples());
  LoadedBatch loaded = samples == 0 ? feed.whole() : feed.make_room(samples);
  if (samples > 0) feed.load(iota(0, samples), loaded);
  use({workspace, network, feed, loaded, wrt, build, specialized});
}

}  // namespace gradloom
