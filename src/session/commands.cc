// The public functions that leave the model as it is.
#include <cmath>

#include "base/suggest.h"
#include "gradloom/gradloom.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "onnx/default_inputs.h"
#include "onnx/evidence/restore.h"
#include "ops/ops.h"
#include "passes/loss_scale.h"
#include "session/backward.h"
#include "session/evaluator.h"
#include "session/gradient_step.h"
#include "session/inference.h"
#include "session/memory.h"
#include "session/model_access.h"
#include "training/loss_scale.h"

namespace gradloom {
namespace {

Arrays outputs_of(const onnx::Model& model, Forms forms, const Dataset& data, const RunOptions& options) {
  Workspace workspace(options);
  const Network network(model, {}, std::nullopt, data, options, workspace,
                        {.takes_arrays_whole = takes_whole(data, options)});
  workspace.limit_arena(count_state(network, workspace));
  return Inference(network, forms, options, workspace).run(data);
}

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

// An automatic scale falls until the gradients fit, as it would over training's first steps.
std::vector<Tensor> run_scaled(Program& backward, const GradientStep& step, const std::optional<LossScale>& scaling) {
  if (!scaling) return backward.run(step.loaded.batch);
  step.workspace.state()[kLossScaleKey] = filled({DType::kF32, {}}, scaling->initial);
  float& scale = *static_cast<float*>(step.workspace.address_of(kLossScaleKey));
  for (int overflows = 1;; ++overflows, scale /= 2) {
    const std::vector<Tensor>& results = backward.run(step.loaded.batch);
    if (!is_finite(results.back()) || std::ranges::all_of(results, is_finite)) return results;
    check(scaling->is_automatic && overflows < kMostOverflows,
          "the gradients overflow at a loss scale of {}; lower --loss-scale, or use --precision bf16", scale);
  }
}

}  // namespace

const char* version() { return GRADLOOM_VERSION; }

Arrays run(const Model& model, const Dataset& data, const RunOptions& options) {
  return outputs_of(ModelAccess::of(model), Forms::as_specified(), data, options);
}

Arrays predict(const Model& model, const Dataset& data, const RunOptions& options) {
  onnx::Model restored = ModelAccess::of(model);
  onnx::Inquiry inquiry(restored);
  onnx::restore_dropouts(restored, inquiry);
  return outputs_of(restored, Forms::inference(), data, options);
}

Metrics evaluate(const Model& model, const Dataset& data, const Objective& objective, const RunOptions& options) {
  check_objective(objective);
  Workspace workspace(options);
  const Network network(ModelAccess::of(model), objective, std::nullopt, data, options, workspace);
  workspace.limit_arena(count_state(network, workspace));
  const Metrics metrics = Evaluator(network, data, workspace).run();
  check(std::isfinite(metrics.loss), "the loss is {}; look for NaN or infinity in the data and the weights",
        metrics.loss);
  network.inspect_loss(metrics.loss);
  return metrics;
}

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

Arrays gradients(const Model& model, const Dataset& data, const GradientOptions& options) {
  Arrays arrays;
  with_gradient_step(model, data, options, [&](const GradientStep& step) {
    Program backward(step.workspace, step.build);
    const std::vector<Tensor> results = run_scaled(backward, step, loss_scale_of(options.run));
    const double loss = *results.back().data<double>();
    check(std::isfinite(loss), "the loss is {}; look for NaN or infinity in the data and the weights", loss);
    step.network.inspect_loss(loss);
    for (size_t i = 0; i < step.wrt.size(); ++i) {
      arrays[step.wrt[i]] = with_samples_on(results[i], step.network.array_axis(step.wrt[i]));
    }
  });
  return arrays;
}

std::string run_passes(const std::string& text, const std::vector<std::string>& passes) {
  std::ranges::for_each(passes, find_pass);
  Graph graph = parse_text(text, all_ops());
  verify(graph);
  for (const std::string& name : passes) {
    with_context(strf("pass '{}'", name), [&] {
      verify(graph = run_pass(find_pass(name), graph));
      verify_loss_scale(graph);
    });
  }
  return to_text(graph);
}

}  // namespace gradloom
