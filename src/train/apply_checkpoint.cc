// From a checkpoint to a model, with neither the run's data nor its options at hand.
#include <filesystem>

#include "files/model_access.h"
#include "options/stored.h"
#include "preprocess/recipe.h"
#include "train/best.h"
#include "train/checkpoint.h"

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
  TrainOptions options = restore_options(checkpoint.identity);
  options.tuning.lora.adapter = checkpoint.adapter;
  // The loss model is not at hand, so all the outputs stand in for what it reads.
  if (checkpoint.identity.contains("option/--loss-model")) {
    for (const onnx::Port& output : model.graph.outputs) {
      options.objective.losses.push_back({.kind = "dot", .output = output.name, .target = "target of " + output.name});
    }
  }

  Workspace workspace(options.run);
  const Choices choices = choices_of(checkpoint);
  const std::optional<data::TextRecipe> text = data::recipe_in(metadata_of(checkpoint.identity)).text;
  // What is still open concerns the data, which was there when the run asked.
  const Network network(model, options.objective, choices.applied_to(options).tuning, {}, options.run, workspace,
                        {.takes_arrays_whole = true,
                         .lists_questions = true,
                         .precedent = choices.precedent,
                         .pooling = text ? text->pooling : ""});
  check_follows(network, choices.precedent);
  for (const Weight& weight : network.weights()) {
    check(can_change(weight) || !checkpoint.state.contains(weight.key()),
          "it has trained '{}', which the outputs do not depend on; use `train --resume` to write the model",
          weight.name);
  }
  restore_state(checkpoint, workspace.state());
  const std::optional<TrainResult::Best> lowest = BestSoFar(network, workspace).finish(checkpoint.step());
  model = network.trained_model();
  for (const auto& [key, value] : metadata_of(checkpoint.identity)) model.metadata[key] = value;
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
