#include "ranks/arrangement.h"

#include "shard/assignment.h"

namespace gradloom {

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

}  // namespace gradloom
