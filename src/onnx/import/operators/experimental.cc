// Operators that ONNX defined as experiments and dropped in opset 10. Files from those days still begin with them.
#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

Results affine(Context& n) { return n.number("alpha", 1) * n[0] + n.number("beta", 0); }

Results image_scaler(Context& n) {
  const Value scaled = n[0] * n.number("scale", 1);
  const std::vector<double> bias = n.numbers("bias", std::vector<double>());
  if (bias.empty()) return scaled;
  check(std::ssize(bias) == scaled.dim(1), "it has {} biases for {} channels", bias.size(), scaled.dim(1));
  const Value biases = n.constant(from_doubles({scaled.dtype(), {scaled.dim(1)}}, bias));
  return scaled + broadcast_along(biases, scaled.shape(), 1);
}

// The border is left, top, right and bottom. A scale is the height and width to keep, in place of the last two.
Results crop(Context& n) {
  const Ints border = n.ints("border");
  const Ints scale = n.ints("scale", Ints());
  const auto is_length = [](int64_t length) { return length >= 0 && length <= kMaxElements; };
  check(n[0].rank() == 4 && border.size() == 4 && (scale.empty() || scale.size() == 2) &&
            std::ranges::all_of(chain(border, scale), is_length),
        "its border {} and scale {} do not fit {}", to_string(border), to_string(scale), n[0].type());
  Value y = n[0];
  for (const int64_t axis : {0, 1}) {
    const int64_t begin = border[1 - axis];
    y = slice(y, 2 + axis, begin, scale.empty() ? y.dim(2 + axis) - border[3 - axis] : begin + scale[axis]);
  }
  return y;
}

}  // namespace

Operators experimental_operators() {
  return {
      {"Affine", affine},
      {"Crop", crop},
      {"ImageScaler", image_scaler},
      {"Scale", [](Context& n) -> Results { return n[0] * n.number("scale", 1); }},
  };
}

}  // namespace gradloom::onnx
