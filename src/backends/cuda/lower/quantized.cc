// A quantized weight stays packed on the device. Each product unpacks it into its scratch, in the factors' type.
#include "ops/quantized.h"

#include "backends/cuda/codegen/scalar.h"
#include "backends/cuda/lower/lowering.h"

namespace gradloom::cuda {
namespace {

constexpr const char* kLevelOf = R"(
template <class Byte> DEVICE f32 level_of(const Byte* row, Index column) {
  constexpr int kPerByte = 8 / kBits;
  const int slot = kHighFirst ? kPerByte - 1 - column % kPerByte : column % kPerByte;
  const int code = kBits == 8 ? row[column] : row[column / kPerByte] >> slot * kBits & (1 << kBits) - 1;
  return $level;
}
)";

constexpr const char* kDequantize = R"(
  const Index row = i / kColumns, block_row = row / kBlockRows;
  Pack<y_t, kWidth> pack;
  FOR_LANES {
    const Index column = i % kColumns + lane, block = column / kBlockColumns;
    const f32 level = level_of(codes + row * kRowBytes, column);
    pack.lanes[lane] = y_t((level - $zero) * f32(scales[block_row * kBlocks + block]));
  }
  store(aligned, y + i, pack);
)";

// `stored` is the codes, the scales and perhaps the zeros.
void launch_dequantize(Sequence& sequence, const Coding& coding, const ArrayList& stored, const Array& matrix) {
  Code code = {.parameters = {{"codes", stored[0]}, {"scales", stored[1]}, packed("y", matrix)},
               .sizes = {{"kBits", coding.bits},
                         {"kHighFirst", coding.high_first ? 1 : 0},
                         {"kColumns", coding.columns},
                         {"kRowBytes", stored[0].shape[1]},
                         {"kBlockRows", coding.block[0]},
                         {"kBlockColumns", coding.block[1]},
                         {"kBlocks", stored[1].shape[1]}},
               .width = pack_width(coding.columns, {matrix})};
  std::vector<std::string> levels;
  for (const double level : coding.levels) levels.push_back(literal(filled({DType::kF32, {}}, level)));
  if (!levels.empty()) code.definitions = strf("__device__ const f32 kLevels[] = {{{}}};", join(levels));
  code.definitions += substitute(kLevelOf, {{"$level", levels.empty() ? "f32(code)" : "kLevels[code]"}});
  std::string zero = strf("f32({})", coding.offset);
  if (stored.size() > 2) {
    code.parameters.push_back({"zeros", stored[2]});
    zero = is_float(stored[2].dtype) ? "f32(zeros[block_row * kBlocks + block])"
                                     : strf("level_of(zeros + block_row * {}, block)", stored[2].shape[1]);
  }
  code.body = substitute(kDequantize, {{"$zero", zero}});
  launch_each(sequence, code, matrix.size());
}

}  // namespace

PreparedKernel lower_dequantize(const Lowering& n) {
  launch_dequantize(n.sequence, Coding::of(n.attributes), n.operands, n.result);
  return n.sequence.finish();
}

PreparedKernel lower_quantized_matmul(const Lowering& n) {
  const Coding coding = Coding::of(n.attributes);
  const int64_t addend = n.attributes[attr::kHasZeros] ? 4 : 3;
  const Array weight = n.sequence.scratch({n[0].dtype, {n[1].shape[0], coding.columns}});
  launch_dequantize(n.sequence, coding, sublist(n.operands, 1, addend), weight);
  return finish_product(n, chain(ArrayList{n[0], weight}, sublist(n.operands, addend)), false,
                        n.attributes[attr::kTransposeB]);
}

}  // namespace gradloom::cuda
