#include "passes/pack_sequences.h"

#include <cmath>
#include <map>

#include "base/lists.h"
#include "ir/rewrite.h"
#include "ops/ops.h"

namespace gradloom {
namespace {

constexpr int64_t kNoAxis = AxisLoop::kWhole;

// The axis of a reshape's other side that has the same elements in the same order, if one has.
std::optional<int64_t> same_axis(const Shape& shape, int64_t axis, const Shape& other) {
  for (int64_t found = 0; found < std::ssize(other); ++found) {
    if (other[found] == shape[axis] && element_count(other, 0, found) == element_count(shape, 0, axis)) return found;
  }
  return std::nullopt;
}

// For each operand and result, the axis that runs with this one of the first result.
std::optional<Ints> axes_with_result(const NodeSlots& slots, int64_t axis) {
  if (!slots.is(op::kReshape)) return slots.axes_along(axis);
  const std::optional<int64_t> own = same_axis(slots.shape(1), axis, slots.shape(0));
  return own ? std::optional(Ints{*own, axis}) : std::nullopt;
}

// The node, on operands whose positions along the result's `axis` are now `length`.
Values copy_with_length(const Node& node, const Values& operands, int64_t axis, int64_t length) {
  Attributes attributes = node.attributes;
  if (attributes.has(attr::kShape)) {
    Shape shape = attributes[attr::kShape];
    shape[axis] = length;
    attributes = attributes.with(attr::kShape, shape);
  }
  return operands[0].builder().add_multiple(*node.op, operands, attributes, node.regions);
}

class PositionTaker {
 public:
  PositionTaker(Value indices, std::function<bool(const Node&)> may_repeat)
      : indices_(indices), may_repeat_(std::move(may_repeat)) {}

  Value take(Value x, int64_t axis) {
    Value& taken = taken_[{x.id(), axis}];
    if (taken) return taken;
    const Node* node = x.producer();
    const bool is_repeated =
        node != nullptr && node->results.size() == 1 && !node->operands.empty() && may_repeat_(*node);
    const std::optional<Ints> axes =
        is_repeated ? axes_with_result(slots_in(x.builder().graph(), *node), axis) : std::nullopt;
    if (!axes) return taken = gather(x, indices_, axis);
    Values operands;
    for (size_t i = 0; i < node->operands.size(); ++i) {
      operands.push_back((*axes)[i] == kNoAxis ? x.operand(i) : take(x.operand(i), (*axes)[i]));
    }
    return taken = copy_with_length(*node, operands, axis, indices_.size())[0];
  }

 private:
  Value indices_;
  std::function<bool(const Node&)> may_repeat_;
  std::map<std::pair<ValueId, int64_t>, Value> taken_;
};

bool is_view_or_elementwise(const Node& node) { return is_view(node) || node.op->kind == OpKind::kElementwise; }

class SequencePacker {
 public:
  SequencePacker(const Graph& graph, int64_t tokens, int64_t rows)
      : graph_(graph),
        values_(graph.values.size()),
        axes_(graph.values.size(), kNoAxis),
        is_late_(graph.values.size(), true),
        positions_(add_inputs(tokens)),
        rows_(builder_.input({DType::kI64, {rows}}, "rows")),
        at_tokens_(positions_, is_view_or_elementwise),
        at_rows_(gather(positions_, rows_, 0), is_view_or_elementwise) {}

  Graph run() {
    find_late_values();
    for (const Node& node : graph_.nodes) {
      const Builder::Scope scope(builder_, node.origin);
      const bool has_tokens = std::ranges::any_of(node.operands, [&](ValueId id) { return axes_[id] != kNoAxis; });
      assign(values_, node.results,
             !has_tokens               ? builder_.copy(node, look_up(values_, node.operands))
             : node.is(op::kAttention) ? add_attention(node)
                                       : add_by_position(node));
    }
    Values outputs;
    for (const ValueId output : graph_.outputs) {
      if (axes_[output] == kNoAxis) throw CannotPack("its output does not depend on the tokens");
      outputs.push_back(operand(output, axes_[output], true));
    }
    return builder_.finish(outputs);
  }

 private:
  Value add_inputs(int64_t tokens) {
    for (size_t i = 0; i < graph_.inputs.size(); ++i) {
      const Type& type = graph_.type(graph_.inputs[i]);
      values_[graph_.inputs[i]] = builder_.input(i == 0 ? Type{type.dtype, {1, tokens}} : type, graph_.input_names[i]);
    }
    axes_[graph_.inputs[0]] = 1;
    return builder_.input({DType::kI64, {tokens}}, "positions");
  }

  // What no attention depends on is computed for the wanted rows alone.
  void find_late_values() {
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      const Flags late = look_up(is_late_, node->results);
      if (!node->is(op::kAttention) && std::ranges::count(late, false) == 0) continue;
      for (const ValueId id : chain(node->operands, node->results)) is_late_[id] = false;
    }
    is_late_[graph_.inputs[0]] = false;
  }

  [[noreturn]] static void refuse(const Node& node) {
    throw CannotPack(strf("'{}' does not treat each position alone", node.origin.source));
  }

  // What depends only on the position, such as a rotary table, is looked up for each token.
  Value operand(ValueId id, int64_t axis, bool is_late) {
    const Value x = values_[id];
    if (axis == kNoAxis) return x;
    if (axes_[id] == kNoAxis) return (is_late ? at_rows_ : at_tokens_).take(x, axis);
    return is_late && !is_late_[id] ? gather(x, rows_, axis) : x;
  }

  Values add_by_position(const Node& node) {
    const NodeSlots slots = slots_in(graph_, node);
    const auto fits = [&](const Ints& axes) {
      for (size_t i = 0; i < node.operands.size(); ++i) {
        if (axes_[node.operands[i]] != kNoAxis && axes_[node.operands[i]] != axes[i]) return false;
      }
      return true;
    };
    for (int64_t axis = 0; axis < slots.rank(slots.result); ++axis) {
      const std::optional<Ints> axes = axes_with_result(slots, axis);
      if (!axes || !fits(*axes)) continue;
      const bool is_late = is_late_[node.results[0]];
      Values operands;
      for (size_t i = 0; i < node.operands.size(); ++i)
        operands.push_back(operand(node.operands[i], (*axes)[i], is_late));
      assign(axes_, node.results, sublist(*axes, std::ssize(operands)));
      return copy_with_length(node, operands, axis, (is_late ? rows_ : positions_).size());
    }
    refuse(node);
  }

  Values add_attention(const Node& node) {
    const Ints axes = look_up(axes_, node.operands);
    if (axes != Ints{1, 1, 1} && axes != Ints{1, 1, 1, kNoAxis}) refuse(node);
    Values operands = look_up(values_, node.operands);
    const int64_t tokens = positions_.size();
    Value mask = full(builder_, {operands[0].dtype(), {1, 1, 1, tokens}}, 0);
    if (operands.size() == 4) {
      mask = at_tokens_.take(operands[3].dim(2) > 1 ? at_tokens_.take(operands[3], 2) : operands[3], 3);
    }
    const Value start = positions(builder_, {tokens}) - positions_;
    const Value is_own = equal(reshape(start, {1, 1, tokens, 1}), reshape(start, {1, 1, 1, tokens}));
    operands.resize(3);
    operands.push_back(select(is_own, mask, -INFINITY));
    axes_[node.results[0]] = 1;
    return builder_.copy(node, operands);
  }

  const Graph& graph_;
  Builder builder_;
  Values values_;
  Ints axes_;  // for each value that depends on the tokens: the axis that counts them
  Flags is_late_;
  Value positions_;
  Value rows_;
  PositionTaker at_tokens_;
  PositionTaker at_rows_;
};

}  // namespace

Graph pack_sequences(const Graph& graph, int64_t tokens, int64_t rows) {
  return remove_dead_nodes(SequencePacker(graph, tokens, rows).run());
}

Value take_positions(Value x, int64_t axis, Value indices, const std::function<bool(const Node&)>& may_repeat) {
  return PositionTaker(indices, may_repeat).take(x, axis);
}

bool is_in_head(const Node& node) {
  return !node.is(op::kAttention) && !node.is(op::kLayerNorm) && !node.is(op::kRmsNorm);
}

}  // namespace gradloom
