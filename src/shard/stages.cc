#include "shard/stages.h"

#include <cmath>

#include "ir/op.h"
#include "ops/flops.h"
#include "ops/ops.h"
#include "passes/match.h"

namespace gradloom {
namespace {

// In the units of estimate_time: to send a byte forwards and its gradient back, and to update a byte of weights.
constexpr double kCutTime = 8;
constexpr double kUpdateTime = 7;

// For each value, whether the batch has passed through a layer to make it.
Flags find_activations(const Graph& graph, const InputKinds& inputs) {
  Flags has_batch(graph.values.size());
  Flags has_weight(graph.values.size());
  Flags is_activation(graph.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    has_batch[graph.inputs[i]] = inputs[i] == InputKind::kBatch;
    has_weight[graph.inputs[i]] = inputs[i] == InputKind::kWeight;
  }
  for (const Node& node : graph.nodes) {
    for (const ValueId result : node.results) {
      has_batch[result] = any(look_up(has_batch, node.operands));
      has_weight[result] = any(look_up(has_weight, node.operands)) || (has_batch[result] && sums_products(node));
      is_activation[result] = has_batch[result] && has_weight[result];
    }
  }
  return is_activation;
}

// Chains of elementwise nodes will be fused. Backward takes twice the time of forward.
double time_of(const Graph& graph, const Node& node) {
  if (is_view(node)) return 0;
  return node.op->kind == OpKind::kElementwise ? estimate_time(graph, node) : 3 * estimate_time(graph, node);
}

class Stager {
 public:
  Stager(const Graph& graph, const InputKinds& kinds)
      : graph_(graph), is_activation_(find_activations(graph, kinds)), stages_(graph.values.size()) {}

  Staged run(const std::map<std::string, int>& stages) {
    std::vector<std::pair<int, const Node*>> order;
    int last = 0;
    for (const Node& node : graph_.nodes) {
      if (!is_activation_[node.results[0]]) continue;
      int stage = stages.contains(node.origin.source) ? stages.at(node.origin.source) : 0;
      for (const ValueId operand : node.operands) stage = std::max(stage, stages_[operand]);
      for (const ValueId result : node.results) stages_[result] = stage;
      order.emplace_back(stage, &node);
      last = std::max(last, stage);
    }
    std::ranges::stable_sort(order, {}, [](const auto& entry) { return entry.first; });
    for (const auto& [stage, node] : order) add(*node, stage);
    Values outputs;
    for (const ValueId output : graph_.outputs) outputs.push_back(get(output, last));
    return {builder_.finish(outputs), std::move(inputs_)};
  }

 private:
  void add(const Node& node, int stage) {
    Values operands;
    for (const ValueId operand : node.operands) operands.push_back(get(operand, stage));
    const Builder::Scope scope(builder_, {node.origin.role, stage, node.origin.source});
    const Values results = builder_.copy(node, operands);
    for (size_t i = 0; i < results.size(); ++i) values_[{node.results[i], stage}] = results[i];
  }

  Value get(ValueId value, int stage) {
    if (is_activation_[value]) stage = stages_[value];
    if (values_.contains({value, stage})) return values_.at({value, stage});
    if (const Node* node = graph_.producer(value)) {
      add(*node, stage);
      return values_.at({value, stage});
    }
    const auto input = static_cast<int>(std::ranges::find(graph_.inputs, value) - graph_.inputs.begin());
    inputs_.emplace_back(input, stage);
    return values_[{value, stage}] = builder_.input(graph_.type(value), graph_.input_names[input]);
  }

  const Graph& graph_;
  Flags is_activation_;
  std::vector<int> stages_;  // of each activation
  Builder builder_;
  std::map<std::pair<ValueId, int>, Value> values_;  // by stage too
  std::vector<std::pair<int, int>> inputs_;
};

}  // namespace

std::vector<Layer> find_layers(const Graph& forward, const InputKinds& inputs, int64_t micro_batches) {
  const Flags is_activation = find_activations(forward, inputs);
  std::vector<double> weight_bytes(forward.values.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const ValueId input = forward.inputs[i];
    if (inputs[i] == InputKind::kWeight) weight_bytes[input] = static_cast<double>(forward.type(input).bytes());
  }
  std::vector<Layer> layers;
  std::map<std::string, size_t> places;
  std::vector<size_t> reached(forward.values.size());  // the last layer that each activation has been counted up to
  for (const Node& node : forward.nodes) {
    double bytes = 0;
    for (const ValueId operand : node.operands) bytes += std::exchange(weight_bytes[operand], 0);
    if (!is_activation[node.results[0]]) {
      weight_bytes[node.results[0]] = bytes;
      continue;
    }
    // The loss stays with the last layer.
    const bool joins_last = node.origin.role == Role::kLoss && !layers.empty();
    const auto [place, is_new] = places.emplace(node.origin.source, layers.size() - (joins_last ? 1 : 0));
    if (is_new && !joins_last) layers.push_back({node.origin.source, node.origin.placement});
    const size_t layer = joins_last ? layers.size() - 1 : place->second;
    layers[layer].time += time_of(forward, node) + kUpdateTime * bytes / static_cast<double>(micro_batches);
    for (const ValueId operand : flagged(node.operands, look_up(is_activation, node.operands))) {
      while (reached[operand] < layer)
        layers[++reached[operand]].cut_bytes += static_cast<double>(forward.type(operand).bytes());
    }
    for (const ValueId result : node.results) reached[result] = layer;
  }
  return layers;
}

Ints balance_stages(const std::vector<Layer>& layers, int stages) {
  const int64_t count = std::ssize(layers);
  const auto cut_time = [&](int64_t layer) { return layer < count ? kCutTime * layers[layer].cut_bytes : 0; };
  // slowest[n] is for the first n layers in the stages so far, and begins[stage][n] is where the last of those begins.
  std::vector<double> slowest(count + 1, INFINITY);
  slowest[0] = 0;
  std::vector<Ints> begins(stages, Ints(count + 1));
  for (Ints& begin_of : begins) {
    std::vector<double> next(count + 1, INFINITY);
    for (int64_t end = 1; end <= count; ++end) {
      double time = cut_time(end);
      for (int64_t begin = end - 1; begin >= 0 && time < next[end]; --begin) {
        time += layers[begin].time;
        const double worst = std::max(slowest[begin], time + cut_time(begin));
        if (worst < next[end]) begin_of[end] = begin;
        next[end] = std::min(next[end], worst);
      }
    }
    slowest = std::move(next);
  }
  Ints starts(stages - 1);
  for (int64_t stage = stages - 1, end = count; stage > 0; --stage) end = starts[stage - 1] = begins[stage][end];
  return starts;
}

Staged place_in_stages(const Graph& forward, const InputKinds& inputs, const std::map<std::string, int>& stages) {
  return Stager(forward, inputs).run(stages);
}

}  // namespace gradloom
