#include <charconv>

#include "shard/choose_splits.h"
#include "shard/partition.h"
#include "step/arrange.h"
#include "step/stepper.h"

namespace gradloom {
namespace {

// By parameter: an axis, or none if it is to stay whole.
using Wishes = std::map<std::string, std::optional<int64_t>>;

std::optional<int64_t> axis_in(const std::string& text, const std::string& name, const Shape& shape) {
  if (text == "none") return {};
  int64_t axis = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), axis);
  require(error == std::errc() && *rest == 0, "'{}' cannot be split along '{}'; expected an axis, or none", name, text);
  check(axis >= -std::ssize(shape) && axis < std::ssize(shape), "'{}' has the shape {}, so it has no axis {} to split",
        name, to_string(shape), axis);
  return axis < 0 ? axis + std::ssize(shape) : axis;
}

Wishes wishes_of(const Network& network, const onnx::Names& splits) {
  Wishes wishes;
  for (const Weight& weight : network.weights()) {
    const onnx::Initializer& stored = network.model().graph.initializers.at(weight.name);
    // A scope takes in a layer's bias too, which follows its matrix.
    if (stored.metadata.contains(onnx::kShardAxisKey) && squeezed(stored.value.shape()).size() > 1) {
      wishes[weight.name] = axis_in(stored.metadata.at(onnx::kShardAxisKey), weight.name, stored.value.shape());
    }
  }
  for (const std::string& split : splits) {
    const std::string pattern = split.substr(0, split.rfind('='));
    check_patterns("--split", {pattern}, {network.weights().begin(), network.weights().end()});
    for (const Weight& weight : network.weights()) {
      if (!matches(pattern, weight)) continue;
      const Shape& shape = network.model().graph.initializers.at(weight.name).value.shape();
      wishes[weight.name] = axis_in(split.substr(pattern.size() + 1), weight.name, shape);
    }
  }
  return wishes;
}

}  // namespace

void choose_tensor_splits(const Network& network, const TrainOptions& options, const Batch& batch,
                          const Workspace& workspace, Arrangement& arrangement) {
  const std::unique_ptr<Workspace> survey = workspace.trial(options.run, {});
  Stepper stepper(network, options, 1, *survey);
  StepGraph traced(*survey, batch);
  auto [graph, updates, keys] = traced.finish(stepper.build_whole(traced));
  const GlobalStep step = arrangement.describe(survey->compiler().tidy(std::move(graph)), updates, keys, false);

  const Wishes wishes = wishes_of(network, arrangement.options.splits);
  std::vector<Splittable> inputs;
  std::map<ValueId, std::string> weights;
  for (size_t i = batch.types.size(); i < step.inputs.size(); ++i) {
    const StateKey& key = keys[i - batch.types.size()];
    const std::string& name = key.parameter;
    if (!arrangement.parameters.contains(name) || (wishes.contains(name) && !wishes.at(name))) continue;
    const bool is_weight = key.kind == StateKey::Kind::kWeight;
    inputs.push_back({step.graph.inputs[i], is_weight, wishes.contains(name) ? wishes.at(name) : std::nullopt});
    if (is_weight) weights[step.graph.inputs[i]] = name;
  }
  const int ranks = arrangement.mesh[kTensorAxis];
  const std::vector<ChosenSplit> chosen = choose_splits(step.graph, inputs, share_samples(step), ranks);
  for (const auto& [input, layout, turn] : chosen) {
    if (!weights.contains(input)) continue;
    arrangement.parameters[weights[input]].tensor = layout;
    arrangement.parameters[weights[input]].turn = turn;
  }
  for (const auto& [name, axis] : wishes) {
    const Arrangement::Parameter* own = arrangement.parameter(name);
    check(!axis || (own != nullptr && own->tensor.is_split() && own->tensor.axis == axis),
          "'{}' cannot be split along axis {} among {} tensor ranks: it is too short, or a constant", name,
          axis.value_or(0), ranks);
  }
  check(!chosen.empty(), "the model has no matrix that {} tensor ranks can split; use fewer, or data ranks", ranks);
}

}  // namespace gradloom
