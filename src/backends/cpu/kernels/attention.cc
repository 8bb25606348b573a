#include "backends/cpu/kernels/attention.h"

#include <algorithm>
#include <cstddef>

#include "backends/cpu/kernels/attention_rows.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/parallel.h"

namespace gradloom::cpu {
namespace {

// Longer blocks pack k and v less often, and shorter ones skip more of a causal mask.
constexpr int64_t kBlockQueries = 48;
constexpr int64_t kFloatBytes = sizeof(float);

int64_t blocks_per_head(const AttentionShape& s) { return ceil_div(s.queries, kBlockQueries); }
int64_t blocks_per_kv_head(const AttentionShape& s) { return s.heads / s.kv_heads * blocks_per_head(s); }

// An odd number of cache lines, so that a column of scores spreads over all the cache's sets.
int64_t score_stride(const AttentionShape& s) { return (ceil_div(s.keys, kGemmColumnGrain) | 1) * kGemmColumnGrain; }
int64_t score_size(const AttentionShape& s) { return std::min(s.queries, kBlockQueries) * score_stride(s); }

// One head's dk, and then its dv.
int64_t sums_size(const AttentionShape& s) { return round_up(s.keys * (s.depth + s.value_depth), kGemmColumnGrain); }

// Two blocks of scores, and room for gemm with any type.
int64_t thread_bytes(const AttentionShape& s) {
  const int64_t longest = std::max({s.keys, s.depth, s.value_depth, kBlockQueries});
  return 2 * score_size(s) * kFloatBytes + gemm_scratch_bytes(kBlockQueries, longest, longest, DType::kF16);
}

// One head's rows in a tensor of [batch,positions,heads,depth].
struct Rows {
  int64_t offset, stride;

  MatrixView of(ConstFloatPtr tensor) const { return {tensor + offset, stride}; }
};

// `group` counts kv heads through the whole batch.
Rows kv_rows(const AttentionShape& s, int64_t group, int64_t depth) {
  return {(group / s.kv_heads * s.keys * s.kv_heads + group % s.kv_heads) * depth, s.kv_heads * depth};
}

// Whether keys that the mask hides can be skipped for this kv head.
bool may_skip_keys(const AttentionShape& s, int64_t group, ConstFloatPtr k, ConstFloatPtr v, const float* mask) {
  const auto is_finite = [&](ConstFloatPtr tensor, int64_t depth) {
    const Rows rows = kv_rows(s, group, depth);
    return are_finite(tensor + rows.offset, rows.stride, s.keys, depth);
  };
  return mask != nullptr && s.keys > kGemmColumnGrain && is_finite(k, s.depth) && is_finite(v, s.value_depth);
}

// Some consecutive queries of one head, and the keys that they can see.
class Block {
 public:
  // Block `index` of those that use the kv head `group`.
  Block(const AttentionShape& s, int64_t group, int64_t index, const float* mask, bool may_skip, std::byte* scratch)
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
    keys_ = s.keys;
    if (may_skip) skip_hidden_keys();
  }

  void forward(ConstFloatPtr q, ConstFloatPtr k, ConstFloatPtr v, FloatPtr out) {
    find_probabilities(q, k);
    gemm({queries_, shape_.value_depth, keys_, {probabilities_, stride_}, seen(v_, v), out + out_.offset, out_.stride},
         packing_);
  }

  // Sets this block's rows of dq, and adds to its kv head's dk and dv, which are dense.
  // NOLINTNEXTLINE(*-non-const-parameter)
  void backward(ConstFloatPtr q, ConstFloatPtr k, ConstFloatPtr v, ConstFloatPtr dout, FloatPtr dq, float* dk,
                float* dv) {  // NOLINT(*-non-const-parameter)
    const int64_t depth = shape_.depth, value_depth = shape_.value_depth;
    const MatrixView p{probabilities_, stride_}, dscores{gradient_, stride_};
    if (keys_ < shape_.keys && !are_finite(dout + out_.offset, out_.stride, queries_, value_depth)) skip_no_keys();
    find_probabilities(q, k);
    dk += first_key_ * depth;
    dv += first_key_ * value_depth;
    gemm({keys_, value_depth, queries_, p.transposed(), out_.of(dout), dv, value_depth, {dv, value_depth}}, packing_);
    gemm({queries_, keys_, value_depth, out_.of(dout), seen(v_, v).transposed(), gradient_, stride_}, packing_);
    for (int64_t i = 0; i < queries_; ++i) {
      const float* hiding_mask = shape_.masking.hides ? mask_row(i) : nullptr;
      masked_softmax_grad(probabilities_ + i * stride_, shape_.scale, hiding_mask, gradient_ + i * stride_, keys_);
    }
    gemm({queries_, depth, keys_, dscores, seen(k_, k), dq + q_.offset, q_.stride}, packing_);
    gemm({keys_, depth, queries_, dscores.transposed(), q_.of(q), dk, depth, {dk, depth}}, packing_);
  }

 private:
  const float* mask_row(int64_t query) const { return mask_.from(query, first_key_).data.floats(); }
  MatrixView seen(const Rows& rows, ConstFloatPtr tensor) const { return rows.of(tensor).from(first_key_, 0); }

  // A causal mask hides the last keys, and one between packed sequences the first too.
  void skip_hidden_keys() {
    const int64_t rows = mask_.row_stride == 0 ? 1 : queries_;
    int64_t end = 0;
    // From the last row, which sees the most under a causal mask.
    for (int64_t i = rows - 1; i >= 0 && end < keys_; --i) end = std::max(end, visible_keys(mask_row(i), keys_));
    int64_t first = keys_;
    for (int64_t i = 0; i < rows && first > 0; ++i) {
      const int64_t hidden = hidden_keys(mask_row(i), keys_);
      first = std::min(first, hidden < keys_ ? hidden : 0);  // a row that sees no key weighs them all
    }
    first_key_ = first - first % kGemmColumnGrain;
    keys_ = std::min(keys_, round_up(end, kGemmColumnGrain)) - first_key_;
  }

  void skip_no_keys() {
    first_key_ = 0;
    keys_ = shape_.keys;
  }

  // A row that is no distribution concerns the skipped keys too.
  void find_probabilities(ConstFloatPtr q, ConstFloatPtr k) {
    gemm({queries_, keys_, shape_.depth, q_.of(q), seen(k_, k).transposed(), probabilities_, stride_}, packing_);
    bool are_distributions = true;
    for (int64_t i = 0; i < queries_; ++i) {
      are_distributions &=
          masked_softmax(probabilities_ + i * stride_, shape_.scale, mask_row(i), shape_.masking, keys_);
    }
    if (are_distributions || keys_ == shape_.keys) return;
    skip_no_keys();
    find_probabilities(q, k);
  }

  const AttentionShape& shape_;
  Rows k_, v_, q_, out_;
  MatrixView mask_;
  int64_t queries_, first_key_ = 0, keys_;
  int64_t stride_;
  float* probabilities_;
  float* gradient_;
  void* packing_;
};

int attention_threads(const AttentionShape& s) {
  const int64_t scores = s.batch * s.heads * s.queries * s.keys;
  const int64_t worthwhile = std::min(s.batch * s.heads * blocks_per_head(s), 8 * scores / kWorkPerThread);
  return static_cast<int>(std::clamp<int64_t>(worthwhile, 1, thread_count()));
}

}  // namespace

Attention::Attention(const AttentionShape& shape)
    : shape_(shape),
      threads_(attention_threads(shape)),
      parts_(std::clamp<int64_t>(threads_ / (shape.batch * shape.kv_heads), 1, blocks_per_kv_head(shape))) {}

// Each thread's own space, and then its sums for dk and dv. If there are several parts, no thread has more than one.
int64_t Attention::scratch_bytes() const { return threads_ * (thread_bytes(shape_) + sums_size(shape_) * kFloatBytes); }

void Attention::forward(ConstFloatPtr q, ConstFloatPtr k, ConstFloatPtr v, const float* mask, FloatPtr out,
                        void* scratch) const {
  const int64_t per_group = blocks_per_kv_head(shape_), blocks = shape_.batch * shape_.kv_heads * per_group;
  auto* bytes = static_cast<std::byte*>(scratch);
  auto* all_sums = reinterpret_cast<float*>(bytes + threads_ * thread_bytes(shape_));
  parallel_jobs(threads_, blocks, [&](int64_t i, int64_t previous, int thread) {
    const int64_t group = i / per_group;
    // The sums' space is idle here, and keeps the answer for as long as a thread stays with one kv head.
    float& may_skip = all_sums[thread * sums_size(shape_)];
    if (previous < 0 || previous / per_group != group) may_skip = may_skip_keys(shape_, group, k, v, mask) ? 1 : 0;
    Block(shape_, group, i % per_group, mask, may_skip != 0, bytes + thread * thread_bytes(shape_))
        .forward(q, k, v, out);
  });
}

void Attention::backward(ConstFloatPtr q, ConstFloatPtr k, ConstFloatPtr v, const float* mask, ConstFloatPtr dout,
                         FloatPtr dq, FloatPtr dk, FloatPtr dv, void* scratch) const {
  const AttentionShape& s = shape_;
  auto* bytes = static_cast<std::byte*>(scratch);
  auto* all_sums = reinterpret_cast<float*>(bytes + threads_ * thread_bytes(s));
  const auto store = [&](int64_t group, const float* sums) {
    const Rows k_rows = kv_rows(s, group, s.depth), v_rows = kv_rows(s, group, s.value_depth);
    copy_rows(sums, s.depth, dk + k_rows.offset, k_rows.stride, s.keys, s.depth);
    copy_rows(sums + s.keys * s.depth, s.value_depth, dv + v_rows.offset, v_rows.stride, s.keys, s.value_depth);
  };
  const int64_t groups = s.batch * s.kv_heads, tasks = groups * parts_;
  parallel_jobs(threads_, tasks, [&](int64_t task, int64_t /*previous*/, int thread) {
    float* sums = all_sums + (parts_ > 1 ? task : thread) * sums_size(s);
    std::fill_n(sums, sums_size(s), 0.0F);
    const bool may_skip = may_skip_keys(s, task / parts_, k, v, mask);
    for (int64_t index = task % parts_; index < blocks_per_kv_head(s); index += parts_) {
      Block(s, task / parts_, index, mask, may_skip, bytes + thread * thread_bytes(s))
          .backward(q, k, v, dout, dq, sums, sums + s.keys * s.depth);
    }
    if (parts_ == 1) store(task, sums);
  });
  for (int64_t group = 0; group < groups && parts_ > 1; ++group) {
    float* sums = all_sums + group * parts_ * sums_size(s);
    sum_partials(sums, parts_, sums_size(s), sums, sums_size(s));
    store(group, sums);
  }
}

}  // namespace gradloom::cpu
