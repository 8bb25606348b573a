#include "step/arrange.h"

#include "shard/assignment.h"

namespace gradloom {
namespace {

// The first axis that divides about evenly, which for axis 0 needs no copy, or else the longest.
Layout divide_among(int ranks, const Shape& shape, const Layout& taken) {
  constexpr int64_t kEnoughEach = 16;
  Ints axes = iota(0, std::ssize(shape));
  std::erase_if(axes, [&](int64_t axis) { return shape[axis] < ranks || (taken.is_split() && taken.axis == axis); });
  if (axes.empty() || element_count(shape) == 0) return {};
  const int64_t axis = std::ranges::max(axes, {}, [&](int64_t one) {
    return shape[one] % ranks == 0 ? kEnoughEach * ranks : std::min(shape[one], kEnoughEach * ranks);
  });
  return Layout::split(axis, shape[axis]);
}

Ints named_starts(const std::vector<Layer>& layers, const onnx::Names& patterns) {
  Ints starts;
  for (const std::string& pattern : patterns) {
    const auto found =
        std::ranges::find_if(layers, [&](const Layer& one) { return glob_matches(pattern, one.source); });
    check(found != layers.end(), "--stage-start '{}' matches no layer; `gradloom plan --json` lists the layers",
          pattern);
    check(found - layers.begin() > (starts.empty() ? 0 : starts.back()),
          "--stage-start '{}' matches '{}', which leaves the stage before it empty; give the stages in order", pattern,
          found->source);
    starts.push_back(found - layers.begin());
  }
  return starts;
}

void choose_stages(Forward forward, int64_t parts, Arrangement& arrangement) {
  const int stages = arrangement.mesh[kStageAxis];
  const InputKinds kinds = kinds_of(forward, arrangement.has_samples.size());
  const std::vector<Layer> layers = find_layers(forward.graph, kinds, parts);
  check(std::ssize(layers) >= stages, "the model has {} layers, too few for pipeline={}", layers.size(), stages);
  const int marked = std::ranges::max(layers, {}, &Layer::placement).placement + 1;
  if (marked > 1 && arrangement.options.stage_starts.empty()) {
    check(marked == stages, "the model marks {} stages, but the pipeline has {}; give pipeline={}, or --stage-start",
          marked, stages, marked);
    for (const Layer& layer : layers) arrangement.stages[layer.source] = layer.placement;
  } else {
    const Ints starts = arrangement.options.stage_starts.empty()
                            ? balance_stages(layers, stages)
                            : named_starts(layers, arrangement.options.stage_starts);
    for (int64_t i = 0; i < std::ssize(layers); ++i) {
      arrangement.stages[layers[i].source] = static_cast<int>(std::ranges::upper_bound(starts, i) - starts.begin());
    }
  }
  arrangement.first_layers.resize(stages);
  for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer)
    arrangement.first_layers[arrangement.stages[layer->source]] = layer->source;

  place_in_stages(forward, arrangement);
  for (size_t i = 0; i < forward.names.size(); ++i) {
    if (!arrangement.parameters.contains(forward.names[i])) continue;
    Stages& held = arrangement.parameters[forward.names[i]].stages;
    held.insert(std::ranges::lower_bound(held, forward.stages[i]), forward.stages[i]);
  }
}

}  // namespace

Arrangement arrange(const Network& network, const TrainOptions& options, const Batch& batch,
                    const Workspace& workspace) {
  Arrangement arrangement = {options.parallel, mesh_of(options.parallel), !options.run.memory_budget};
  arrangement.has_samples = network.ports_with_samples();
  arrangement.has_samples.resize(batch.types.size(), true);  // a part of a batch of text has further arrays
  const std::unique_ptr<Workspace> survey = workspace.trial(options.run, {});
  StepGraph step(*survey, batch);
  Forward forward = network.build(step, network.training_forms(), step.read(kStep, {DType::kI64, {}}));
  // Every rank needs the contents of a weight that a shape depends on.
  for (const Weight& weight : network.weights()) {
    if (weight.is_state() && !onnx::has(forward.specialized, weight.name)) arrangement.parameters[weight.name] = {};
  }
  if (arrangement.mesh[kStageAxis] > 1) choose_stages(std::move(forward), options.micro_batches, arrangement);
  if (arrangement.mesh[kTensorAxis] > 1) choose_tensor_splits(network, options, batch, workspace, arrangement);
  for (const Weight& weight : network.weights()) {
    if (!arrangement.parameters.contains(weight.name) || weight.kind == Weight::Kind::kStatistic ||
        arrangement.mesh[kDataAxis] == 1)
      continue;
    Arrangement::Parameter& parameter = arrangement.parameters[weight.name];
    parameter.data =
        divide_among(arrangement.mesh[kDataAxis], workspace.whole_type(weight.key()).shape, parameter.tensor);
  }
  return arrangement;
}

}  // namespace gradloom
