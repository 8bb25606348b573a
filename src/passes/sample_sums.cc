#include "passes/sample_sums.h"

#include <cmath>

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/passes.h"
#include "passes/rebatch.h"

namespace gradloom {
namespace {

using enum ScalarOp;

Value sample_sum(Value terms) { return terms.builder().add(op::kSampleSum, {terms}); }

// Each sample's term of a sum over `axes`, if the samples lie on one of those, `inner` positions apart.
Value terms_along(Value x, const Ints& axes, int64_t axis, int64_t samples, int64_t inner) {
  const Shape opened = {x.dim(axis) / samples / inner, samples, inner};
  const Value spread = reshape(x, chain(sublist(x.shape(), 0, axis), opened, sublist(x.shape(), axis + 1)));
  Ints others = {axis + 2};
  for (const int64_t other : axes) others.push_back(other > axis ? other + 2 : other);
  const int64_t earlier = std::ranges::find(axes, axis) - axes.begin();
  return move_axis(reduce_sum(spread, others), axis - earlier, 0);
}

bool has_row_for_each_sample(Value x, int64_t samples, const Flags& inputs) {
  Graph graph = x.builder().graph();
  graph.outputs = {x.id()};
  try {
    for_one_sample(remove_dead_nodes(std::move(graph)), samples, inputs, {true});
    return true;
  } catch (const Error&) {
    return false;
  }
}

// Empty unless the sum is over the samples. Where their axis is merged with others, they come first or last.
Value terms_of(Value x, const Ints& axes, int64_t samples, const Flags& inputs) {
  if (x.size() == 0 || !dependents_of(x.builder().graph(), inputs)[x.id()]) return {};
  for (const int64_t axis : axes) {
    if (x.dim(axis) % samples != 0) continue;
    for (const int64_t inner : {x.dim(axis) / samples, int64_t{1}}) {
      const Value terms = terms_along(x, axes, axis, samples, inner);
      if (has_row_for_each_sample(terms, samples, inputs)) return terms;
    }
  }
  return {};
}

Flags marks_of(const Graph& graph) {
  Flags marks(graph.values.size());
  for (const Node& node : graph.nodes) marks[node.results[0]] = node.is(op::kSampleSum);
  return marks;
}

Flags both(Flags a, const Flags& b) {
  for (size_t i = 0; i < a.size(); ++i) a[i] = a[i] && b[i];
  return a;
}

// Whether it divides by a number of samples, or of their elements. A mean over other axes does not.
bool divides_by_count(const Values& operands, int64_t samples) {
  const Value x = operands[0];
  const double divisor = splat_value(operands[1]).value_or(0);
  const bool is_other_mean =
      x.is(op::kReduceSum) && static_cast<double>(x.operand(0).size()) == divisor * static_cast<double>(x.size());
  return is_float(x.dtype()) && divisor != 0 && std::fmod(divisor, samples) == 0 && !is_other_mean;
}

// Whether a node is affine in its flagged operands together.
bool is_affine(const Graph& graph, const Node& node, const Flags& varies) {
  if (!is_float(graph.type(node.results[0]).dtype)) return false;
  if (node.op->kind != OpKind::kElementwise) {
    return is_view(node) || node.is(op::kConcat) || node.is(op::kReduceSum) || node.is(op::kStopGradient);
  }
  switch (node.op->scalar) {
    case kMul: return !varies[0] || !varies[1];
    case kDiv: return !varies[1];
    case kAdd:
    case kSub:
    case kNeg:
    case kSelect:
    case kConvert: return true;
    default: return false;
  }
}

// The marks that a gradient may pass through.
Flags learned_sums(const Graph& graph, const Flags& inputs) {
  Flags values(graph.values.size());
  assign(values, graph.inputs, inputs);
  values = followers_of(graph, values);
  for (size_t i = 0; i < values.size(); ++i) values[i] = values[i] && is_float(graph.values[i].type.dtype);
  return both(values, marks_of(graph));
}

// The sums whose totals a part must be given. Where all that follows from the learned ones is affine, the mean of the
// parts' results is the result of their mean, so those need none.
Flags sums_to_count(const Graph& graph, const Flags& inputs, const Flags& learned) {
  const Flags marks = marks_of(graph);
  const Flags varies = followers_of(graph, learned);
  const bool all_are_affine = std::ranges::all_of(graph.nodes, [&](const Node& node) {
    const Flags operands = look_up(varies, node.operands);
    return !any(operands) || is_affine(graph, node, operands);
  });
  Flags counted = marks;
  for (size_t i = 0; all_are_affine && i < counted.size(); ++i) counted[i] = marks[i] && !learned[i];

  const Flags by_sample = dependents_of(graph, inputs);
  const Flags follows_total = followers_of(graph, counted);
  for (const Node& node : graph.nodes) {
    const ValueId result = node.results[0];
    check(!(by_sample[result] && varies[result]) && !(counted[result] && follows_total[node.operands[0]]),
          "at node '{}', each sample needs a sum over all the others", node.origin.source);
  }
  return counted;
}

}  // namespace

const Op op::kSampleSum = {
    .name = "sample_sum",
    .operands = {1},
    .infer = [](const Signature& n) -> Types { return {row_type(n[0])}; },
};

Graph mark_sample_sums(const Graph& graph, int64_t samples, const Flags& inputs) {
  return rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    const Value terms =
        node.is(op::kReduceSum) ? terms_of(operands[0], node.attributes[attr::kAxes], samples, inputs) : Value();
    return terms ? Values{sample_sum(terms)} : builder.copy(node, operands);
  });
}

Graph mark_last_sums(const Graph& graph, const Flags& inputs, const Flags& losses) {
  const Flags by_sample = dependents_of(graph, inputs);
  Flags is_reached(graph.values.size());
  Flags is_last(graph.values.size());
  for (const ValueId loss : flagged(graph.outputs, losses)) is_reached[loss] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    const ValueId result = node->results[0];
    if (!is_reached[result] || !by_sample[result] || graph.type(result).size() != 1) continue;
    is_last[result] = node->is(op::kReduceSum) && contains(node->attributes[attr::kAxes], 0);
    for (const ValueId operand : node->operands) is_reached[operand] = is_reached[operand] || !is_last[result];
  }
  Graph marked = rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    const Values results = builder.copy(node, operands);
    return is_last[node.results[0]] ? Values{sample_sum(unsqueeze(results[0], {0}))} : results;
  });
  const bool mixes = any(both(dependents_of(marked, inputs), followers_of(marked, marks_of(marked))));
  return mixes ? graph : fold_constants(marked);
}

Graph rescale_means(const Graph& graph, int64_t samples, int64_t whole) {
  if (samples == whole) return graph;
  Flags grows = marks_of(graph);  // with the number of samples
  return rewrite(graph, [&](Builder& builder, const Node& node, const Values& operands) {
    const Flags growing = look_up(grows, node.operands);
    const bool divides = node.is(elementwise_op(kDiv));
    const bool is_mean = divides && growing[0] && divides_by_count(operands, samples);
    const bool is_ratio = is_mean || (divides && growing[1]);
    for (const ValueId result : node.results) grows[result] = grows[result] || (any(growing) && !is_ratio);
    if (!is_mean) return builder.copy(node, operands);
    const double for_each = splat_value(operands[1]).value_or(0) / static_cast<double>(samples);
    return Values{operands[0] / (for_each * static_cast<double>(whole))};
  });
}

Graph settle_sums(const Graph& graph, const BatchPart& part) {
  if (!any(marks_of(graph))) return graph;
  const Graph live = remove_dead_nodes(graph);
  const Flags learned = learned_sums(live, part.learned);
  const Flags counted = part.share < 1 ? sums_to_count(live, part.by_sample, learned) : Flags(live.values.size());
  Values terms;
  const auto settle = [&](Builder& builder, const Node& node, const Values& operands) {
    if (!node.is(op::kSampleSum)) return builder.copy(node, operands);
    const Value own = reduce_sum(operands[0], {0});
    if (!counted[node.results[0]]) return Values{part.share < 1 ? own / part.share : own};
    terms.push_back(convert(own, DType::kF64));
    const Value total = convert(builder.input(terms.back().type()), own.dtype());
    // It has the total's value, and the gradient of this part's term, which its share will weigh.
    return Values{learned[node.results[0]] ? total + (own - stop_gradient(own)) / part.share : total};
  };
  Builder builder;
  const Values outputs = replay(builder, live, builder.inputs_like(live), settle);
  return builder.finish(chain(outputs, terms));
}

}  // namespace gradloom
