// The gradient of a split tensor arrives as a sum of its parts, each padded with zeros. That is a concatenation.
#include <map>

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/passes.h"

namespace gradloom {
namespace {

constexpr size_t kMaxTerms = 128;

// Nothing unless `sum` adds up zero-padded parts that tile one axis exactly.
Value as_concatenation(Value sum) {
  std::map<Ints, Value> parts;  // by where they start
  size_t visited = 0;
  for (Values terms = {sum}; !terms.empty();) {
    const Value term = terms.back();
    terms.pop_back();
    if (++visited > kMaxTerms) return {};
    if (term.is(ScalarOp::kAdd)) {
      terms.insert(terms.end(), {term.operand(0), term.operand(1)});
      continue;
    }
    const bool is_part = term.is(op::kPad) && splat_value(term.operand(1)) == 0 &&
                         term.attributes()[attr::kSteps] == Ints(sum.rank(), 1);
    if (!is_part || !parts.emplace(term.attributes()[attr::kStarts], term.operand(0)).second) return {};
  }

  const int64_t axis = std::ranges::mismatch(sum.shape(), parts.begin()->second.shape()).in1 - sum.shape().begin();
  if (axis == sum.rank()) return {};
  Values ordered;
  Ints next(sum.rank(), 0);
  for (const auto& [starts, part] : parts) {
    if (starts != next || without(part.shape(), {axis}) != without(sum.shape(), {axis})) return {};
    next[axis] += part.dim(axis);
    ordered.push_back(part);
  }
  return next[axis] == sum.dim(axis) ? concat(ordered, axis) : Value();
}

}  // namespace

Graph join_pads(const Graph& graph) {
  return rewrite(graph, [](Builder& builder, const Node& node, const Values& operands) {
    Values results = builder.copy(node, operands);
    if (const Value joined = results[0].is(ScalarOp::kAdd) ? as_concatenation(results[0]) : Value()) {
      results[0] = joined;
    }
    return results;
  });
}

}  // namespace gradloom
