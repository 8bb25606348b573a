#include "plan/order.h"

#include <set>

namespace gradloom {

std::vector<const Node*> order_work(const Graph& graph, const std::vector<View>& views, const StateUpdates& updates) {
  struct Waits {
    int for_operands = 0;
    int for_readers = 0;
    std::vector<int> consumers;
    std::vector<int> overwriters;
  };
  const auto producer = [&](ValueId value) { return graph.values[views[value].root].producer; };
  const auto is_work = [&](int node) { return node != Graph::kNoProducer && needs_kernel(graph.nodes[node], views); };
  std::vector<int> overwriter(graph.values.size(), Graph::kNoProducer);
  for (const StateUpdate& update : updates)
    overwriter[graph.inputs[update.input]] = producer(graph.outputs[update.output]);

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

  // A node that waits only for readers goes when nothing else can: one of them needs its result.
  enum Urgency : std::uint8_t { kAtOnce, kInTurn, kLastResort };
  const auto entry = [&](int node) {
    const Urgency urgency = graph.nodes[node].origin.role == Role::kOptimize ? kAtOnce : kInTurn;
    return std::pair(waits[node].for_readers > 0 ? kLastResort : urgency, node);
  };
  std::set<std::pair<Urgency, int>> ready;
  for (int node = 0; node < std::ssize(waits); ++node) {
    if (is_work(node) && waits[node].for_operands == 0) ready.insert(entry(node));
  }
  std::vector<const Node*> order;
  while (!ready.empty()) {
    const int node = ready.extract(ready.begin()).value().second;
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
