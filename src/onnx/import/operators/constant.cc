// Operators that make a tensor from a few numbers.
#include <cmath>

#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

Tensor constant_value(const Context& n) {
  if (n.has_attribute("value_float")) return filled({DType::kF32, {}}, n.number("value_float"));
  if (n.has_attribute("value_int")) return from_ints({DType::kI64, {}}, {n.integer("value_int")});
  if (n.has_attribute("value_floats")) return float_list(n.numbers("value_floats"));
  if (n.has_attribute("value_ints")) return int_list(n.ints("value_ints"));
  check(!n.has_attribute("value_string") && !n.has_attribute("value_strings"), "strings are not supported");
  return n.tensor(n.has_attribute("sparse_value") ? "sparse_value" : "value");
}

Results constant_of_shape(Context& n) {
  const Tensor value = n.has_attribute("value") ? n.tensor("value") : zeros({DType::kF32, {}});
  check(value.size() == 1, "its value should be one number, found {}", type_of(value));
  return broadcast_to(n.constant(value.reshaped({})), n.input_ints(0));
}

// In unsigned arithmetic, where no difference of two int64 values overflows.
double integer_range_length(int64_t start, int64_t limit, int64_t delta) {
  if (delta > 0 ? limit <= start : limit >= start) return 0;
  const auto distance = [](int64_t a, int64_t b) {
    return static_cast<std::uint64_t>(std::max(a, b)) - static_cast<std::uint64_t>(std::min(a, b));
  };
  const std::uint64_t length = (distance(start, limit) - 1) / distance(delta, 0) + 1;
  return static_cast<double>(length);
}

Results range(Context& n) {
  const DType dtype = n[0].dtype();
  const int64_t stash_type = n.integer("stash_type", code_of(DType::kF32));
  const DType wide = is_half(dtype) ? dtype_from_code(stash_type) : dtype;
  const auto bound = [&](size_t input) { return convert(reshape(n[input], {}), wide); };
  const auto known = [&](Value value) { return to_doubles(n.evaluate(value))[0]; };
  const Value start = bound(0);
  const Value delta = bound(2);
  check(known(delta) != 0, "its delta is 0");
  const double length = is_float(dtype) ? std::ceil((known(bound(1)) - known(start)) / known(delta))
                                        : integer_range_length(n.input_int(0), n.input_int(1), n.input_int(2));
  check(length <= static_cast<double>(kMaxElements), "its length of {} is past the limit of 2^40", length);
  const Value steps = positions(n.builder(), {static_cast<int64_t>(std::max(length, 0.0))});
  return convert(start + convert(steps, wide) * delta, dtype);
}

Results eye_like(Context& n) {
  const Shape shape = n[0].shape();
  check(shape.size() == 2, "expected a matrix, found {}", n[0].type());
  const Value diagonal = coordinates(n.builder(), shape, 1) - coordinates(n.builder(), shape, 0);
  return convert(equal(diagonal, static_cast<double>(n.integer("k", 0))), n.dtype("dtype", n[0].dtype()));
}

// The specification gives an index out of range a row that is all off.
Results one_hot(Context& n) {
  const int64_t depth = n.input_int(1);
  check(depth > 0, "its depth is {}", depth);
  check(n[2].shape() == Shape{2}, "its values should be a pair, found {}", n[2].type());
  const int64_t axis = n.axis(n[0].rank() + 1, -1);
  Value index = unsqueeze(convert(n[0], DType::kI64), {axis});
  if (n.opset() >= 11) index = select(index < 0, index + static_cast<double>(depth), index);
  Shape shape = index.shape();
  shape[axis] = depth;
  return select(equal(index, coordinates(n.builder(), shape, axis)), slice(n[2], 0, 1, 2), slice(n[2], 0, 0, 1));
}

}  // namespace

Operators constant_operators() {
  return {
      {"Constant",
       [](Context& n) -> Results { return n.constant(constant_value(n)); },
       {},
       "strings; sparse values of over 2^26 elements"},
      {"ConstantOfShape", constant_of_shape, {0}},
      {"EyeLike", eye_like, {0}},
      {"OneHot", one_hot, {0, 1, 2}},
      {"Range", range, {0, 1, 2}},
  };
}

}  // namespace gradloom::onnx
