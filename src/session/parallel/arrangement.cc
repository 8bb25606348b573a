#include "session/parallel/arrangement.h"

#include <charconv>

#include "shard/assignment.h"

namespace gradloom {
namespace {

constexpr std::string_view kGradientSum = "batch/gradient/";
constexpr std::string_view kBefore = "batch/before/";

InputKinds kinds_of(const Forward& forward, size_t arrays) {
  InputKinds kinds(arrays, InputKind::kBatch);
  for (const std::string& name : sublist(forward.names, static_cast<int64_t>(arrays))) {
    kinds.push_back(name.empty() ? InputKind::kOther : InputKind::kWeight);
  }
  return kinds;
}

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

}  // namespace

std::vector<Position> telling_ranks(const Mesh& mesh, int stage) {
  std::vector<Position> ranks = {largest_rank(mesh, stage)};
  if (mesh[kDataAxis] > 1 || mesh[kTensorAxis] > 1) ranks.push_back({mesh, {0, 0, stage}});
  return ranks;
}

std::string gradient_sum_key(const std::string& weight, int stage) {
  return strf("{}{}/{}", kGradientSum, stage, weight);
}

Arrangement::Arrangement(const Network& network, const TrainOptions& options, const Batch& batch,
                         const Workspace& workspace)
    : options_(options.parallel),
      mesh_(mesh_of(options_)),
      // Deferring holds more activations.
      defers_(!options.run.memory_budget),
      arrays_(batch.types.size()) {
  for (const onnx::Port& port : network.ports())
    has_samples_.push_back(network.array_axis(port.name) != onnx::kNoSamples);
  const std::unique_ptr<Workspace> survey = workspace.trial(options.run, {});
  StepGraph step(*survey, batch);
  Forward forward = network.build(step, network.training_forms(), step.read("step", {DType::kI64, {}}));
  // Every rank needs the contents of a weight that a shape depends on.
  for (const Weight& weight : network.weights()) {
    if (weight.is_state() && !onnx::has(forward.specialized, weight.name)) parameters_[weight.name] = {};
  }
  if (mesh_[kStageAxis] > 1) choose_stages(std::move(forward), options.micro_batches);
  if (mesh_[kTensorAxis] > 1) choose_splits(network, options, batch, workspace);
  for (const Weight& weight : network.weights()) {
    if (!parameters_.contains(weight.name) || weight.kind == Weight::Kind::kStatistic || mesh_[kDataAxis] == 1)
      continue;
    Parameter& parameter = parameters_[weight.name];
    parameter.data = divide_among(mesh_[kDataAxis], workspace.whole_type(weight.key()).shape, parameter.tensor);
  }
}

void Arrangement::choose_stages(Forward forward, int64_t parts) {
  const int stages = mesh_[kStageAxis];
  const InputKinds kinds = kinds_of(forward, arrays_);
  const std::vector<Layer> layers = find_layers(forward.graph, kinds, parts);
  check(std::ssize(layers) >= stages, "the model has {} layers, too few for pipeline={}", layers.size(), stages);
  const int marked = std::ranges::max(layers, {}, &Layer::placement).placement + 1;
  if (marked > 1 && options_.stage_starts.empty()) {
    check(marked == stages, "the model marks {} stages, but the pipeline has {}; give pipeline={}, or --stage-start",
          marked, stages, marked);
    for (const Layer& layer : layers) stages_[layer.source] = layer.placement;
  } else {
    const Ints starts = options_.stage_starts.empty() ? balance_stages(layers, stages) : named_starts(layers);
    for (int64_t i = 0; i < std::ssize(layers); ++i) {
      stages_[layers[i].source] = static_cast<int>(std::ranges::upper_bound(starts, i) - starts.begin());
    }
  }
  first_layers_.resize(stages);
  for (auto layer = layers.rbegin(); layer != layers.rend(); ++layer)
    first_layers_[stages_[layer->source]] = layer->source;

  place_in_stages(forward);
  for (size_t i = 0; i < forward.names.size(); ++i) {
    if (!parameters_.contains(forward.names[i])) continue;
    Stages& held = parameters_[forward.names[i]].stages;
    held.insert(std::ranges::lower_bound(held, forward.stages[i]), forward.stages[i]);
  }
}

Ints Arrangement::named_starts(const std::vector<Layer>& layers) const {
  Ints starts;
  for (const std::string& pattern : options_.stage_starts) {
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

void Arrangement::place_in_stages(Forward& forward) const {
  if (mesh_[kStageAxis] == 1) return;
  Staged staged = gradloom::place_in_stages(forward.graph, kinds_of(forward, arrays_), stages_);
  const Values arguments = std::exchange(forward.arguments, {});
  const onnx::Names names = std::exchange(forward.names, {});
  for (const auto& [input, stage] : staged.inputs) {
    forward.arguments.push_back(arguments[input]);
    forward.names.push_back(names[input]);
    forward.stages.push_back(stage);
  }
  forward.graph = std::move(staged.graph);
}

const Arrangement::Parameter* Arrangement::parameter(const std::string& name) const {
  return parameters_.contains(name) ? &parameters_.at(name) : nullptr;
}

std::string parameter_in(std::string_view key) {
  if (key.starts_with(kBefore)) key.remove_prefix(kBefore.size());
  if (key.starts_with(kGradientSum)) key.remove_prefix(kGradientSum.size());
  const bool is_of_run = key.starts_with("batch/") || key.starts_with("validation/") || key.starts_with("loss_scale/");
  return is_of_run || key.find('/') == std::string_view::npos ? "" : std::string(key.substr(key.find('/') + 1));
}

Holding Arrangement::holding(const std::string& key) const {
  const Layout summed = mesh_[kDataAxis] > 1 ? Layout::partial() : Layout();
  const bool has_stages = mesh_[kStageAxis] > 1;
  if (key == kLossSumKey) return {{summed}, has_stages ? Stages{mesh_[kStageAxis] - 1} : Stages()};
  const Parameter* own = parameter(parameter_in(key));
  if (own == nullptr) return {};
  const auto divided_from = [&](int zero) { return options_.zero >= zero ? own->data : Layout(); };
  if (key.starts_with(kGradientSum)) {
    int stage = 0;
    std::from_chars(key.data() + kGradientSum.size(), key.data() + key.size(), stage);
    return {{divided_from(2).is_split() ? own->data : summed, own->tensor}, has_stages ? Stages{stage} : Stages()};
  }
  const bool is_like_weight = key.starts_with(Weight().key()) || key.starts_with(Weight().average_key()) ||
                              key.starts_with(Weight().best_key()) || key.starts_with(kBefore);
  if (is_like_weight) return {{divided_from(3), own->tensor}, own->stages};
  return {{divided_from(1), own->tensor}, own->stages.empty() ? Stages() : Stages{own->stages[0]}};
}

GlobalStep Arrangement::describe(const Graph& step, const StateUpdates& updates, size_t arrays, bool is_phased) const {
  GlobalStep whole = {prepare_for_splitting(step)};
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    GlobalStep::Input& input = whole.inputs.emplace_back(GlobalStep::Input{.is_batch = i < arrays});
    const Type& type = step.type(step.inputs[i]);
    if (input.is_batch && type.rank() > 0 && has_samples_.at(i))
      input.holding.sharding[kDataAxis] = layout_of_samples(type.shape[0], mesh_);
    if (!input.is_batch) input.holding = holding(step.input_names[i]);
    if (const Parameter* own = parameter(parameter_in(step.input_names[i]))) input.turn = own->turn;
  }
  whole.outputs.resize(step.outputs.size());
  for (const auto [output, input] : updates) {
    const std::string& key = step.input_names[input];
    const Parameter* own = parameter(parameter_in(key));
    whole.inputs[input].is_written = true;
    whole.outputs[output].holding = whole.inputs[input].holding;
    if (own != nullptr && options_.zero > 0 && key.starts_with(Weight().key()))
      whole.outputs[output].computed = own->data;
  }
  for (int index = 0; is_phased && index < mesh_[kStageAxis]; ++index) {
    whole.last_phases.push_back(stage(index, 1).defers ? kDeferredPhase : kBackwardPhase);
  }
  return whole;
}

// With 1F1B a stage is as many micro-batches ahead of the last as there are stages between them. To defer, it holds as
// many as the first does. The first has no stage waiting for it, so it gains nothing by deferring.
Pipeline::Stage Arrangement::stage(int index, int64_t parts, int64_t in_flight) const {
  const int64_t stages = mesh_[kStageAxis];
  const bool defers = defers_ && index > 0;
  const int64_t most = std::min(parts, in_flight);
  if (options_.schedule == "gpipe") return {most, most, defers};
  return {std::min(most, stages - index), std::min(most, defers ? stages : stages - index), defers};
}

Overlap Arrangement::overlap(const Workspace& workspace, const LinkBytes& links) const {
  const int index = workspace.position().stage();
  const Pipeline::Stage own = stage(index, workspace.parts, workspace.in_flight);
  Overlap overlap = {own.defers ? kPhases : kPhases - 1, own.saved};
  for (const auto& [ends, bytes] : links) {
    if (ends.first == index || ends.second == index)
      overlap.other_bytes += bytes * Pipeline::Link{ends.first, ends.second}.depth();
  }
  return overlap;
}

}  // namespace gradloom
