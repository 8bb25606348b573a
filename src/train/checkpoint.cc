#include "train/checkpoint.h"

#include <charconv>
#include <filesystem>

#include "options/stored.h"

namespace gradloom {
namespace {

constexpr std::string_view kAdapter = "adapter/";
constexpr std::string_view kKernel = "kernel/";

}  // namespace

TrainOptions Choices::applied_to(TrainOptions options) const {
  Tuning& tuning = options.tuning;
  if (tuning.batch_norm == LayerMode::kAuto) tuning.batch_norm = batch_norm;
  if (tuning.dropout == LayerMode::kAuto) tuning.dropout = dropout;
  return options;
}

Choices choices_of(const Checkpoint& checkpoint) {
  if (!is_from_earlier_release(checkpoint.identity)) return {};
  const Tuning tuning = restore_options(checkpoint.identity).tuning;
  const auto as_saved = [](LayerMode mode) { return mode == LayerMode::kAuto ? LayerMode::kAsExported : mode; };
  Choices choices = {std::set<std::string>(), as_saved(tuning.batch_norm), as_saved(tuning.dropout)};
  for (const auto& [key, tensor] : checkpoint.state) {
    if (key.kind == StateKey::Kind::kWeight) choices.precedent->insert(key.parameter);
  }
  return choices;
}

void check_follows(const Network& network, const onnx::Precedent& precedent) {
  for (const std::string& name : precedent.value_or(std::set<std::string>())) {
    check(std::ranges::count(network.weights(), name, &Weight::name) > 0,
          "it has trained '{}', which this release does not find in the model; finish the run with the release that "
          "began it",
          name);
  }
}

Checkpoint take_checkpoint(const Network& network, Workspace& workspace, Identity identity, Arrays adapter) {
  Checkpoint checkpoint = {workspace.read_state(), std::move(identity), std::move(adapter)};
  if (const KernelChoices* choices = workspace.backend().choices()) checkpoint.kernels = *choices;
  if (network.follows_precedent()) checkpoint.identity[kPrecedentKey] = "true";
  std::erase_if(checkpoint.state, [](const auto& entry) { return !entry.first.outlasts_batch(); });
  for (const Weight& weight : network.weights()) {
    if (!can_change(weight)) checkpoint.state.erase(weight.key());
  }
  return checkpoint;
}

void restore_state(const Checkpoint& checkpoint, State& state) {
  for (const auto& [key, saved] : checkpoint.state) {
    if (!state.contains(key)) state[key] = uninitialized(type_of(saved));
    check(type_of(saved) == type_of(state[key]), "its '{}' is {}, expected {}", key.name(), type_of(saved),
          type_of(state[key]));
    std::copy_n(saved.data(), saved.bytes(), state[key].data());
  }
}

void follow_kernel_choices(const Checkpoint& checkpoint, const Workspace& workspace) {
  KernelChoices* choices = workspace.backend().choices();
  for (const auto& [call, choice] : choices != nullptr ? checkpoint.kernels : KernelChoices())
    (*choices)[call] = choice;
}

void write_checkpoint(const std::string& path, const Checkpoint& checkpoint) {
  data::Safetensors content = {.metadata = checkpoint.identity};
  for (const auto& [key, tensor] : checkpoint.state) content.arrays[key.name()] = tensor;
  for (const auto& [name, tensor] : checkpoint.adapter) content.arrays[strf("{}{}", kAdapter, name)] = tensor;
  for (const auto& [call, choice] : checkpoint.kernels)
    content.metadata[strf("{}{}", kKernel, call)] = std::to_string(choice);
  data::write_sealed(path, data::kCheckpointFile, std::move(content));
}

Checkpoint read_checkpoint(const std::string& path) {
  const auto [arrays, metadata] = data::open_sealed(path, data::kCheckpointFile);
  const data::Safetensors content = {data::tensors_of(arrays), metadata};
  const auto step = content.arrays.find(kStep.name());
  check(step != content.arrays.end() && type_of(step->second) == Type{DType::kI64, {}} && to_ints(step->second)[0] >= 0,
        "{}: it holds no count of steps", path);
  Checkpoint checkpoint;
  for (const auto& [key, value] : content.metadata) {
    if (key.starts_with(kKernel)) {
      std::from_chars(value.data(), value.data() + value.size(), checkpoint.kernels[key.substr(kKernel.size())]);
    } else {
      checkpoint.identity[key] = value;
    }
  }
  for (const auto& [name, tensor] : content.arrays) {
    (name.starts_with(kAdapter) ? checkpoint.adapter[name.substr(kAdapter.size())]
                                : checkpoint.state[StateKey::named(name)]) = tensor;
  }
  return checkpoint;
}

std::optional<FoundCheckpoint> find_checkpoint(const std::string& folder, const Notify& notify) {
  std::optional<FoundCheckpoint> found;
  read_newest_checkpoint(folder, notify, [&](const std::string& path) { found = {path, read_checkpoint(path)}; });
  return found;
}

std::map<std::string, std::string> resumed_metadata(const std::string& folder) {
  std::error_code error;
  const std::optional<FoundCheckpoint> found =
      std::filesystem::is_directory(folder, error) ? find_checkpoint(folder, {}) : std::nullopt;
  return found ? metadata_of(found->checkpoint.identity) : onnx::Metadata();
}

}  // namespace gradloom
