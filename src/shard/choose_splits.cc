#include "shard/choose_splits.h"

#include <set>

#include "ops/flops.h"
#include "ops/ops.h"
#include "passes/match.h"

namespace gradloom {
namespace {

// The time to exchange a byte, in the units of estimate_time.
constexpr double kExchangeTime = 4;
// Queries, keys and values; a gate and what it gates.
constexpr int64_t kMostRuns = 3;

struct Candidate {
  ValueId input;
  Layout split;
  bool is_wished;
  double price = 0;
};

class Chooser {
 public:
  Chooser(const Graph& step, const Assignment& data, int ranks) : step_(step), ranks_(ranks), assignment_(step) {
    assignment_.avoid(data);
    for (const Node& node : step.nodes) {
      if (node.is(op::kAttention)) heads_.insert(step.type(node.operands[1]).shape[2]);
    }
  }

  std::vector<ChosenSplit> run(const std::vector<Splittable>& inputs) {
    for (const Splittable& input : inputs) {
      assignment_.open(input.input);
      if (input.axis) assignment_.pin(input.input, *input.axis);
    }
    std::vector<Candidate> candidates;
    for (const Splittable& input : inputs) {
      if (input.is_weight) add_candidates(input, candidates);
    }
    std::ranges::stable_sort(candidates, {}, [](const Candidate& one) { return std::pair(!one.is_wished, one.price); });
    std::vector<ChosenSplit> chosen;
    for (const Candidate& candidate : candidates) {
      if (!assignment_.is_open(candidate.input)) continue;
      const Assignment::Reach reach = assignment_.spread(candidate.input, candidate.split);
      // Tensor ranks were asked for, so something is split even in a model that is too small to gain by it.
      const bool is_wanted = candidate.is_wished || chosen.empty() || price(reach, candidate.split) < 1;
      if (!is_wanted) {
        assignment_.undo(reach);
        continue;
      }
      const int turn = static_cast<int>(chosen.size());
      for (const ValueId input : reach.inputs) chosen.push_back({input, assignment_.of(input), turn});
    }
    return chosen;
  }

 private:
  // Even shares first. Then whole heads, which an even share may cut, and at last single positions.
  std::vector<Layout> splits_of(int64_t axis, int64_t length) const {
    std::vector<Layout> splits;
    for (int64_t runs = 1; runs <= kMostRuns; ++runs) {
      for (const int64_t units : chain(Ints{ranks_}, heads_, Ints{length / runs})) {
        if (units >= ranks_ && length % (runs * units) == 0) splits.push_back(Layout::split(axis, units, runs));
      }
    }
    return splits;
  }

  void add_candidates(const Splittable& input, std::vector<Candidate>& candidates) {
    const Shape& shape = step_.type(input.input).shape;
    const Ints axes = input.axis ? Ints{*input.axis} : squeezed(shape).size() > 1 ? iota(0, std::ssize(shape)) : Ints();
    for (const int64_t axis : axes) {
      for (const Layout& split : splits_of(axis, shape[axis])) {
        if (!input.axis && tried_.contains({input.input, split})) continue;
        const Assignment::Reach reach = assignment_.spread(input.input, split);
        for (const ValueId other : reach.inputs) tried_.emplace(other, assignment_.of(other));
        candidates.push_back({input.input, split, input.axis.has_value(), price(reach, split)});
        assignment_.undo(reach);
      }
    }
  }

  // Chains of elementwise nodes will be fused, so each counts for a part of one pass over its result.
  double work_of(const Node& node) const {
    if (count_flops(step_, node) > 0) return estimate_time(step_, node);
    return is_view(node) ? 0 : static_cast<double>(step_.type(node.results[0]).bytes()) / 2;
  }

  double price(const Assignment::Reach& reach, const Layout& split) const {
    double work = 0;
    std::set<ValueId> edges(reach.inputs.begin(), reach.inputs.end());
    for (const int index : reach.nodes) {
      const ValueIds slots = slots_of(step_.nodes[index]);
      const Ints all = iota(0, std::ssize(slots));
      const bool is_shared =
          std::ranges::any_of(all, [&](int64_t slot) { return assignment_.of(index, slot).is_split(); });
      work += is_shared ? work_of(step_.nodes[index]) : 0;
      edges.insert(slots.begin(), slots.end());
    }
    const std::set<int> reached(reach.nodes.begin(), reach.nodes.end());
    double bytes = 0;
    for (const ValueId value : edges) {
      const Layout& layout = assignment_.of(value);
      const bool is_new = step_.producer(value) == nullptr || reached.contains(step_.values[value].producer);
      const bool is_exchanged = std::ranges::any_of(assignment_.uses(value), [&](const Assignment::Use& use) {
        return (is_new || reached.contains(use.node)) && needs_exchange(layout, assignment_.of(use.node, use.slot));
      });
      if (is_exchanged) bytes += static_cast<double>(step_.type(value).bytes() * (layout.is_partial() ? 2 : 1));
    }
    const double kept = static_cast<double>(ceil_div(split.units, ranks_)) / static_cast<double>(split.units);
    return (1 + kExchangeTime * bytes) / (1 + work * (1 - kept));
  }

  const Graph& step_;
  int64_t ranks_;
  Assignment assignment_;
  std::set<int64_t> heads_;
  std::set<std::pair<ValueId, Layout>> tried_;
};

}  // namespace

std::vector<ChosenSplit> choose_splits(const Graph& step, const std::vector<Splittable>& inputs, const Assignment& data,
                                       int ranks) {
  return Chooser(step, data, ranks).run(inputs);
}

}  // namespace gradloom
