// Pooling over regions of interest. A box is [x1, y1, x2, y2], and is cut into bins, each of which gives one output.
#include <cmath>

#include "onnx/import/operators/expansion.h"
#include "onnx/import/operators/taps.h"

namespace gradloom::onnx {
namespace {

void check_inputs(const Context& n, int64_t columns) {
  check(n[0].rank() == 4 && n[1].rank() == 2 && n[1].dim(1) == columns,
        "expected images with four axes and regions with {} columns, found {} and {}", columns, n[0].type(),
        n[1].type());
}

// The boxes' first and last edges on a spatial axis, each as [boxes, 1, 1].
std::pair<Value, Value> edges(Value boxes, int64_t axis) {
  const auto column = [&](int64_t i) { return unsqueeze(slice(boxes, 1, i, i + 1), {2}); };
  return {column(1 - axis), column(3 - axis)};
}

Value counting(Value like, const Shape& shape) { return convert(positions(like.builder(), shape), like.dtype()); }

// The taps of all the samples in each bin of one axis, as [boxes, bins, taps].
Taps bin_taps(const Context& n, int64_t axis, bool averages) {
  const char* usual = n.opset() < 16 ? "output_half_pixel" : "half_pixel";
  const bool is_shifted =
      n.choice("coordinate_transformation_mode", usual, {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const int64_t bins = n.integer(axis == 0 ? "output_height" : "output_width", 1);
  int64_t samples = n.integer("sampling_ratio", 0);
  check(bins > 0 && samples >= 0, "its output lengths should be positive, and its sampling_ratio not negative");

  const auto [begin, end] = edges(at_least_f32(n[1]) * n.number("spatial_scale", 1) - (is_shifted ? 0.5 : 0), axis);
  const Value bin_size = (is_shifted ? end - begin : maximum(end - begin, 1)) / static_cast<double>(bins);
  const Value needed = samples > 0 ? full_like(bin_size, static_cast<double>(samples)) : ceil(bin_size);
  const Value count = maximum(needed, 1);
  // Every box gets as many samples as the largest needs. The spare ones repeat its last, and add nothing to a mean.
  if (samples == 0) samples = std::max<int64_t>(to_ints(n.evaluate(reduce_max(count, {0, 1, 2})))[0], 1);
  const Value sample = counting(begin, {samples});
  const Value position = begin + (counting(begin, {bins, 1}) + (minimum(sample, count - 1) + 0.5) / count) * bin_size;

  const auto length = static_cast<double>(n[0].dim(2 + axis));
  const Value is_near = (position >= -1) & (position <= length) & (needed > 0);
  const Value share =
      averages ? convert(is_near & (sample < count), count.dtype()) / count : convert(is_near, count.dtype());
  const Taps taps = linear_taps(clamp(position, 0, length - 1));
  const Shape shape = chain(Shape{n[1].dim(0)}, axis == 0 ? Shape{bins, 1} : Shape{1, bins}, Shape{2 * samples});
  return {reshape(taps.positions, shape), reshape(taps.weights * unsqueeze(share, {3}), shape)};
}

Results roi_align(Context& n) {
  check_inputs(n, 4);
  const bool averages = n.choice("mode", "avg", {"avg", "max"}) == "avg";
  const std::vector<Taps> taps = {bin_taps(n, 0, averages), bin_taps(n, 1, averages)};
  const Value images = at_least_f32(move_axis(n[0], 1, -1));
  const Value pixels = weighted_pixels(images, reshape(n[2], {n[1].dim(0), 1, 1}), taps);
  // ONNX takes the maximum of the weighted pixels, not of the interpolated samples.
  return move_axis(convert(averages ? reduce_sum(pixels, {-2}) : reduce_max(pixels, {-2}), n[0].dtype()), -1, 1);
}

// Whether each pixel of one axis is in each bin, as [boxes, bins, pixels].
Value bin_members(Value boxes, int64_t axis, int64_t bins, int64_t pixels) {
  const auto [first, last] = edges(boxes, axis);
  const Value bin_size = maximum(last - first + 1, 1) / static_cast<double>(bins);
  const Value bin = counting(boxes, {bins, 1});
  const Value offset = counting(boxes, {pixels}) - first;
  return (offset >= floor(bin * bin_size)) & (offset < ceil((bin + 1) * bin_size));
}

// Maps [boxes, channels, rows, pixels] to [boxes, channels, bins, rows]. The first maximum gets the gradient.
Value bin_maxima(Value x, Value members) {
  const Value is_member = unsqueeze(members, {1, 3});
  const Value first = arg_max(select(is_member, unsqueeze(x, {2}), -INFINITY), -1);
  const Value maxima = matrix_transpose(gather_along(x, matrix_transpose(first), 3));
  return select(reduce_max(is_member, {-1}), maxima, 0);
}

Results max_roi_pool(Context& n) {
  check_inputs(n, 5);
  const Ints bins = n.ints("pooled_shape");
  check(bins.size() == 2 && bins[0] > 0 && bins[1] > 0, "its pooled_shape should be two positive lengths");
  const Value scaled = at_least_f32(slice(n[1], 1, 1, 5)) * n.number("spatial_scale", 1);
  const Value boxes = sign(scaled) * floor(abs(scaled) + 0.5);
  const Value images = gather(n[0], convert(slice_at(n[1], 1, 0), DType::kI64), 0);
  const Value columns = bin_maxima(images, bin_members(boxes, 1, bins[1], images.dim(3)));
  return bin_maxima(columns, bin_members(boxes, 0, bins[0], images.dim(2)));
}

}  // namespace

Operators roi_operators() {
  return {
      {"MaxRoiPool", max_roi_pool, {1}},
      {"RoiAlign", roi_align, {1}, "with `sampling_ratio=0`, the boxes decide a shape"},
  };
}

}  // namespace gradloom::onnx
