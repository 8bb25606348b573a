#include "network/ranking_loss.h"

#include "autodiff/tape.h"
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "text/samples/sequences.h"
#include "training/ranking.h"

namespace gradloom {
namespace {

// [samples, group, ...], with zeros for the sequences of other parts.
Value table_of(const Loss& loss, Value output, const RankedPart& part) {
  Value rows = at_least_f32(output);
  if (loss.kind == "dpo") {
    check(output.size() == part.target.size() * output.dim(-1), "the output is {}; expected logits for each token",
          output.type());
    const Value logits = reshape(rows, chain(part.target.shape(), Shape{output.dim(-1)}));
    // The loss takes differences of these sums, which may be in the thousands.
    rows = -convert(cross_entropy(logits, convert(part.target, DType::kI64), text::kUncounted), DType::kF64);
  } else {
    check(output.rank() == 2, "the output is {}; expected one vector for each text", output.type());
  }
  const Shape width = sublist(rows.shape(), part.slots.rank());
  const Value empty = full(rows.builder(), {rows.dtype(), chain(Shape{part.sequences}, width)}, 0);
  return reshape(scatter(op::kScatterAdd, empty, part.slots, rows, 0),
                 chain(Shape{part.sequences / part.group, part.group}, width));
}

// The loss, the accuracy, and the loss's gradient by the first table. All of that is the loss's work, and none the
// backward pass's.
Values rank(const Loss& loss, const Values& tables) {
  Builder forward;
  const Values inputs = forward.inputs(types_of(tables));
  const Ranking ranking =
      loss.kind == "dpo" ? rank_preferences(loss, inputs[0], inputs[1]) : rank_by_cosine(loss, inputs[0]);
  const Graph graph = forward.finish({ranking.loss, ranking.accuracy});

  Builder both;
  Flags varies(tables.size());
  varies[0] = true;
  const Tape tape(both, graph, both.inputs_like(graph), varies, {true, false});
  const Values means = tape.outputs();
  const Value gradient = tape.backward({full_like(means[0], 1), {}})[0];
  const Origin origin = tables[0].builder().origin();
  return replay(tables[0].builder(), both.finish({means[0], means[1], gradient}), tables,
                [&](Builder& builder, const Node& node, const Values& operands) {
                  const Builder::Scope scope(builder, origin);
                  return builder.copy(node, operands);
                });
}

}  // namespace

LossTerms add_ranking_loss(const Loss& loss, const RankedPart& part) {
  const Value own = table_of(loss, part.output, part);
  Values tables = {own};
  if (part.reference) tables.push_back(table_of(loss, part.reference, part));
  for (Value& table : tables) table = part.total_of ? part.total_of(table) : stop_gradient(table);

  const Values ranked = rank(loss, tables);
  const Value change = sum_all(ranked[2] * own);

  // The value is this part's share of the loss, and the gradient that of its own rows.
  const Value count = sum_all(part.members) / static_cast<double>(part.group);
  const Value gradient = convert(change - stop_gradient(change), DType::kF64) * static_cast<double>(own.dim(0));
  return {.total = convert(ranked[0], DType::kF64) * count + gradient,
          .count = count,
          .correct = convert(ranked[1], DType::kF64) * count,
          .predictions = count};
}

}  // namespace gradloom
