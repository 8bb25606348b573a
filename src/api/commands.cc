// The public functions that need only a few lines each.

#include "dataset/dataset_access.h"
#include "files/model_access.h"
#include "gradloom/gradloom.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "network/evaluator.h"
#include "network/inference.h"
#include "onnx/emit/extract.h"
#include "onnx/evidence/restore.h"
#include "onnx/format/file.h"
#include "ops/ops.h"
#include "passes/loss_scale.h"

namespace gradloom {
namespace {

Arrays outputs_of(const onnx::Model& model, Forms forms, const Dataset& data, const RunOptions& options) {
  Workspace workspace(options);
  const Network network(model, {}, std::nullopt, data, options, workspace,
                        {.takes_arrays_whole = takes_whole(data, options)});
  workspace.limit_arena(count_state(network, workspace));
  return Inference(network, forms, options, workspace).run(data);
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

Metrics evaluate(const Model& model, const Dataset& data, const Objective& given, const RunOptions& options) {
  const Objective objective = with_implied_loss(given, data);
  check_objective(objective);
  Workspace workspace(options);
  const Network network(ModelAccess::of(model), objective, std::nullopt, data, options, workspace);
  workspace.limit_arena(count_state(network, workspace));
  const Metrics metrics = Evaluator(network, data, workspace).run();
  network.check_loss_value(metrics.loss);
  return metrics;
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

void write_forward_model(const std::string& path, const Model& step, const ExtractOptions& options) {
  Files().reads(step).writes("the forward model", path).check();
  const onnx::Model& file = ModelAccess::of(step);
  const onnx::Model forward =
      with_context(file.label(), [&] { return onnx::extract_forward(file, options.keep_loss, options.warn); });
  onnx::write_model(forward, path, options.warn);
}

void Request::read_files() {
  if (!loss_model.empty()) options.objective.loss_model = std::make_shared<Model>(loss_model);
  if (!adapter.empty()) options.tuning.lora.adapter = read_adapter(adapter);
  if (options.checkpoints.resume) data.resumed = resumed_metadata(options.checkpoints.folder);
}

}  // namespace gradloom
