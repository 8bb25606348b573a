// The gradients of one batch, as arrays or as an ONNX model that computes them.

#include "base/suggest.h"
#include "dataset/dataset_access.h"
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

bool draws_random_numbers(const Graph& graph) {
  return std::ranges::any_of(graph.nodes, [](const Node& node) { return node.is(elementwise_op(ScalarOp::kHash)); });
}

// The gradient of the loss on the data's first batch.
class GradientStep {
 public:
  GradientStep(const Model& model, const Dataset& data, const GradientOptions& options)
      : tuning_(options.tuning),
        inputs_(options.wrt.empty() ? onnx::Names() : choose_wrt(ModelAccess::of(model), data, options.wrt, tuning_)),
        workspace_(options.run),
        network_(ModelAccess::of(model), with_implied_loss(options.objective, data), tuning_, data, options.run,
                 workspace_,
                 {.takes_arrays_whole = takes_whole(data, options.run),
                  .training = tuning_.trainable.empty() ? std::nullopt : std::optional(options.tuning)}),
        wrt_(inputs_.empty() || !tuning_.trainable.empty() ? chain(inputs_, trainable_names(network_)) : inputs_),
        feed_(network_.feed(data, options.run.batch_size == 0)) {
    network_.inspect_labels(feed_);
    workspace_.limit_arena(count_state(network_, workspace_));
    const int64_t samples = std::min(options.run.batch_size, feed_.samples());
    loaded_ = samples == 0 ? feed_.whole() : feed_.make_room(samples);
    if (samples > 0) feed_.load(iota(0, samples), loaded_);
  }

  Arrays compute(const std::optional<LossScale>& scaling) {
    Program backward(workspace_, std::bind_front(&GradientStep::build, this));
    const std::vector<Tensor> results = scaling ? run_scaled(backward, *scaling) : backward.run(loaded_.batch);
    network_.check_loss_value(*results.back().data<double>());
    Arrays arrays;
    for (size_t i = 0; i < wrt_.size(); ++i)
      arrays[wrt_[i]] = with_samples_on(results[i], network_.array_axis(wrt_[i]));
    return arrays;
  }

  onnx::Model emit(const Dataset& data) {
    const onnx::Names renumbered = renumbered_arrays(network_, feed_, data);
    check(renumbered.empty(),
          "the labels in '{}' are not the classes' positions, which a gradient model takes; write an .npz file instead",
          join(renumbered, "', '"));
    Arrays weights;
    Graph graph = named_graph(weights);
    if (draws_random_numbers(graph)) {
      network_.notify(
          "the gradient model draws the same random numbers on every run; --dropout off leaves out Dropout");
    }
    for (const char* pass : {"inline", "dead-code", "simplify", "fold-constants", "cse"})
      graph = run_pass(find_pass(pass), graph);
    onnx::Names outputs;
    for (const std::string& name : wrt_) outputs.push_back(name + "_grad");
    outputs.emplace_back("loss");
    return with_context("the gradient model",
                        [&] { return onnx::emit_model(onnx::emit_graph(graph, outputs, weights)); });
  }

 private:
  // Gives a gradient for each of `wrt_`, and then the loss.
  Values build(StepGraph& step) {
    const Forward forward = network_.build(step, network_.training_forms(), scalar(step.builder(), DType::kI64, 0));
    specialized_ = forward.specialized;
    network_.check_targets(feed_);
    const Value scale = workspace_.declared().contains(kLossScaleKey) ? read_loss_scale(step) : Value();
    Differentiated result = differentiate(step.builder(), forward, wrt_, {}, scale);
    report_unreached(network_, wrt_, result);
    const Builder::Scope scope(step.builder(), {.role = scale ? Role::kOptimize : Role::kForward});
    for (auto& [name, gradient] : result.gradients)
      gradient = scale ? gradient / convert(scale, gradient.dtype()) : gradient;
    Values outputs;
    for (const std::string& name : wrt_) {
      const auto argument = std::ranges::find(forward.names, name) - forward.names.begin();
      check(argument < std::ssize(forward.names), "the loss does not depend on the input '{}'", name);
      outputs.push_back(result.gradients.contains(name) ? result.gradients.at(name)
                                                        : zeros_like(forward.arguments[argument]));
    }
    return chain(outputs, Values{result.loss});
  }

  // An automatic scale falls until the gradients fit, as it would over training's first steps.
  std::vector<Tensor> run_scaled(Program& backward, const LossScale& scaling) {
    workspace_.state()[kLossScaleKey] = filled({DType::kF32, {}}, scaling.initial);
    auto scale = static_cast<float>(scaling.initial);
    for (int overflows = 1;; ++overflows, scale /= 2) {
      *workspace_.change(kLossScaleKey).data<float>() = scale;
      const std::vector<Tensor>& results = backward.run(loaded_.batch);
      if (!is_finite(results.back()) || std::ranges::all_of(results, is_finite)) return results;
      check(scaling.is_automatic && overflows < kMostOverflows,
            "the gradients overflow at a loss scale of {}; lower --loss-scale, or use --precision bf16", scale);
    }
  }

  // The step's graph, with its inputs named as the user knows them. Fills in the `weights` among those.
  Graph named_graph(Arrays& weights) {
    StepGraph traced(workspace_, loaded_.batch);
    const Graph graph = traced.builder().finish(build(traced));
    const std::vector<onnx::Port>& ports = network_.ports();

    Builder builder;
    Values inputs;
    for (size_t i = 0; i < ports.size(); ++i) inputs.push_back(builder.input(loaded_.batch.types[i], ports[i].name));
    for (const StateKey& key : traced.keys()) {
      const Weight& weight = *std::ranges::find(network_.weights(), key, &Weight::key);
      const Tensor& value = workspace_.state().at(key);
      if (stays_a_weight(weight, specialized_)) weights[weight.name] = value;
      inputs.push_back(weights.contains(weight.name) ? builder.input(type_of(value), weight.name)
                                                     : constant(builder, value));
    }
    Values outputs = replay(builder, graph, inputs);
    require_specialized(network_, specialized_, loaded_, inputs, outputs);
    return remove_dead_nodes(builder.finish(outputs));
  }

  Tuning tuning_;
  onnx::Names inputs_;  // those of `wrt_` that are no parameters
  Workspace workspace_;
  const Network network_;
  onnx::Names wrt_;
  const Feed feed_;
  LoadedBatch loaded_;
  onnx::Names specialized_;  // as in Forward, once the step is built
};

}  // namespace

Arrays gradients(const Model& model, const Dataset& data, const GradientOptions& options) {
  check_objective(with_implied_loss(options.objective, data));
  return GradientStep(model, data, options).compute(loss_scale_of(options.run));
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
  check_objective(with_implied_loss(options.objective, data));
  onnx::write_model(GradientStep(model, data, options).emit(data), path, options.run.notify);
}

}  // namespace gradloom
