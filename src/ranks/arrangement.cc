#include "ranks/arrangement.h"

#include "shard/assignment.h"

namespace gradloom {
namespace {

constexpr int64_t kMaxRanks = 65536;

}  // namespace

std::vector<Position> telling_ranks(const Mesh& mesh, int stage) {
  std::vector<Position> ranks = {largest_rank(mesh, stage)};
  if (mesh[kDataAxis] > 1 || mesh[kTensorAxis] > 1) ranks.push_back({mesh, {0, 0, stage}});
  return ranks;
}

const Arrangement::Parameter* Arrangement::parameter(const std::string& name) const {
  return parameters.contains(name) ? &parameters.at(name) : nullptr;
}

Holding Arrangement::holding(const StateKey& key) const {
  using enum StateKey::Kind;
  const Layout summed = mesh[kDataAxis] > 1 ? Layout::partial() : Layout();
  const bool has_stages = mesh[kStageAxis] > 1;
  if (key.kind == kLossSum) return {{summed}, has_stages ? Stages{mesh[kStageAxis] - 1} : Stages()};
  const Parameter* own = parameter(key.parameter);
  if (own == nullptr) return {};
  const auto divided_from = [&](int zero) { return options.zero >= zero ? own->data : Layout(); };
  if (key.kind == kGradientSum) {
    return {{divided_from(2).is_split() ? own->data : summed, own->tensor}, has_stages ? Stages{key.stage} : Stages()};
  }
  if (key.kind != kOptimizer) return {{divided_from(3), own->tensor}, own->stages};
  return {{divided_from(1), own->tensor}, own->stages.empty() ? Stages() : Stages{own->stages[0]}};
}

GlobalStep Arrangement::describe(const Graph& step, const StateUpdates& updates, const std::vector<StateKey>& keys,
                                 bool is_phased) const {
  GlobalStep whole = {prepare_for_splitting(step)};
  const size_t arrays = step.inputs.size() - keys.size();
  for (size_t i = 0; i < arrays; ++i) {
    GlobalStep::Input& input = whole.inputs.emplace_back(GlobalStep::Input{.is_batch = true});
    const Type& type = step.type(step.inputs[i]);
    if (type.rank() > 0 && has_samples.at(i))
      input.holding.sharding[kDataAxis] = layout_of_samples(type.shape[0], mesh);
  }
  for (const StateKey& key : keys) {
    GlobalStep::Input& input = whole.inputs.emplace_back();
    input.holding = holding(key);
    if (const Parameter* own = parameter(key.parameter)) input.turn = own->turn;
  }
  whole.outputs.resize(step.outputs.size());
  for (const auto [output, input] : updates) {
    const StateKey& key = keys[input - arrays];
    const Parameter* own = parameter(key.parameter);
    whole.inputs[input].is_written = true;
    whole.outputs[output].holding = whole.inputs[input].holding;
    if (own != nullptr && options.zero > 0 && key.kind == StateKey::Kind::kWeight)
      whole.outputs[output].computed = own->data;
  }
  for (int index = 0; is_phased && index < mesh[kStageAxis]; ++index) {
    whole.last_phases.push_back(stage(index, 1).defers ? kDeferredPhase : kBackwardPhase);
  }
  return whole;
}

// With 1F1B a stage is as many micro-batches ahead of the last as there are stages between them. To defer, it holds as
// many as the first does. The first has no stage waiting for it, so it gains nothing by deferring.
Pipeline::Stage Arrangement::stage(int index, int64_t parts, int64_t in_flight) const {
  const int64_t count = mesh[kStageAxis];
  const bool is_deferring = defers && index > 0;
  const int64_t most = std::min(parts, in_flight);
  if (options.schedule == "gpipe") return {most, most, is_deferring};
  return {std::min(most, count - index), std::min(most, is_deferring ? count : count - index), is_deferring};
}

Overlap Arrangement::overlap(int index, int64_t parts, int64_t in_flight, const LinkBytes& links) const {
  const Pipeline::Stage own = stage(index, parts, in_flight);
  Overlap overlap = {own.defers ? kPhases : kPhases - 1, own.saved};
  for (const auto& [ends, bytes] : links) {
    if (ends.first == index || ends.second == index)
      overlap.other_bytes += bytes * Pipeline::Link{ends.first, ends.second}.depth();
  }
  return overlap;
}

Mesh mesh_of(const Parallel& options) {
  const Mesh mesh = {options.data, options.tensor, options.pipeline};
  const double ranks = 1.0 * options.data * options.tensor * options.pipeline;
  require(std::ranges::min(mesh) >= 1 && ranks <= kMaxRanks,
          "the layout is data={},tensor={},pipeline={}; expected at least 1 of each, and at most {} ranks",
          options.data, options.tensor, options.pipeline, kMaxRanks);
  require(options.zero >= 0 && options.zero <= 3, "--zero is {}; expected 0, 1, 2 or 3", options.zero);
  require(options.splits.empty() || options.tensor > 1, "--split needs tensor ranks; give --parallel tensor=T");
  for (const std::string& split : options.splits) {
    require(split.find('=') != std::string::npos, "--split is '{}'; expected GLOB=AXIS or GLOB=none", split);
  }
  require(options.stage_starts.empty() || std::ssize(options.stage_starts) + 1 == options.pipeline,
          "--stage-start is given {} times, which needs pipeline={}, but the layout has pipeline={}",
          options.stage_starts.size(), options.stage_starts.size() + 1, options.pipeline);
  require(options.schedule == "1f1b" || options.schedule == "gpipe",
          "the pipeline's schedule is '{}'; expected 1f1b or gpipe", options.schedule);
  require(options.in_flight.value_or(1) >= 1, "--in-flight is {}; expected at least 1", options.in_flight.value_or(1));
  require(options.timeout > 0 && options.timeout <= 1e9, "--timeout is {}; expected some seconds", options.timeout);
  require(options.link_speed.value_or(1) > 0, "--link-speed must be above 0");
  return mesh;
}

}  // namespace gradloom
