// The slow, obvious evaluator. It defines what each operator means, folds constants, and is the tests' oracle.
#pragma once

#include <unordered_map>

#include "ir/op.h"

namespace gradloom::reference {

using Tensors = std::vector<Tensor>;

Tensors evaluate(const Graph& graph, const Tensors& inputs);
Tensors evaluate(const Graph& graph, const Node& node, const Tensors& operands);

// Evaluates a graph's values on demand, each at most once, while the graph is still being built.
class LazyEvaluator {
 public:
  explicit LazyEvaluator(const Graph& graph) : graph_(graph) {}

  void bind(ValueId value, Tensor tensor) { known_[value] = std::move(tensor); }
  // The inputs without a bound tensor that `value` depends on.
  ValueIds unknown_inputs(ValueId value) const;
  // There must be none of those.
  Tensor get(ValueId value);

 private:
  // The values, not known yet, that `value` depends on, itself included, in order of definition.
  ValueIds pending(ValueId value) const;

  const Graph& graph_;
  std::unordered_map<ValueId, Tensor> known_;
};

}  // namespace gradloom::reference
