// The IR has no view of a float's bits, so they are taken apart and put together by arithmetic that is exact in f64.
#include "onnx/import/operators/bit_cast.h"

#include <cmath>
#include <numbers>

#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// IEEE 754's layout: a sign bit, an exponent field and a fraction.
struct FloatFormat {
  explicit FloatFormat(DType dtype)
      : exponent_bits(dtype == DType::kF64   ? 11
                      : dtype == DType::kF16 ? 5
                                             : 8),
        fraction_bits(8 * static_cast<int>(size_of(dtype)) - 1 - exponent_bits) {}

  int infinite_field() const { return (1 << exponent_bits) - 1; }
  int bias() const { return infinite_field() / 2; }
  double fraction_range() const { return std::ldexp(1, fraction_bits); }
  double sign_bit() const { return std::ldexp(1, exponent_bits + fraction_bits); }

  // The power of two that each exponent field stands for. Subnormals share that of the least normal numbers.
  Value power(Value field) const {
    std::vector<double> powers(infinite_field() + 1, INFINITY);
    for (int i = 0; i < infinite_field(); ++i) powers[i] = std::ldexp(1, std::max(i, 1) - bias());
    return gather(constant(field.builder(), from_doubles({DType::kF64, {std::ssize(powers)}}, powers)), field, 0);
  }

  int exponent_bits;
  int fraction_bits;
};

Value bits_of(Value number) {
  const FloatFormat format(number.dtype());
  const Value x = convert(number, DType::kF64);
  const Value magnitude = abs(x);
  // The logarithm is inexact, so the nearest power of two is only a candidate.
  const Value nearest = round(log(magnitude) / std::numbers::ln2) + format.bias();
  const Value candidate = convert(clamp(nearest, 1, format.infinite_field()), DType::kU64);
  const Value field = select((magnitude < format.power(candidate)) & (candidate > 1), candidate - 1, candidate);
  // A NaN's bits cannot be seen. Its field is put out of range, which fails the run.
  const Value power = format.power(select(is_nan(x), format.infinite_field() + 1, field));
  // A normal number's leading 1 carries into the field.
  const Value significand = select(equal(magnitude, INFINITY), 1, magnitude / power) * format.fraction_range();
  const Value bits = (field - 1) * format.fraction_range() + convert(significand, DType::kU64);
  return select((x < 0) | (1 / x < 0), bits + format.sign_bit(), bits);
}

Results bit_cast(Context& n) {
  const Value x = n[0];
  const DType to = dtype_from_code(n.integer("to"));
  check(size_of(to) == size_of(x.dtype()), "{} and {} differ in width", x.dtype(), to);
  if (to == x.dtype()) return x;
  const Value bits = is_float(x.dtype()) ? bits_of(x) : convert(x, DType::kU64);
  return is_float(to) ? float_of(bits, to) : convert(bits, to);
}

}  // namespace

Value float_of(Value bits, DType dtype) {
  const FloatFormat format(dtype);
  const Value field = (bits / format.fraction_range()) & format.infinite_field();
  const Value fraction = convert(bits % format.fraction_range(), DType::kF64) / format.fraction_range();
  const Value number = select(field > 0, fraction + 1, fraction) * format.power(field);
  const Value magnitude = select(equal(field, format.infinite_field()) & (fraction > 0), NAN, number);
  return convert(select((bits & format.sign_bit()) > 0, -magnitude, magnitude), dtype);
}

Operators bit_cast_operators() {
  return {{"BitCast", bit_cast, {0}, "a NaN's payload: reading one fails the run, and a NaN that is made has none"}};
}

}  // namespace gradloom::onnx
