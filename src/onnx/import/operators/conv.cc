// Convolutions. Each works with the channels last, between transposes that a later pass cancels.
#include "onnx/import/operators/activation.h"
#include "onnx/import/operators/expansion.h"
#include "onnx/import/operators/window_attributes.h"

namespace gradloom::onnx {
namespace {

Ints kernel_shape(const Context& n) {
  Ints size = space_of(n[1]);
  check(n[1].rank() == n[0].rank() && n.ints("kernel_shape", size) == size,
        "its weights {} do not fit its input {} and kernel_shape", n[1].type(), n[0].type());
  return size;
}

// Adds any bias, and puts the channels first again.
Value finished(Value y, Value bias) {
  if (!bias) return move_axis(y, -1, 1);
  check(bias.shape() == Shape{y.dim(-1)}, "its bias is {}, but there are {} channels", bias.type(), y.dim(-1));
  return move_axis(y + bias, -1, 1);
}

Value convolved(const Context& n) {
  const Window window = read_window(n, kernel_shape(n), space_of(n[0]));
  return finished(conv(move_axis(n[0], 1, -1), n[1], window, n.integer("group", 1)), n.optional(2));
}

Results transposed_convolution(Context& n) {
  const Shape space = space_of(n[0]);
  Window window = explicit_window(n, kernel_shape(n));
  const int64_t rank = window.rank();
  const int64_t groups = n.integer("group", 1);
  check(groups > 0 && groups <= n[0].dim(1), "{} channels do not make {} groups", n[0].dim(1), groups);
  const Ints extra = axis_list(n, "output_padding", rank, 0);
  const std::string mode = auto_pad(n);
  Ints wanted = n.ints("output_shape", Ints());
  if (std::ssize(wanted) == rank + 2) wanted = sublist(wanted, 2);
  check(wanted.empty() || std::ssize(wanted) == rank, "its output_shape should have {} entries", rank);

  Shape shape = {n[0].dim(0)};
  Shape computed = shape;
  for (int64_t axis = 0; axis < rank; ++axis) {
    check(space[axis] > 0 && space[axis] <= INT32_MAX, "its input {} is empty or too long", n[0].type());
    const int64_t stride = window.strides[axis];
    const int64_t reach = (space[axis] - 1) * stride + extent(window, axis);
    int64_t length = reach + extra[axis];
    if (!wanted.empty()) {
      length = wanted[axis];
    } else if (mode == "NOTSET") {
      length -= window.pads_begin[axis] + window.pads_end[axis];
    } else if (mode != "VALID") {
      length = space[axis] * stride;
    }
    check(length > 0, "its output would have a length of {}", length);
    if (!wanted.empty() || mode != "NOTSET") share_padding(n, window, axis, reach + extra[axis] - length);
    // A convolution ignores less than a stride after its last window. Any more output than that is padding.
    const int64_t reached = reach - window.pads_begin[axis];
    window.pads_end[axis] = std::max<int64_t>(reached - length, 0);
    shape.push_back(length);
    computed.push_back(std::min(length, reached + stride - 1));
  }
  const Shape channels = {element_count(Shape{n[1].dim(1), groups})};
  const Value y = conv_transpose(move_axis(n[0], 1, -1), n[1], window, groups, chain(computed, channels));
  const Value zero = scalar(n.builder(), y.dtype(), 0);
  return finished(pad(y, zero, chain(shape, channels), Ints(y.rank(), 0), Ints(y.rank(), 1)), n.optional(2));
}

Results fused_convolution(Context& n) {
  Value y = convolved(n);
  if (n.has(3)) y = y + broadcast_to(n[3], y.shape());
  std::vector<double> alphas = n.numbers("activation_params", std::vector<double>());
  if (!n.has_attribute("activation")) return y;
  std::vector<double> betas = sublist(alphas, alphas.empty() ? 0 : 1);
  return named_activation(n.text("activation"), alphas, betas)(y);
}

// A depthwise convolution over the state and then the input. The next state is what a later window can reach.
Results causal_convolution(Context& n) {
  const Value x = n[0];
  const Value w = n[1];
  check(x.rank() == 3 && w.rank() == 3 && w.dim(2) > 0, "its weights {} do not fit its input {}", w.type(), x.type());
  const int64_t dilation = n.integer("dilation", 1);
  check(dilation > 0 && dilation <= INT32_MAX, "its dilation is {}", dilation);
  const bool is_linear = n.choice("activation", "none", {"none", "silu", "swish"}) == "none";
  const int64_t reach = element_count(Shape{w.dim(2) - 1, dilation});
  check(!n.has(3) || n[3].dim(2) == reach, "its past_state should hold {} positions", reach);
  const Value history = n.has(3) ? concat({n[3], x}, 2) : pad(x, 2, reach, 0);
  const Value state = slice(history, 2, x.dim(2), history.dim(2));
  if (x.size() == 0) return {x, state};
  const Window window = {{w.dim(2)}, {1}, {dilation}, {0}, {0}};
  const Value sums = conv(move_axis(at_least_f32(history), 1, -1), at_least_f32(w), window, x.dim(1));
  const Value y = finished(sums, n.has(2) ? at_least_f32(n[2]) : Value());
  return {convert(is_linear ? y : y * sigmoid(y), x.dtype()), state};
}

}  // namespace

Operators conv_operators() {
  const Operators standard = {
      {"CausalConvWithState", causal_convolution, {3}},
      {"Conv", [](Context& n) -> Results { return convolved(n); }, {}, "more than three spatial axes"},
      {"ConvTranspose", transposed_convolution, {}, "more than three spatial axes"},
  };
  const Operators microsoft = {{"FusedConv", fused_convolution, {}, "more than three spatial axes"}};
  return chain(standard, in_domain("com.microsoft", microsoft));
}

}  // namespace gradloom::onnx
