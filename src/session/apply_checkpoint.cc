// From a checkpoint to a model, with neither the run's data nor its options at hand.
#include <filesystem>

#include "session/best.h"
#include "session/checkpoint_folder.h"
#include "session/model_access.h"
#include "session/settings.h"

namespace gradloom {
namespace {

FoundCheckpoint find_at(const std::string& path, const Notify& notify) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) return {path, read_checkpoint(path)};
  std::optional<FoundCheckpoint> found = find_checkpoint(path, notify);
  check(found.has_value(), "{} holds no checkpoint", path);
  return std::move(*found);
}

// Returns the step whose weights the model then has.
int64_t apply(const Checkpoint& checkpoint, onnx::Model& model) {
  check_same(checkpoint.identity, identify(model), "model/", "Give the model that the run started from");
  TrainOptions options = read_settings(checkpoint.identity);
  // What a loss model reads is not known here, so all that the outputs depend on is taken in.
  if (checkpoint.identity.contains("option/--loss-model")) options.objective = {};
  onnx::Model described = model;
  for (const auto& [key, value] : metadata_of(checkpoint.identity)) described.metadata[key] = value;

  Workspace workspace(options.run);
  const Network network(described, options.objective, options.tuning, {}, options.run, workspace);
  restore_state(checkpoint, workspace.state());
  const std::optional<TrainResult::Best> lowest = BestSoFar(network, workspace.state()).finish(checkpoint.step());
  model = network.trained_model();
  return lowest && options.validation.keep_best ? lowest->step : checkpoint.step();
}

}  // namespace

void apply_checkpoint(Model& model, const std::string& path, const Notify& notify) {
  const FoundCheckpoint found = find_at(path, notify);
  const int64_t step = with_context(found.path, [&] { return apply(found.checkpoint, ModelAccess::of(model)); });
  if (!notify) return;
  notify(strf("taking the weights of step {}{} from {}", step,
              step == found.checkpoint.step() ? "" : ", which had the lowest validation loss,", found.path));
}

}  // namespace gradloom
