#include "ranks/arrangement.h"

#include <charconv>

#include "shard/assignment.h"

namespace gradloom {
namespace {

constexpr std::string_view kGradientSum = "batch/gradient/";
constexpr std::string_view kBefore = "batch/before/";

}  // namespace

std::vector<Position> telling_ranks(const Mesh& mesh, int stage) {
  std::vector<Position> ranks = {largest_rank(mesh, stage)};
  if (mesh[kDataAxis] > 1 || mesh[kTensorAxis] > 1) ranks.push_back({mesh, {0, 0, stage}});
  return ranks;
}

std::string gradient_sum_key(const std::string& weight, int stage) {
  return strf("{}{}/{}", kGradientSum, stage, weight);
}

const Arrangement::Parameter* Arrangement::parameter(const std::string& name) const {
  return parameters.contains(name) ? &parameters.at(name) : nullptr;
}

std::string parameter_in(std::string_view key) {
  if (key.starts_with(kBefore)) key.remove_prefix(kBefore.size());
  if (key.starts_with(kGradientSum)) key.remove_prefix(kGradientSum.size());
  const bool is_of_run = key.starts_with("batch/") || key.starts_with("validation/") || key.starts_with("loss_scale/");
  return is_of_run || key.find('/') == std::string_view::npos ? "" : std::string(key.substr(key.find('/') + 1));
}

Holding Arrangement::holding(const std::string& key) const {
  const Layout summed = mesh[kDataAxis] > 1 ? Layout::partial() : Layout();
  const bool has_stages = mesh[kStageAxis] > 1;
  if (key == kLossSumKey) return {{summed}, has_stages ? Stages{mesh[kStageAxis] - 1} : Stages()};
  const Parameter* own = parameter(parameter_in(key));
  if (own == nullptr) return {};
  const auto divided_from = [&](int zero) { return options.zero >= zero ? own->data : Layout(); };
  if (key.starts_with(kGradientSum)) {
    int stage = 0;
    std::from_chars(key.data() + kGradientSum.size(), key.data() + key.size(), stage);
    return {{divided_from(2).is_split() ? own->data : summed, own->tensor}, has_stages ? Stages{stage} : Stages()};
  }
  const bool is_like_weight =
      key.starts_with("weight/") || key.starts_with("average/") || key.starts_with("best/") || key.starts_with(kBefore);
  if (is_like_weight) return {{divided_from(3), own->tensor}, own->stages};
  return {{divided_from(1), own->tensor}, own->stages.empty() ? Stages() : Stages{own->stages[0]}};
}

GlobalStep Arrangement::describe(const Graph& step, const StateUpdates& updates, size_t arrays, bool is_phased) const {
  GlobalStep whole = {prepare_for_splitting(step)};
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    GlobalStep::Input& input = whole.inputs.emplace_back(GlobalStep::Input{.is_batch = i < arrays});
    const Type& type = step.type(step.inputs[i]);
    if (input.is_batch && type.rank() > 0 && has_samples.at(i))
      input.holding.sharding[kDataAxis] = layout_of_samples(type.shape[0], mesh);
    if (!input.is_batch) input.holding = holding(step.input_names[i]);
    if (const Parameter* own = parameter(parameter_in(step.input_names[i]))) input.turn = own->turn;
  }
  whole.outputs.resize(step.outputs.size());
  for (const auto [output, input] : updates) {
    const std::string& key = step.input_names[input];
    const Parameter* own = parameter(parameter_in(key));
    whole.inputs[input].is_written = true;
    whole.outputs[output].holding = whole.inputs[input].holding;
    if (own != nullptr && options.zero > 0 && key.starts_with("weight/")) whole.outputs[output].computed = own->data;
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
