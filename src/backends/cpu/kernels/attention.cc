#include "backends/cpu/kernels/attention.h"

#include <algorithm>
#include <cstddef>

#include "backends/cpu/kernels/attention_rows.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/partial_sums.h"

namespace gradloom::cpu {
namespace {

// Longer blocks pack k and v less often, and shorter ones skip more of a causal mask.
constexpr int64_t kBlockQueries = 48;
constexpr int64_t kFloatBytes = sizeof(float);

int64_t blocks_per_head(const AttentionShape& s) { return ceil_div(s.queries, kBlockQueries); }
int64_t blocks_per_kv_head(const AttentionShape& s) { return s.heads / s.kv_heads * blocks_per_head(s); }
int64_t k_size(const AttentionShape& s) { return s.batch * s.keys * s.kv_heads * s.depth; }
int64_t v_size(const AttentionShape& s) { return s.batch * s.keys * s.kv_heads * s.value_depth; }

// An odd number of cache lines, so that a column of scores spreads over all the cache's sets.
int64_t score_stride(const AttentionShape& s) { return (ceil_div(s.keys, kGemmColumnGrain) | 1) * kGemmColumnGrain; }
int64_t score_size(const AttentionShape& s) { return std::min(s.queries, kBlockQueries) * score_stride(s); }

// Two blocks of scores, and room for gemm to pack.
int64_t thread_bytes(const AttentionShape& s) {
  const int64_t longest = std::max({s.keys, s.depth, s.value_depth, kBlockQueries});
  return 2 * score_size(s) * kFloatBytes + gemm_scratch_bytes(longest, longest);
}

// One head's rows in a tensor of [batch,positions,heads,depth].
struct Rows {
  int64_t offset, stride;

  MatrixView of(const float* tensor) const { return {tensor + offset, stride}; }
};

// `group` counts kv heads through the whole batch.
Rows kv_rows(const AttentionShape& s, int64_t group, int64_t depth) {
  return {(group / s.kv_heads * s.keys * s.kv_heads + group % s.kv_heads) * depth, s.kv_heads * depth};
}

void clear(float* tensor, Rows rows, int64_t count, int64_t depth) {
  for (int64_t i = 0; i < count; ++i) std::fill_n(tensor + rows.offset + i * rows.stride, depth, 0.0F);
}

// Some consecutive queries of one head, and the keys that they can see.
class Block {
 public:
  // Block `index` of those that use the kv head `group`.
  Block(const AttentionShape& s, int64_t group, int64_t index, const float* mask, std::byte* scratch)
      : shape_(s),
        k_(kv_rows(s, group, s.depth)),
        v_(kv_rows(s, group, s.value_depth)),
        stride_(score_stride(s)),
        probabilities_(reinterpret_cast<float*>(scratch)),
        gradient_(probabilities_ + score_size(s)),
        packing_(gradient_ + score_size(s)) {
    const int64_t sample = group / s.kv_heads;
    const int64_t head = group % s.kv_heads * (s.heads / s.kv_heads) + index / blocks_per_head(s);
    const int64_t first = index % blocks_per_head(s) * kBlockQueries;
    const int64_t row = (sample * s.queries + first) * s.heads + head;
    q_ = {row * s.depth, s.heads * s.depth};
    out_ = {row * s.value_depth, s.heads * s.value_depth};
    queries_ = std::min(kBlockQueries, s.queries - first);
    if (mask != nullptr) {
      mask_ = {mask + sample * s.mask_batch_stride + head * s.mask_head_stride + first * s.mask_query_stride,
               s.mask_query_stride};
    }
    keys_ = keys_needed();
  }

  void forward(const float* q, const float* k, const float* v, float* out) const {
    find_probabilities(q, k);
    gemm({queries_, shape_.value_depth, keys_, {probabilities_, stride_}, v_.of(v), out + out_.offset, out_.stride},
         packing_);
  }

  // Sets this block's rows of dq, and adds to dk and dv.
  void backward(const float* q, const float* k, const float* v, const float* dout, float* dq, float* dk,
                float* dv) const {
    const int64_t depth = shape_.depth, value_depth = shape_.value_depth;
    const MatrixView p{probabilities_, stride_}, dscores{gradient_, stride_};
    find_probabilities(q, k);
    gemm({keys_, value_depth, queries_, p.transposed(), out_.of(dout), dv + v_.offset, v_.stride, v_.of(dv)}, packing_);
    gemm({queries_, keys_, value_depth, out_.of(dout), v_.of(v).transposed(), gradient_, stride_}, packing_);
    for (int64_t i = 0; i < queries_; ++i) {
      masked_softmax_grad(p.at(i, 0), shape_.scale, gradient_ + i * stride_, keys_);
    }
    gemm({queries_, depth, keys_, dscores, k_.of(k), dq + q_.offset, q_.stride}, packing_);
    gemm({keys_, depth, queries_, dscores.transposed(), q_.of(q), dk + k_.offset, k_.stride, k_.of(dk)}, packing_);
  }

 private:
  int64_t keys_needed() const {
    if (mask_.data == nullptr) return shape_.keys;
    int64_t keys = 0;
    // From the last row, which sees the most under a causal mask.
    for (int64_t i = mask_.row_stride == 0 ? 0 : queries_ - 1; i >= 0 && keys < shape_.keys; --i) {
      keys = std::max(keys, visible_keys(mask_.at(i, 0), shape_.keys));
    }
    return std::min(shape_.keys, round_up(keys, kGemmColumnGrain));
  }

  void find_probabilities(const float* q, const float* k) const {
    gemm({queries_, keys_, shape_.depth, q_.of(q), k_.of(k).transposed(), probabilities_, stride_}, packing_);
    for (int64_t i = 0; i < queries_; ++i) {
      masked_softmax(probabilities_ + i * stride_, shape_.scale, mask_.from(i, 0).data, keys_);
    }
  }

  const AttentionShape& shape_;
  Rows k_, v_, q_, out_;
  MatrixView mask_;
  int64_t queries_, keys_;
  int64_t stride_;
  float* probabilities_;
  float* gradient_;
  void* packing_;
};

int worthwhile_threads(const AttentionShape& s) {
  const int64_t scores = s.batch * s.heads * s.queries * s.keys;
  const int64_t worthwhile = std::min(s.batch * s.heads * blocks_per_head(s), 8 * scores / kWorkPerThread);
  return static_cast<int>(std::clamp<int64_t>(worthwhile, 1, thread_count()));
}

}  // namespace

Attention::Attention(const AttentionShape& shape)
    : shape_(shape),
      threads_(worthwhile_threads(shape)),
      parts_(std::clamp<int64_t>(threads_ / (shape.batch * shape.kv_heads), 1, blocks_per_kv_head(shape))) {}

// Each thread's own space, and then, if there are several parts, a whole dk and dv for each.
int64_t Attention::scratch_bytes() const {
  const int64_t partials = parts_ > 1 ? parts_ * (k_size(shape_) + v_size(shape_)) : 0;
  return threads_ * thread_bytes(shape_) + partials * kFloatBytes;
}

void Attention::forward(const float* q, const float* k, const float* v, const float* mask, float* out,
                        void* scratch) const {
  const int64_t per_group = blocks_per_kv_head(shape_), blocks = shape_.batch * shape_.kv_heads * per_group;
  parallel(threads_, [&](int thread, int threads) {
    std::byte* own = static_cast<std::byte*>(scratch) + thread * thread_bytes(shape_);
    for (int64_t i = blocks * thread / threads; i < blocks * (thread + 1) / threads; ++i) {
      Block(shape_, i / per_group, i % per_group, mask, own).forward(q, k, v, out);
    }
  });
}

void Attention::backward(const float* q, const float* k, const float* v, const float* mask, const float* dout,
                         float* dq, float* dk, float* dv, void* scratch) const {
  const AttentionShape& s = shape_;
  auto* bytes = static_cast<std::byte*>(scratch);
  float* dk_parts = parts_ > 1 ? reinterpret_cast<float*>(bytes + threads_ * thread_bytes(s)) : dk;
  float* dv_parts = parts_ > 1 ? dk_parts + parts_ * k_size(s) : dv;
  const int64_t tasks = s.batch * s.kv_heads * parts_;
  parallel(threads_, [&](int thread, int threads) {
    for (int64_t task = tasks * thread / threads; task < tasks * (thread + 1) / threads; ++task) {
      const int64_t group = task / parts_, part = task % parts_;
      float* dk_part = dk_parts + part * k_size(s);
      float* dv_part = dv_parts + part * v_size(s);
      clear(dk_part, kv_rows(s, group, s.depth), s.keys, s.depth);
      clear(dv_part, kv_rows(s, group, s.value_depth), s.keys, s.value_depth);
      for (int64_t index = part; index < blocks_per_kv_head(s); index += parts_) {
        Block(s, group, index, mask, bytes + thread * thread_bytes(s)).backward(q, k, v, dout, dq, dk_part, dv_part);
      }
    }
  });
  if (parts_ == 1) return;
  sum_partials(dk_parts, parts_, k_size(s), dk, k_size(s));
  sum_partials(dv_parts, parts_, v_size(s), dv, v_size(s));
}

}  // namespace gradloom::cpu
