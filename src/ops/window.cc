#include "ops/window.h"

#include "ops/constant.h"
#include "ops/indexing.h"
#include "ops/movement.h"

namespace gradloom {
namespace {

Attributes attributes_of(const Window& window) {
  return {{attr::kSize, window.size},
          {attr::kStrides, window.strides},
          {attr::kDilations, window.dilations},
          {attr::kPadsBegin, window.pads_begin},
          {attr::kPadsEnd, window.pads_end}};
}

void check_activation(const Type& x) {
  check(is_float(x.dtype) && x.rank() >= 3 && x.rank() <= 5, "expected floats with one to three spatial axes");
}

Type windowed_type(const Type& x, const Attributes& attributes, int64_t channels) {
  const Shape space = window_of(attributes).positions(spatial_shape(x.shape));
  return {x.dtype, chain(Shape{x.shape[0]}, space, Shape{channels})};
}

Type convolved_type(const Type& x, const Type& w, const Attributes& attributes) {
  check_activation(x);
  const int64_t groups = attributes[attr::kGroups];
  check(w.dtype == x.dtype && w.rank() == x.rank() && sublist(w.shape, 2) == attributes[attr::kSize],
        "the weights {} do not fit the input and the window", w);
  check(groups > 0 && w.shape[0] % groups == 0 && x.shape.back() % groups == 0 && x.shape.back() / groups == w.shape[1],
        "{} channels in {} groups do not fit the weights {}", x.shape.back(), groups, w);
  return windowed_type(x, attributes, w.shape[0]);
}

// The three convolution operators are the partial derivatives of one trilinear form in x, w and dy. So each one's
// gradients are the other two.
Value forward(const Backward& n, Value x, Value w) {
  return x.builder().add(op::kConv, {x, w}, n.attributes.without(attr::kShape));
}
Value input_grad(const Backward& n, Value x, Value w, Value dy) {
  return x.builder().add(op::kConvInputGrad, {dy, w}, n.attributes.with(attr::kShape, x.shape()));
}
Value weight_grad(const Backward& n, Value x, Value w, Value dy) {
  return x.builder().add(op::kConvWeightGrad, {x, dy}, n.attributes.with(attr::kShape, w.shape()));
}

Value merge_space(Value x) { return reshape(x, {x.dim(0), element_count(spatial_shape(x.shape())), x.dim(-1)}); }

AxisLoops convolution_loops(const NodeSlots& n) {
  const int64_t channels = n.rank(0) - 1;
  const int64_t groups = n.attributes[attr::kGroups];
  const auto loop = [&](int64_t x, int64_t w, int64_t y, int64_t length = 0) {
    AxisLoop made = {{x, w, y}, length};
    if (n.is(op::kConvInputGrad)) std::swap(made.axes[0], made.axes[2]);
    if (n.is(op::kConvWeightGrad)) std::swap(made.axes[1], made.axes[2]);
    if (made.axes[2] == AxisLoop::kWhole) made.axes[2] = AxisLoop::kSummed;
    return made;
  };
  AxisLoops loops = {loop(0, AxisLoop::kWhole, 0), loop(channels, 0, channels, groups)};
  if (groups == 1) loops = {loops[0], loop(AxisLoop::kWhole, 0, channels), loop(channels, 1, AxisLoop::kWhole)};
  // Along an axis where the window is a point, each position is convolved alone.
  const Window window = window_of(n.attributes);
  for (int64_t i = 0; i < std::ssize(window.size); ++i) {
    if (window.size[i] == 1 && window.strides[i] == 1 && window.pads_begin[i] == 0 && window.pads_end[i] == 0)
      loops.push_back(loop(i + 1, AxisLoop::kWhole, i + 1));
  }
  return loops;
}

AxisLoops pooling_loops(const NodeSlots& n) { return n.everywhere({0, n.rank(0) - 1}); }

}  // namespace

const Op op::kConv = {
    .name = "conv",
    .operands = {2},
    .infer = [](const Signature& n) -> Types { return {convolved_type(n[0], n[1], n.attributes)}; },
    .gradient = [](const Backward& n) -> Values {
      return {input_grad(n, n[0], n[1], n.dy), weight_grad(n, n[0], n[1], n.dy)};
    },
    .axes = {convolution_loops},
};

const Op op::kConvInputGrad = {
    .name = "conv_input_grad",
    .operands = {2},
    .infer = [](const Signature& n) -> Types {
      const Type x = {n[0].dtype, n.attributes[attr::kShape]};
      const Type y = convolved_type(x, n[1], n.attributes);
      check(n[0] == y, "the first operand should be {}", y);
      return {x};
    },
    .gradient = [](const Backward& n) -> Values { return {forward(n, n.dy, n[1]), weight_grad(n, n.dy, n[1], n[0])}; },
    .axes = {convolution_loops},
};

const Op op::kConvWeightGrad = {
    .name = "conv_weight_grad",
    .operands = {2},
    .infer = [](const Signature& n) -> Types {
      const Type w = {n[0].dtype, n.attributes[attr::kShape]};
      const Type y = convolved_type(n[0], w, n.attributes);
      check(n[1] == y, "the second operand should be {}", y);
      return {w};
    },
    .gradient = [](const Backward& n) -> Values { return {input_grad(n, n[0], n.dy, n[1]), forward(n, n[0], n.dy)}; },
    .axes = {convolution_loops},
};

const Op op::kMaxPool = {
    .name = "max_pool",
    .operands = {1},
    .infer = [](const Signature& n) -> Types {
      check_activation(n[0]);
      const int64_t area = element_count(spatial_shape(n[0].shape));
      check(area > 0 && area <= INT32_MAX, "expected from 1 to 2^31 spatial positions");
      const Type y = windowed_type(n[0], n.attributes, n[0].shape.back());
      return {y, {DType::kI32, y.shape}};
    },
    .gradient = [](const Backward& n) -> Values {
      return {n.dy.builder().add(op::kMaxUnpool, {n.dy, n.results[1]}, n.attributes.with(attr::kShape, n.x.shape()))};
    },
    .axes = {pooling_loops},
};

const Op op::kMaxUnpool = {
    .name = "max_unpool",
    .operands = {2},
    .infer = [](const Signature& n) -> Types {
      const Type x = {n[0].dtype, n.attributes[attr::kShape]};
      check_activation(n[0]);
      check(n[1] == Type{DType::kI32, n[0].shape}, "expected an i32 position for each element");
      check(x.rank() == n[0].rank() && x.shape[0] == n[0].shape[0] && x.shape.back() == n[0].shape.back(),
            "the batch and the channels should be those of {}", x);
      return {x};
    },
    .gradient = [](const Backward& n) -> Values {
      return {reshape(gather_along(merge_space(n.dy), merge_space(n[1]), 1), n.x.shape())};
    },
    .decompose = [](const Values& operands, const Attributes& attributes) -> Values {
      const Value dy = operands[0];
      const Value zeros = full(dy.builder(), {dy.dtype(), attributes[attr::kShape]}, 0);
      const Value dx = scatter_along(op::kScatterAdd, merge_space(zeros), merge_space(operands[1]), merge_space(dy), 1);
      return {reshape(dx, zeros.shape())};
    },
    .axes = {pooling_loops},
};

Window window_of(const Attributes& attributes) {
  return {attributes[attr::kSize], attributes[attr::kStrides], attributes[attr::kDilations],
          attributes[attr::kPadsBegin], attributes[attr::kPadsEnd]};
}

Value conv(Value x, Value weights, const Window& window, int64_t groups) {
  return x.builder().add(op::kConv, {x, weights}, attributes_of(window).with(attr::kGroups, groups));
}

Value conv_transpose(Value y, Value weights, const Window& window, int64_t groups, const Shape& input_shape) {
  return y.builder().add(op::kConvInputGrad, {y, weights},
                         attributes_of(window).with(attr::kGroups, groups).with(attr::kShape, input_shape));
}

Values max_pool(Value x, const Window& window) {
  return x.builder().add_multiple(op::kMaxPool, {x}, attributes_of(window));
}

Value sum_pool(Value x, const Window& window) {
  // Some models pool a whole image with a window that is far larger. Its last taps meet only padding.
  Window used = window;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t dilation = window.dilations[axis];
    const int64_t reaching = std::max<int64_t>(ceil_div(window.pads_begin[axis] + x.dim(axis + 1), dilation), 1);
    const int64_t idle = std::max<int64_t>(std::min(window.size[axis] - reaching, window.pads_end[axis] / dilation), 0);
    used.size[axis] -= idle;
    used.pads_end[axis] -= idle * dilation;
  }
  const int64_t channels = x.dim(-1);
  return conv(x, full(x.builder(), {x.dtype(), chain(Shape{channels, 1}, used.size)}, 1), used, channels);
}

}  // namespace gradloom
