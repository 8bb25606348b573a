#include "onnx/import/operators/packed_weights.h"

#include <numeric>

#include "onnx/import/operators/expansion.h"
#include "ops/quantized.h"

namespace gradloom::onnx {
namespace {

int64_t length_attribute(const Context& n, const std::string& name, const std::optional<int64_t>& fallback = {}) {
  const int64_t length = n.integer(name, fallback);
  check(length > 0 && length <= kMaxElements, "its {} is {}", name, length);
  return length;
}

int64_t bits_attribute(const Context& n) {
  const int64_t bits = n.integer("bits", 4);
  check(contains({2, 4, 8}, bits), "codes of {} bits are not supported, only those of 2, 4 and 8", bits);
  return bits;
}

// A stored tensor stays one constant, so that whatever reads it finds the file's bytes.
Value in_shape(Value x, const Shape& shape, const char* what) {
  check(x.size() == element_count(shape), "its {} are {}, expected {} elements", what, x.type(), to_string(shape));
  if (!x.is(op::kConstant)) return reshape(x, shape);
  return constant(x.builder(), x.attributes()[attr::kValue].reshaped(shape));
}

// Zero points that are floats, or rows of codes. Empty if they are left out.
Value zero_points(Value given, const Coding& coding, const Shape& blocks) {
  if (!given) return {};
  return in_shape(given, is_float(given.dtype()) ? blocks : Shape{blocks[0], coding.bytes_for(blocks[1])},
                  "zero points");
}

// The node's first input is a matrix of bytes or nibbles, and its zero points come after its scales.
Value dequantize_integers(const Context& n, size_t scales, const Ints& block) {
  const int64_t rows = n[0].dim(0);
  Coding coding = {.columns = n[0].dim(1), .block = block};
  const Shape blocks = coding.blocks(rows);
  Value codes = n[0];
  Value zeros = n.optional(scales + 1);
  check(!zeros || zeros.dtype() == codes.dtype(), "its zero points and its levels differ in type");
  // ONNX packs nibbles across the ends of rows, so rows of an odd length are unpacked as the step runs.
  if (const Initializer* stored = n.nibbles(0); stored != nullptr && coding.columns % 2 == 0) {
    coding.bits = 4;
    if (stored->nibbles->is_signed) coding.levels = {0, 1, 2, 3, 4, 5, 6, 7, -8, -7, -6, -5, -4, -3, -2, -1};
    codes = n.constant(stored->value.reshaped({rows, coding.columns / 2}));
    const Initializer* stored_zeros = n.nibbles(scales + 1);
    if (zeros) {
      const bool are_rows = stored_zeros != nullptr && blocks[1] % 2 == 0 && zeros.size() == element_count(blocks);
      zeros = are_rows ? n.constant(stored_zeros->value) : convert(zeros, DType::kF32);
    }
  }
  const Value gains = in_shape(n[scales], blocks, "scales");
  return dequantize(coding, codes, gains, zero_points(zeros, coding, blocks));
}

// The rows and the columns that share a scale, where `length` of them do along one axis.
Ints block_along(int64_t axis, int64_t length) { return axis == 0 ? Ints{length, 1} : Ints{1, length}; }

// The first input times a weight, in the input's own type.
Value apply_weight(const Context& n, Value weight, bool is_transposed, Value bias = {}) {
  check(is_float(n[0].dtype()), "expected floats, found {}", n[0].type());
  const Value x = convert(n[0], weight.dtype());
  const Value y = matmul(x, is_transposed ? matrix_transpose(weight) : weight);
  return convert(bias ? y + broadcast_to(convert(bias, y.dtype()), y.shape()) : y, n[0].dtype());
}

void check_groups_in_order(const Context& n, int64_t columns, int64_t block) {
  const Ints groups = n.is_constant(n[4]) ? to_ints(n.evaluate(n[4])) : Ints();
  const auto is_in_order = [&](int64_t column) { return groups[column] == column / block; };
  check(std::ssize(groups) >= columns && std::ranges::all_of(iota(0, columns), is_in_order),
        "a g_idx that reorders the blocks is not supported; quantize the model without activation order");
}

Results matmul_n_bits(Context& n) {
  n.disregard({"accuracy_level"});  // which lets a runtime round the activations
  const int64_t rows = length_attribute(n, "N");
  const int64_t block = length_attribute(n, "block_size");
  Coding coding = {.bits = bits_attribute(n), .columns = length_attribute(n, "K"), .block = {1, block}};
  check(block * coding.bits % 8 == 0, "its blocks of {} codes do not fill whole bytes", block);
  if (!n.has(3)) coding.offset = int64_t{1} << (coding.bits - 1);
  if (n.has(4)) check_groups_in_order(n, coding.columns, block);
  const Shape blocks = coding.blocks(rows);
  const Value codes = in_shape(n[1], {rows, coding.bytes_for(blocks[1] * block)}, "codes");
  const Value scales = in_shape(n[2], blocks, "scales");
  const Value weight = dequantize(coding, codes, scales, zero_points(n.optional(3), coding, blocks));
  return apply_weight(n, weight, true, n.optional(5));
}

// FP4 has a sign bit and eight magnitudes. NF4 is quantiles of the normal distribution (Dettmers et al., 2023).
std::vector<double> bnb4_levels(int64_t quant_type) {
  check(quant_type == 0 || quant_type == 1, "its quant_type {} is unknown", quant_type);
  if (quant_type == 1) {
    return {-1,           -0.696192801, -0.525073051, -0.394917488, -0.284441382, -0.18477343, -0.0910500363, 0,
            0.0795802996, 0.160930201,  0.246112302,  0.337915242,  0.440709829,  0.562617004, 0.722956836,   1};
  }
  std::vector<double> levels;
  for (const double sign : {1, -1}) {
    for (const double magnitude : {0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0}) levels.push_back(sign * magnitude / 12);
  }
  return levels;
}

// Its blocks run on across the ends of rows, so they are cut into pieces that do not.
Results matmul_bnb4(Context& n) {
  n.disregard({"training_mode"});
  const int64_t rows = length_attribute(n, "N");
  const int64_t columns = length_attribute(n, "K");
  check(columns % 2 == 0, "an odd K is not supported");
  const Value codes = in_shape(n[1], {rows, columns / 2}, "codes");
  const int64_t block = std::min(length_attribute(n, "block_size"), rows * columns);
  const int64_t piece = std::gcd(columns, block);
  const Coding coding = {.bits = 4,
                         .columns = columns,
                         .block = {1, piece},
                         .levels = bnb4_levels(n.integer("quant_type")),
                         .high_first = true};
  Value scales = in_shape(n[2], {ceil_div(rows * columns, block)}, "scales");
  if (piece < block) {
    const Value repeated = broadcast(scales, {scales.size(), block / piece}, {1});
    scales = slice(reshape(repeated, {repeated.size()}), 0, 0, rows * columns / piece);
  }
  const Value weight = dequantize(coding, codes, in_shape(scales, coding.blocks(rows), "scales"));
  return apply_weight(n, weight, n.flag("transB", true));
}

// A table of bytes follows MatMulNBits, and one of int4 or uint4 follows DequantizeLinear.
Value block_quantized_table(const Context& n) {
  const int64_t bits = bits_attribute(n);
  const int64_t axis = normalize_axis(n.integer("quantize_axis", 1), 2);
  const Ints block = block_along(axis, length_attribute(n, "block_size", 128));
  if (n.nibbles(0) != nullptr) {
    check(bits == 4, "its table has 4 bits, but its attribute says {}", bits);
    return dequantize_integers(n, 2, block);
  }
  check(n[0].dtype() == DType::kU8 && axis == 1, "expected int4, uint4, or uint8 with blocks along its rows");
  Coding coding = {.bits = bits, .columns = n[0].dim(1) * 8 / bits, .block = block};
  if (!n.has(3)) coding.offset = int64_t{1} << (bits - 1);
  const Shape blocks = coding.blocks(n[0].dim(0));
  const Value scales = in_shape(n[2], blocks, "scales");
  return dequantize(coding, n[0], scales, zero_points(n.optional(3), coding, blocks));
}

Results gather_block_quantized(Context& n) {
  check(n[0].rank() == 2 && normalize_axis(n.integer("gather_axis", 0), 2) == 0,
        "only rows of a matrix can be gathered");
  return convert(gather_dequantized(block_quantized_table(n), n[1]), n[2].dtype());
}

}  // namespace

bool reads_nibbles(const NodeDef& node) {
  return node.is("DequantizeLinear") || node.is_microsoft("GatherBlockQuantized");
}

Value unpack_nibbles(Builder& builder, const Initializer& initializer) {
  const auto& [shape, is_signed] = *initializer.nibbles;
  const Value bytes = constant(builder, initializer.value.reshaped({1, initializer.value.size()}));
  const Value codes = reshape(unpack_codes(bytes, 4, element_count(shape)), shape);
  return is_signed ? convert(elementwise(ScalarOp::kXor, {codes, 8}), DType::kI8) - 8 : codes;
}

Value dequantize_stored_matrix(const Context& n) {
  const Value x = n[0];
  const Value scales = n[1];
  const bool is_stored = x.is(op::kConstant) || n.nibbles(0) != nullptr;
  if (!is_stored || x.rank() != 2 || x.size() == 0 || !is_integer(x.dtype()) || size_of(x.dtype()) != 1) return {};
  if (!is_float(scales.dtype()) || (n.has(2) && n[2].type() != Type{x.dtype(), scales.shape()})) return {};
  const int64_t length = n.integer("block_size", 0);
  const int64_t given_axis = n.integer("axis", 1);
  if (scales.size() == 1) return dequantize_integers(n, 1, x.shape());
  const int64_t axis = normalize_axis(given_axis, 2);
  if (length == 0) {
    const bool fits = scales.shape() == Shape{x.dim(axis)};
    return fits ? dequantize_integers(n, 1, block_along(1 - axis, x.dim(1 - axis))) : Value();
  }
  const Coding coding = {.columns = x.dim(1), .block = block_along(axis, length_attribute(n, "block_size"))};
  return scales.shape() == coding.blocks(x.dim(0)) ? dequantize_integers(n, 1, coding.block) : Value();
}

Value gather_packed_rows(Value table, Value indices) {
  if (table.is(op::kDequantize)) return gather_dequantized(table, indices);
  const Value rows = table.is(ScalarOp::kConvert) ? gather_packed_rows(table.operand(0), indices) : Value();
  return rows ? convert(rows, table.dtype()) : Value();
}

Operators packed_weights_operators() {
  const Operators rows = {
      {"GatherBlockQuantized", gather_block_quantized, {1, 2, 3}, "anything but rows of a matrix"},
      {"MatMulBnb4", matmul_bnb4, {1, 2}, "an odd `K`"},
      {"MatMulNBits", matmul_n_bits, {1, 2, 3, 4}, "a `g_idx` that reorders; `accuracy_level` is disregarded"},
  };
  return in_domain("com.microsoft", rows);
}

}  // namespace gradloom::onnx
