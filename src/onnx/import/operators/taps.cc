#include "onnx/import/operators/taps.h"

#include "ops/ops.h"

namespace gradloom::onnx {
namespace {

Value with_last_axis(Value x) { return unsqueeze(x, {x.rank()}); }

// Every pair of a tap so far and a tap of the next axis, as `combine` joins them.
Value pairs(Value (*combine)(Operand, Operand), Value so_far, Value next) {
  const Value both = combine(with_last_axis(so_far), unsqueeze(next, {next.rank() - 1}));
  return reshape(both, chain(sublist(both.shape(), 0, both.rank() - 2), Shape{both.dim(-2) * both.dim(-1)}));
}

}  // namespace

Taps nearest_taps(Value position) {
  const Value nearest = round(with_last_axis(position));
  return {nearest, full_like(nearest, 1)};
}

Taps linear_taps(Value position) {
  const Value x = with_last_axis(position);
  const Value step = convert(positions(x.builder(), {2}), x.dtype());
  const Value below = floor(x);
  return {below + step, select(equal(step, 0), 1 - (x - below), x - below)};
}

// Keys' kernel, with PyTorch's coefficient.
Taps cubic_taps(Value position) {
  constexpr double kA = -0.75;
  const Value x = with_last_axis(position);
  const Value step = convert(positions(x.builder(), {4}), x.dtype()) - 1;
  const Value below = floor(x);
  const Value distance = select(step <= 0, x - below - step, step - (x - below));
  const Value inner = ((kA + 2) * distance - (kA + 3)) * square(distance) + 1;
  const Value outer = kA * (distance - 1) * square(distance - 2);
  return {below + step, select(abs(step - 0.5) < 1, inner, outer)};
}

Value weighted_pixels(Value images, Value image_index, const std::vector<Taps>& axes) {
  Value pixel = full(images.builder(), {DType::kI64, {1}}, 0);
  Value weight = full(images.builder(), {images.dtype(), {1}}, 1);
  Value is_inside = full(images.builder(), {DType::kBool, {1}}, 1);
  for (int64_t axis = 0; axis < std::ssize(axes); ++axis) {
    const auto length = static_cast<double>(images.dim(1 + axis));
    check(length > 0, "its images are empty");
    const Value index = convert(axes[axis].positions, DType::kI64);
    const Value inside = minimum(maximum(index, 0), length - 1);
    pixel = pairs(operator+, pixel * length, inside);
    weight = pairs(operator*, weight, select(equal(index, inside), convert(axes[axis].weights, images.dtype()), 0));
    is_inside = pairs(operator&, is_inside, equal(index, inside));
  }
  // The image's offset is a term of its own, so that re-batching sees each sample read only its own image.
  const int64_t area = element_count(images.shape(), 1, images.rank() - 1);
  const Value offset = with_last_axis(checked_indices(image_index, images.dim(0))) * static_cast<double>(area);
  const Value rows = reshape(images, {images.dim(0) * area, images.dim(-1)});
  // A weight of zero would not hide a NaN at the edge.
  const Value pixels = gather(rows, offset + pixel, 0);
  return select(with_last_axis(is_inside), pixels, 0) * with_last_axis(weight);
}

}  // namespace gradloom::onnx
