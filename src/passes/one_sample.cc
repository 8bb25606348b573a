// A tensor holds its samples as [outer, samples, stride] in row-major order, so one number, the stride, says where they
// are, and a reshape leaves it alone. A walk back from the outputs finds the stride that each value must have. A walk
// forwards then builds one sample's part of each.
#include <map>
#include <set>

#include "ir/rewrite.h"
#include "ops/ops.h"
#include "passes/rebatch.h"
#include "passes/sample_sums.h"
#include "reference/evaluate.h"

namespace gradloom {
namespace {

// The stride of a value that every sample reads whole.
constexpr int64_t kShared = 0;

// Indices into a flattened batch differ between samples by a constant step. Sample s has `value + s * drift`.
struct Part {
  Value value;
  int64_t drift = 0;
};

void check_unmixed(bool holds) { check(holds, "it mixes the samples of a batch, or treats them differently"); }

class Projection {
 public:
  Projection(const Graph& graph, int64_t samples, const Flags& batched_inputs, bool is_built = true)
      : graph_(graph),
        samples_(samples),
        is_built_(is_built),
        is_batched_(dependents_of(graph, batched_inputs)),
        strides_(graph.values.size()) {}

  int64_t leading_stride(ValueId value) const { return graph_.type(value).size() / samples_; }

  // Returns the stride that each input must then have, or nothing for one that is not read. An output without a stride
  // is not wanted.
  std::vector<std::optional<int64_t>> demand(const std::vector<std::optional<int64_t>>& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (outputs[i]) strides_[graph_.outputs[i]].insert(*outputs[i]);
    }
    for (auto node = graph_.nodes.rbegin(); node != graph_.nodes.rend(); ++node) {
      for_each_variant(*node, [&](const Ints& results) {
        const Ints operands = operand_strides(*node, results);
        for (size_t i = 0; i < operands.size(); ++i) {
          if (operands[i] != kUnwanted) strides_[node->operands[i]].insert(operands[i]);
        }
      });
    }
    std::vector<std::optional<int64_t>> inputs;
    for (const ValueId input : graph_.inputs) {
      check_unmixed(strides_[input].size() <= 1);
      inputs.push_back(strides_[input].empty() ? std::nullopt : std::optional(*strides_[input].begin()));
    }
    return inputs;
  }

  Graph build(const Ints& input_strides, const Ints& output_strides) {
    Builder builder;
    for (size_t i = 0; i < input_strides.size(); ++i) {
      const Type& type = graph_.type(graph_.inputs[i]);
      parts_[{graph_.inputs[i], input_strides[i]}] = {
          builder.input({type.dtype, shrunk(type.shape, input_strides[i])}, graph_.input_names[i])};
    }
    index_ = builder.input({DType::kI64, {}});
    for (const Node& node : graph_.nodes) {
      const Builder::Scope scope(builder, node.origin);
      for_each_variant(node, [&](const Ints& results) {
        const std::vector<Part> parts = add(builder, node, results);
        for (size_t i = 0; i < parts.size(); ++i) parts_[{node.results[i], results[i]}] = parts[i];
      });
    }
    Values outputs;
    for (size_t i = 0; i < output_strides.size(); ++i) {
      outputs.push_back(settled(parts_.at({graph_.outputs[i], output_strides[i]})));
    }
    return remove_dead_nodes(builder.finish(outputs));
  }

 private:
  static constexpr int64_t kUnwanted = -1;

  // A value that depends on no sample, such as a tensor of zeros, may be wanted with several strides.
  template <class Visit>
  void for_each_variant(const Node& node, const Visit& visit) const {
    with_context(strf("node '{}'", node.origin.source), [&] {
      if (node.results.size() == 1) {
        for (const int64_t stride : strides_[node.results[0]]) visit(Ints{stride});
        return;
      }
      Ints results;
      for (const ValueId result : node.results) {
        check_unmixed(strides_[result].size() <= 1);
        results.push_back(strides_[result].empty() ? kUnwanted : *strides_[result].begin());
      }
      if (std::ranges::max(results) != kUnwanted) visit(results);
    });
  }

  int64_t axis_of(const Shape& shape, int64_t stride) const {
    const Ints dense = dense_strides(shape);
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (dense[axis] > 0 && stride % dense[axis] == 0 && shape[axis] * dense[axis] % (stride * samples_) == 0) {
        return axis;
      }
    }
    fail("it splits the batch across several axes");
  }

  Shape shrunk(Shape shape, int64_t stride) const {
    if (stride > kShared) shape[axis_of(shape, stride)] /= samples_;
    return shape;
  }

  // Where the samples are in a node's result, and what that asks of its operands.
  struct Site {
    const Graph& graph;
    const Node& node;
    int64_t axis;
    int64_t inner;  // the positions on that axis from one sample to the next

    const Shape& shape(size_t operand) const { return graph.type(node.operands[operand]).shape; }
    int64_t on(size_t operand, int64_t operand_axis) const {
      return inner * dense_strides(shape(operand))[operand_axis];
    }
    int64_t same(size_t operand) const { return on(operand, axis); }
  };

  Ints operand_strides(const Node& node, const Ints& results) const {
    if (node.is(op::kBatchNorm)) {
      const int64_t leading = leading_stride(node.operands[0]);
      check_unmixed((results[0] == leading || results[0] == kUnwanted) && std::max(results[1], results[2]) <= kShared);
      return {leading, kShared, kShared};
    }
    if (node.is(op::kSampleSum)) {
      check_unmixed(results[0] == kShared);
      return {leading_stride(node.operands[0])};
    }
    if (node.is(op::kScan)) return scan_strides(node, results).operands;
    const int64_t stride = std::ranges::max(results);
    const size_t count = node.operands.size();
    if (stride == kShared) check_unmixed(!is_batched_[node.results[0]] || could_update_statistic(node));
    if (stride == kShared || count == 0 || node.op->kind == OpKind::kElementwise || node.is(op::kReshape) ||
        node.is(op::kStopGradient)) {
      Ints same(count, stride);
      return same;
    }
    const Shape& shape = graph_.type(node.results[0]).shape;
    const int64_t axis = axis_of(shape, stride);
    return operand_strides({graph_, node, axis, stride / dense_strides(shape)[axis]}, shape);
  }

  // The update of a running statistic is the one place where a shared value depends on the batch.
  static bool could_update_statistic(const Node& node) {
    return node.op->kind == OpKind::kElementwise || is_view(node);
  }

  Ints operand_strides(const Site& at, const Shape& shape) const {
    const Node& node = at.node;
    if (node.is(op::kGather) || is_scatter(*node.op)) return indexing_strides(at, shape);
    check(node.op->axes.loops != nullptr, "the batch cannot be followed through {}", node.op->name);
    const Ints axes = slots_in(graph_, node).axes_along(at.axis).value_or(Ints());
    check_unmixed(!axes.empty());
    Ints strides;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      strides.push_back(axes[i] == AxisLoop::kWhole ? kShared : at.on(i, axes[i]));
    }
    return strides;
  }

  // Where the indices have the samples, a table that has them too must be in runs along the indexed axis.
  Ints indexing_strides(const Site& at, const Shape& shape) const {
    const Node& node = at.node;
    const int64_t indexed = node.attributes[attr::kAxis];
    const int64_t extra = std::ssize(at.shape(1)) - 1;
    const int64_t runs = element_count(at.shape(0), indexed, std::ssize(at.shape(0))) / samples_;
    if (node.is(op::kGather)) {
      if (at.axis < indexed || at.axis > indexed + extra) {
        return {at.on(0, at.axis < indexed ? at.axis : at.axis - extra), kShared};
      }
      const bool is_in_runs = is_batched_[node.operands[0]];
      check_unmixed(!is_in_runs || at.shape(0)[indexed] % samples_ == 0);
      return {is_in_runs ? runs : kShared, at.on(1, at.axis - indexed)};
    }
    if (at.axis != indexed) return {at.same(0), kShared, at.on(2, at.axis < indexed ? at.axis : at.axis + extra)};
    check_unmixed(at.inner * samples_ == shape[indexed] && extra >= 0 && at.shape(1)[0] % samples_ == 0);
    return {runs, leading_stride(node.operands[1]),
            element_count(at.shape(2), indexed, std::ssize(at.shape(2))) / samples_};
  }

  // A row of a stack has the stack's stride, unless the stack's own axis is the batch.
  struct ScanStrides {
    Ints operands;
    Ints results;
    std::shared_ptr<Projection> body;
  };
  ScanStrides scan_strides(const Node& node, const Ints& wanted) const {
    const ScanLayout layout = ScanLayout::of(node.attributes);
    const Graph& region = *node.regions[0];
    std::vector<std::optional<int64_t>> outputs;
    for (const int64_t stride : wanted) outputs.push_back(stride == kUnwanted ? std::nullopt : std::optional(stride));
    Flags batched = look_up(is_batched_, node.operands);
    for (int64_t i = 0; i < layout.carried; ++i) {
      batched[i] = batched[i] || is_float(region.type(region.inputs[i]).dtype);
    }
    while (true) {
      const auto body = std::make_shared<Projection>(region, samples_, batched, is_built_);
      const std::vector<std::optional<int64_t>> inputs = body->demand(outputs);
      const auto before = outputs;
      for (int64_t i = 0; i < layout.carried; ++i) {
        check_unmixed(!inputs[i] || !outputs[i] || inputs[i] == outputs[i]);
        if (inputs[i]) outputs[i] = inputs[i];
      }
      if (outputs != before) continue;
      ScanStrides strides = {.body = body};
      for (const std::optional<int64_t>& stride : outputs) strides.results.push_back(stride.value_or(kUnwanted));
      for (const std::optional<int64_t>& stride : inputs) strides.operands.push_back(stride.value_or(kShared));
      std::copy_n(strides.results.begin(), layout.carried, strides.operands.begin());
      check_unmixed(!is_built_ || !contains(strides.results, kUnwanted));
      return strides;
    }
  }

  Value settled(const Part& part) const {
    return part.drift == 0 ? part.value
                           : part.value + convert(index_, part.value.dtype()) * static_cast<double>(part.drift);
  }

  Part constant_part(Builder& builder, const Node& node, int64_t stride) const {
    const Tensor whole = reference::evaluate(graph_, node, {})[0];
    const int64_t run = stride * size_of(whole.dtype());
    const auto sample = [&](int64_t index) {
      Tensor part(whole.dtype(), shrunk(whole.shape(), stride));
      for (int64_t outer = 0; outer * stride < part.size(); ++outer) {
        std::copy_n(whole.data() + (outer * samples_ + index) * run, run, part.data() + outer * run);
      }
      return part;
    };
    const Tensor first = sample(0);
    // Unsigned, so that extreme values wrap round.
    const auto at = [](const Tensor& part, int64_t i) { return part.data<std::uint64_t>()[i]; };
    const bool can_drift = (whole.dtype() == DType::kI64 || whole.dtype() == DType::kU64) && first.size() > 0;
    const std::uint64_t drift = can_drift ? at(sample(1), 0) - at(first, 0) : 0;
    check_unmixed(drift <= kMaxElements);
    for (int64_t index = 1; index < samples_; ++index) {
      Tensor part = sample(index);
      for (int64_t i = 0; can_drift && i < part.size(); ++i) part.data<std::uint64_t>()[i] -= drift * index;
      check(identical(part, first), "it holds a constant that differs from sample to sample");
    }
    return {constant(builder, first), static_cast<int64_t>(drift)};
  }

  std::vector<Part> add(Builder& builder, const Node& node, const Ints& results) {
    const int64_t stride = std::ranges::max(results);
    if (node.is(op::kIota) && stride == leading_stride(node.results[0]) && stride != kShared) {
      return {{positions(builder, shrunk(node.attributes[attr::kShape], stride)), stride}};
    }
    if (node.operands.empty() && node.regions.empty() && stride != kShared) {
      return {constant_part(builder, node, stride)};
    }

    const Ints strides = operand_strides(node, results);
    std::vector<Part> operands;
    for (size_t i = 0; i < strides.size(); ++i) operands.push_back(parts_.at({node.operands[i], strides[i]}));
    const int64_t drift = take_drift(node, strides, operands);
    Values values;
    for (const Part& operand : operands) values.push_back(settled(operand));

    Attributes attributes = node.attributes;
    if (attributes.has(attr::kShape))
      attributes = attributes.with(attr::kShape, shrunk(attributes[attr::kShape], stride));
    Regions regions = node.regions;
    if (node.is(op::kScan)) {
      const ScanStrides scan = scan_strides(node, results);
      regions = {make_region(scan.body->build(scan.operands, scan.results))};
      values.push_back(index_);
    }
    std::vector<Part> parts;
    for (const Value value : builder.add_multiple(*node.op, values, attributes, regions)) {
      parts.push_back({value, drift});
    }
    return parts;
  }

  // Clears the operands' drift where the node passes it on or uses it up, and returns the result's.
  int64_t take_drift(const Node& node, const Ints& strides, std::vector<Part>& operands) const {
    const auto take = [&](size_t operand) { return std::exchange(operands[operand].drift, 0); };
    if (is_view(node)) return take(0);
    if (node.is(elementwise_op(ScalarOp::kAdd))) return take(0) + take(1);
    if (node.is(elementwise_op(ScalarOp::kMul)) && operands[0].drift > 0 && operands[1].drift == 0) {
      const double factor = splat_value(operands[1].value).value_or(0);
      const bool fits = factor > 0 && factor * static_cast<double>(operands[0].drift) <= kMaxElements;
      if (fits) return take(0) * static_cast<int64_t>(factor);
    }
    if ((node.is(op::kGather) || is_scatter(*node.op)) && strides[0] != kShared && strides[1] != kShared) {
      const int64_t run = take(1);
      check_unmixed(run * samples_ == graph_.type(node.operands[0]).shape[node.attributes[attr::kAxis]]);
      // Only the data can show that an index stays in its own sample's run. A negative one would reach the run before,
      // so it must fail as one past the end does.
      Value& index = operands[1].value;
      const Origin& origin = node.origin;
      const Builder::Scope scope(index.builder(), {origin.role, origin.placement,
                                                   origin.source + " (within one sample, as re-batching needs)"});
      index = checked_indices(select(index < 0, index - static_cast<double>(run), index), run);
    }
    return 0;
  }

  const Graph& graph_;
  int64_t samples_;
  bool is_built_;     // which needs a stride for every result of a loop
  Flags is_batched_;  // for each value: whether it depends on the batch's data
  std::vector<std::set<int64_t>> strides_;
  std::map<std::pair<ValueId, int64_t>, Part> parts_;
  Value index_;
};

}  // namespace

Flags dependents_of(const Graph& graph, const Flags& inputs) {
  Flags depends(graph.values.size());
  assign(depends, graph.inputs, inputs);
  for (const Node& node : graph.nodes) {
    if (node.is(op::kSampleSum)) continue;
    for (const ValueId result : node.results) depends[result] = any(look_up(depends, node.operands));
  }
  return depends;
}

std::optional<InputStrides> input_strides(const Graph& graph, int64_t samples, const Flags& inputs, size_t output,
                                          int64_t stride) {
  InputStrides outputs(graph.outputs.size());
  outputs[output] = stride;
  try {
    return Projection(graph, samples, inputs, /*is_built=*/false).demand(outputs);
  } catch (const Error&) {
    return std::nullopt;
  }
}

Graph for_one_sample(const Graph& graph, int64_t samples, const Flags& inputs, const Flags& outputs) {
  Projection projection(graph, samples, inputs);
  const auto strides_of = [&](const ValueIds& values, const Flags& is_batched) {
    Ints strides;
    for (size_t i = 0; i < values.size(); ++i) {
      const Type& type = graph.type(values[i]);
      check(!is_batched[i] || (type.rank() > 0 && type.shape[0] % samples == 0),
            "an output, {}, has no batch axis in front", type);
      strides.push_back(is_batched[i] ? projection.leading_stride(values[i]) : kShared);
    }
    return strides;
  };
  const Ints input_strides = strides_of(graph.inputs, inputs);
  const Ints output_strides = strides_of(graph.outputs, outputs);
  const std::vector<std::optional<int64_t>> needed = projection.demand({output_strides.begin(), output_strides.end()});
  for (size_t i = 0; i < needed.size(); ++i) {
    check(needed[i].value_or(input_strides[i]) == input_strides[i], "'{}' {}", graph.input_names[i],
          inputs[i] ? "is not read sample by sample along axis 0" : "has a part for each sample of the batch");
  }
  return projection.build(input_strides, output_strides);
}

}  // namespace gradloom
