// The public functions that leave the model as it is.
#include <cmath>

#include "gradloom/gradloom.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "ops/ops.h"
#include "session/backward.h"
#include "session/evaluator.h"
#include "session/gradient_step.h"
#include "session/inference.h"
#include "session/model_access.h"

namespace gradloom {
namespace {

Arrays by_name(const onnx::Names& names, const std::vector<Tensor>& tensors) {
  Arrays arrays;
  for (size_t i = 0; i < names.size(); ++i) arrays[names[i]] = tensors[i];
  return arrays;
}

// Makes the parameters that the patterns match the trainable ones, and returns the inputs that they match.
onnx::Names choose_wrt(const onnx::Model& model, const onnx::Names& patterns, Tuning& tuning) {
  const std::vector<onnx::Parameter> parameters = onnx::find_parameters(restore_quietly(model, tuning));
  onnx::Names inputs;
  tuning.freeze = tuning.trainable = {};
  for (const std::string& pattern : patterns) {
    const size_t before = inputs.size();
    for (const onnx::Port& input : model.graph.inputs) {
      if (input.dtype && is_float(*input.dtype) && glob_matches(pattern, input.name)) inputs.push_back(input.name);
    }
    const bool names_parameter =
        std::ranges::any_of(parameters, [&](const onnx::Parameter& parameter) { return matches(pattern, parameter); });
    check(names_parameter || inputs.size() > before, "--wrt '{}' matches no parameter and no float input", pattern);
    if (names_parameter) tuning.trainable.push_back(pattern);
  }
  if (tuning.trainable.empty() && !parameters.empty()) tuning.freeze = {"*"};
  std::set<std::string> seen;
  std::erase_if(inputs, [&](const std::string& name) { return !seen.insert(name).second; });
  return inputs;
}

}  // namespace

const char* version() { return GRADLOOM_VERSION; }

Arrays run(const Model& model, const Dataset& data, const RunOptions& options) {
  return Inference(ModelAccess::of(model), data, options).run();
}

Metrics evaluate(const Model& model, const Dataset& data, const Objective& objective, const RunOptions& options) {
  check_objective(objective);
  Workspace workspace(options);
  const Network network(ModelAccess::of(model), objective, std::nullopt, data, options, workspace);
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
  onnx::Names wrt = options.wrt.empty() ? onnx::Names() : choose_wrt(ModelAccess::of(model), options.wrt, tuning);
  Workspace workspace(options.run);
  const Network network(ModelAccess::of(model), options.objective, tuning, data, options.run, workspace);
  if (wrt.empty() || !tuning.trainable.empty()) wrt = chain(wrt, trainable_names(network));

  const Feed feed = network.feed(data, options.run.batch_size == 0);
  network.inspect_labels(feed);
  onnx::Names specialized;
  const Program::Build build = [&](StepGraph& step) {
    const Forward forward = network.build(step, feed, Forms::training(tuning), scalar(step.builder(), DType::kI64, 0));
    specialized = forward.specialized;
    const Differentiated result = differentiate(step.builder(), forward, wrt);
    report_unreached(network, wrt, result);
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
    const std::vector<Tensor>& results = backward.run(step.loaded.batch);
    const double loss = *results.back().data<double>();
    check(std::isfinite(loss), "the loss is {}; look for NaN or infinity in the data and the weights", loss);
    step.network.inspect_loss(loss);
    arrays = by_name(step.wrt, results);
  });
  return arrays;
}

std::string run_passes(const std::string& text, const std::vector<std::string>& passes) {
  std::ranges::for_each(passes, find_pass);
  Graph graph = parse_text(text, all_ops());
  verify(graph);
  for (const std::string& name : passes) {
    with_context(strf("pass '{}'", name), [&] { verify(graph = run_pass(find_pass(name), graph)); });
  }
  return to_text(graph);
}

}  // namespace gradloom
