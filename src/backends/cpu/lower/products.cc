#include "backends/cpu/kernels/conv.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/generic.h"
#include "backends/cpu/kernels/pool.h"
#include "backends/cpu/lower/lowering.h"
#include "ops/masked_matmul.h"

namespace gradloom::cpu {
namespace {

MatmulShape matmul_shape(const KernelSpec& n) {
  const int64_t rank = n.result().rank();
  const bool transpose_a = n.attributes[attr::kTransposeA];
  return {
      .batch = element_count(n.result().shape, 0, rank - 2),
      .m = n.result().shape[rank - 2],
      .n = n.result().shape[rank - 1],
      .k = n[0].shape[rank - (transpose_a ? 2 : 1)],
      .transpose_a = transpose_a,
      .transpose_b = n.attributes[attr::kTransposeB],
      .adds_matrix = std::ssize(n.operands) == n.op->operands.most && n.operands.back().rank() > 1,
      .is_masked = n.is(op::kMaskedMatmul),
  };
}

ConvPass conv_pass(const KernelSpec& n) {
  return n.is(op::kConv) ? ConvPass::kForward : n.is(op::kConvInputGrad) ? ConvPass::kInputGrad : ConvPass::kWeightGrad;
}

ConvShape conv_shape(const KernelSpec& n) {
  const Shape& x = conv_pass(n) == ConvPass::kInputGrad ? n.result().shape : n[0].shape;
  const Shape& w = conv_pass(n) == ConvPass::kWeightGrad ? n.result().shape : n[1].shape;
  return {x[0], x.back(), w[0], n.attributes[attr::kGroups], spatial_shape(x), window_of(n.attributes)};
}

ConvTypes conv_types(const KernelSpec& n) { return {n[0].dtype, n[1].dtype, n.result().dtype}; }

// With very few rows, the f32 kernels read b where it lies, which saves more than converting all the rest costs.
bool suits_f32(const KernelSpec& n) {
  return (is_half(n[0].dtype) || is_half(n.result().dtype)) && n[1].dtype == DType::kF32 &&
         matmul_shape(n).m <= 2 * kGemmRowGrain;
}

PreparedKernel lower_matmul_in_f32(const KernelSpec& n) {
  const Matmul product(matmul_shape(n));
  const int64_t a_size = n[0].size(), c_size = n.result().size(),
                addend_size = n.operands.size() == 3 ? n[2].size() : 0;
  const int64_t buffer_bytes = round_up((a_size + c_size + addend_size) * int64_t{sizeof(float)}, kAlignment);
  const Kernel kernel = [=, s = Storage(n)](const Buffers& b) {
    auto* buffer = static_cast<float*>(b.scratch);
    write_f32(s.out(b, 0), c_size, buffer + a_size, [&](FloatPtr c) {
      product.run(read_f32(s.in(b, 0), a_size, buffer), b.in(1), c, static_cast<std::byte*>(b.scratch) + buffer_bytes,
                  read_f32(s.in(b, 2), addend_size, buffer + a_size + c_size));
    });
  };
  return {kernel, buffer_bytes + product.scratch_bytes()};
}

PreparedKernel lower_matmul(const KernelSpec& n) {
  const MatmulShape shape = matmul_shape(n);
  if (const DType dtype = n.result().dtype; dtype != DType::kF32 && !is_half(dtype)) {
    return {.kernel =
                [=](const Buffers& b) {
                  matmul_generic(dtype, shape, b.operands[0], b.operands[1], b.in<void>(2), b.results[0]);
                },
            .slow_path = strf("plain loops on {}", dtype)};
  }
  if (suits_f32(n)) return lower_matmul_in_f32(n);
  const Matmul product(shape, n.result().dtype);
  return {[product, s = Storage(n)](const Buffers& b) {
            product.run(s.in(b, 0), s.in(b, 1), s.out(b, 0), b.scratch, s.in(b, 2));
          },
          product.scratch_bytes(), std::vector<InPlace>(shape.adds_matrix ? 1 : 0, {0, 2})};
}

PreparedKernel lower_masked_matmul(const KernelSpec& n) {
  const MatmulShape shape = matmul_shape(n);
  const Matmul product(shape, n.result().dtype);
  return {[product, s = Storage(n)](const Buffers& b) {
            product.run(s.in(b, 0), s.in(b, 1), s.out(b, 0), b.scratch, s.in(b, 3), b.in<bool>(2));
          },
          product.scratch_bytes(), std::vector<InPlace>(shape.adds_matrix ? 1 : 0, {0, 3})};
}

PreparedKernel lower_conv(const KernelSpec& n) {
  const ConvPass pass = conv_pass(n);
  const ConvShape shape = conv_shape(n);
  if (n.result().dtype == DType::kF64) {
    return {.kernel =
                [=](const Buffers& b) { conv_direct(shape, pass, b.in<double>(0), b.in<double>(1), b.out<double>(0)); },
            .slow_path = "plain loops on f64"};
  }
  const std::shared_ptr<const Conv> conv = make_conv(shape, pass, conv_types(n));
  return {[conv, s = Storage(n)](const Buffers& b) { conv->run(s.in(b, 0), s.in(b, 1), s.out(b, 0), b.scratch); },
          conv->scratch_bytes()};
}

PreparedKernel lower_max_pool(const KernelSpec& n) {
  const Shape& x = n[0].shape;
  const PoolShape shape = {x[0], x.back(), spatial_shape(x), window_of(n.attributes)};
  if (n.result().dtype == DType::kF64) {
    return {[shape](const Buffers& b) { max_pool(shape, b.in<double>(0), b.out<double>(0), b.out<std::int32_t>(1)); }};
  }
  return {
      [shape, s = Storage(n)](const Buffers& b) { max_pool(shape, s.in(b, 0), s.out(b, 0), b.out<std::int32_t>(1)); }};
}

}  // namespace

std::vector<Lowering> product_lowerings() {
  const auto converts = [](const KernelSpec& n) { return conv_converts(conv_shape(n), conv_pass(n), conv_types(n)); };
  return {
      {&op::kMatmul, lower_matmul, [](const KernelSpec&) { return true; }},
      {&op::kMaskedMatmul, lower_masked_matmul, [](const KernelSpec&) { return true; }},
      {&op::kConv, lower_conv, converts},
      {&op::kConvInputGrad, lower_conv, converts},
      {&op::kConvWeightGrad, lower_conv, converts},
      {&op::kMaxPool, lower_max_pool, [](const KernelSpec& n) { return n[0].dtype == n.result().dtype; }},
  };
}

}  // namespace gradloom::cpu
