#include "passes/recompute.h"

#include "ir/rewrite.h"
#include "ops/control.h"
#include "ops/flops.h"
#include "ops/storage.h"
#include "ops/views.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

constexpr int kNone = -1;
// What a recomputed value reads is kept, instead of computed again in turn, if it is this many times smaller.
constexpr int64_t kSmallRatio = 16;

// How to compute one result of a forward node alone.
struct Recipe {
  Node node;
  size_t result = 0;
  int64_t extra_bytes = 0;  // its scratch and its other results
  int64_t in_place_bytes = 0;
  double cost = 0;
};

// A fused node that gives only this result, and reads only what that needs.
Node for_one_result(const Node& fused, size_t result) {
  Graph region = *fused.regions[0];
  region.outputs = {region.outputs[result]};
  const Flags is_read = look_up(live_values(region), region.inputs);
  region = remove_dead_nodes(std::move(region));
  Builder builder;
  const Values inputs = unflagged(builder.inputs(region.types(flagged(region.inputs, is_read))), is_read);
  Node node = fused;
  node.operands = flagged(fused.operands, is_read);
  node.results = {fused.results[result]};
  node.regions = {make_region(builder.finish(replay(builder, region, inputs)))};
  return node;
}

// A kernel in the order of work: one of the graph's own, or the recipe of a value.
struct Step {
  int work;  // that it is, or that it comes just before
  ValueId recomputed = kNone;
};

class Recomputation {
 public:
  Recomputation(const Graph& graph, const std::vector<Work>& order)
      : graph_(graph), order_(order), views_(find_views(graph)), is_saved_(graph.values.size()) {
    for (const Graph::Definition& value : graph.values) bytes_.push_back(round_up(value.type.bytes(), kAlignment));
    // Inputs, constants and outputs are outside the arena.
    Flags is_output(graph.values.size());
    for (const ValueId output : graph.outputs) is_output[root(output)] = true;
    recipes_.resize(graph.values.size());
    for (const Work& work : order) {
      const Node& node = graph.nodes[work.node];
      for (size_t i = 0; i < node.results.size(); ++i) {
        if (is_output[node.results[i]]) bytes_[node.results[i]] = 0;
        if (node.origin.role <= Role::kLoss && !is_output[node.results[i]]) recipes_[node.results[i]] = recipe(work, i);
      }
      for (const ValueId operand : node.operands) {
        if (node.origin.role == Role::kBackward && recipes_[root(operand)]) is_saved_[root(operand)] = true;
      }
    }
    for (ValueId value = 0; value < std::ssize(bytes_); ++value) {
      if (graph.producer(value) == nullptr || !needs_kernel(*graph.producer(value), views_)) bytes_[value] = 0;
      if (is_saved_[value]) saved_.push_back(value);
    }
  }

  // The values to drop. Cheapest first suits a mild limit. First to last cuts a chain into the longest segments that
  // fit, which a tight one needs.
  std::optional<Flags> choose(int64_t limit) const {
    ValueIds cheapest = saved_;
    std::vector<double> price(bytes_.size());
    for (const ValueId value : saved_) price[value] = cost_alone(value) / static_cast<double>(bytes_[value] + 1);
    std::ranges::stable_sort(cheapest, {}, [&](ValueId value) { return price[value]; });
    std::optional<Flags> best;
    for (const ValueIds& candidates : {cheapest, saved_}) {
      std::optional<Flags> dropped = drop_until(limit, candidates);
      if (!dropped) continue;
      for (auto value = cheapest.rbegin(); value != cheapest.rend(); ++value) {
        if (!(*dropped)[*value]) continue;
        (*dropped)[*value] = false;
        (*dropped)[*value] = peak(*dropped) > limit;
      }
      if (!best || cost(*dropped) < cost(*best)) best = dropped;
    }
    return best;
  }

  Flags choose_least() const {
    Flags best(bytes_.size());
    // To within a hundredth, which is about what packing the arena loses.
    for (int64_t fails = 0, fits = peak(best); fits - fails > std::max(fits / 100, kAlignment);) {
      const int64_t limit = (fails + fits) / 2;
      if (const std::optional<Flags> dropped = choose(limit)) {
        fits = peak(best = *dropped);
      } else {
        fails = limit;
      }
    }
    return best;
  }

  Graph apply(const Flags& dropped) const {
    Builder builder;
    Values first(bytes_.size());
    Values again(bytes_.size());
    assign(first, graph_.inputs, builder.inputs_like(graph_));
    // Views and constants are added as they are read.
    const std::function<Value(ValueId, bool)> get = [&](ValueId value, bool is_late) {
      const bool is_again = is_late && again[root(value)];
      Value& known = (is_again ? again : first)[value];
      if (known) return known;
      const Node& node = *graph_.producer(value);
      const Values operands = node.operands.empty() ? Values() : Values{get(node.operands[0], is_late)};
      Origin origin = node.origin;
      if (is_again) origin = {Role::kRecompute, again[root(value)].producer()->origin.placement, origin.source};
      const Builder::Scope scope(builder, origin);
      return known = builder.copy(node, operands)[0];
    };
    for (const Step& step : schedule(dropped)) {
      Origin origin = node_of(step).origin;
      if (step.recomputed != kNone) origin = {Role::kRecompute, node_of({step.work}).origin.placement, origin.source};
      Values operands;
      for (const ValueId operand : node_of(step).operands) operands.push_back(get(operand, is_late(step)));
      const Builder::Scope scope(builder, origin);
      const Values results = builder.copy(node_of(step), operands);
      if (step.recomputed == kNone) {
        assign(first, node_of(step).results, results);
      } else {
        again[step.recomputed] = results[recipes_[step.recomputed]->result];
      }
    }
    Values outputs;
    for (const ValueId output : graph_.outputs) outputs.push_back(get(output, false));
    return remove_dead_nodes(builder.finish(outputs));
  }

 private:
  ValueId root(ValueId value) const { return views_[value].root; }
  const Node& node_of(const Step& step) const {
    return step.recomputed == kNone ? graph_.nodes[order_[step.work].node] : recipes_[step.recomputed]->node;
  }
  bool is_late(const Step& step) const {
    return step.recomputed != kNone || node_of(step).origin.role == Role::kBackward;
  }

  Recipe recipe(const Work& work, size_t result) const {
    const Node& node = graph_.nodes[work.node];
    // A kernel of its own writes all its results, also when conversions are fused around it.
    const bool can_prune = core_of(node).is(op::kFused) && node.results.size() > 1;
    Recipe made = can_prune ? Recipe{for_one_result(node, result)} : Recipe{node, result};
    made.extra_bytes = work.scratch_bytes - bytes_[node.results[result]];
    for (const ValueId value : made.node.results) made.extra_bytes += round_up(graph_.type(value).bytes(), kAlignment);
    made.in_place_bytes = std::min(work.in_place_bytes, bytes_[node.results[result]]);
    made.cost = estimate_time(graph_, made.node);
    return made;
  }

  // Whether computing `value` again means computing this operand of its recipe again too, though it is not saved.
  bool is_transient(ValueId operand, ValueId value) const {
    return recipes_[operand] && !is_saved_[operand] && bytes_[operand] * kSmallRatio > bytes_[value];
  }

  // Adds the steps that compute `value` again, but those that are done.
  void add_recipe(ValueId value, int work, const Flags& dropped, Flags& is_done, std::vector<Step>& steps) const {
    for (ValueIds pending = {value}; !pending.empty();) {
      const ValueId next = pending.back();
      const ValueIds& operands = recipes_[next]->node.operands;
      const auto missing = std::ranges::find_if(operands, [&](ValueId operand) {
        return !is_done[root(operand)] && (dropped[root(operand)] || is_transient(root(operand), next));
      });
      if (missing != operands.end()) {
        pending.push_back(root(*missing));
        continue;
      }
      steps.push_back({work, next});
      is_done[next] = true;
      pending.pop_back();
    }
  }

  std::vector<Step> schedule(const Flags& dropped) const {
    std::vector<Step> steps;
    Flags is_done(bytes_.size());
    for (int work = 0; work < std::ssize(order_); ++work) {
      const Step step = {work};
      for (const ValueId operand : node_of(step).operands) {
        const ValueId value = root(operand);
        if (dropped[value] && !is_done[value] && is_late(step)) add_recipe(value, work, dropped, is_done, steps);
      }
      steps.push_back(step);
    }
    return steps;
  }

  double cost(const std::vector<Step>& steps) const {
    double total = 0;
    for (const Step& step : steps) total += step.recomputed == kNone ? 0 : recipes_[step.recomputed]->cost;
    return total;
  }
  double cost(const Flags& dropped) const { return cost(schedule(dropped)); }

  double cost_alone(ValueId value) const {
    std::vector<Step> steps;
    Flags is_done(bytes_.size());
    add_recipe(value, 0, Flags(bytes_.size()), is_done, steps);
    return cost(steps);
  }

  // For each of the graph's own steps, the most bytes in use during it and the recipes just before it.
  Ints profile(const Flags& dropped) const {
    const std::vector<Step> steps = schedule(dropped);
    Ints made(steps.size());
    Ints freed(steps.size());
    // Of the copy that was made first, and of the one that was made again.
    std::array<std::vector<int>, 2> last_read = {std::vector(bytes_.size(), kNone), std::vector(bytes_.size(), kNone)};
    for (int at = 0; at < std::ssize(steps); ++at) {
      const Node& node = node_of(steps[at]);
      for (const ValueId operand : node.operands) {
        last_read[is_late(steps[at]) && last_read[1][root(operand)] != kNone ? 1 : 0][root(operand)] = at;
      }
      const bool is_own = steps[at].recomputed == kNone;
      for (const ValueId result : node.results) {
        if (!is_own && result != steps[at].recomputed) continue;
        last_read[is_own ? 0 : 1][result] = at;
        made[at] += bytes_[result];
      }
    }
    for (const std::vector<int>& ends : last_read) {
      for (size_t value = 0; value < ends.size(); ++value) {
        if (ends[value] != kNone) freed[ends[value]] += bytes_[value];
      }
    }
    Ints most(order_.size());
    int64_t in_use = 0;
    for (size_t at = 0; at < steps.size(); ++at) {
      const auto [work, value] = steps[at];
      const int64_t extra = value == kNone ? order_[work].scratch_bytes : recipes_[value]->extra_bytes;
      const int64_t in_place = value == kNone ? order_[work].in_place_bytes : recipes_[value]->in_place_bytes;
      most[work] = std::max(most[work], in_use + made[at] + extra - std::min(in_place, freed[at]));
      in_use += made[at] - freed[at];
    }
    return most;
  }

  int64_t peak(const Flags& dropped) const { return order_.empty() ? 0 : std::ranges::max(profile(dropped)); }

  // Drops each value in turn that lowers some step that is over the limit, and takes no other further over it.
  std::optional<Flags> drop_until(int64_t limit, const ValueIds& candidates) const {
    Flags dropped(bytes_.size());
    Ints now = profile(dropped);
    const auto fits = [&] { return std::ranges::all_of(now, [&](int64_t bytes) { return bytes <= limit; }); };
    for (bool changed = true; changed && !fits();) {
      changed = false;
      for (auto value = candidates.begin(); value != candidates.end() && !fits(); ++value) {
        if (dropped[*value]) continue;
        dropped[*value] = true;
        Ints next = profile(dropped);
        bool helps = false;
        bool harms = false;
        for (size_t i = 0; i < now.size(); ++i) {
          helps = helps || (now[i] > limit && next[i] < now[i]);
          harms = harms || next[i] > std::max(now[i], limit);
        }
        dropped[*value] = helps && !harms;
        if (dropped[*value]) now = std::move(next);
        changed = changed || dropped[*value];
      }
    }
    return fits() ? std::optional(dropped) : std::nullopt;
  }

  const Graph& graph_;
  const std::vector<Work>& order_;
  std::vector<View> views_;
  Ints bytes_;                                  // that each value takes in the arena
  std::vector<std::optional<Recipe>> recipes_;  // by value
  Flags is_saved_;
  ValueIds saved_;  // the forward values that the backward pass reads
};

}  // namespace

std::optional<Graph> recompute_within(const Graph& graph, const std::vector<Work>& order, int64_t limit) {
  const Recomputation recomputation(graph, order);
  const std::optional<Flags> dropped = recomputation.choose(limit);
  return dropped ? std::optional(recomputation.apply(*dropped)) : std::nullopt;
}

Graph recompute_most(const Graph& graph, const std::vector<Work>& order) {
  const Recomputation recomputation(graph, order);
  return recomputation.apply(recomputation.choose_least());
}

Graph recompute(const Graph& graph) {
  const std::vector<View> views = find_views(graph);
  std::vector<Work> order;
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (needs_kernel(graph.nodes[node], views)) order.push_back({node});
  }
  return recompute_most(graph, order);
}

}  // namespace gradloom
