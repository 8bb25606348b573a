// Operators on an image's patches, laid out as [taps of a window, positions of the window].
#include "onnx/import/operators/expansion.h"
#include "onnx/import/operators/taps.h"
#include "onnx/import/operators/window_attributes.h"

namespace gradloom::onnx {
namespace {

// Where each tap of each patch lies on one axis of the padded image.
Value patch_coordinates(Builder& builder, const Window& window, const Shape& counts, int64_t axis) {
  const Value tap = reshape(coordinates(builder, window.size, axis), {element_count(window.size), 1});
  const Value patch = reshape(coordinates(builder, counts, axis), {element_count(counts)});
  return tap * static_cast<double>(window.dilations[axis]) + patch * static_cast<double>(window.strides[axis]);
}

Results columns_to_image(Context& n) {
  const Value x = at_least_f32(n[0]);
  const Shape space = n.input_ints(1);
  check(element_count(space) > 0, "its image_shape {} is empty", to_string(space));
  const Window window = read_window(n, n.input_ints(2), space);
  const Shape counts = window.positions(space);
  const Shape patches = {element_count(window.size), element_count(counts)};
  check(x.rank() == 3 && x.dim(1) % patches[0] == 0 && x.dim(2) == patches[1],
        "its input {} does not hold {} blocks of {}", n[0].type(), patches[1], patches[0]);
  Shape padded;
  Value pixel = scalar(n.builder(), DType::kI64, 0);
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    padded.push_back(window.pads_begin[axis] + space[axis] + window.pads_end[axis]);
    pixel = pixel * static_cast<double>(padded.back());
    pixel = pixel + patch_coordinates(n.builder(), window, counts, axis);
  }
  const Shape planes = {x.dim(0), x.dim(1) / patches[0]};
  const Value zeros = full(n.builder(), {x.dtype(), chain(planes, Shape{element_count(padded)})}, 0);
  const Value sums = scatter(op::kScatterAdd, zeros, pixel, reshape(x, chain(planes, patches)), 2);
  const Value image = slice(reshape(sums, chain(planes, padded)), chain(planes, space),
                            chain(Ints{0, 0}, window.pads_begin), Ints(2 + window.rank(), 1));
  return convert(image, n[0].dtype());
}

// The displaced patches, as [batch, offset groups, channels of one, taps, positions].
Value deformed_patches(const Context& n, const Window& window, const Shape& counts) {
  const Value x = at_least_f32(n[0]);
  const int64_t groups = n.integer("offset_group", 1);
  check(groups > 0 && groups <= x.dim(1) && x.dim(1) % groups == 0, "{} channels do not make {} offset groups",
        x.dim(1), groups);
  const Shape samples = {x.dim(0), groups, element_count(window.size), element_count(counts)};
  // An input that has `each` numbers for each sample, with those on axis 3.
  const auto for_samples = [&](size_t input, int64_t each) {
    const Shape expected = chain(Shape{x.dim(0), element_count(Shape{groups, samples[2], each})}, counts);
    check(n[input].shape() == expected, "its input {} is {}, expected {}", input, n[input].type(), to_string(expected));
    return reshape(at_least_f32(n[input]), {samples[0], groups, samples[2], each, samples[3]});
  };
  const Value offsets = for_samples(2, window.rank());
  std::vector<Taps> taps;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const Value regular =
        patch_coordinates(n.builder(), window, counts, axis) - static_cast<double>(window.pads_begin[axis]);
    const Value offset = reshape(slice(offsets, 3, axis, axis + 1), samples);
    taps.push_back(linear_taps(convert(regular, x.dtype()) + offset));
  }
  const Value images = move_axis(reshape(x, chain(Shape{x.dim(0) * groups, x.dim(1) / groups}, space_of(x))), 1, -1);
  const Value pixels = weighted_pixels(images, positions(n.builder(), {x.dim(0), groups, 1, 1}), taps);
  const Value patches = move_axis(reduce_sum(pixels, {-2}), -1, 2);
  return n.has(4) ? patches * move_axis(for_samples(4, 1), 3, 2) : patches;
}

Results deformable_convolution(Context& n) {
  const Value w = at_least_f32(n[1]);
  const Window window = read_window(n, space_of(w), space_of(n[0]));
  const Shape counts = window.positions(space_of(n[0]));
  const int64_t groups = n.integer("group", 1);
  check(groups > 0 && w.dim(0) % groups == 0 && element_count(Shape{w.dim(1), groups}) == n[0].dim(1) &&
            n.ints("kernel_shape", window.size) == window.size,
        "its weights {} do not fit its input {}, group and kernel_shape", n[1].type(), n[0].type());
  const int64_t depth = element_count(w.shape(), 1, w.rank());
  const Value patches =
      reshape(deformed_patches(n, window, counts), {n[0].dim(0), groups, depth, element_count(counts)});
  const Shape shape = chain(Shape{n[0].dim(0), w.dim(0)}, counts);
  const Value y = reshape(matmul(reshape(w, {groups, w.dim(0) / groups, depth}), patches), shape);
  return convert(n.has(3) ? y + broadcast_along(at_least_f32(n[3]), shape, 1) : y, n[0].dtype());
}

}  // namespace

Operators patches_operators() { return {{"Col2Im", columns_to_image}, {"DeformConv", deformable_convolution}}; }

}  // namespace gradloom::onnx
