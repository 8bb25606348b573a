// Linear quantization to integers. Rounding is differentiated as the identity, the straight-through estimate, and the
// gradient is 0 where a level saturates.
#include <cmath>

#include "onnx/import/operators/expansion.h"
#include "onnx/import/operators/levels.h"
#include "onnx/import/operators/packed_weights.h"
#include "onnx/import/operators/window_attributes.h"

namespace gradloom::onnx {
namespace {

// A sum of products of levels is exact in this type, in any order.
constexpr DType kAccumulator = DType::kF64;

// These lay a scale or a zero point out so that it broadcasts against x.
using Layout = Value (*)(Value setting, Value x);

Value per_tensor(Value setting, Value /*x*/) {
  check(setting.size() == 1, "expected one scale or zero point for the whole tensor, found {}", setting.type());
  return reshape(setting, {});
}

Value per_axis(Value setting, Value x, int64_t axis) {
  if (setting.size() == 1) return per_tensor(setting, x);
  axis = normalize_axis(axis, x.rank());
  check(setting.shape() == Shape{x.dim(axis)}, "{} does not fit the axis {} of {}", setting.type(), axis, x.type());
  return reshape(setting, chain(setting.shape(), Shape(x.rank() - 1 - axis, 1)));
}

Value per_filter(Value setting, Value w) { return per_axis(setting, w, 0); }

// For the rows (-2) or the columns (-1) of matrices.
template <int64_t Axis>
Value per_line(Value setting, Value x) {
  if (setting.rank() <= 1 && (x.rank() >= 2 || setting.size() == 1)) return per_axis(setting, x, Axis);
  check(setting.rank() >= 2 && setting.rank() <= x.rank() && setting.dim(Axis == -1 ? -2 : -1) == 1 &&
            broadcast_shapes(setting.shape(), x.shape()) == x.shape(),
        "{} does not fit the {} of {}", setting.type(), Axis == -1 ? "columns" : "rows", x.type());
  return setting;
}

Value per_block(Value setting, Value x, int64_t axis, int64_t block) {
  check(block > 0, "its block size is {}", block);
  block = std::min(block, std::max<int64_t>(x.dim(axis), 1));
  Shape shape = x.shape();
  shape[axis] = ceil_div(shape[axis], block);
  check(setting.shape() == shape, "{} does not fit blocks of {} in {}", setting.type(), block, x.type());
  const Shape repeated = chain(sublist(shape, 0, axis + 1), Shape{block}, sublist(shape, axis + 1));
  shape[axis] *= block;
  return slice(reshape(broadcast(setting, repeated, {axis + 1}), shape), axis, 0, x.dim(axis));
}

// An input of QuantizeLinear or DequantizeLinear. Empty if it is left out.
Value setting_of(const Context& n, size_t input) {
  if (!n.has(input)) return {};
  const int64_t block = n.integer("block_size", 0);
  if (block == 0 || n[input].size() == 1) return per_axis(n[input], n[0], n.integer("axis", 1));
  return per_block(n[input], n[0], n.axis(n[0].rank(), 1), block);
}

DType dtype_attribute(const Context& n, const std::string& name, DType fallback) {
  const int64_t code = n.integer(name, 0);
  return code == 0 ? fallback : dtype_from_code(code);
}

// The levels nearest to x, which is already divided by the scale. The zero point may be empty.
Value quantize(Value x, Value zero_point, DType dtype) {
  check(is_integer(dtype) && size_of(dtype) <= 2, "expected levels of 8 or 16 bits, found {}", dtype);
  const double count = std::ldexp(1, 8 * static_cast<int>(size_of(dtype)));
  const double lowest = is_unsigned(dtype) ? 0 : -count / 2;
  const Value level = zero_point ? round(x) + convert(zero_point, x.dtype()) : round(x);
  const Value saturated = clamp(level, lowest, lowest + count - 1);
  return make_levels(saturated, select(equal(level, saturated), x, 0), dtype);
}

// The levels less their zero point, which may be empty, as floats.
Value centred(Value levels, Value zero_point, DType dtype) {
  check(is_integer(levels.dtype()), "expected integer levels, found {}", levels.type());
  const Value x = convert_levels(levels, dtype);
  return zero_point ? x - convert(zero_point, dtype) : x;
}

Results quantize_linear(Context& n) {
  n.disregard({"saturate"});  // which is for 8-bit floats
  const DType dtype = dtype_attribute(n, "output_dtype", n.has(2) ? n[2].dtype() : DType::kU8);
  check(!n.has(2) || n[2].dtype() == dtype, "its zero point should hold {}", dtype);
  DType precision = dtype_attribute(n, "precision", n[1].dtype());
  if (!is_float(precision)) precision = DType::kF64;
  const Value x = convert_levels(n[0], precision);
  const Value scaled = at_least_f32(x / convert(setting_of(n, 1), precision));
  return quantize(scaled, setting_of(n, 2), dtype);
}

Results dequantize_linear(Context& n) {
  const DType dtype = dtype_attribute(n, "output_dtype", n[1].dtype());
  if (const Value matrix = dequantize_stored_matrix(n)) return convert(matrix, dtype);
  const Value x = centred(n[0], setting_of(n, 2), DType::kF32);
  return convert(x * convert(setting_of(n, 1), DType::kF32), dtype);
}

Results dynamic_quantize_linear(Context& n) {
  const Value x = n[0];
  check(x.dtype() == DType::kF32, "expected f32, found {}", x.type());
  const Value low = minimum(reduce_min(x, iota(0, x.rank())), 0);
  const Value range = maximum(reduce_max(x, iota(0, x.rank())), 0) - low;
  const Value scale = select(equal(range, 0), 1, range / 255);
  const Value zero_point = convert(round(-low / scale), DType::kU8);
  return {quantize(x / scale, zero_point, DType::kU8), scale, zero_point};
}

// A factor of an integer product, from the inputs at these positions.
Value factor(const Context& n, size_t levels, size_t zero_point, Layout layout) {
  return centred(n[levels], n.has(zero_point) ? layout(n[zero_point], n[levels]) : Value(), kAccumulator);
}

Value exact_matmul(const Context& n, size_t a_zero_point, size_t b, size_t b_zero_point) {
  const Value left = factor(n, 0, a_zero_point, per_line<-2>);
  return matmul(left, factor(n, b, b_zero_point, per_line<-1>));
}

// Channels last. Padding comes after centring, so it stands for the zero point.
Value exact_conv(const Context& n, size_t x_zero_point, size_t w, size_t w_zero_point) {
  const Value x = factor(n, 0, x_zero_point, per_tensor);
  const Value weights = factor(n, w, w_zero_point, per_filter);
  const Shape size = space_of(weights);
  check(x.rank() == weights.rank() && n.ints("kernel_shape", size) == size,
        "the weights {} do not fit the input {} and the kernel's shape", n[w].type(), n[0].type());
  const Window window = read_window(n, size, space_of(x));
  return conv(move_axis(x, 1, -1), weights, window, n.integer("group", 1));
}

Value as_integers(Value sums) { return make_levels(sums, sums, DType::kI32); }

// Inputs 6 and 7 of both QLinear operators are the result's scale and zero point.
Value requantize(const Context& n, Value sums, Value first_scale, Value second_scale) {
  const Value product = convert(first_scale, DType::kF32) * convert(second_scale, DType::kF32);
  const Value gain = product / convert(per_tensor(n[6], sums), DType::kF32);
  return quantize(convert(sums, DType::kF32) * broadcast_to(gain, sums.shape()), per_tensor(n[7], sums), n[7].dtype());
}

Results qlinear_matmul(Context& n) {
  const Value sums = exact_matmul(n, 2, 3, 5);
  return requantize(n, sums, per_line<-2>(n[1], n[0]), per_line<-1>(n[4], n[3]));
}

Results qlinear_conv(Context& n) {
  Value sums = exact_conv(n, 2, 3, 5);
  if (n.has(8)) sums = sums + per_axis(convert_levels(n[8], kAccumulator), sums, -1);
  return move_axis(requantize(n, sums, per_tensor(n[1], sums), per_axis(n[4], sums, -1)), -1, 1);
}

}  // namespace

Operators quantization_operators() {
  return {
      {"ConvInteger", [](Context& n) -> Results { return move_axis(as_integers(exact_conv(n, 2, 1, 3)), -1, 1); }},
      {"DequantizeLinear",
       dequantize_linear,
       {1, 2},
       "levels of 2 bits, those of 4 that are no initializer, and 8-bit floats"},
      {"DynamicQuantizeLinear", dynamic_quantize_linear},
      {"MatMulInteger", [](Context& n) -> Results { return as_integers(exact_matmul(n, 2, 1, 3)); }},
      {"QLinearConv", qlinear_conv, {1, 4, 6}},
      {"QLinearMatMul", qlinear_matmul, {1, 4, 6}, "8-bit floats"},
      {"QuantizeLinear", quantize_linear, {1, 2}, "levels of fewer than 8 bits, and 8-bit floats"},
  };
}

}  // namespace gradloom::onnx
