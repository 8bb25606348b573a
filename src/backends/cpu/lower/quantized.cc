#include "ops/quantized.h"

#include <numeric>

#include "backends/cpu/kernels/quantized_matmul.h"
#include "backends/cpu/lower/lowering.h"

namespace gradloom::cpu {
namespace {

// Finds a quantized matrix among a kernel's buffers, where its codes, scales and zeros come in that order.
class QuantizedOperand {
 public:
  QuantizedOperand(const KernelSpec& n, size_t codes, bool has_zeros) : storage_(n), codes_(codes) {
    const Coding coding = Coding::of(n.attributes);
    format_ = {.rows = n[codes].shape[0],
               .columns = coding.columns,
               .row_bytes = n[codes].shape[1],
               .block_rows = coding.block[0],
               .block_columns = coding.block[1],
               .bits = static_cast<int>(coding.bits),
               .is_signed = n[codes].dtype == DType::kI8,
               .high_first = coding.high_first,
               .zero = static_cast<float>(coding.offset)};
    std::iota(format_.levels.begin(), format_.levels.end(), 0.0F);
    std::ranges::copy(coding.levels, format_.levels.begin());
    if (has_zeros) zeros_ = n[codes + 2].dtype;
  }

  QuantizedMatrix in(const Buffers& b) const {
    QuantizedMatrix matrix = {format_, b.in<std::uint8_t>(codes_), storage_.in(b, codes_ + 1)};
    if (zeros_ && is_float(*zeros_)) matrix.zeros = storage_.in(b, codes_ + 2);
    if (zeros_ && !is_float(*zeros_)) matrix.zero_codes = b.in<std::uint8_t>(codes_ + 2);
    return matrix;
  }

 private:
  Storage storage_;
  size_t codes_;
  QuantizedFormat format_ = {};
  std::optional<DType> zeros_;
};

PreparedKernel lower_dequantize(const KernelSpec& n) {
  return {[matrix = QuantizedOperand(n, 0, n.operands.size() == 3)](const Buffers& b) {
    dequantize(matrix.in(b), b.out(0));
  }};
}

PreparedKernel lower_quantized_matmul(const KernelSpec& n) {
  const bool has_zeros = n.attributes[attr::kHasZeros];
  const int addend = has_zeros ? 4 : 3;
  const MatmulShape shape = {.m = n[0].shape[0],
                             .n = n.result().shape[1],
                             .k = n[0].shape[1],
                             .transpose_b = n.attributes[attr::kTransposeB],
                             .adds_matrix = std::ssize(n.operands) > addend && n[addend].rank() > 1};
  const QuantizedMatmul product(shape, n.result().dtype);
  return {[product, addend, weight = QuantizedOperand(n, 1, has_zeros), s = Storage(n)](const Buffers& b) {
            product.run(s.in(b, 0), weight.in(b), s.out(b, 0), b.scratch, s.in(b, addend));
          },
          product.scratch_bytes(), std::vector<InPlace>(shape.adds_matrix ? 1 : 0, {0, addend})};
}

}  // namespace

std::vector<Lowering> quantized_lowerings() {
  const auto has_many_rows = [](const KernelSpec& n) { return n[0].shape[0] > QuantizedMatmul::kFewRows; };
  return {{&op::kDequantize, lower_dequantize}, {&op::kQuantizedMatmul, lower_quantized_matmul, has_many_rows}};
}

}  // namespace gradloom::cpu
