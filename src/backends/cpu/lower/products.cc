#include "backends/cpu/kernels/conv.h"
#include "backends/cpu/kernels/generic.h"
#include "backends/cpu/kernels/pool.h"
#include "backends/cpu/lower/lowering.h"

namespace gradloom::cpu {

PreparedKernel lower_matmul(const Lowering& n) {
  const int64_t rank = n.result.rank();
  const bool transpose_a = n.attributes.flag("transpose_a");
  const MatmulShape shape = {
      .batch = element_count(n.result.shape, 0, rank - 2),
      .m = n.result.shape[rank - 2],
      .n = n.result.shape[rank - 1],
      .k = n[0].shape[rank - (transpose_a ? 2 : 1)],
      .transpose_a = transpose_a,
      .transpose_b = n.attributes.flag("transpose_b"),
      .adds_matrix = n.operands.size() == 3 && n[2].rank() > 1,
  };
  if (const DType dtype = n.result.dtype; dtype != DType::kF32) {
    return {.kernel =
                [=](const Buffers& b) {
                  matmul_generic(dtype, shape, b.operands[0], b.operands[1], b.in<void>(2), b.results[0]);
                },
            .slow_path = strf("plain loops on {}", dtype)};
  }
  const Matmul product(shape);
  return {[product](const Buffers& b) { product.run(b.in(0), b.in(1), b.out(0), b.scratch, b.in(2)); },
          product.scratch_bytes(), std::vector<InPlace>(shape.adds_matrix ? 1 : 0, {0, 2})};
}

PreparedKernel lower_conv(const Lowering& n) {
  const ConvPass pass = n.node.is(op::kConv)            ? ConvPass::kForward
                        : n.node.is(op::kConvInputGrad) ? ConvPass::kInputGrad
                                                        : ConvPass::kWeightGrad;
  const Shape& x = pass == ConvPass::kInputGrad ? n.result.shape : n[0].shape;
  const Shape& w = pass == ConvPass::kWeightGrad ? n.result.shape : n[1].shape;
  const ConvShape shape = {
      x[0], x.back(), w[0], n.attributes.integer("groups"), spatial_shape(x), window_of(n.attributes)};
  if (n.result.dtype == DType::kF64) {
    return {.kernel =
                [=](const Buffers& b) { conv_direct(shape, pass, b.in<double>(0), b.in<double>(1), b.out<double>(0)); },
            .slow_path = "plain loops on f64"};
  }
  const std::shared_ptr<const Conv> conv = make_conv(shape, pass);
  return {[conv](const Buffers& b) { conv->run(b.in(0), b.in(1), b.out(0), b.scratch); }, conv->scratch_bytes()};
}

PreparedKernel lower_max_pool(const Lowering& n) {
  const Shape& x = n[0].shape;
  const PoolShape shape = {x[0], x.back(), spatial_shape(x), window_of(n.attributes)};
  if (n.result.dtype == DType::kF64) {
    return {[shape](const Buffers& b) { max_pool(shape, b.in<double>(0), b.out<double>(0), b.out<std::int32_t>(1)); }};
  }
  return {[shape](const Buffers& b) { max_pool(shape, b.in(0), b.out(0), b.out<std::int32_t>(1)); }};
}

}  // namespace gradloom::cpu
