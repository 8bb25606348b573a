// The public functions that leave the model as it is.
#include <cmath>

#include "files/model_access.h"
#include "gradloom/gradloom.h"
#include "inspect/gradient_step.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "network/evaluator.h"
#include "network/inference.h"
#include "network/memory.h"
#include "onnx/evidence/restore.h"
#include "ops/ops.h"
#include "passes/loss_scale.h"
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
