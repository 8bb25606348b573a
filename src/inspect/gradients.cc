// The gradients of one batch, as arrays or as an ONNX model that computes them.

#include "base/suggest.h"
#include "files/model_access.h"
#include "gradloom/gradloom.h"
#include "inspect/emitting.h"
#include "ir/rewrite.h"
#include "onnx/edit/default_inputs.h"
#include "onnx/emit/emit.h"
#include "onnx/format/file.h"
#include "ops/ops.h"
#include "step/backward.h"
#include "training/loss_scale.h"

namespace gradloom {
namespace {

struct GradientStep {
  Workspace& workspace;
  const Network& network;
  const Feed& feed;
  const LoadedBatch& loaded;  // the first batch
  const onnx::Names& wrt;
  Program::Build build;            // gives a gradient for each of those, then the loss
  const onnx::Names& specialized;  // as in Forward, once the step is built
};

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

// The step's graph, with its inputs named as the user knows them. Fills in the `weights` among those.
Graph gradient_graph(const GradientStep& step, Arrays& weights) {
  StepGraph traced(step.workspace, step.loaded.batch);
  const Graph graph = traced.builder().finish(step.build(traced));
  const std::vector<onnx::Port>& ports = step.network.ports();

  Builder builder;
  Values inputs;
  for (size_t i = 0; i < ports.size(); ++i) inputs.push_back(builder.input(step.loaded.batch.types[i], ports[i].name));
  for (const StateKey& key : traced.keys()) {
    const Weight& weight = *std::ranges::find(step.network.weights(), key, &Weight::key);
    const Tensor& value = step.workspace.state().at(key);
    if (stays_a_weight(weight, step.specialized)) weights[weight.name] = value;
    inputs.push_back(weights.contains(weight.name) ? builder.input(type_of(value), weight.name)
                                                   : constant(builder, value));
  }
  Values outputs = replay(builder, graph, inputs);
  require_specialized(step.network, step.specialized, step.loaded, inputs, outputs);
  return remove_dead_nodes(builder.finish(outputs));
}

bool draws_random_numbers(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return node.is(elementwise_op(ScalarOp::kHash)); });
}

onnx::Model emit(const GradientStep& step) {
  Arrays weights;
  Graph graph = gradient_graph(step, weights);
  if (draws_random_numbers(graph)) {
    step.network.notify(
        "the gradient model draws the same random numbers on every run; --dropout off leaves out Dropout");
  }
  for (const char* pass : {"inline", "dead-code", "simplify", "fold-constants", "cse"})
    graph = run_pass(find_pass(pass), graph);
  onnx::Names outputs;
  for (const std::string& name : step.wrt) outputs.push_back(name + "_grad");
  outputs.emplace_back("loss");
  return with_context("the gradient model",
                      [&] { return onnx::emit_model(onnx::emit_graph(graph, outputs, weights)); });
}

}  // namespace

Arrays gradients(const Model& model, const Dataset& data, const GradientOptions& options) {
  Arrays arrays;
  with_gradient_step(model, data, options, [&](const GradientStep& step) {
    Program backward(step.workspace, step.build);
    const std::vector<Tensor> results = run_scaled(backward, step, loss_scale_of(options.run));
    const double loss = *results.back().data<double>();
    step.network.check_loss_value(loss);
    for (size_t i = 0; i < step.wrt.size(); ++i) {
      arrays[step.wrt[i]] = with_samples_on(results[i], step.network.array_axis(step.wrt[i]));
    }
  });
  return arrays;
}

void write_gradient_model(const std::string& path, const Model& model, const Dataset& data,
                          const GradientOptions& options) {
  Files()
      .reads(options.objective)
      .reads(model)
      .reads(data)
      .uses(options.run)
      .writes("the gradient model", path)
      .check();
  with_gradient_step(model, data, options, [&](const GradientStep& step) {
    const onnx::Names renumbered = renumbered_arrays(step.network, step.feed, data);
    check(renumbered.empty(),
          "the labels in '{}' are not the classes' positions, which a gradient model takes; write an .npz file instead",
          join(renumbered, "', '"));
    onnx::write_model(emit(step), path, options.run.notify);
  });
}

}  // namespace gradloom
