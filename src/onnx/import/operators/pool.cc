// Poolings. Each works with the channels last, between transposes that a later pass cancels.
#include "onnx/import/operators/expansion.h"
#include "onnx/import/operators/levels.h"
#include "onnx/import/operators/window_attributes.h"

namespace gradloom::onnx {
namespace {

Value channels_last(const Context& n) { return move_axis(n[0], 1, -1); }
// As the input's type and layout.
Value restored(const Context& n, Value y) { return move_axis(convert(y, n[0].dtype()), -1, 1); }

Window declared_window(const Context& n) { return read_window(n, n.ints("kernel_shape"), space_of(n[0])); }

// ceil_mode admits one more window, by padding, unless that window would start past the input.
Window sliding_window(const Context& n) {
  Window window = declared_window(n);
  if (!n.flag("ceil_mode")) return window;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t input_end = window.pads_begin[axis] + n[0].dim(2 + axis);
    const int64_t stride = window.strides[axis];
    const int64_t slack = input_end + window.pads_end[axis] - extent(window, axis);
    if (slack <= -stride) continue;  // no window fits, which the pooling reports
    const int64_t last_start = round_up(slack, stride);
    const int64_t start = last_start < input_end ? last_start : last_start - stride;
    window.pads_end[axis] = std::max<int64_t>(start + extent(window, axis) - input_end, 0);
  }
  return window;
}

// ONNX counts positions through the whole channels-first tensor.
Value flat_indices(const Context& n, Value spatial_positions) {
  const Shape space = space_of(n[0]);
  const int64_t rank = std::ssize(space);
  Value position = convert(move_axis(spatial_positions, -1, 1), DType::kI64);
  if (n.flag("storage_order")) {
    Ints order = iota(0, rank);
    std::ranges::reverse(order);
    const Value column_major = transpose(positions(n.builder(), pick(space, order)), order);
    position = gather(reshape(column_major, {column_major.size()}), position, 0);
  }
  const Value plane = positions(n.builder(), chain(sublist(n[0].shape(), 0, 2), Shape(rank, 1)));
  return plane * static_cast<double>(element_count(space)) + position;
}

Results max_pooling(Context& n) {
  const Window window = sliding_window(n);
  const Value x = channels_last(n);
  // f32 holds every 8-bit integer.
  const bool is_quantized = size_of(x.dtype()) == 1;
  Values pooled = max_pool(is_quantized ? convert_levels(x, DType::kF32) : x, window);
  // A window that holds only padding gives -inf.
  if (is_quantized) pooled[0] = make_levels(pooled[0], maximum(pooled[0], INT16_MIN), x.dtype());
  if (n.wants(1)) return {restored(n, pooled[0]), flat_indices(n, pooled[1])};
  n.disregard({"storage_order"});
  return restored(n, pooled[0]);
}

// How many elements each window averages. The padding that ceil_mode adds never counts.
Operand window_counts(const Context& n, Window window, DType dtype) {
  Shape space = space_of(n[0]);
  if (n.flag("count_include_pad")) {
    const Window declared = declared_window(n);
    for (int64_t axis = 0; axis < window.rank(); ++axis) {
      const int64_t counted_end = std::min(declared.pads_end[axis], window.pads_end[axis]);
      space[axis] += std::exchange(window.pads_begin[axis], 0) + counted_end;
      window.pads_end[axis] -= counted_end;
    }
  }
  const Ints none(window.rank(), 0);
  if (window.pads_begin == none && window.pads_end == none) return static_cast<double>(element_count(window.size));
  return maximum(sum_pool(full(n.builder(), {dtype, chain(Shape{1}, space, Shape{1})}, 1), window), 1);
}

Results average_pooling(Context& n) {
  const Window window = sliding_window(n);
  const Value sums = sum_pool(at_least_f32(channels_last(n)), window);
  return restored(n, sums / window_counts(n, window, sums.dtype()));
}

// The p-norm of each group that `sum` adds up. Its gradient is 0 where the norm is.
template <class Sum>
Value lp_pooled(const Context& n, const Sum& sum) {
  const auto p = static_cast<double>(n.integer("p", 2));
  check(p >= 1, "its p is {}, expected at least 1", p);
  const Value x = at_least_f32(channels_last(n));
  const Value total = sum(p == 2 ? square(x) : pow(abs(x), p));
  const Value is_zero = equal(total, 0);
  return restored(n, select(is_zero, 0, pow(select(is_zero, 1, total), 1 / p)));
}

Results lp_pooling(Context& n) {
  const Window window = sliding_window(n);
  return lp_pooled(n, [&](Value x) { return sum_pool(x, window); });
}

Value over_space(Value (*reduction)(Value, const Ints&), Value x) {
  const Ints axes = iota(1, x.rank() - 1);
  return unsqueeze(reduction(x, axes), axes);
}

Results global_average_pooling(Context& n) { return restored(n, over_space(reduce_mean, channels_last(n))); }
Results global_max_pooling(Context& n) { return restored(n, over_space(reduce_max, channels_last(n))); }
Results global_lp_pooling(Context& n) {
  return lp_pooled(n, [](Value x) { return over_space(reduce_sum, x); });
}

// The indices count through the whole result.
Results max_unpooling(Context& n) {
  const Window window = declared_window(n);
  Shape shape = n[0].shape();
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    shape[2 + axis] = element_count(Shape{shape[2 + axis], window.strides[axis]}) - window.strides[axis] +
                      extent(window, axis) - window.pads_begin[axis] - window.pads_end[axis];
  }
  const Shape wanted = n.has(2) ? n.input_ints(2) : shape;
  check(wanted.size() == shape.size(), "its output_shape {} should have {} entries", to_string(wanted), shape.size());
  const Value zeros = full(n.builder(), {n[0].dtype(), {element_count(wanted)}}, 0);
  return reshape(scatter(op::kScatter, zeros, n[1], n[0], 0), wanted);
}

}  // namespace

Operators pool_operators() {
  constexpr std::string_view kLimits = "more than three spatial axes";
  return {
      {"AveragePool", average_pooling, {}, kLimits},
      {"GlobalAveragePool", global_average_pooling},
      {"GlobalLpPool", global_lp_pooling},
      {"GlobalMaxPool", global_max_pooling},
      {"LpPool", lp_pooling, {}, kLimits},
      {"MaxPool", max_pooling, {}, kLimits},
      {"MaxUnpool", max_unpooling},
  };
}

}  // namespace gradloom::onnx
