// The two halves of a spatial transformer. A grid's last axis names the spatial axes in reverse, each from -1 to 1.
#include "onnx/import/operators/expansion.h"
#include "onnx/import/operators/taps.h"
#include "onnx/import/operators/window_attributes.h"

namespace gradloom::onnx {
namespace {

// Where -1 and 1 lie, in pixels: at the middle of the outer pixels, or at their outer edges.
struct Span {
  Span(const Context& n, int64_t pixels)
      : last(static_cast<double>(pixels - 1)), low(n.flag("align_corners") ? 0 : -0.5), length(last - 2 * low) {}

  double last;
  double low;
  double length;
};

Value padded(const std::string& padding, const Span& span, Value position) {
  if (padding == "zeros") return position;
  check(padding == "border" || padding == "reflection", "its padding_mode '{}' is unknown", padding);
  if (padding == "reflection" && span.length > 0) {
    const Value phase = abs(position - span.low) % (2 * span.length);
    position = span.low + select(phase < span.length, phase, 2 * span.length - phase);
  }
  return clamp(position, 0, span.last);
}

Taps grid_taps(const std::string& mode, const std::string& padding, const Span& span, Value coordinate) {
  const Value position = (coordinate + 1) * (span.length / 2) + span.low;
  if (mode == "nearest") return nearest_taps(padded(padding, span, position));
  if (mode == "linear" || mode == "bilinear") return linear_taps(padded(padding, span, position));
  check(mode == "cubic" || mode == "bicubic", "its mode '{}' is unknown", mode);
  const Taps taps = cubic_taps(position);
  return {padded(padding, span, taps.positions), taps.weights};
}

Results grid_sample(Context& n) {
  const Shape space = space_of(n[0]);
  const int64_t rank = std::ssize(space);
  const Value grid = at_least_f32(n[1]);
  check(grid.rank() == rank + 2 && grid.dim(0) == n[0].dim(0) && grid.dim(-1) == rank,
        "its grid {} does not fit its input {}", n[1].type(), n[0].type());
  const std::string mode = n.text("mode", "linear");
  std::vector<Taps> taps;
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Value coordinate = slice_at(grid, -1, rank - 1 - axis);
    taps.push_back(grid_taps(mode, n.text("padding_mode", "zeros"), Span(n, space[axis]), coordinate));
  }
  const Value images = move_axis(n[0], 1, -1);
  const bool is_exact = mode == "nearest" && is_integer(images.dtype());
  const Value image_index = positions(n.builder(), chain(Shape{images.dim(0)}, Shape(rank, 1)));
  const Value y = reduce_sum(weighted_pixels(is_exact ? images : as_real(images), image_index, taps), {-2});
  return move_axis(convert(y, images.dtype()), -1, 1);
}

Results affine_grid(Context& n) {
  const Value theta = at_least_f32(n[0]);
  const Shape size = n.input_ints(1);
  const int64_t rank = std::ssize(size) - 2;
  check(rank > 0 && theta.shape() == Shape{size[0], rank, rank + 1}, "its matrices {} do not fit the size {}",
        n[0].type(), to_string(size));
  const Shape space = sublist(size, 2);
  const int64_t points = element_count(space);
  Values rows;
  for (int64_t axis = rank - 1; axis >= 0; --axis) {
    const Span span(n, space[axis]);
    const Value pixel = convert(reshape(coordinates(n.builder(), space, axis), {1, points}), theta.dtype());
    rows.push_back((pixel - span.last / 2) * (span.length > 0 ? 2 / span.length : 0));
  }
  rows.push_back(full_like(rows[0], 1));
  const Value grid = matrix_transpose(matmul(theta, concat(rows, 0)));
  return convert(reshape(grid, chain(Shape{size[0]}, space, Shape{rank})), n[0].dtype());
}

}  // namespace

Operators grid_operators() { return {{"AffineGrid", affine_grid}, {"GridSample", grid_sample, {1}}}; }

}  // namespace gradloom::onnx
