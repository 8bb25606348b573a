#include "backends/cpu/kernels/matmul.h"

#include <gmock/gmock.h>

#include "backends/cpu/kernels/gemm.h"
#include "harness.h"

namespace gradloom::cpu {
namespace {

// Sums of their products are exact in any order, so no tolerance can hide a missing term.
std::vector<float> small_integers(int64_t count, std::uint64_t seed) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = static_cast<float>(random_bits(seed, i) % 15) - 7;
  return values;
}

// Stores the rows of the result `stride` apart.
void plain_product(int64_t m, int64_t n, int64_t k, MatrixView a, MatrixView b, MatrixView addend, double* c,
                   int64_t stride) {
  for (int64_t i = 0; i < m; ++i) {
    for (int64_t j = 0; j < n; ++j) {
      const float *row = a.at(i, 0).floats(), *column = b.at(0, j).floats();
      double sum = addend.data ? *addend.at(i, j).floats() : 0;
      for (int64_t p = 0; p < k; ++p) sum += double{row[p * a.column_stride]} * column[p * b.row_stride];
      c[i * stride + j] = sum;
    }
  }
}

MatrixView view(const float* data, int64_t rows, int64_t columns, bool transposed, int64_t padding = 0) {
  return transposed ? MatrixView{data, 1, rows + padding} : MatrixView{data, columns + padding, 1};
}

void check_matmul(const MatmulShape& shape, bool has_bias) {
  const int64_t batch = shape.batch, m = shape.m, n = shape.n, k = shape.k;
  SCOPED_TRACE(strf("{} of {}x{}x{}, transposed {} {}", batch, m, n, k, shape.transpose_a, shape.transpose_b));
  const auto a = small_integers(batch * m * k, 1), b = small_integers(batch * k * n, 2), row = small_integers(n, 3);
  const float* bias = has_bias ? row.data() : nullptr;
  std::vector<double> expected(batch * m * n);
  for (int64_t i = 0; i < batch; ++i) {
    plain_product(m, n, k, view(&a[i * m * k], m, k, shape.transpose_a), view(&b[i * k * n], k, n, shape.transpose_b),
                  {bias, 0}, &expected[i * m * n], n);
  }
  on_every_target([&] {
    const Matmul matmul(shape);
    const Poisoned c(batch * m * n), scratch = Poisoned::bytes(matmul.scratch_bytes());
    matmul.run(a.data(), b.data(), c.data(), scratch.data(), bias);
    EXPECT_TRUE(all_close(c.data(), expected, 0, 0));
  });
}

void check_every_form(int64_t batch, int64_t m, int64_t n, int64_t k) {
  for (int form = 0; form < 4; ++form) {
    check_matmul({batch, m, n, k, form % 2 == 1, form / 2 == 1}, (form + m) % 3 == 0);
  }
}

TEST(Matmul, EveryTileShape) {
  for (int64_t m = 1; m <= 7; ++m) {
    for (const int64_t n : {1, 3, 4, 7, 8, 12, 15, 16, 29, 32, 47, 48, 63, 64, 65}) check_every_form(1, m, n, 5);
  }
}

TEST(Matmul, CrossesEveryCacheBlock) {
  check_every_form(1, 211, 37, 41);
  check_every_form(1, 25, 1100, 19);
  check_every_form(1, 50, 530, 7);
  check_every_form(1, 101, 259, 13);
  check_every_form(1, 49, 67, 259);
  check_every_form(1, 20, 70, 801);
  check_every_form(1, 101, 131, 67);
  check_every_form(1, 8, 531, 270);
}

TEST(Matmul, Vectors) {
  check_every_form(1, 1, 301, 277);
  check_every_form(1, 301, 1, 277);
  check_every_form(1, 1, 1, 20011);
  check_every_form(1, 57, 3, 130);
  check_every_form(1, 90, 131, 1);
}

TEST(Matmul, Batches) {
  check_every_form(301, 3, 5, 7);
  check_every_form(2, 50, 45, 70);
}

TEST(Matmul, LongSumsSplitOverThreads) {
  check_every_form(1, 5, 11, 9001);
  check_every_form(2, 3, 9, 5003);
}

TEST(Matmul, SplitSumsHaveTheSameBitsOnEveryRun) {
  const MatmulShape shape{.m = 9, .n = 17, .k = 9001, .transpose_a = true};
  const auto a = uniform_floats(shape.m * shape.k, 1), b = uniform_floats(shape.k * shape.n, 2);
  on_every_target([&] {
    const Matmul matmul(shape);
    const Poisoned first(shape.m * shape.n), second(shape.m * shape.n);
    const Poisoned scratch = Poisoned::bytes(matmul.scratch_bytes());
    matmul.run(a.data(), b.data(), first.data(), scratch.data());
    matmul.run(a.data(), b.data(), second.data(), scratch.data());
    EXPECT_EQ(first.values(), second.values());
  });
}

// The rows that are left out hold NaN, so any use of one shows.
void check_masked(const MatmulShape& shape, DType half, const std::function<bool(int64_t)>& keeps) {
  const int64_t m = shape.m, n = shape.n, k = shape.k, rows = shape.transpose_a ? k : m;
  SCOPED_TRACE(strf("{}x{}x{} in {}, transposed {} {}", m, n, k, half, shape.transpose_a, shape.transpose_b));
  auto a = small_integers(m * k, 1), b = small_integers(k * n, 2);
  const auto addend = small_integers(m * n, 3);
  const auto kept = std::make_unique<bool[]>(rows);
  const auto fill_others = [&](float value) {
    for (int64_t i = 0; i < rows; ++i) {
      kept[i] = keeps(i);
      if (!kept[i]) std::fill_n(&a[i * (m * k / rows)], m * k / rows, value);
      if (!kept[i] && shape.transpose_a) std::fill_n(&b[i * n], n, value);
    }
  };
  fill_others(0);
  std::vector<double> exact(m * n);
  const float* added = shape.adds_matrix || n % 2 == 0 ? addend.data() : nullptr;
  plain_product(m, n, k, view(a.data(), m, k, shape.transpose_a), view(b.data(), k, n, shape.transpose_b),
                {added, shape.adds_matrix ? n : 0}, exact.data(), n);
  fill_others(NAN);
  const Stored left(a, half), right(b, half);
  on_every_target([&] {
    const Matmul matmul(shape, half);
    const Stored c(std::vector<float>(m * n, NAN), half);
    matmul.run(left.data(), right.data(), c.data(), Poisoned::bytes(matmul.scratch_bytes()).data(), added, kept.get());
    EXPECT_TRUE(all_close(c.values().data(), rounded(exact, half), 0, 0));
  });
}

TEST(Matmul, LeavesOutMaskedRows) {
  const std::vector<std::function<bool(int64_t)>> masks = {
      [](int64_t) { return false; }, [](int64_t i) { return i == 1; }, [](int64_t i) { return i % 29 < 20; },
      [](int64_t i) { return random_bits(5, i) % 2 == 0; }};
  for (const auto& [m, n, k] :
       {std::array<int64_t, 3>{3, 1, 2}, {131, 70, 37}, {20, 9, 1300}, {1, 18, 90}, {40, 33, 600}}) {
    for (int form = 0; form < 3; ++form) {
      for (size_t i = 0; i < masks.size(); ++i) {
        const MatmulShape shape = {1, m, n, k, form == 1, form == 2, (m + i) % 3 == 0, true};
        for (const DType dtype : {DType::kF32, DType::kBF16}) check_masked(shape, dtype, masks[i]);
      }
    }
  }
}

struct Mix {
  DType a, b, c, addend;
};

// The exact sums take more bits than c has, so rounding any part of one early shows.
void check_mixes(int64_t batch, int64_t m, int64_t n, int64_t k) {
  const auto a = small_integers(batch * m * k, 1), b = small_integers(batch * k * n, 2);
  const auto addend = small_integers(batch * m * n, 3);
  for (int form = 0; form < 4; ++form) {
    const MatmulShape shape = {batch, m, n, k, form % 2 == 1, form / 2 == 1, (form + m) % 2 == 0};
    std::vector<double> exact(batch * m * n);
    for (int64_t i = 0; i < batch; ++i) {
      plain_product(m, n, k, view(&a[i * m * k], m, k, shape.transpose_a), view(&b[i * k * n], k, n, shape.transpose_b),
                    shape.adds_matrix ? MatrixView{&addend[i * m * n], n} : MatrixView{addend.data(), 0},
                    &exact[i * m * n], n);
    }
    constexpr DType kF32 = DType::kF32;
    for (const DType h : kHalfTypes) {
      for (const Mix mix : {Mix{h, kF32, h, kF32}, {h, h, kF32, h}, {kF32, h, h, h}, {kF32, kF32, h, kF32}}) {
        SCOPED_TRACE(strf("{}x{}x{} form {}: {} {} + {} to {}", m, n, k, form, mix.a, mix.b, mix.addend, mix.c));
        const Stored left(a, mix.a), right(b, mix.b), added(addend, mix.addend);
        const std::vector<double> expected = rounded(exact, mix.c);
        on_every_target([&] {
          const Matmul matmul(shape, mix.c);
          const Stored c(addend, mix.c);
          matmul.run(left.data(), right.data(), c.data(), Poisoned::bytes(matmul.scratch_bytes()).data(),
                     shape.adds_matrix && mix.addend == mix.c ? c.data() : added.data());
          EXPECT_TRUE(all_close(c.values().data(), expected, 0, 0));
        });
      }
    }
  }
}

TEST(Matmul, SixteenBitTiles) {
  for (int64_t m = 1; m <= 7; ++m) {
    for (const int64_t n : {1, 20, 47, 64, 67}) check_mixes(1, m, n, 1 + (m + n) % 6);
  }
  check_mixes(3, 5, 9, 35);
}

TEST(Matmul, SixteenBitsAcrossEveryCacheBlock) {
  check_mixes(1, 111, 21, 70);
  check_mixes(1, 7, 530, 67);
  check_mixes(1, 13, 70, 1101);
  check_mixes(1, 775, 3, 1030);
  check_mixes(1, 301, 1, 600);
  check_mixes(1, 5, 11, 9001);
}

TEST(Matmul, AnInfinityStaysInItsRow) {
  std::vector<float> a(2 * 5, 1);
  a[5] = kInf;
  const std::vector<float> b(5, 1);
  on_every_target([&] {
    const Matmul matmul({.m = 2, .n = 1, .k = 5});
    const Poisoned c(2);
    matmul.run(Stored(a, DType::kBF16).data(), b.data(), c.data(), Poisoned::bytes(matmul.scratch_bytes()).data());
    EXPECT_THAT(c.values(), testing::ElementsAre(5, kInf));
  });
}

void check_accumulation(int64_t m, int64_t n, int64_t k, bool transpose_a, bool transpose_b) {
  SCOPED_TRACE(strf("{}x{}x{}, transposed {} {}", m, n, k, transpose_a, transpose_b));
  constexpr int64_t kPadding = 3;
  const int64_t stride = n + kPadding;
  const auto a_data = small_integers((m + kPadding) * (k + kPadding), 1);
  const auto b_data = small_integers((k + kPadding) * stride, 2), before = small_integers(m * stride, 3);
  const MatrixView a = view(&a_data[1], m, k, transpose_a, kPadding), b = view(&b_data[1], k, n, transpose_b, kPadding);
  std::vector<double> expected(before.begin(), before.end());
  plain_product(m, n, k, a, b, {before.data(), stride}, expected.data(), stride);
  on_every_target([&] {
    std::vector<float> c = before;
    gemm({m, n, k, a, b, c.data(), stride, {c.data(), stride}},
         Poisoned::bytes(gemm_scratch_bytes(m, n, k, DType::kF32)).data());
    EXPECT_TRUE(all_close(c.data(), expected, 0, 0));
  });
}

TEST(Gemm, AccumulatesIntoPartOfALargerMatrix) {
  for (int form = 0; form < 4; ++form) {
    for (const int64_t m : {1, 5, 53}) {
      for (const int64_t n : {1, 21, 83}) check_accumulation(m, n, m == 53 ? 35 : 411, form % 2 == 1, form / 2 == 1);
    }
  }
}

}  // namespace
}  // namespace gradloom::cpu
