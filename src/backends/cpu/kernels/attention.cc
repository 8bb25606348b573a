#include "backends/cpu/kernels/attention.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "backends/cpu/kernels/attention_rows.h"
#include "backends/cpu/kernels/cached_product.h"
#include "backends/cpu/kernels/gemm.h"
#include "backends/cpu/kernels/parallel.h"

namespace gradloom::cpu {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

// Blocks are about equally long, and whole register tiles.
int64_t blocks_per_head(const AttentionShape& s) { return ceil_div(s.queries, kMostBlockQueries); }
int64_t block_queries(const AttentionShape& s) {
  return std::min(s.queries, round_up(ceil_div(s.queries, blocks_per_head(s)), kGemmRowGrain));
}
int64_t blocks_per_kv_head(const AttentionShape& s) { return s.heads / s.kv_heads * blocks_per_head(s); }

int64_t padded(int64_t length) { return round_up(length, kGemmColumnGrain); }

// An odd number of cache lines, so that a column of scores spreads over all the cache's sets.
int64_t score_stride(const AttentionShape& s) { return (ceil_div(s.keys, kGemmColumnGrain) | 1) * kGemmColumnGrain; }

// One head's dk, and then its dv, in padded rows.
int64_t sums_size(const AttentionShape& s) { return s.keys * (padded(s.depth) + padded(s.value_depth)); }

// Whether enough queries use a kv head to repay copies of it.
bool repays_copies(const AttentionShape& s) { return s.heads / s.kv_heads * s.queries > kGemmRowGrain; }

// Where things lie in one thread's scratch, in floats.
struct Layout {
  explicit Layout(const AttentionShape& s) {
    const auto take = [&](int64_t floats) { return std::exchange(size, size + floats); };
    const int64_t rows = block_queries(s), widest = padded(std::max(s.depth, s.value_depth));
    const int64_t copies = repays_copies(s) ? 1 : 0, longest = std::max({s.keys, widest, rows});
    scores = take(rows * score_stride(s));
    gradient = take(rows * score_stride(s));
    q = take(rows * widest);
    dout = take(rows * widest);
    result = take(rows * widest);
    // gemm's room is needed only when the copies are not.
    packing = size;
    k_transposed = take(copies * s.depth * score_stride(s));
    v_transposed = take(copies * s.value_depth * score_stride(s));
    k_or_v = take(copies * s.keys * widest);
    size = std::max(size, packing + gemm_scratch_bytes(longest, longest, longest, DType::kF32) / kFloatBytes);
  }

  int64_t size = 0;
  int64_t scores, gradient, q, dout, result, packing, k_transposed, v_transposed, k_or_v;
};

// One head's rows in a tensor of [batch,positions,heads,depth].
struct Rows {
  int64_t offset, stride;

  MatrixView of(ConstFloatPtr tensor) const { return {tensor + offset, stride}; }
};

// `group` counts kv heads through the whole batch.
Rows kv_rows(const AttentionShape& s, int64_t group, int64_t depth) {
  return {(group / s.kv_heads * s.keys * s.kv_heads + group % s.kv_heads) * depth, s.kv_heads * depth};
}

Rows query_rows(const AttentionShape& s, int64_t row, int64_t depth) { return {row * depth, s.heads * depth}; }

// Some consecutive queries of one head.
struct Block {
  int64_t row;  // the first query's, in [batch,queries,heads]
  int64_t queries;
  int64_t mask_offset;
};

// Block `index` of those that use the kv head `group`.
Block place_block(const AttentionShape& s, int64_t group, int64_t index) {
  const int64_t sample = group / s.kv_heads, first = index % blocks_per_head(s) * block_queries(s);
  const int64_t head = group % s.kv_heads * (s.heads / s.kv_heads) + index / blocks_per_head(s);
  return {(sample * s.queries + first) * s.heads + head, std::min(block_queries(s), s.queries - first),
          sample * s.mask_batch_stride + head * s.mask_head_stride + first * s.mask_query_stride};
}

struct Operands {
  ConstFloatPtr q, k, v;
  const float* mask;
};

struct Gradients {
  FloatPtr dq, dk, dv;
};

// One thread's work on one kv head, a block of queries at a time. Factors are copied into the form in which
// multiply_cached reads them, or else are left where they lie for gemm, which alone multiplies in bf16.
class KvHead {
 public:
  KvHead(const AttentionShape& s, int64_t group, const Operands& in, float* scratch)
      : shape_(s),
        layout_(s),
        group_(group),
        in_(in),
        k_(kv_rows(s, group, s.depth).of(in.k)),
        v_(kv_rows(s, group, s.value_depth).of(in.v)),
        scratch_(scratch),
        copies_(repays_copies(s) && (in.k.dtype() != DType::kBF16 || !has_bf16_products())) {}

  void forward(int64_t index, FloatPtr out) {
    const int64_t value_depth = shape_.value_depth, stride = padded(value_depth);
    if (!k_transposed_.data) {
      k_transposed_ = transposed(k_, shape_.depth, layout_.k_transposed);
      v_ = in_rows(v_, shape_.keys, value_depth, layout_.k_or_v);
    }
    select_block(index);
    look_ahead(index, {in_.q}, {out}, {in_.k}, {in_.v});
    skip_hidden_keys();
    find_exponentials(in_rows(block_rows(shape_.depth).of(in_.q), rows_.queries, shape_.depth, layout_.q));
    float* result = scratch_ + layout_.result;
    multiply({rows_.queries, value_depth, rows_.keys, scores(), v_.from(first_key_, 0), result, stride});
    const Rows to = block_rows(value_depth);
    store_scaled_rows(result, stride, factors_.data(), out + to.offset, to.stride, rows_.queries, value_depth);
  }

  // Sets the block's rows of dq, and adds to `sums`.
  void backward(int64_t index, ConstFloatPtr all_dout, const Gradients& to, float* sums) {
    const int64_t depth = shape_.depth, value_depth = shape_.value_depth;
    if (!k_transposed_.data) {
      k_ = in_rows(k_, shape_.keys, depth, layout_.k_or_v);
      k_transposed_ = transposed(k_, depth, layout_.k_transposed);
      v_transposed_ = transposed(v_, value_depth, layout_.v_transposed);
    }
    select_block(index);
    look_ahead(index, {in_.q, to.dq}, {all_dout}, {in_.k, to.dk}, {in_.v, to.dv});
    const int64_t queries = rows_.queries, k_stride = padded(depth), v_stride = padded(value_depth);
    const MatrixView q = in_rows(block_rows(depth).of(in_.q), queries, depth, layout_.q);
    const MatrixView dout = in_rows(block_rows(value_depth).of(all_dout), queries, value_depth, layout_.dout);
    if (in_.mask != nullptr && are_finite(dout.data, dout.row_stride, queries, value_depth)) skip_hidden_keys();
    const bool are_distributions = find_exponentials(q);
    // Padding has a dout of zero, and then adds nothing to any gradient.
    const int64_t live = rows_before_zeros(dout.data, dout.row_stride, queries, value_depth);
    if (live < queries && are_distributions && is_finite()) rows_.queries = live;

    float* result = scratch_ + layout_.result;
    if (const int64_t m = rows_.queries, keys = rows_.keys; m > 0) {
      float* gradient = scratch_ + layout_.gradient;
      float* dk = sums + first_key_ * k_stride;
      float* dv = sums + shape_.keys * k_stride + first_key_ * v_stride;
      const MatrixView dscores{gradient, rows_.stride};
      multiply({m, keys, value_depth, dout, v_transposed_.from(0, first_key_), gradient, rows_.stride});
      masked_softmax_grad(rows_, scratch_ + layout_.scores, factors_.data(), gradient);
      multiply({keys, value_depth, m, scores().transposed(), dout, dv, v_stride, {dv, v_stride}});
      multiply({keys, depth, m, dscores.transposed(), q, dk, k_stride, {dk, k_stride}});
      multiply({m, depth, keys, dscores, k_.from(first_key_, 0), result, k_stride});
    }
    std::fill(result + rows_.queries * k_stride, result + queries * k_stride, 0.0F);
    const Rows rows = block_rows(depth);
    copy_rows(result, k_stride, to.dq + rows.offset, rows.stride, queries, depth);
  }

 private:
  using Tensors = std::initializer_list<ConstFloatPtr>;

  MatrixView in_rows(MatrixView matrix, int64_t rows, int64_t columns, int64_t place) const {
    if (!copies_) return matrix;
    lay_out_rows(matrix, rows, columns, scratch_ + place, padded(columns));
    return {scratch_ + place, padded(columns)};
  }

  MatrixView transposed(MatrixView keys, int64_t depth, int64_t place) const {
    if (!copies_) return keys.transposed();
    lay_out_transposed(keys, shape_.keys, depth, scratch_ + place, score_stride(shape_));
    return {scratch_ + place, score_stride(shape_)};
  }

  void multiply(const Gemm& product) {
    copies_ ? multiply_cached(product, upcoming_) : gemm(product, scratch_ + layout_.packing);
  }

  // Asks for this block's share of the next kv head, in tensors that are shaped like q, out, k and v.
  void look_ahead(int64_t index, Tensors like_q, Tensors like_out, Tensors like_k, Tensors like_v) {
    const AttentionShape& s = shape_;
    upcoming_.size = 0;
    if (!copies_ || group_ + 1 == s.batch * s.kv_heads) return;
    const int64_t row = place_block(s, group_ + 1, index).row, share = ceil_div(s.keys, blocks_per_kv_head(s));
    const auto add = [&](Tensors tensors, Rows rows, int64_t first, int64_t count, int64_t depth) {
      for (const ConstFloatPtr tensor : tensors) upcoming_.add(rows.of(tensor).from(first, 0), count, depth);
    };
    const int64_t keys = std::min(share, s.keys - index * share);
    add(like_out, query_rows(s, row, s.value_depth), 0, block_.queries, s.value_depth);
    add(like_q, query_rows(s, row, s.depth), 0, block_.queries, s.depth);
    if (keys <= 0) return;
    add(like_v, kv_rows(s, group_ + 1, s.value_depth), index * share, keys, s.value_depth);
    add(like_k, kv_rows(s, group_ + 1, s.depth), index * share, keys, s.depth);
  }

  MatrixView scores() const { return {scratch_ + layout_.scores, rows_.stride}; }
  Rows block_rows(int64_t depth) const { return query_rows(shape_, block_.row, depth); }

  bool is_finite() {
    if (!is_finite_) {
      is_finite_ = are_finite(k_.data, k_.row_stride, shape_.keys, shape_.depth) &&
                   are_finite(v_.data, v_.row_stride, shape_.keys, shape_.value_depth);
    }
    return *is_finite_;
  }

  void select_block(int64_t index) {
    const AttentionShape& s = shape_;
    block_ = place_block(s, group_, index);
    first_key_ = 0;
    const float* mask = in_.mask != nullptr ? in_.mask + block_.mask_offset : nullptr;
    rows_ = {block_.queries, s.keys, score_stride(s), s.scale, mask, s.mask_query_stride, s.masking};
  }

  void select_keys(int64_t begin, int64_t end) {
    rows_.mask += begin - first_key_;
    rows_.keys = end - begin;
    first_key_ = begin;
  }

  // A causal mask hides the last keys, and one between packed sequences the first too.
  void skip_hidden_keys() {
    if (in_.mask == nullptr) return;
    const KeyRange visible = visible_keys(rows_);
    const int64_t begin = visible.begin - visible.begin % kGemmColumnGrain;
    if (visible.end - begin < shape_.keys && is_finite()) select_keys(begin, visible.end);
  }

  // Returns whether every row is a distribution. One that is not concerns the skipped keys too.
  bool find_exponentials(MatrixView q) {
    float* scores = scratch_ + layout_.scores;
    multiply({rows_.queries, rows_.keys, shape_.depth, q, k_transposed_.from(0, first_key_), scores, rows_.stride});
    if (exponentiate_scores(rows_, scores, factors_.data())) return true;
    if (rows_.keys == shape_.keys) return false;
    select_keys(0, shape_.keys);
    return find_exponentials(q);
  }

  const AttentionShape& shape_;
  Layout layout_;
  int64_t group_;
  Operands in_;
  MatrixView k_, v_, k_transposed_, v_transposed_;
  float* scratch_;
  bool copies_;
  std::optional<bool> is_finite_;  // k and v, once it matters

  // The block in hand.
  Block block_{};
  int64_t first_key_ = 0;
  ScoreRows rows_{};
  Upcoming upcoming_;
  std::array<float, kMostBlockQueries> factors_{};
};

int attention_threads(const AttentionShape& s) {
  // Reading a key and its value takes as long as a few queries' work on them.
  const int64_t scores = s.batch * (s.heads * s.queries + 4 * s.kv_heads) * s.keys;
  const int64_t worthwhile = std::min(s.batch * s.heads * blocks_per_head(s), 8 * scores / kWorkPerThread);
  return static_cast<int>(std::clamp<int64_t>(worthwhile, 1, thread_count()));
}

}  // namespace

Attention::Attention(const AttentionShape& shape)
    : shape_(shape),
      threads_(attention_threads(shape)),
      parts_(std::clamp<int64_t>(threads_ / (shape.batch * shape.kv_heads), 1, blocks_per_kv_head(shape))) {}

// Each thread's own space, and then its sums for dk and dv. If there are several parts, no thread has more than one.
int64_t Attention::scratch_bytes() const { return threads_ * (Layout(shape_).size + sums_size(shape_)) * kFloatBytes; }

void Attention::forward(ConstFloatPtr q, ConstFloatPtr k, ConstFloatPtr v, const float* mask, FloatPtr out,
                        void* scratch) const {
  const AttentionShape& s = shape_;
  const int64_t groups = s.batch * s.kv_heads, own = Layout(s).size;
  // Enough jobs to even out the threads' loads, but each copies its kv head.
  const int64_t parts = std::min(threads_ > 1 ? ceil_div(4 * int64_t{threads_}, groups) : 1, blocks_per_kv_head(s));
  parallel_jobs(threads_, groups * parts, [&](int64_t job, int64_t /*previous*/, int thread) {
    KvHead head(s, job / parts, {q, k, v, mask}, static_cast<float*>(scratch) + thread * own);
    for (int64_t index = job % parts; index < blocks_per_kv_head(s); index += parts) head.forward(index, out);
  });
}

void Attention::backward(ConstFloatPtr q, ConstFloatPtr k, ConstFloatPtr v, const float* mask, ConstFloatPtr dout,
                         FloatPtr dq, FloatPtr dk, FloatPtr dv, void* scratch) const {
  const AttentionShape& s = shape_;
  const int64_t groups = s.batch * s.kv_heads, own = Layout(s).size;
  float* all_sums = static_cast<float*>(scratch) + threads_ * own;
  const auto store = [&](int64_t group, const float* sums) {
    const Rows k_rows = kv_rows(s, group, s.depth), v_rows = kv_rows(s, group, s.value_depth);
    copy_rows(sums, padded(s.depth), dk + k_rows.offset, k_rows.stride, s.keys, s.depth);
    copy_rows(sums + s.keys * padded(s.depth), padded(s.value_depth), dv + v_rows.offset, v_rows.stride, s.keys,
              s.value_depth);
  };
  parallel_jobs(threads_, groups * parts_, [&](int64_t job, int64_t /*previous*/, int thread) {
    float* sums = all_sums + (parts_ > 1 ? job : thread) * sums_size(s);
    std::fill_n(sums, sums_size(s), 0.0F);
    KvHead head(s, job / parts_, {q, k, v, mask}, static_cast<float*>(scratch) + thread * own);
    for (int64_t index = job % parts_; index < blocks_per_kv_head(s); index += parts_) {
      head.backward(index, dout, {dq, dk, dv}, sums);
    }
    if (parts_ == 1) store(job, sums);
  });
  for (int64_t group = 0; group < groups && parts_ > 1; ++group) {
    float* sums = all_sums + group * parts_ * sums_size(s);
    sum_partials(sums, parts_, sums_size(s), sums, sums_size(s));
    store(group, sums);
  }
}

}  // namespace gradloom::cpu
