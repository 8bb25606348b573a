// Mapping a graph over a new leading axis. Most operators take it as one more axis of their own.
#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/rebatch.h"
#include "passes/sample_sums.h"

namespace gradloom {
namespace {

using MappedValues = std::vector<Mapped>;

Flags axes_of(const MappedValues& values) {
  Flags flags;
  for (const Mapped& value : values) flags.push_back(value.has_axis);
  return flags;
}

MappedValues with_axes(const Values& values, const Flags& flags) {
  MappedValues mapped;
  for (size_t i = 0; i < values.size(); ++i) mapped.push_back({values[i], flags[i]});
  return mapped;
}

Value merge_leading(Value x) { return reshape(x, chain(Shape{x.dim(0) * x.dim(1)}, sublist(x.shape(), 2))); }

// One node, of which some operand has the axis.
class NodeMapper {
 public:
  NodeMapper(Builder& builder, const Graph& graph, const Node& node, MappedValues operands, int64_t count)
      : builder_(builder), graph_(graph), node_(node), operands_(std::move(operands)), count_(count) {}

  MappedValues run() const {
    if (!node_.regions.empty()) return control_flow();
    if (node_.is(op::kSampleSum)) return {{builder_.copy(node_, {merge_leading(spread(0))})[0]}};
    const bool only_first = !any(sublist(axes_of(operands_), 1));
    if (node_.is(op::kBatchNorm) && only_first) {
      return with_axes(builder_.copy(node_, first_spread()), {true, false, false});
    }
    const Values results = primitive(only_first);
    if (!results.empty()) return with_axes(results, Flags(results.size(), true));
    check(node_.op->decompose != nullptr && !node_.is(op::kBatchNorm),
          "its {} has weights that differ from sample to sample", node_.op->name);
    return replay_mapped(builder_, decomposition_of(graph_, node_), operands_, count_);
  }

 private:
  Value spread(size_t operand) const { return operands_[operand].spread(count_); }
  Values all_spread() const {
    Values values;
    for (const Mapped& operand : operands_) values.push_back(operand.spread(count_));
    return values;
  }
  Values first_spread() const {
    Values values;
    for (const Mapped& operand : operands_) values.push_back(operand.value);
    values[0] = spread(0);
    return values;
  }
  Shape result_shape(size_t result = 0) const { return chain(Shape{count_}, graph_.type(node_.results[result]).shape); }

  // The attributes, for operands that have one more axis in front.
  Attributes shifted_attributes() const {
    const NodeSlots slots = slots_in(graph_, node_);
    return slots.rearranged(iota(1, slots.rank(0) + 1), iota(1, slots.rank(slots.result) + 1), result_shape());
  }

  // For the operators whose axis 0 is a batch already.
  Values in_own_batch(Values operands, size_t merged) const {
    for (size_t i = 0; i < merged; ++i) operands[i] = merge_leading(operands[i]);
    Attributes attributes = node_.attributes;
    if (node_.is(op::kConvInputGrad)) {
      attributes = attributes.with(attr::kShape, chain(Shape{operands[0].dim(0)}, sublist(result_shape(), 2)));
    }
    Values results = builder_.add_multiple(*node_.op, operands, attributes);
    for (size_t i = 0; i < results.size(); ++i) results[i] = reshape(results[i], result_shape(i));
    return results;
  }

  // Nothing if there is no rule.
  Values primitive(bool only_first) const {
    const Op& op = *node_.op;
    if (node_.is(op::kGather)) return {mapped_gather()};
    if (is_scatter(op)) return {mapped_scatter()};
    if (node_.is(op::kMatmul) && operands_.size() == 2) return {mapped_product()};
    if (node_.is(op::kAttention)) return mapped_attention();
    if (node_.is(op::kCrossEntropy)) return in_own_batch(all_spread(), 2);
    if (op.kind == OpKind::kElementwise || node_.is(op::kConcat)) {
      return {builder_.add(op, all_spread(), shifted_attributes())};
    }
    if (!only_first) return {};
    if (node_.is(op::kConv) || node_.is(op::kConvInputGrad) || node_.is(op::kMaxPool)) {
      return in_own_batch(first_spread(), 1);
    }
    return op.axes.order >= AxisOrder::kLeading ? Values{builder_.add(op, first_spread(), shifted_attributes())}
                                                : Values();
  }

  Values mapped_attention() const {
    Values operands = all_spread();
    if (operands.size() == 3) return in_own_batch(operands, 3);
    if (!operands_[3].has_axis && operands_[3].value.dim(0) == 1) {
      return in_own_batch(chain(sublist(operands, 0, 3), Values{operands_[3].value}), 3);
    }
    operands[3] = broadcast_to(operands[3], chain(sublist(operands[0].shape(), 0, 2), sublist(operands[3].shape(), 2)));
    return in_own_batch(operands, 4);
  }

  // With one shared matrix it is one taller product.
  Value mapped_product() const {
    const bool ta = node_.attributes[attr::kTransposeA];
    const bool tb = node_.attributes[attr::kTransposeB];
    const auto& [a, a_has_axis] = operands_[0];
    const auto& [b, b_has_axis] = operands_[1];
    const auto rows_times = [&](Value rows, bool is_transposed, Value matrix, bool transpose_matrix) {
      if (is_transposed) rows = matrix_transpose(rows);
      const Value tall = product(merge_leading(rows), false, matrix, transpose_matrix);
      return reshape(tall, {count_, rows.dim(1), tall.dim(1)});
    };
    if (!b_has_axis && b.rank() == 2) return rows_times(a, ta, b, tb);
    if (!a_has_axis && a.rank() == 2) return matrix_transpose(rows_times(b, !tb, a, !ta));
    return builder_.copy(node_, all_spread())[0];
  }

  // With the indexed axis next to the mapped one, each position's table is a run of rows in one long table.
  Value stacked_indices(int64_t rows) const {
    const Value indices = spread(1);
    return checked_indices(indices, rows) + coordinates(builder_, indices.shape(), 0) * static_cast<double>(rows);
  }
  // From [count, before..., indices..., after...] to [count, indices..., before..., after...].
  Ints indices_first(int64_t rank) const {
    const int64_t axis = node_.attributes[attr::kAxis];
    const int64_t end = axis + 1 + graph_.type(node_.operands[1]).rank();
    return chain(Ints{0}, iota(axis + 1, end), iota(1, axis + 1), iota(end, rank));
  }

  Value mapped_gather() const {
    const int64_t axis = node_.attributes[attr::kAxis];
    const auto& [x, x_has_axis] = operands_[0];
    if (!operands_[1].has_axis) return gather(x, operands_[1].value, axis + 1);
    if (!x_has_axis) return move_axis(gather(x, spread(1), axis), axis, 0);
    const Value rows = gather(merge_leading(move_axis(x, axis + 1, 1)), stacked_indices(x.dim(axis + 1)), 0);
    return transpose(rows, inverse_permutation(indices_first(rows.rank())));
  }

  Value mapped_scatter() const {
    const int64_t axis = node_.attributes[attr::kAxis];
    const Value updates = spread(2);
    if (!operands_[1].has_axis) return scatter(*node_.op, spread(0), operands_[1].value, updates, axis + 1);
    const Value tables = move_axis(spread(0), axis + 1, 1);
    const Value rows = scatter(*node_.op, merge_leading(tables), stacked_indices(tables.dim(1)),
                               transpose(updates, indices_first(updates.rank())), 0);
    return move_axis(reshape(rows, tables.shape()), 1, axis + 1);
  }

  // Gives the axis to the flagged outputs, and flags those that have it anyway.
  Region mapped_region(const Graph& region, const Flags& inputs, Flags& outputs) const {
    Builder builder(builder_.origin());
    Values arguments;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Type& type = region.type(region.inputs[i]);
      arguments.push_back(builder.input(inputs[i] ? stacked_type(type, count_) : type));
    }
    Values results;
    for (const Mapped& result : replay_mapped(builder, region, with_axes(arguments, inputs), count_)) {
      const bool has_axis = outputs[results.size()] = outputs[results.size()] || result.has_axis;
      results.push_back(has_axis ? result.spread(count_) : result.value);
    }
    return make_region(builder.finish(results));
  }

  MappedValues control_flow() const {
    if (node_.is(op::kCall) || node_.is(op::kFused) || node_.is(op::kJoined)) {
      return replay_mapped(builder_, *node_.regions[0], operands_, count_);
    }
    const bool is_scan = node_.is(op::kScan);
    const ScanLayout layout =
        is_scan ? ScanLayout::of(node_.attributes) : ScanLayout{node_.is(op::kWhile) ? std::ssize(node_.results) : 0};
    const int64_t first_argument = is_scan ? 0 : 1;
    const int64_t first_result = node_.is(op::kWhile) ? 1 : 0;
    Flags inputs = sublist(axes_of(operands_), first_argument);
    Flags outputs(node_.regions[0]->outputs.size());
    Regions regions;
    // Until the regions agree with each other, and what a loop carries out agrees with what it carries in.
    for (Flags before; before != chain(inputs, outputs);) {
      before = chain(inputs, outputs);
      regions.clear();
      for (const Region& region : node_.regions) regions.push_back(mapped_region(*region, inputs, outputs));
      for (int64_t i = 0; i < layout.carried; ++i) {
        inputs[i] = outputs[first_result + i] = inputs[i] || outputs[first_result + i];
      }
    }
    check(is_scan || (!operands_[0].has_axis && !any(sublist(outputs, 0, first_result))),
          "its condition differs from sample to sample");

    Values operands(first_argument, operands_[0].value);
    for (int64_t i = 0; i < std::ssize(inputs); ++i) {
      const bool is_scanned = i >= layout.carried && i < layout.carried + layout.scanned;
      const Value value = inputs[i] ? spread(first_argument + i) : operands_[first_argument + i].value;
      operands.push_back(inputs[i] && is_scanned ? move_axis(value, 0, 1) : value);
    }
    MappedValues results = with_axes(builder_.add_multiple(*node_.op, operands, node_.attributes, regions),
                                     sublist(outputs, first_result));
    for (int64_t i = layout.carried; is_scan && i < std::ssize(results); ++i) {
      if (results[i].has_axis) results[i].value = move_axis(results[i].value, 1, 0);
    }
    return results;
  }

  Builder& builder_;
  const Graph& graph_;
  const Node& node_;
  MappedValues operands_;
  int64_t count_;
};

}  // namespace

Value Mapped::spread(int64_t count) const {
  return has_axis ? value : broadcast(value, chain(Shape{count}, value.shape()), {0});
}

MappedValues replay_mapped(Builder& builder, const Graph& graph, const MappedValues& inputs, int64_t count) {
  MappedValues values(graph.values.size());
  assign(values, graph.inputs, inputs);
  for (const Node& node : graph.nodes) {
    const Builder::Scope scope(builder, node.origin);
    const MappedValues operands = look_up(values, node.operands);
    if (any(axes_of(operands))) {
      with_context(strf("node '{}'", node.origin.source),
                   [&] { assign(values, node.results, NodeMapper(builder, graph, node, operands, count).run()); });
      continue;
    }
    Values plain;
    for (const Mapped& operand : operands) plain.push_back(operand.value);
    assign(values, node.results, with_axes(builder.copy(node, plain), Flags(node.results.size())));
  }
  return look_up(values, graph.outputs);
}

}  // namespace gradloom
