#include "backends/cpu/kernels/attention.h"

#include "backends/cpu/kernels/gemm.h"
#include "harness.h"

namespace gradloom::cpu {
namespace {

constexpr float kLowest = std::numeric_limits<float>::lowest();

double dot(const float* a, const float* b, int64_t length) {
  double sum = 0;
  for (int64_t i = 0; i < length; ++i) sum += double{a[i]} * b[i];
  return sum;
}

void add_multiple(double factor, const float* x, double* sum, int64_t length) {
  for (int64_t i = 0; i < length; ++i) sum[i] += factor * x[i];
}

struct Case;
using Edit = std::function<void(Case&)>;

// Random inputs, which `edit` may change, and what the formula makes of them.
struct Case {
  Case(const AttentionShape& shape, const float* mask, DType dtype, const Edit& edit)
      : s(shape),
        q(rounded(uniform_floats(s.batch * s.queries * s.heads * s.depth, 1), dtype)),
        k(rounded(uniform_floats(s.batch * s.keys * s.kv_heads * s.depth, 2), dtype)),
        v(rounded(uniform_floats(s.batch * s.keys * s.kv_heads * s.value_depth, 3), dtype)),
        dout(rounded(uniform_floats(s.batch * s.queries * s.heads * s.value_depth, 4), dtype)),
        out(dout.size()),
        dq(q.size()),
        dk(k.size()),
        dv(v.size()) {
    if (edit) edit(*this);
    for (int64_t row = 0; row < s.batch * s.queries * s.heads; ++row) attend(row, mask);
  }

  void attend(int64_t row, const float* mask) {
    const int64_t head = row % s.heads, query = row / s.heads % s.queries, sample = row / s.heads / s.queries;
    const int64_t first_key = sample * s.keys * s.kv_heads + head / (s.heads / s.kv_heads);
    const int64_t mask_row = sample * s.mask_batch_stride + head * s.mask_head_stride + query * s.mask_query_stride;
    std::vector<double> p(s.keys), dp(s.keys);
    for (int64_t j = 0, key = first_key; j < s.keys; ++j, key += s.kv_heads) {
      p[j] = s.scale * dot(&q[row * s.depth], &k[key * s.depth], s.depth) + (mask != nullptr ? mask[mask_row + j] : 0);
      dp[j] = dot(&dout[row * s.value_depth], &v[key * s.value_depth], s.value_depth);
    }
    const double max = std::ranges::max(p);
    if (max == -kInf) return;
    double sum = 0, mean_dp = 0;
    for (double& value : p) sum += value = std::exp(value - max);
    for (int64_t j = 0; j < s.keys; ++j) mean_dp += (p[j] /= sum) * dp[j];
    for (int64_t j = 0, key = first_key; j < s.keys; ++j, key += s.kv_heads) {
      const double dscore = s.scale * p[j] * (dp[j] - mean_dp);
      add_multiple(p[j], &v[key * s.value_depth], &out[row * s.value_depth], s.value_depth);
      add_multiple(p[j], &dout[row * s.value_depth], &dv[key * s.value_depth], s.value_depth);
      add_multiple(dscore, &k[key * s.depth], &dq[row * s.depth], s.depth);
      add_multiple(dscore, &q[row * s.depth], &dk[key * s.depth], s.depth);
    }
  }

  AttentionShape s;
  std::vector<float> q, k, v, dout;
  std::vector<double> out, dq, dk, dv;
};

void check_attention(const AttentionShape& shape, const std::vector<float>& mask_values = {}, const Edit& edit = {}) {
  SCOPED_TRACE(strf("{} heads of {} queries and {} keys", shape.heads, shape.queries, shape.keys));
  const float* mask = mask_values.empty() ? nullptr : mask_values.data();
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16}) {
    SCOPED_TRACE(to_string(dtype));
    const Case c(shape, mask, dtype, edit);
    const Stored q(c.q, dtype), k(c.k, dtype), v(c.v, dtype), dout(c.dout, dtype);
    on_every_target([&] {
      const Attention attention(shape);
      const Stored out(std::ssize(c.out), dtype), dq(std::ssize(c.dq), dtype), dk(std::ssize(c.dk), dtype),
          dv(std::ssize(c.dv), dtype);
      attention.forward(q.data(), k.data(), v.data(), mask, out.data(),
                        Poisoned::bytes(attention.scratch_bytes()).data());
      attention.backward(q.data(), k.data(), v.data(), mask, dout.data(), dq.data(), dk.data(), dv.data(),
                         Poisoned::bytes(attention.scratch_bytes()).data());
      // Products of bf16 round the probabilities, which weigh values of at most 1.
      const double relative = 2e-6 + rounding_error(dtype);
      const double absolute = dtype == DType::kBF16 && has_bf16_products() ? rounding_error(dtype) : 2e-6;
      EXPECT_TRUE(all_close(out.values().data(), c.out, relative, absolute));
      EXPECT_TRUE(all_close(dq.values().data(), c.dq, relative, absolute));
      EXPECT_TRUE(all_close(dk.values().data(), c.dk, relative, absolute));
      EXPECT_TRUE(all_close(dv.values().data(), c.dv, relative, absolute));
    });
  }
}

// Row i is random for its first `visible(i)` keys, and `hidden` after them.
std::vector<float> mask_of(int64_t rows, int64_t keys, float hidden, const std::function<int64_t(int64_t)>& visible) {
  std::vector<float> mask = uniform_floats(rows * keys, 5);
  for (int64_t i = 0; i < rows; ++i) std::fill(&mask[i * keys] + visible(i), &mask[i * keys] + keys, hidden);
  return mask;
}

TEST(Attention, WithoutAMask) {
  check_attention({1, 1, 1, 1, 1, 1, 1, 1});
  check_attention({2, 3, 3, 7, 19, 5, 9, 0.5F});
  check_attention({1, 2, 2, 70, 33, 32, 16, 0.2F});
  check_attention({1, 2, 2, 1, 600, 20, 3, -0.3F});
  check_attention({1, 1, 1, 11, 197, 130, 83, 0.1F});
}

TEST(Attention, HeadsShareKeysAndValues) {
  check_attention({2, 4, 2, 21, 40, 6, 7, 0.4F});
  check_attention({1, 3, 1, 67, 45, 4, 5, 0.4F});
}

TEST(Attention, CausalMask) {
  for (const float hidden : {-kInf, kLowest, -1e4F}) {
    check_attention({1, 2, 2, 131, 131, 4, 3, 0.5F, 0, 0, 131},
                    mask_of(131, 131, hidden, [](int64_t i) { return i + 1; }));
  }
}

// Sequences of 37 lie end to end, so whole blocks of queries skip the first keys. One row among those sees nothing.
TEST(Attention, PackedSequences) {
  for (const float hidden : {-kInf, kLowest}) {
    std::vector<float> mask = mask_of(190, 190, hidden, [](int64_t i) { return i == 150 ? 0 : i + 1; });
    for (int64_t i = 0; i < 190; ++i) std::fill_n(&mask[i * 190], i - i % 37, hidden);
    check_attention({1, 4, 2, 190, 190, 4, 3, 0.5F, 0, 0, 190}, mask);
  }
}

TEST(Attention, PaddingMask) {
  check_attention({4, 2, 1, 9, 50, 8, 8, 0.35F, 50, 0, 0},
                  mask_of(4, 50, kLowest, [](int64_t i) { return 1 + 16 * i; }));
}

TEST(Attention, AMaskForEachHead) {
  check_attention({2, 3, 3, 5, 70, 4, 4, 0.5F, 1050, 350, 70},
                  mask_of(30, 70, -kInf, [](int64_t i) { return 1 + i * 7 % (i + 35); }));
}

// Under -inf such a row is zero. Under a finite value it attends to every key alike.
TEST(Attention, RowsThatAreWhollyHidden) {
  for (const float hidden : {-kInf, kLowest}) {
    check_attention({1, 2, 2, 9, 53, 4, 6, 0.5F, 0, 0, 53}, mask_of(9, 53, hidden, [](int64_t i) { return i % 4; }));
  }
}

// The second sample is padded from within its first block of queries, and so has two more that are all padding.
void pad_dout(Case& c) {
  std::fill(c.dout.begin() + (c.s.queries + 20) * c.s.heads * c.s.value_depth, c.dout.end(), 0);
}

TEST(Attention, QueriesWhoseGradientIsZero) {
  check_attention({2, 2, 1, 100, 21, 4, 5, 0.5F}, {}, pad_dout);
  check_attention({2, 2, 2, 100, 40, 4, 5, 0.5F, 40, 0, 0}, mask_of(2, 40, -kInf, [](int64_t) { return 20; }),
                  pad_dout);
}

TEST(Attention, WhatIsNotFiniteIsNeverSkipped) {
  const std::vector<float> mask = mask_of(2, 40, -kInf, [](int64_t) { return 20; });
  for (const auto operand : {&Case::q, &Case::k, &Case::v, &Case::dout}) {
    check_attention({2, 1, 1, 60, 40, 4, 5, 0.5F, 40, 0, 0}, mask, [&](Case& c) {
      pad_dout(c);
      (c.*operand).back() = kNaN;
    });
  }
}

TEST(Attention, ANaNInTheMaskIsNotSkipped) {
  std::vector<float> mask = mask_of(3, 40, -kInf, [](int64_t) { return 2; });
  mask[79] = kNaN;
  check_attention({1, 1, 1, 3, 40, 4, 4, 0.5F, 0, 0, 40}, mask);
}

}  // namespace
}  // namespace gradloom::cpu
