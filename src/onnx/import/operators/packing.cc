// Operators on the bits of numbers: casts that keep them, small codes that are packed into words, least significant bit
// first, and GGUF's blocks of quantized weights.
#include <bit>
#include <cmath>
#include <numbers>

#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// IEEE 754's layout: a sign bit, an exponent field and a fraction. The IR has no view of a float's bits, so they are
// taken apart and put together by arithmetic that is exact in f64.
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

// The float of this type whose bits a u64 holds. A NaN loses its payload.
Value float_of(Value bits, DType dtype) {
  const FloatFormat format(dtype);
  const Value field = (bits / format.fraction_range()) & format.infinite_field();
  const Value fraction = convert(bits % format.fraction_range(), DType::kF64) / format.fraction_range();
  const Value number = select(field > 0, fraction + 1, fraction) * format.power(field);
  const Value magnitude = select(equal(field, format.infinite_field()) & (fraction > 0), NAN, number);
  return convert(select((bits & format.sign_bit()) > 0, -magnitude, magnitude), dtype);
}

Results bit_cast(Context& n) {
  const Value x = n[0];
  const DType to = dtype_from_code(n.integer("to"));
  check(size_of(to) == size_of(x.dtype()), "{} and {} differ in width", x.dtype(), to);
  if (to == x.dtype()) return x;
  const Value bits = is_float(x.dtype()) ? bits_of(x) : convert(x, DType::kU64);
  return is_float(to) ? float_of(bits, to) : convert(bits, to);
}

// 1, base, base^2 and so on.
Value powers(Builder& builder, int64_t base, int64_t count) {
  Ints values = {1};
  while (std::ssize(values) < count) values.push_back(values.back() * base);
  return constant(builder, from_ints({DType::kI64, {count}}, values));
}

Shape with_last(Value x, const Shape& last) { return chain(sublist(x.shape(), 0, x.rank() - 1), last); }

// Each run of `count` digits on the last axis as one number. The last run is padded with zeros.
Value from_digits(Value digits, int64_t base, int64_t count) {
  const int64_t runs = ceil_div(digits.dim(-1), count);
  const Value padded = pad(convert(digits, DType::kI64), -1, 0, runs * count - digits.dim(-1));
  return reduce_sum(reshape(padded, with_last(digits, {runs, count})) * powers(digits.builder(), base, count), {-1});
}

// Each number on the last axis as a run of `count` digits.
Value to_digits(Value numbers, int64_t base, int64_t count) {
  const Value column = unsqueeze(convert(numbers, DType::kI64), {numbers.rank()});
  const Value digits = column / powers(numbers.builder(), base, count) % static_cast<double>(base);
  return reshape(digits, with_last(numbers, {numbers.dim(-1) * count}));
}

// A group of codes is one number in their radix, which takes `width` bits.
struct Groups {
  explicit Groups(const Context& n) {
    if (n.has_attribute("bits")) {
      const int64_t bits = n.integer("bits");
      check(bits >= 1 && bits <= 8, "its bits are {}, expected 1 to 8", bits);
      radix = int64_t{1} << bits;
    } else {
      radix = n.integer("radix");
      size = n.integer("group_size");
    }
    check(radix >= 2 && radix <= 256 && size > 0, "its radix is {} and its group_size {}", radix, size);
    int64_t range = 1;
    for (int64_t i = 0; i < size; ++i, range *= radix) check(range <= INT64_MAX / radix, "its groups exceed 63 bits");
    width = std::bit_width(static_cast<std::uint64_t>(range - 1));
  }

  int64_t radix = 0;
  int64_t size = 1;
  int64_t width = 0;
};

int64_t word_bits(DType dtype) {
  check(dtype == DType::kU8 || dtype == DType::kU32, "its words are {}, expected u8 or u32", dtype);
  return 8 * size_of(dtype);
}

Results pack(Context& n) {
  const Groups groups(n);
  const int64_t axis = n.axis(n[0].rank(), -1);
  const DType dtype = n.dtype("output_type", DType::kU8);
  const Value bits = to_digits(from_digits(move_axis(n[0], axis, -1), groups.radix, groups.size), 2, groups.width);
  return move_axis(convert(from_digits(bits, 2, word_bits(dtype)), dtype), -1, axis);
}

Results unpack(Context& n) {
  const Groups groups(n);
  const int64_t axis = n.axis(n[0].rank(), -1);
  const int64_t count = n.input_int(1);
  check(count >= 0 && count <= kMaxElements, "its count is {}", count);
  const int64_t used = ceil_div(count, groups.size) * groups.width;
  const int64_t word = word_bits(n[0].dtype());
  check(n[0].dim(axis) == ceil_div(used, word), "{} does not hold {} codes", n[0].type(), count);
  const Value bits = slice(to_digits(move_axis(n[0], axis, -1), 2, word), -1, 0, used);
  const Value codes = to_digits(from_digits(bits, 2, groups.width), groups.radix, groups.size);
  return move_axis(convert(slice(codes, -1, 0, count), DType::kU8), -1, axis);
}

// Reads the fields of GGUF's blocks, which are the rows of a matrix of bytes.
struct Blocks {
  static constexpr int64_t kElements = 32;

  Value field(int64_t offset, int64_t length) const { return slice(bytes, 1, offset, offset + length); }
  Value half(int64_t offset) const {
    return convert(float_of(convert(from_digits(field(offset, 2), 256, 2), DType::kU64), DType::kF16), DType::kF32);
  }
  // Every format ends with its codes. The low halves of the bytes come first.
  Value nibbles() const {
    const Value pairs = field(bytes.dim(1) - kElements / 2, kElements / 2);
    const Value low = pairs % 16;
    return convert(concat({low, pairs / 16}, 1), DType::kF32);
  }
  Value five_bits(int64_t offset) const {
    const Value low = nibbles();
    return low + 16 * convert(to_digits(field(offset, 4), 2, 8), DType::kF32);
  }
  Value signed_bytes(int64_t offset) const {
    return convert(convert(field(offset, kElements), DType::kI8), DType::kF32);
  }
  Value looked_up(const std::vector<double>& table, Value codes) const {
    const Value entries = constant(bytes.builder(), float_list(table));
    return gather(entries, convert(codes, DType::kI64), 0);
  }

  Value bytes;
};

Value decode_iq4_nl(const Blocks& b) {
  const Value scale = b.half(0);
  return scale * b.looked_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}, b.nibbles());
}

// The codes are doubled and the scale is halved, so that the greatest scale is finite.
Value decode_mxfp4(const Blocks& b) {
  std::vector<double> scales(256);
  for (int exponent = 0; exponent < 256; ++exponent) scales[exponent] = std::ldexp(1, exponent - 128);
  const Value scale = b.looked_up(scales, b.field(0, 1));
  return scale * b.looked_up({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, b.nibbles());
}

struct Format {
  int64_t bytes;
  Value (*decode)(const Blocks& b);
};

Results dequantize_packed(Context& n) {
  const std::map<std::string, Format> formats = {
      {"gguf:q4_0", {18, [](const Blocks& b) { return b.half(0) * (b.nibbles() - 8); }}},
      {"gguf:q4_1", {20, [](const Blocks& b) { return b.half(0) * b.nibbles() + b.half(2); }}},
      {"gguf:q5_0", {22, [](const Blocks& b) { return b.half(0) * (b.five_bits(2) - 16); }}},
      {"gguf:q5_1", {24, [](const Blocks& b) { return b.half(0) * b.five_bits(4) + b.half(2); }}},
      {"gguf:q8_0", {34, [](const Blocks& b) { return b.half(0) * b.signed_bytes(2); }}},
      {"gguf:q8_1", {36, [](const Blocks& b) { return b.half(0) * b.signed_bytes(4); }}},
      {"gguf:iq4_nl", {18, decode_iq4_nl}},
      {"gguf:mxfp4", {17, decode_mxfp4}},
  };
  const std::string name = n.text("format");
  check(formats.contains(name), "its format '{}' is not supported", name);
  const Format& format = formats.at(name);
  const Shape shape = n.ints("shape");
  const int64_t count = element_count(shape) / Blocks::kElements;
  check(!shape.empty() && shape.back() % Blocks::kElements == 0 &&
            n[0].type() == Type{DType::kU8, {count * format.bytes}},
        "{} does not hold the blocks of a {}", n[0].type(), to_string(shape));
  const Value y = reshape(format.decode({reshape(n[0], {count, format.bytes})}), shape);
  return convert(y, n.dtype("output_dtype", DType::kF32));
}

}  // namespace

Operators packing_operators() {
  return {
      {"BitCast", bit_cast, {0}, "a NaN's payload: reading one fails the run, and a NaN that is made has none"},
      {"DequantizePacked", dequantize_packed, {}, "formats whose blocks do not have 32 elements"},
      {"Pack", pack},
      {"Unpack", unpack, {1}},
  };
}

}  // namespace gradloom::onnx
