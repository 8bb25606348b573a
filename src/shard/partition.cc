#include "shard/partition.h"

#include "base/tensor.h"
#include "ops/collective.h"
#include "ops/constant.h"
#include "ops/flops.h"
#include "passes/match.h"
#include "passes/rebatch.h"
#include "shard/local_node.h"
#include "shard/route.h"

namespace gradloom {
namespace {

// Large enough that latency does not count, and small enough that the first starts early in the backward pass.
constexpr int64_t kBucketBytes = int64_t{8} << 20;

Assignment fixed_inputs(const GlobalStep& step, MeshAxis axis) {
  Assignment assignment(step.graph);
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    assignment.fix(step.graph.inputs[i], step.inputs[i].holding.sharding[axis]);
  }
  return assignment;
}

void spread_state(const GlobalStep& step, MeshAxis axis, Assignment& assignment) {
  Ints order = iota(0, std::ssize(step.inputs));
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return step.inputs[i].turn; });
  const auto spread = [&](ValueId value, const Layout& layout) {
    if (!layout.is_whole()) assignment.spread(value, layout);
  };
  for (const int64_t i : order) spread(step.graph.inputs[i], step.inputs[i].holding.sharding[axis]);
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    spread(step.graph.outputs[i], axis == kDataAxis ? step.outputs[i].computed : Layout());
  }
}

class Partitioner {
 public:
  Partitioner(const GlobalStep& step, const Position& position)
      : step_(step),
        graph_(step.graph),
        position_(position),
        route_(step, position.mesh[kStageAxis]),
        data_(share_samples(step)),
        tensor_(fixed_inputs(step, kTensorAxis)),
        shards_(graph_.values.size()),
        is_being_summed_(graph_.values.size()),
        exchange_(position, add_inputs()) {
    tensor_.avoid(data_);
    spread_state(step, kTensorAxis, tensor_);
    data_.avoid(tensor_);
    spread_state(step, kDataAxis, data_);
  }

  LocalStep run() {
    for (size_t i = 0; i < step_.inputs.size(); ++i)
      shards_[graph_.inputs[i]].sharding = step_.inputs[i].holding.sharding;
    const Phase last = step_.last_phases.empty() ? kForwardPhase : step_.last_phases[position_.stage()];
    lay_out_links();
    for (int phase = kForwardPhase; phase <= last; ++phase) add_phase(phase_ = static_cast<Phase>(phase));
    const Builder::Scope scope(builder_, {Role::kOptimize, last});
    Values outputs;
    for (size_t i = 0; i < step_.outputs.size(); ++i) {
      const Holding& holding = step_.outputs[i].holding;
      const ValueId value = graph_.outputs[i];
      outputs.push_back(holding.is_on(position_.stage())
                            ? get(value, holding.sharding)
                            : constant(builder_, uninitialized(holding.local_type(graph_.type(value), position_))));
    }
    outputs.push_back(exchange_.token());
    local_.graph = builder_.finish(outputs);
    describe();
    return std::move(local_);
  }

 private:
  // Gives the token.
  Value add_inputs() {
    for (size_t i = 0; i < step_.inputs.size(); ++i) {
      const ValueId input = graph_.inputs[i];
      const Holding& holding = step_.inputs[i].holding;
      const Value value = builder_.input(holding.local_type(graph_.type(input), position_), graph_.input_names[i]);
      if (holding.is_on(position_.stage())) shards_[input].value = value;
    }
    return builder_.input(token_type(), "token");
  }

  Sharding sharding_of(ValueId value) const { return {data_.of(value), tensor_.of(value)}; }
  Sharding sharding_of(int node, size_t slot) const { return {data_.of(node, slot), tensor_.of(node, slot)}; }
  Type local_type_of(ValueId value) const { return local_type(graph_.type(value), sharding_of(value), position_); }

  void lay_out_links() {
    for (ValueId value = 0; value < std::ssize(graph_.values) && !step_.last_phases.empty(); ++value) {
      for (const int reader : route_.readers(value)) {
        int64_t& bytes = local_.links[{route_.stage(value), reader}];
        offsets_[{value, reader}] = bytes;
        bytes += round_up(local_type_of(value).bytes(), kAlignment);
      }
    }
  }

  void add_phase(Phase phase) {
    for (const ValueId input : graph_.inputs) {
      pass_on(input, {});
      if (phase == kForwardPhase && shards_[input].value) sum_ahead(input);
    }
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      const bool is_due = route_.stage(node.results[0]) == position_.stage() && route_.phase(node.results[0]) == phase;
      if (is_due) add_node(index);
      for (const ValueId result : node.results) {
        pass_on(result, node.origin.source);
        if (is_due) sum_ahead(result);
      }
    }
    finish_all_sums();
  }

  void add_node(int index) {
    const Node& node = graph_.nodes[index];
    const Builder::Scope scope(builder_, {node.origin.role, phase_, node.origin.source});
    std::vector<Sharding> slots;
    Values operands;
    for (size_t slot = 0; slot < node.operands.size() + node.results.size(); ++slot) {
      slots.push_back(sharding_of(index, slot));
      if (slot < node.operands.size()) operands.push_back(get(node.operands[slot], slots.back()));
    }
    const Values results = add_local_node(builder_, graph_, node, slots, data_.inside(index), operands, exchange_);
    for (size_t i = 0; i < results.size(); ++i) shards_[node.results[i]] = {results[i], sharding_of(node.results[i])};
  }

  // Both ends do this at the same place in the step, so neither waits for ever.
  void pass_on(ValueId value, const std::string& source) {
    const int from = route_.stage(value);
    for (const int to : route_.readers(value)) {
      if (route_.phase_of_link(from, to) != phase_) continue;
      const Builder::Scope scope(builder_, {Role::kCommunicate, phase_, source});
      const int64_t offset = offsets_.empty() ? kDirect : offsets_.at({value, to});
      if (from == position_.stage()) exchange_.send(get(value, sharding_of(value)), to, offset);
      if (to == position_.stage())
        shards_[value] = {exchange_.receive(local_type_of(value), from, offset), sharding_of(value)};
    }
  }

  Value get(ValueId value, const Sharding& wanted) {
    if (!shards_[value].value) add_node(graph_.values[value].producer);
    if (is_being_summed_[value]) finish_all_sums();
    Shard& shard = shards_[value];
    if (shard.sharding == wanted) return shard.value;
    // What the forward pass has gathered is gathered again for the backward pass, and not kept.
    Value& copy = copies_[{value, wanted, builder_.origin().role >= Role::kBackward}];
    if (!copy) copy = exchange_.reshard(shard, graph_.type(value).shape, wanted);
    const auto has_partial = [](const Sharding& sharding) {
      return std::ranges::any_of(sharding, &Layout::is_partial);
    };
    if (has_partial(shard.sharding) && !has_partial(wanted)) shard = {copy, wanted};
    return copy;
  }

  // Puts a gradient in the bucket, if only the optimizer on this stage is waiting for its sum.
  void sum_ahead(ValueId value) {
    const std::vector<Assignment::Use>& uses = data_.uses(value);
    if (!data_.of(value).is_partial() || uses.empty() || graph_.type(value).size() == 1) return;
    const Layout wanted = data_.of(uses[0].node, uses[0].slot);
    const Layout& across = tensor_.of(value);
    const bool is_for_optimizer = std::ranges::all_of(uses, [&](const Assignment::Use& use) {
      const Node& reader = graph_.nodes[use.node];
      return reader.origin.role == Role::kOptimize && route_.stage(reader.results[0]) == position_.stage();
    });
    const bool collides = wanted.is_split() && across.is_split() && wanted.axis == across.axis;
    if (!is_for_optimizer || wanted.is_partial() || collides) return;
    filling_.values.push_back(value);
    filling_.sums.push_back({shards_[value].value.shape(), wanted, shards_[value].value});
    is_being_summed_[value] = true;
    filling_.bytes += graph_.type(value).bytes();
    if (filling_.bytes >= kBucketBytes) turn_buckets();
  }

  // Waits for the bucket that is on its way, and sends the next.
  void turn_buckets() {
    const Builder::Scope scope(builder_, {Role::kCommunicate, phase_, "gradients"});
    if (!flying_.sums.empty()) exchange_.finish(flying_.sums, kDataAxis, true);
    for (size_t i = 0; i < flying_.sums.size(); ++i) {
      const ValueId value = flying_.values[i];
      shards_[value] = {flying_.sums[i].value, {flying_.sums[i].wanted, tensor_.of(value)}};
      is_being_summed_[value] = false;
    }
    flying_ = std::exchange(filling_, {});
    if (!flying_.sums.empty()) exchange_.start(flying_.sums, kDataAxis, true);
  }

  void finish_all_sums() {
    turn_buckets();
    turn_buckets();
  }

  void describe() {
    local_.times.resize(step_.last_phases.size());
    Flags is_batch;
    for (const GlobalStep::Input& input : step_.inputs)
      is_batch.push_back(input.is_batch && input.holding.sharding[kDataAxis].is_split());
    const Flags has_samples = dependents_of(graph_, is_batch);
    double most = 0;
    for (int index = 0; index < std::ssize(graph_.nodes); ++index) {
      const Node& node = graph_.nodes[index];
      const ValueId result = node.results[0];
      if (!local_.times.empty() && route_.stage(result) != Route::kAnywhere && !is_view(node)) {
        local_.times[route_.stage(result)][route_.phase(result)] += estimate_time(graph_, node);
      }
      const ValueIds slots = slots_of(node);
      const bool is_shared = std::ranges::any_of(iota(0, std::ssize(slots)),
                                                 [&](int64_t slot) { return data_.of(index, slot).is_split(); });
      const double flops =
          node.origin.role == Role::kForward && has_samples[result] && !is_shared ? count_flops(graph_, node) : 0;
      if (flops > most) local_.unshared = node.origin.source;
      most = std::max(most, flops);
    }
  }

  struct Bucket {
    ValueIds values;
    std::vector<Exchange::Sum> sums;
    int64_t bytes = 0;  // of the whole values, so that every rank counts alike
  };

  const GlobalStep& step_;
  const Graph& graph_;
  Position position_;
  Route route_;
  Assignment data_;
  Assignment tensor_;
  Builder builder_;
  std::vector<Shard> shards_;  // by value
  Flags is_being_summed_;
  Exchange exchange_;
  Phase phase_ = kForwardPhase;
  std::map<std::tuple<ValueId, Sharding, bool>, Value> copies_;
  std::map<std::pair<ValueId, int>, int64_t> offsets_;  // in the slots of the link to that stage
  Bucket filling_;
  Bucket flying_;
  LocalStep local_;
};

}  // namespace

Assignment share_samples(const GlobalStep& step) {
  Assignment assignment = fixed_inputs(step, kDataAxis);
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const Layout& layout = step.inputs[i].holding.sharding[kDataAxis];
    if (step.inputs[i].is_batch && layout.is_split()) assignment.spread(step.graph.inputs[i], layout);
  }
  return assignment;
}

LocalStep partition(const GlobalStep& step, const Position& position) { return Partitioner(step, position).run(); }

}  // namespace gradloom
