// Operators that read or write at indices. The indices stay data, and one out of range fails the run.
#include "onnx/format/torch_call.h"
#include "onnx/import/operators/expansion.h"
#include "onnx/import/operators/packed_weights.h"

namespace gradloom::onnx {
namespace {

// `x` with its first `count` axes merged into one.
Value merge_leading(Value x, int64_t count) {
  return reshape(x, chain(Shape{element_count(x.shape(), 0, count)}, sublist(x.shape(), count)));
}

Results gather_slices(Context& n) {
  const int64_t axis = n.axis(n[0].rank(), 0);
  if (const Value rows = axis == 0 ? gather_packed_rows(n[0], n[1]) : Value()) return rows;
  const Value slices = gather(n[0], n[1], axis);
  const std::optional<int64_t> padding = padding_index(n.node());
  if (!padding || axis != 0 || n[0].rank() != 2) return slices;
  const Value is_padding = equal(n[1], scalar(n.builder(), n[1].dtype(), static_cast<double>(*padding)));
  return select(broadcast(is_padding, slices.shape(), {slices.rank() - 1}), stop_gradient(slices), slices);
}

// Each tuple on the last axis of `indices` as one index into the leading axes of `x`, merged. The two share their first
// `batch_axes` axes.
Value merged_indices(Value x, Value indices, int64_t batch_axes) {
  const bool fits = batch_axes >= 0 && batch_axes < indices.rank() && batch_axes + indices.dim(-1) <= x.rank() &&
                    sublist(x.shape(), 0, batch_axes) == sublist(indices.shape(), 0, batch_axes);
  check(fits, "the indices {} do not fit {} with {} batch axes", indices.type(), x.type(), batch_axes);
  const int64_t last = indices.rank() - 1;
  const Shape shape = without(indices.shape(), {last});
  Value merged = broadcast(positions(x.builder(), sublist(shape, 0, batch_axes)), shape, iota(batch_axes, last));
  for (int64_t i = 0; i < indices.dim(last); ++i) {
    const int64_t length = x.dim(batch_axes + i);
    const Value index = slice_at(indices, last, i);
    merged = merged * static_cast<double>(length) + checked_indices(index, length);
  }
  return merged;
}

Results gather_nd(Context& n) {
  const int64_t batch_axes = n.integer("batch_dims", 0);
  const Value indices = merged_indices(n[0], n[1], batch_axes);
  return gather(merge_leading(n[0], batch_axes + n[1].dim(-1)), indices, 0);
}

// Each term is divided before it is added, so that no sum overflows. Integers are rounded down.
Value scatter_mean(Value rows, Value indices, Value updates) {
  check(rows.dtype() != DType::kBool, "bools have no mean");
  const DType wide = is_float(rows.dtype()) ? DType::kF64 : is_unsigned(rows.dtype()) ? DType::kU64 : DType::kI64;
  const Value x = convert(rows, wide);
  const Value terms = convert(updates, wide);
  const Value counts = scatter(op::kScatterAdd, full_like(x, 1), indices, full_like(terms, 1), 0);
  const auto sum_of = [&](Value (*part)(Operand term, Operand count)) {
    const Value own = part(x, counts);
    return scatter(op::kScatterAdd, own, indices, part(terms, gather(counts, indices, 0)), 0);
  };
  const Value quotients = sum_of(operator/);
  if (is_float(wide)) return convert(quotients, rows.dtype());
  const Value rest = sum_of(operator%);
  const Value truncated = quotients + rest / counts;
  return convert(truncated - convert(rest % counts < 0, wide), rows.dtype());
}

// The data with its first `axes` axes merged is what the indices count through.
Results scatter_rows(const Context& n, int64_t axes, Value indices) {
  const std::string reduction = n.text("reduction", "none");
  const Value rows = merge_leading(n[0], axes);
  if (reduction == "mean") return reshape(scatter_mean(rows, indices, n[2]), n[0].shape());
  const bool is_logical = rows.dtype() == DType::kBool;
  const std::map<std::string, const Op*> ops = {
      {"none", &op::kScatter},
      {"add", is_logical ? &op::kScatterMax : &op::kScatterAdd},
      {"mul", is_logical ? &op::kScatterMin : &op::kScatterMul},
      {"max", &op::kScatterMax},
      {"min", &op::kScatterMin},
  };
  check(ops.contains(reduction), "its reduction '{}' is unknown", reduction);
  return reshape(scatter(*ops.at(reduction), rows, indices, n[2], 0), n[0].shape());
}

Results scatter_elements(Context& n) {
  return scatter_rows(n, n[0].rank(), positions_along(n[0].shape(), n[1], n.axis(n[0].rank(), 0)));
}

Results scatter_nd(Context& n) { return scatter_rows(n, n[1].dim(-1), merged_indices(n[0], n[1], 0)); }

// A negative index is out of range here, so it is moved to where it cannot be taken to count from the end.
Value checked_offsets(Value offsets, int64_t length) {
  return checked_indices(select(offsets < 0, offsets - static_cast<double>(length), offsets), length);
}

Results tensor_scatter(Context& n) {
  const Value cache = n[0];
  const Value update = n[1];
  const int64_t axis = n.axis(cache.rank(), -2);
  const std::string mode = n.choice("mode", "linear", {"linear", "circular"});
  check(axis > 0, "its axis is the batch axis");
  check(update.rank() == cache.rank() && update.dim(axis) <= cache.dim(axis) &&
            without(update.shape(), {axis}) == without(cache.shape(), {axis}),
        "the update {} does not fit the cache {}", update.type(), cache.type());
  if (update.size() == 0) return cache;

  const Shape rows = sublist(update.shape(), 0, axis + 1);
  const auto length = static_cast<double>(cache.dim(axis));
  Value offsets = coordinates(n.builder(), rows, axis);
  if (n.has(2)) offsets = offsets + broadcast_along(n[2], rows, 0);
  offsets = mode == "circular" ? offsets % length : checked_offsets(offsets, cache.dim(axis));
  const Value indices = positions_along(sublist(cache.shape(), 0, axis + 1), offsets, axis);
  const Value result = scatter(op::kScatter, merge_leading(cache, axis + 1), indices, update, 0);
  return reshape(result, cache.shape());
}

Results reverse_sequence(Context& n) {
  const Value x = n[0];
  const int64_t batch_axis = n.integer("batch_axis", 1);
  const int64_t time_axis = n.integer("time_axis", 0);
  check((batch_axis == 0 && time_axis == 1) || (batch_axis == 1 && time_axis == 0),
        "its batch_axis and time_axis should be 0 and 1, in either order");
  const Shape rows = {x.dim(0), x.dim(1)};
  const Value lengths = broadcast_along(checked_offsets(n[1], x.dim(time_axis) + 1), rows, batch_axis);
  const Value time = coordinates(n.builder(), rows, time_axis);
  const Value source = select(time < lengths, lengths - 1 - time, time);
  return gather(merge_leading(x, 2), positions_along(rows, source, time_axis), 0);
}

}  // namespace

Operators gather_operators() {
  return {
      {"Gather", gather_slices, {1}},
      {"GatherElements", [](Context& n) -> Results { return gather_along(n[0], n[1], n.axis(n[0].rank(), 0)); }, {1}},
      {"GatherND", gather_nd, {1}},
      {"ReverseSequence", reverse_sequence, {1}},
      {"Scatter", scatter_elements, {1}},
      {"ScatterElements", scatter_elements, {1}},
      {"ScatterND", scatter_nd, {1}},
      {"TensorScatter", tensor_scatter, {2}},
  };
}

}  // namespace gradloom::onnx
