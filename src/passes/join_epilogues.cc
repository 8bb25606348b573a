// Joins a matrix product with a fused kernel that a library can run as its epilogue: an activation of its result, or a
// sum over one of its factors, which is a bias's gradient. The two run where the later stood.
#include <map>

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "ops/storage.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

class EpilogueFinder {
 public:
  EpilogueFinder(const Graph& graph, const KeepsJoined& keeps)
      : graph_(graph), keeps_(keeps), uses_(graph.use_counts()), is_read_(graph.values.size()) {
    std::multimap<ValueId, const Node*> users;  // the kernels so far that made or read a value
    for (const Node& node : graph.nodes) {
      if (is_product(node) || is_epilogue(node)) {
        const ValueIds touched = is_product(node) ? chain(sublist(node.operands, 0, 2), node.results) : node.operands;
        for (const ValueId value : touched) {
          const auto [first, last] = users.equal_range(root(value));
          for (auto earlier = first; earlier != last; ++earlier) try_to_join(*earlier->second, node);
        }
        for (const ValueId value : touched) users.emplace(root(value), &node);
      }
      for (const ValueId operand : node.operands) is_read_[operand] = true;
    }
  }

  Graph run() const {
    Builder builder;
    Values values(graph_.values.size());
    assign(values, graph_.inputs, builder.inputs_like(graph_));
    for (const Node& old : graph_.nodes) {
      const Node& node = replacements_.contains(&old) ? replacements_.at(&old) : old;
      if (node.op == nullptr) continue;
      const Builder::Scope scope(builder, node.origin);
      assign(values, node.results, builder.copy(node, look_up(values, node.operands)));
    }
    return builder.finish(look_up(values, graph_.outputs));
  }

 private:
  static bool is_product(const Node& node) { return core_of(node).is(op::kMatmul); }
  static bool is_epilogue(const Node& node) { return core_of(node).is(op::kFused) && node.operands.size() == 1; }

  ValueId root(ValueId value) const {
    const Node* node = graph_.producer(value);
    return node != nullptr && node->is(op::kReshape) ? root(node->operands[0]) : value;
  }

  void try_to_join(const Node& earlier, const Node& later) {
    if (is_product(earlier) == is_product(later) || replacements_.contains(&earlier) || replacements_.contains(&later))
      return;
    const bool are_alike =
        earlier.origin.role == later.origin.role && earlier.origin.placement == later.origin.placement;
    if (!are_alike || any(look_up(is_read_, earlier.results))) return;
    const Node& product = is_product(later) ? later : earlier;
    const Node& epilogue = is_product(later) ? earlier : later;
    const auto is_result = [&](ValueId operand) { return graph_.producer(operand) == &epilogue; };
    if (std::ranges::any_of(product.operands, is_result)) return;
    Node both = joined(product, epilogue);
    if (!keeps_(*both.regions[0])) return;
    replacements_[&earlier] = {};
    replacements_[&later] = std::move(both);
  }

  // It takes the product's operands. It gives the epilogue's results, and then the product's if anything else reads it.
  Node joined(const Node& product, const Node& epilogue) const {
    Builder inner(product.origin);
    const Values operands = inner.inputs(graph_.types(product.operands));
    const Value result = inner.copy(product, operands)[0];
    Value read = result;
    for (size_t i = 0; i < 2; ++i) {
      if (root(product.operands[i]) == root(epilogue.operands[0])) read = operands[i];
    }
    const Builder::Scope scope(inner, epilogue.origin);
    Values outputs = inner.copy(epilogue, {reshape(read, graph_.type(epilogue.operands[0]).shape)});
    ValueIds results = epilogue.results;
    if (read != result || uses_[product.results[0]] > 1) {
      outputs.push_back(result);
      results.push_back(product.results[0]);
    }
    return {&op::kJoined, product.operands, results, {}, {make_region(inner.finish(outputs))}, product.origin};
  }

  const Graph& graph_;
  const KeepsJoined& keeps_;
  std::vector<int> uses_;
  Flags is_read_;
  std::map<const Node*, Node> replacements_;  // one without an operator stands for nothing
};

}  // namespace

Graph join_epilogues(const Graph& graph, const KeepsJoined& keeps) { return EpilogueFinder(graph, keeps).run(); }

}  // namespace gradloom
