#include "backends/cpu/kernels/attention.h"
#include "backends/cpu/kernels/moments.h"
#include "backends/cpu/kernels/norm.h"
#include "backends/cpu/kernels/pool.h"
#include "backends/cpu/kernels/softmax.h"
#include "backends/cpu/lower/lowering.h"

namespace gradloom::cpu {
namespace {

int64_t row_count(const Type& x) { return element_count(x.shape, 0, x.rank() - 1); }

void check_labels(std::span<const int64_t> labels, int64_t classes, int64_t ignore_index) {
  for (const int64_t label : labels) {
    check(label == ignore_index || (label >= 0 && label < classes),
          "the label {} is out of range: expected 0 to {}, or {} to ignore", label, classes - 1, ignore_index);
  }
}

int64_t row_buffer_bytes(const KernelSpec& n) {
  return is_half(n[0].dtype) || is_half(n.result().dtype) ? softmax_scratch_bytes(row_count(n[0]), n[0].shape.back())
                                                          : 0;
}

NormShape norm_shape(const KernelSpec& n) {
  const bool centered = n.is(op::kLayerNorm) || n.is(op::kLayerNormGrad);
  return {row_count(n[0]), n[0].shape.back(), static_cast<float>(n.attributes[attr::kEpsilon]), centered};
}

AttentionShape attention_shape(const KernelSpec& n, size_t mask_operand) {
  const Shape& q = n[0].shape;
  const Shape& v = n[2].shape;
  Ints strides(4, 0);
  if (mask_operand < n.operands.size()) {
    const Shape& mask = n[mask_operand].shape;
    strides = dense_strides(mask);
    for (size_t axis = 0; axis < 3; ++axis) strides[axis] *= mask[axis] == 1 ? 0 : 1;
  }
  const auto scale = static_cast<float>(n.attributes[attr::kScale]);
  return {q[0], q[2],  v[2],       q[1],       v[1],       q[3],
          v[3], scale, strides[0], strides[1], strides[2], masking_of(n.attributes)};
}

PreparedKernel lower_max_unpool(const KernelSpec& n) {
  const UnpoolShape shape = {n[0].shape[0], element_count(spatial_shape(n[0].shape)),
                             element_count(spatial_shape(n.result().shape)), n[0].shape.back()};
  return {[shape, s = Storage(n)](const Buffers& b) {
            max_unpool(shape, s.in(b, 0), b.in<std::int32_t>(1), s.out(b, 0), b.scratch);
          },
          max_unpool_scratch_bytes(shape, n.result().dtype)};
}

PreparedKernel lower_softmax(const KernelSpec& n) {
  const auto kernel = n.is(op::kSoftmax) ? cpu::softmax : cpu::log_softmax;
  return {[kernel, s = Storage(n), rows = row_count(n[0]), columns = n[0].shape.back()](const Buffers& b) {
            kernel(s.in(b, 0), s.out(b, 0), rows, columns, b.scratch);
          },
          row_buffer_bytes(n),
          {{0, 0}}};
}

PreparedKernel lower_cross_entropy(const KernelSpec& n) {
  const int64_t rows = n[0].shape[0];
  const int64_t classes = n[0].shape[1];
  const int64_t ignore_index = n.attributes[attr::kIgnoreIndex];
  const bool is_forward = n.is(op::kCrossEntropy);
  const Kernel kernel = [=, s = Storage(n)](const Buffers& b) {
    const auto* labels = b.in<int64_t>(1);
    check_labels({labels, static_cast<size_t>(rows)}, classes, ignore_index);
    is_forward ? cross_entropy(s.in(b, 0), labels, b.out(0), rows, classes, ignore_index, b.scratch)
               : cross_entropy_grad(s.in(b, 0), labels, b.in(2), s.out(b, 0), rows, classes, ignore_index, b.scratch);
  };
  return {kernel, row_buffer_bytes(n), std::vector<InPlace>(is_forward ? 0 : 1, {0, 0})};
}

PreparedKernel lower_norm(const KernelSpec& n) {
  const NormShape shape = norm_shape(n);
  return {
      [shape, s = Storage(n)](const Buffers& b) { norm(shape, s.in(b, 0), b.in(1), b.in(2), s.out(b, 0), b.scratch); },
      norm_scratch_bytes(shape),
      {{0, 0}}};
}

PreparedKernel lower_norm_grad(const KernelSpec& n) {
  const NormShape shape = norm_shape(n);
  return {[shape, s = Storage(n)](const Buffers& b) {
            norm_grad(shape, s.in(b, 0), b.in(1), s.in(b, 2), s.out(b, 0), b.out(1), b.out(2), b.scratch);
          },
          norm_grad_scratch_bytes(shape),
          {{0, 2}, {0, 0}}};
}

PreparedKernel lower_moments(const KernelSpec& n) {
  const int64_t columns = n[0].shape.back();
  return {[columns, s = Storage(n), rows = row_count(n[0])](const Buffers& b) {
            moments(s.in(b, 0), rows, columns, b.out(0), b.out(1), b.scratch);
          },
          moments_scratch_bytes(columns)};
}

PreparedKernel lower_attention(const KernelSpec& n) {
  if (n.is(op::kAttention)) {
    const Attention heads(attention_shape(n, 3));
    return {[heads, s = Storage(n)](const Buffers& b) {
              heads.forward(s.in(b, 0), s.in(b, 1), s.in(b, 2), b.in(3), s.out(b, 0), b.scratch);
            },
            heads.scratch_bytes()};
  }
  const Attention heads(attention_shape(n, 4));
  return {[heads, s = Storage(n)](const Buffers& b) {
            heads.backward(s.in(b, 0), s.in(b, 1), s.in(b, 2), b.in(4), s.in(b, 3), s.out(b, 0), s.out(b, 1),
                           s.out(b, 2), b.scratch);
          },
          heads.scratch_bytes()};
}

// Activations may be stored in 16 bits. Weights, masks, losses and statistics are f32.
bool only_these_are_half(const KernelSpec& n, const Ints& operands, const Ints& results) {
  const auto fits = [](const Types& types, const Ints& allowed) {
    return std::ranges::all_of(without(iota(0, std::ssize(types)), allowed),
                               [&](int64_t i) { return !is_half(types[i].dtype); });
  };
  return fits(n.operands, operands) && fits(n.results, results);
}

}  // namespace

std::vector<Lowering> composite_lowerings() {
  const auto x = [](const KernelSpec& n) { return only_these_are_half(n, {0}, {}); };
  const auto x_and_y = [](const KernelSpec& n) { return only_these_are_half(n, {0}, {0}); };
  const auto x_dy_and_dx = [](const KernelSpec& n) { return only_these_are_half(n, {0, 2}, {0}); };
  return {
      {&op::kMaxUnpool, lower_max_unpool, x_and_y},
      {&op::kSoftmax, lower_softmax, x_and_y},
      {&op::kLogSoftmax, lower_softmax, x_and_y},
      {&op::kCrossEntropy, lower_cross_entropy, x},
      {&op::kCrossEntropyGrad, lower_cross_entropy, x_and_y},
      {&op::kLayerNorm, lower_norm, x_and_y},
      {&op::kRmsNorm, lower_norm, x_and_y},
      {&op::kLayerNormGrad, lower_norm_grad, x_dy_and_dx},
      {&op::kRmsNormGrad, lower_norm_grad, x_dy_and_dx},
      {&op::kMoments, lower_moments, x},
      {&op::kAttention, lower_attention, [](const KernelSpec& n) { return only_these_are_half(n, {0, 1, 2}, {0}); }},
      {&op::kAttentionGrad, lower_attention,
       [](const KernelSpec& n) { return only_these_are_half(n, {0, 1, 2, 3}, {0, 1, 2}); }},
  };
}

}  // namespace gradloom::cpu
