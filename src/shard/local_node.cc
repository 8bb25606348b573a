// Most nodes are the same on a rank but for their shapes. The rest need to know where the rank's share lies.
#include "shard/local_node.h"

#include "ops/flops.h"
#include "ops/ops.h"

namespace gradloom {
namespace {

Region local_body(const Graph& body, int64_t carried, const Assignment& data, const Position& position) {
  Builder builder;
  Exchange exchange(position, {});
  Values values(body.values.size());
  for (const ValueId input : body.inputs)
    values[input] = builder.input(local_type(body.type(input), {data.of(input)}, position));
  const auto get = [&](ValueId value, const Layout& wanted) {
    return exchange.reshard({values[value], {data.of(value)}}, body.type(value).shape, {wanted});
  };
  for (int index = 0; index < std::ssize(body.nodes); ++index) {
    const Node& node = body.nodes[index];
    const Builder::Scope scope(builder, node.origin);
    std::vector<Sharding> slots;
    Values operands;
    for (size_t slot = 0; slot < slots_of(node).size(); ++slot) {
      slots.push_back({data.of(index, slot)});
      if (slot < node.operands.size()) operands.push_back(get(node.operands[slot], data.of(index, slot)));
    }
    assign(values, node.results, add_local_node(builder, body, node, slots, data.inside(index), operands, exchange));
  }
  Values outputs;
  for (int64_t i = 0; i < std::ssize(body.outputs); ++i) {
    outputs.push_back(get(body.outputs[i], data.of(i < carried ? body.inputs[i] : body.outputs[i])));
  }
  return make_region(builder.finish(outputs));
}

struct LocalNode {
  Builder& builder;
  const Graph& graph;
  const Node& node;
  const std::vector<Sharding>& slots;
  const Values& operands;
  Exchange& exchange;
  const Position& position = exchange.position();
  const Type& whole = graph.type(node.results[0]);
  const Sharding& sharding = slots[operands.size()];
  Type result = local_type(whole, sharding, position);

  // The axis of the mesh that splits this axis of the first operand.
  std::optional<MeshAxis> splitter_of(int64_t axis) const {
    for (const MeshAxis mesh_axis : kSplitAxes) {
      if (slots[0][mesh_axis].is_split() && slots[0][mesh_axis].axis == axis) return mesh_axis;
    }
    return {};
  }

  // A length on an axis that is split, as it is on this rank.
  int64_t shrunk(int64_t length, MeshAxis axis) const {
    const int64_t units = slots[0][axis].units;
    return length / units * position.share(axis, units).size();
  }

  // Positions on the first operand's split axis, counted from this rank's first. Running fails if one is out of range.
  Value from_own_start(Value indices, MeshAxis axis) const {
    const Layout& split = slots[0][axis];
    const Shape& shape = graph.type(node.operands[0]).shape;
    const int64_t first = position.share(axis, split.units).begin * split.piece(shape);
    return checked_indices(indices, shape[split.axis]) - static_cast<double>(first);
  }

  // Random numbers depend on these, so they are the positions in the whole.
  Value iota() const {
    Value x = positions(builder, result.shape);
    Shape shape = result.shape;
    for (const MeshAxis axis : kSplitAxes) {
      const Layout& split = sharding[axis];
      if (!split.is_split() || result.size() == 0) continue;
      shape[split.axis] = whole.shape[split.axis];
      const auto [before, after] = Pieces::of(shape, split);
      const auto times_piece = [after](int64_t count) { return static_cast<double>(count * after); };
      const Interval share = position.share(axis, split.units);
      if (before > 1) x = x + x / times_piece(share.size()) * times_piece(split.units - share.size());
      x = x + times_piece(share.begin);
    }
    return x;
  }

  // A gather or a scatter_add, in a table of which this rank has some rows.
  Value in_own_rows(MeshAxis mesh_axis) const {
    const Value table = operands[0];
    const int64_t axis = node.attributes[attr::kAxis];
    if (table.dim(axis) == 0) return full(builder, result, 0);
    const Value rows = from_own_start(operands[1], mesh_axis);
    const Value is_own = (rows >= 0) & (rows < static_cast<double>(table.dim(axis)));
    const auto own_only = [&](Value x) {
      const Ints others = without(gradloom::iota(0, x.rank()), gradloom::iota(axis, axis + rows.rank()));
      return select(broadcast(is_own, x.shape(), others), x, 0);
    };
    if (node.is(op::kGather)) return own_only(gather(table, select(is_own, rows, 0), axis));
    return scatter(*node.op, table, select(is_own, rows, 0), own_only(operands[2]), axis);
  }

  // Cross-entropy or its gradient, where this rank has some of the classes. Ranks exchange a few numbers for each row.
  Value on_own_classes(MeshAxis axis) const {
    const Value logits = operands[0];
    const Value ignore_index = constant(builder, from_ints({DType::kI64, {}}, {node.attributes[attr::kIgnoreIndex]}));
    const Value is_ignored = equal(operands[1], ignore_index);
    const auto classes = static_cast<double>(graph.type(node.operands[0]).shape[1]);
    const Value labels =
        from_own_start(select(is_ignored, 0, select(operands[1] < 0, operands[1] - classes, operands[1])), axis);
    const Value is_label = equal(coordinates(builder, logits.shape(), 1), spread_last(labels, logits));
    const Value shifted = logits - spread_last(reduce_max(exchange.stack(reduce_max(logits, {1}), axis), {0}), logits);
    const Value total = exchange.all_reduce(reduce_sum(exp(shifted), {1}), axis);
    if (node.is(op::kCrossEntropy)) {
      return select(is_ignored, 0,
                    log(total) - exchange.all_reduce(reduce_sum(select(is_label, shifted, 0), {1}), axis));
    }
    const Value error = exp(shifted) / spread_last(total, logits) - convert(is_label, logits.dtype());
    return select(spread_last(is_ignored, logits), 0, error * spread_last(operands[2], logits));
  }

  Attributes attributes() const {
    Attributes local = node.attributes;
    if (local.has(attr::kShape)) local = local.with(attr::kShape, result.shape);
    if (local.has(attr::kStarts)) {
      Ints starts = local[attr::kStarts];
      for (int64_t axis = 0; axis < std::ssize(starts); ++axis) {
        if (const auto splitter = splitter_of(axis)) starts[axis] = shrunk(starts[axis], *splitter);
      }
      local = local.with(attr::kStarts, starts);
    }
    if (local.has(attr::kGroups) && local[attr::kGroups] > 1) {
      if (const auto splitter = splitter_of(whole.rank() - 1)) {
        local = local.with(attr::kGroups, shrunk(local[attr::kGroups], *splitter));
      }
    }
    return local;
  }
};

}  // namespace

Values add_local_node(Builder& builder, const Graph& graph, const Node& node, const std::vector<Sharding>& slots,
                      const Assignment* inside, const Values& operands, Exchange& exchange) {
  if (inside != nullptr) {
    const Region body = local_body(*node.regions[0], node.attributes[attr::kCarried], *inside, exchange.position());
    return builder.add_multiple(*node.op, operands, node.attributes, {body});
  }
  if (std::ranges::all_of(slots, [](const Sharding& sharding) { return sharding == Sharding(); })) {
    return builder.copy(node, operands);
  }
  const LocalNode local = {builder, graph, node, slots, operands, exchange};
  if (node.is(op::kIota)) return {local.iota()};
  if (node.is(op::kGather) || node.is(op::kScatterAdd)) {
    if (const auto axis = local.splitter_of(node.attributes[attr::kAxis])) return {local.in_own_rows(*axis)};
  }
  if (node.is(op::kCrossEntropy) || node.is(op::kCrossEntropyGrad)) {
    if (const auto axis = local.splitter_of(1)) return {local.on_own_classes(*axis)};
  }
  // Some type rules refuse an empty share, of groups or of heads, and there is nothing to compute from one.
  const auto is_empty = [](Value x) { return x.size() == 0; };
  if (count_flops(graph, node) > 0 && std::ranges::any_of(operands, is_empty)) {
    Values zeros;
    for (size_t i = 0; i < node.results.size(); ++i) {
      zeros.push_back(
          full(builder, local_type(graph.type(node.results[i]), slots[operands.size() + i], local.position), 0));
    }
    return zeros;
  }
  return builder.add_multiple(*node.op, operands, local.attributes());
}

}  // namespace gradloom
