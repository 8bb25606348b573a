#include "plan/order.h"

#include <set>

namespace gradloom {
namespace {

// Inputs take no part, since they are there whether the node has run or not.
bool grows(const Graph& graph, const std::vector<View>& views, const Node& node) {
  int64_t growth = 0;
  for (const ValueId result : node.results) growth += graph.type(result).bytes();
  for (const ValueId operand : node.operands) {
    if (const ValueId root = views[operand].root; graph.producer(root) != nullptr) growth -= graph.type(root).bytes();
  }
  return growth > 0;
}

}  // namespace

std::vector<int> find_phases(const Graph& graph, int count) {
  std::vector<int> phases(graph.nodes.size(), count - 1);
  for (int node = static_cast<int>(phases.size()); node-- > 0;) {
    phases[node] = std::min(phases[node], graph.nodes[node].origin.placement);
    for (const ValueId operand : graph.nodes[node].operands) {
      const int producer = graph.values[operand].producer;
      if (producer != Graph::kNoProducer) phases[producer] = std::min(phases[producer], phases[node]);
    }
  }
  return phases;
}

std::vector<const Node*> order_work(const Graph& graph, const std::vector<View>& views, const StateUpdates& updates,
                                    const std::vector<int>& phases) {
  struct Waits {
    int for_operands = 0;
    int for_readers = 0;
    int turn = 0;
    std::vector<int> consumers;
    std::vector<int> overwriters;
  };
  const auto producer = [&](ValueId value) { return graph.values[views[value].root].producer; };
  const auto is_work = [&](int node) { return node != Graph::kNoProducer && needs_kernel(graph.nodes[node], views); };
  std::vector<int> overwriter(graph.values.size(), Graph::kNoProducer);
  // A product that adds to a gradient's sum ends its operands' lives, just as an update does.
  std::vector<bool> sums_gradient(graph.nodes.size());
  for (const StateUpdate& update : updates) {
    const int writer = overwriter[graph.inputs[update.input]] = producer(graph.outputs[update.output]);
    if (is_work(writer)) sums_gradient[writer] = graph.nodes[writer].origin.role == Role::kBackward;
  }
  const auto is_urgent = [&](int node) {
    return graph.nodes[node].origin.role == Role::kOptimize || sums_gradient[node];
  };

  std::vector<Waits> waits(graph.nodes.size());
  for (int node = 0; node < std::ssize(waits); ++node) {
    if (!is_work(node)) continue;
    for (const ValueId operand : graph.nodes[node].operands) {
      if (is_work(producer(operand))) {
        waits[producer(operand)].consumers.push_back(node);
        ++waits[node].for_operands;
      }
      if (const int writer = overwriter[views[operand].root]; writer != node && is_work(writer)) {
        waits[node].overwriters.push_back(writer);
        ++waits[writer].for_readers;
      }
    }
  }

  for (int node = static_cast<int>(waits.size()); node-- > 0;) {
    const std::vector<int>& consumers = waits[node].consumers;
    waits[node].turn = node;
    if (consumers.empty() || std::ranges::any_of(consumers, is_urgent) || !grows(graph, views, graph.nodes[node])) {
      continue;
    }
    waits[node].turn =
        waits[*std::ranges::min_element(consumers, {}, [&](int consumer) { return waits[consumer].turn; })].turn;
  }

  // A node that waits only for readers goes when nothing else can: one of them needs its result.
  enum Urgency : std::uint8_t { kAtOnce, kInTurn, kLastResort };
  const auto entry = [&](int node) {
    const Urgency urgency = is_urgent(node) ? kAtOnce : kInTurn;
    return std::tuple(phases[node], waits[node].for_readers > 0 ? kLastResort : urgency, waits[node].turn, node);
  };
  std::set<std::tuple<int, Urgency, int, int>> ready;
  for (int node = 0; node < std::ssize(waits); ++node) {
    if (is_work(node) && waits[node].for_operands == 0) ready.insert(entry(node));
  }
  std::vector<const Node*> order;
  while (!ready.empty()) {
    const int node = std::get<3>(ready.extract(ready.begin()).value());
    order.push_back(&graph.nodes[node]);
    for (const int writer : waits[node].overwriters) {
      const bool was_ready = ready.erase(entry(writer)) > 0;
      --waits[writer].for_readers;
      if (was_ready) ready.insert(entry(writer));
    }
    for (const int consumer : waits[node].consumers) {
      if (--waits[consumer].for_operands == 0) ready.insert(entry(consumer));
    }
  }
  return order;
}

}  // namespace gradloom
