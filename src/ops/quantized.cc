#include "ops/quantized.h"

#include "ops/ops.h"

namespace gradloom {
namespace {

Type dequantized_type(const Types& operands, const Coding& coding) {
  const Type& codes = operands[0];
  const Type& scales = operands[1];
  const bool are_bytes = codes.dtype == DType::kU8 || (codes.dtype == DType::kI8 && coding.bits == 8);
  check(are_bytes && codes.rank() == 2 && codes.shape[1] >= coding.bytes_for(coding.columns),
        "{} does not hold rows of {} codes of {} bits", codes, coding.columns, coding.bits);
  const Shape blocks = coding.blocks(codes.shape[0]);
  check(is_float(scales.dtype) && scales.shape == blocks, "the scales should be {} floats", to_string(blocks));
  if (operands.size() == 3) {
    const Type& zeros = operands[2];
    const Type packed = {codes.dtype, {blocks[0], coding.bytes_for(blocks[1])}};
    check(zeros == packed || (is_float(zeros.dtype) && zeros.shape == blocks), "the zeros should be {}, or {} floats",
          packed, to_string(blocks));
  }
  return {is_half(scales.dtype) ? DType::kF32 : scales.dtype, {codes.shape[0], coding.columns}};
}

Value levels_in(Value bytes, const Coding& coding, int64_t count, DType dtype) {
  const Value codes = unpack_codes(bytes, coding.bits, count, coding.high_first);
  if (coding.levels.empty()) return convert(codes, dtype);
  const Tensor table = from_doubles({dtype, {std::ssize(coding.levels)}}, coding.levels);
  return gather(constant(bytes.builder(), table), codes, 0);
}

// Repeats each element over its block of a matrix of this shape.
Value spread_over_blocks(Value x, const Ints& block, const Shape& shape) {
  const int64_t rows = std::min(block[0], shape[0]);
  const int64_t columns = std::min(block[1], shape[1]);
  const Value repeated = broadcast(x, {x.dim(0), rows, x.dim(1), columns}, {1, 3});
  return slice(reshape(repeated, {x.dim(0) * rows, x.dim(1) * columns}), shape, {0, 0}, {1, 1});
}

Values decompose_dequantize(const Values& x, const Attributes& attributes) {
  const Coding coding = Coding::of(attributes);
  const Value scales = at_least_f32(x[1]);
  const Value levels = levels_in(x[0], coding, coding.columns, scales.dtype());
  const auto spread = [&](Value blocks) { return spread_over_blocks(blocks, coding.block, levels.shape()); };
  if (x.size() == 2) {
    const Value centred = levels - static_cast<double>(coding.offset);
    return {centred * spread(scales)};
  }
  const Value zeros =
      is_float(x[2].dtype()) ? convert(x[2], scales.dtype()) : levels_in(x[2], coding, scales.dim(1), scales.dtype());
  const Value centred = levels - spread(zeros);
  return {centred * spread(scales)};
}

// Rows that have scales of their own are independent, as gathered rows are.
AxisLoops dequantize_loops(const NodeSlots& n) {
  return n.attributes[attr::kBlock][0] == 1 ? AxisLoops{n.everywhere(0)} : AxisLoops();
}

// The position that a quantized product's addend has, if there is one.
int64_t addend_position(const Attributes& attributes) { return attributes[attr::kHasZeros] ? 4 : 3; }

Attributes plain_product(const Attributes& attributes) {
  return {{attr::kTransposeA, false}, {attr::kTransposeB, attributes[attr::kTransposeB]}};
}

Types infer_quantized_matmul(const Signature& n) {
  const int64_t addend = addend_position(n.attributes);
  const int64_t count = std::ssize(n.operands);
  check(count == addend || count == addend + 1, "expected {} or {} operands", addend, addend + 1);
  const Type b = dequantized_type(sublist(n.operands, 1, addend), Coding::of(n.attributes));
  check(b.size() > 0, "it has no codes");
  const Types operands = chain(Types{n[0], b}, sublist(n.operands, addend));
  return op::kMatmul.infer({op::kMatmul, operands, plain_product(n.attributes), {}});
}

Values decompose_quantized_matmul(const Values& x, const Attributes& attributes) {
  Builder& builder = x[0].builder();
  const int64_t addend = addend_position(attributes);
  const Value b = builder.add(op::kDequantize, sublist(x, 1, addend), Coding::of(attributes).attributes());
  return {builder.add(op::kMatmul, chain(Values{x[0], b}, sublist(x, addend)), plain_product(attributes))};
}

}  // namespace

const Op op::kDequantize = {
    .name = "dequantize",
    .operands = {2, 3},
    .infer = [](const Signature& n) -> Types { return {dequantized_type(n.operands, Coding::of(n.attributes))}; },
    .decompose = decompose_dequantize,
    .axes = {dequantize_loops},
};

const Op op::kQuantizedMatmul = {
    .name = "quantized_matmul",
    .operands = {3, 5},
    .infer = infer_quantized_matmul,
    .decompose = decompose_quantized_matmul,
};

Coding Coding::of(const Attributes& attributes) {
  Coding coding = {.bits = attributes[attr::kBits],
                   .columns = attributes[attr::kColumns],
                   .block = attributes[attr::kBlock],
                   .offset = attributes.has(attr::kOffset) ? attributes[attr::kOffset] : 0,
                   .high_first = attributes.has(attr::kHighFirst) && attributes[attr::kHighFirst]};
  check(contains({2, 4, 8}, coding.bits), "its codes have {} bits, expected 2, 4 or 8", coding.bits);
  const auto is_length = [](int64_t length) { return length > 0 && length <= kMaxElements; };
  check(is_length(coding.columns) && coding.block.size() == 2 && std::ranges::all_of(coding.block, is_length),
        "it has {} columns in blocks of {}", coding.columns, to_string(coding.block));
  if (attributes.has(attr::kLevels)) {
    coding.levels = to_doubles(converted(attributes[attr::kLevels], DType::kF32));
    check(coding.bits < 8 && std::ssize(coding.levels) == int64_t{1} << coding.bits,
          "expected a level for each code of 2 or 4 bits");
  }
  return coding;
}

Attributes Coding::attributes() const {
  Attributes all = {{attr::kBits, bits}, {attr::kColumns, columns}, {attr::kBlock, block}};
  if (!levels.empty()) all = all.with(attr::kLevels, from_doubles({DType::kF32, {std::ssize(levels)}}, levels));
  if (offset != 0) all = all.with(attr::kOffset, offset);
  return high_first ? all.with(attr::kHighFirst, true) : all;
}

Value dequantize(const Coding& coding, Value codes, Value scales, Value zeros) {
  const Values operands = zeros ? Values{codes, scales, zeros} : Values{codes, scales};
  return codes.builder().add(op::kDequantize, operands, coding.attributes());
}

Value gather_dequantized(Value matrix, Value indices) {
  Coding coding = Coding::of(matrix.attributes());
  const Value rows = reshape(indices, {indices.size()});
  const auto shared = static_cast<double>(std::exchange(coding.block[0], 1));
  const Value block_rows = shared == 1 ? rows : checked_indices(rows, matrix.dim(0)) / shared;
  Values operands;
  for (size_t i = 0; i < matrix.producer()->operands.size(); ++i) {
    operands.push_back(gather(matrix.operand(i), i == 0 ? rows : block_rows, 0));
  }
  const Value found = matrix.builder().add(op::kDequantize, operands, coding.attributes());
  return reshape(found, chain(indices.shape(), Shape{coding.columns}));
}

Value unpack_codes(Value bytes, int64_t bits, int64_t count, bool high_first) {
  if (bits == 8) return slice(bytes, 1, 0, count);
  const int64_t per_byte = 8 / bits;
  Ints shifts;
  for (int64_t i = 0; i < per_byte; ++i) shifts.push_back(bits * (high_first ? per_byte - 1 - i : i));
  const Value column = unsqueeze(bytes, {2});
  const Value distances = constant(bytes.builder(), from_ints({DType::kU8, {per_byte}}, shifts));
  const Value codes = elementwise(ScalarOp::kShiftRight, {column, distances}) & ((1 << bits) - 1);
  return slice(reshape(codes, {bytes.dim(0), bytes.dim(1) * per_byte}), 1, 0, count);
}

}  // namespace gradloom
