// Narrows what a back end has to run. Afterwards:
// - every composite is one that the back end keeps;
// - 16-bit floats are only moved and computed on element by element, and all else is done in f32;
// - each reduction is over adjacent axes;
// - no node has only empty results, and no arithmetic reads an empty operand.
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "ops/storage.h"
#include "passes/match.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

bool is_empty(const Type& type) { return type.size() == 0; }

bool needs_f32(const Node& node) {
  return sums_products(node) || node.op->kind == OpKind::kReduction || node.is(op::kMaxPool) || node.is(op::kCumSum) ||
         node.is(op::kScatterAdd) || (node.op->decompose != nullptr && node.op->kind != OpKind::kElementwise);
}

// The value of a sum or a reduction of no terms.
Value of_no_terms(Builder& builder, const Node& node, const Values& operands, const Type& type) {
  if (node.is(op::kMatmul) && operands.size() == 3) return broadcast_to(operands[2], type.shape);
  const ScalarOp op = node.op->kind == OpKind::kReduction ? node.op->scalar : ScalarOp::kAdd;
  return broadcast_to(constant(builder, reduction_identity(op, type.dtype)), type.shape);
}

// Reduces the last run of adjacent axes first. Nothing if there is only one run.
Value split_reduction(const Node& node, Value x) {
  const Ints& axes = node.attributes[attr::kAxes];
  int64_t first = std::ssize(axes) - 1;
  while (first > 0 && axes[first - 1] + 1 == axes[first]) --first;
  return first <= 0 ? Value() : reduce(*node.op, reduce(*node.op, x, sublist(axes, first)), sublist(axes, 0, first));
}

// Nothing if the node is legal.
Values replacement(Builder& builder, const Graph& graph, const Node& node, const Values& operands,
                   const KeepsComposite& keeps) {
  const Types results = graph.types(node.results);
  if (node.is(op::kConstant)) return {};
  if (std::ranges::all_of(results, is_empty)) {
    Values empties;
    for (const Type& type : results) empties.push_back(constant(builder, uninitialized(type)));
    return empties;
  }
  const bool reads_empty = std::ranges::any_of(types_of(operands), is_empty);
  const bool is_reduction = node.op->kind == OpKind::kReduction;
  if (reads_empty && (is_reduction || sums_products(node))) return {of_no_terms(builder, node, operands, results[0])};
  if (needs_f32(node) && is_half(operands[0].dtype())) {
    return compute_in_f32(operands, results, std::bind_front(&Builder::copy, &builder, node));
  }
  if (node.op->decompose != nullptr && (reads_empty || !keeps(graph, node))) {
    return node.op->decompose(operands, node.attributes);
  }
  if (const Value split = is_reduction ? split_reduction(node, operands[0]) : Value()) return {split};
  return {};
}

}  // namespace

Graph legalize(const Graph& graph, const KeepsComposite& keeps) {
  bool changed = false;
  Graph result = rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    const Values replaced = replacement(builder, graph, node, operands, keeps);
    changed = changed || !replaced.empty();
    return replaced.empty() ? builder.copy(node, operands) : replaced;
  });
  return changed ? legalize(result, keeps) : std::move(result);
}

}  // namespace gradloom
