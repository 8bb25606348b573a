#include "reference/evaluate.h"

#include <algorithm>
#include <set>

#include "ops/host.h"
#include "ops/ops.h"
#include "reference/rules.h"

namespace gradloom::reference {
namespace {

Tensors run(const Graph& graph, const Tensors& inputs, Budget& budget);

bool holds(const Tensor& condition) { return *condition.data<bool>(); }

Tensors call(const Application& n) { return run(*n.node.regions[0], n.operands, n.budget); }

Tensors branch(const Application& n) {
  return run(*n.node.regions[holds(n[0]) ? 0 : 1], sublist(n.operands, 1), n.budget);
}

Tensors scan(const Application& n) {
  const auto [carried, scanned, length, reverse] = ScanLayout::of(n.attributes);
  Tensors results = sublist(n.operands, 0, carried);
  for (const Type& type : sublist(n.results, carried)) results.push_back(uninitialized(type));
  for (int64_t iteration = 0; iteration < length; ++iteration) {
    const int64_t row = reverse ? length - 1 - iteration : iteration;
    Tensors arguments = chain(sublist(results, 0, carried), sublist(n.operands, carried));
    for (int64_t i = carried; i < carried + scanned; ++i) {
      arguments[i] = rows_of(n[i], row, row + 1).reshaped(sublist(n[i].shape(), 1));
    }
    const Tensors next = run(*n.node.regions[0], arguments, n.budget);
    std::copy_n(next.begin(), carried, results.begin());
    for (size_t i = carried; i < next.size(); ++i) {
      std::copy_n(next[i].data(), next[i].bytes(), rows_of(results[i], row, row + 1).data());
    }
  }
  return results;
}

Tensors loop(const Application& n) {
  Tensors state = n.operands;
  while (holds(state[0])) std::ranges::copy(run(*n.node.regions[0], sublist(state, 1), n.budget), state.begin());
  return sublist(state, 1, 1 + std::ssize(n.results));
}

Tensors host(const Application& n) {
  Tensors results;
  for (const Type& type : n.results) results.push_back(uninitialized(type));
  HostOp::of(*n.node.op)->run(n.operands, results);
  return results;
}

Rule rule_for(const Op& op) {
  static const std::unordered_map<const Op*, Rule> table = {
      {&op::kConstant, [](const Application& n) { return Tensors{n.attributes[attr::kValue]}; }},
      {&op::kIota, [](const Application& n) { return Tensors{from_ints(n.result, iota(0, n.result.size()))}; }},
      {&op::kReshape, [](const Application& n) { return Tensors{n[0].reshaped(n.result.shape)}; }},
      {&op::kCall, call},
      {&op::kFused, call},
      {&op::kJoined, call},
      {&op::kIf, branch},
      {&op::kScan, scan},
      {&op::kWhile, loop},
  };
  if (const Rule rule = arithmetic_rule(op)) return rule;
  if (const Rule rule = movement_rule(op)) return rule;
  if (HostOp::of(op) != nullptr) return host;
  return table.contains(&op) ? table.at(&op) : nullptr;
}

Tensors run(const Graph& graph, const Node& node, const Tensors& operands, Budget& budget) {
  const Rule rule = rule_for(*node.op);
  if (rule == nullptr) return run(decomposition_of(graph, node), operands, budget);
  budget.spend_on(graph, node);
  return rule({node, operands, graph.types(node.results), budget});
}

Tensors run(const Graph& graph, const Tensors& inputs, Budget& budget) {
  budget.spend_on_entering(graph);
  Tensors values(graph.values.size());
  assign(values, graph.inputs, inputs);
  for (const ValueId input : graph.inputs) {
    const Type found = type_of(values[input]);
    check(found == graph.type(input), "input %{} should be {}, found {}", input, graph.type(input), found);
  }
  for (const Node& node : graph.nodes) {
    assign(values, node.results, run(graph, node, look_up(values, node.operands), budget));
  }
  return look_up(values, graph.outputs);
}

// The elements of the inputs and constants that these values are, or are computed from directly.
int64_t stored_elements(const Graph& graph, const ValueIds& values) {
  std::set<ValueId> read(values.begin(), values.end());
  for (const ValueId value : values) {
    if (const Node* node = graph.producer(value)) read.insert(node->operands.begin(), node->operands.end());
  }
  int64_t count = 0;
  for (const ValueId value : read) {
    const Node* node = graph.producer(value);
    if (node == nullptr || node->is(op::kConstant)) count += graph.type(value).size();
  }
  return count;
}

}  // namespace

Tensors evaluate(const Graph& graph, const Node& node, const Tensors& operands) {
  Budget unlimited;
  return run(graph, node, operands, unlimited);
}

Tensors evaluate(const Graph& graph, const Tensors& inputs) {
  Budget unlimited;
  return run(graph, inputs, unlimited);
}

ValueIds LazyEvaluator::pending(ValueId value) const {
  std::set<ValueId> found;
  for (ValueIds stack = {value}; !stack.empty();) {
    const ValueId next = stack.back();
    stack.pop_back();
    if (known_.contains(next) || !found.insert(next).second) continue;
    if (const Node* node = graph_.producer(next)) {
      stack.insert(stack.end(), node->operands.begin(), node->operands.end());
    }
  }
  return {found.begin(), found.end()};
}

ValueIds LazyEvaluator::unknown_inputs(ValueId value) const {
  ValueIds inputs = pending(value);
  std::erase_if(inputs, [&](ValueId id) { return graph_.producer(id) != nullptr; });
  return inputs;
}

Tensor LazyEvaluator::get(ValueId value) {
  const ValueIds needed = pending(value);
  Budget budget(stored_elements(graph_, needed));
  for (const ValueId next : needed) {
    if (known_.contains(next)) continue;  // another result of a node just evaluated
    const Node* node = graph_.producer(next);
    check(node != nullptr, "%{} depends on an input", value);
    Tensors operands;
    for (const ValueId operand : node->operands) operands.push_back(known_.at(operand));
    const Tensors results = run(graph_, *node, operands, budget);
    for (size_t i = 0; i < results.size(); ++i) known_[node->results[i]] = results[i];
  }
  return known_.at(value);
}

}  // namespace gradloom::reference
