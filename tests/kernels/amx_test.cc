#include "backends/cpu/kernels/amx_gemm.h"
#include "emulated_tiles.h"
#include "harness.h"

namespace gradloom::cpu {
namespace {

enum class Addend { kNone, kBias, kMatrix, kResult };

struct AmxCase {
  int64_t m, n, k;
  bool transposes_a, transposes_b;
  DType a, b, c;
  Addend addend;
};

// A matrix of small integers, whose sums of products are exact in any order. Its lines have NaNs between them.
struct Integers {
  Integers(int64_t rows, int64_t columns, bool transposed, std::uint64_t seed)
      : row_stride(transposed ? 1 : columns + 3),
        column_stride(transposed ? rows + 3 : 1),
        values((rows - 1) * row_stride + (columns - 1) * column_stride + 1, kNaN) {
    for (int64_t i = 0; i < rows * columns; ++i) {
      at(i / columns, i % columns) = static_cast<float>(random_bits(seed, i) % 15) - 7;
    }
  }

  float& at(int64_t row, int64_t column) { return values[row * row_stride + column * column_stride]; }
  MatrixView in(const Stored& stored) const { return {stored.data(), row_stride, column_stride}; }

  int64_t row_stride, column_stride;
  std::vector<float> values;
};

// With the emulation, and with the processor's own tiles if it has them.
void on_every_unit(const std::function<void(const TileUnit&)>& test) {
  test(kTileUnit<EmulatedTiles>);
  EXPECT_FALSE(EmulatedTiles::is_configured());
  if (amx_unit() != nullptr) test(*amx_unit());
}

void check_amx(const AmxCase& t) {
  SCOPED_TRACE(strf("{}x{}x{}, transposed {} {}, {} and {} to {}, addend {}", t.m, t.n, t.k, t.transposes_a,
                    t.transposes_b, t.a, t.b, t.c, static_cast<int>(t.addend)));
  Integers a(t.m, t.k, t.transposes_a, 1), b(t.k, t.n, t.transposes_b, 2), before(t.m, t.n, false, 3);
  Integers after = before;
  for (int64_t i = 0; i < t.m; ++i) {
    for (int64_t j = 0; j < t.n; ++j) {
      float sum = t.addend == Addend::kNone ? 0 : before.at(t.addend == Addend::kBias ? 0 : i, j);
      for (int64_t p = 0; p < t.k; ++p) sum += a.at(i, p) * b.at(p, j);
      after.at(i, j) = sum;
    }
  }
  const std::vector<float> expected = rounded(after.values, t.c);
  const Stored left(a.values, t.a), right(b.values, t.b), added(before.values, t.b);
  on_every_unit([&](const TileUnit& unit) {
    const Stored c(before.values, t.c);
    const MatrixView addends[] = {{}, {added.data(), 0}, before.in(added), before.in(c)};
    amx_gemm(unit,
             {t.m, t.n, t.k, a.in(left), b.in(right), c.data(), before.row_stride, addends[static_cast<int>(t.addend)]},
             Poisoned::bytes(amx_gemm_scratch_bytes(t.m, t.n, t.k, t.c)).data());
    EXPECT_TRUE(all_close(c.values().data(), {expected.begin(), expected.end()}, 0, 0));
  });
}

TEST(Amx, AwkwardSizesInEveryForm) {
  constexpr int64_t kLengths[] = {1, 2, 7, 16, 17, 31, 32, 33, 50, 64};
  constexpr DType kTypes[] = {DType::kBF16, DType::kF32, DType::kF16};
  int64_t rolls = 0;
  const auto roll = [&](int sides) { return random_bits(4, rolls++) % sides; };
  on_every_target([&] {
    for (int form = 0; form < 16; ++form) {
      check_amx({kLengths[roll(10)], kLengths[roll(10)], kLengths[roll(10)], form % 2 == 1, form / 2 % 2 == 1,
                 kTypes[roll(2)], kTypes[roll(2)], kTypes[roll(3)], static_cast<Addend>(form / 4)});
    }
  });
}

TEST(Amx, CrossesEveryCacheBlock) {
  check_amx({3, 35, 1061, false, true, DType::kBF16, DType::kBF16, DType::kF32, Addend::kBias});
  check_amx({33, 3, 1056, true, false, DType::kF32, DType::kBF16, DType::kBF16, Addend::kResult});
  check_amx({2, 531, 513, false, false, DType::kBF16, DType::kF32, DType::kF16, Addend::kMatrix});
  check_amx({771, 2, 515, true, true, DType::kBF16, DType::kBF16, DType::kBF16, Addend::kBias});
}

// The first row rounds to even, the second is subnormal, and the third's infinity must meet none of the padding.
TEST(Amx, HardNumbers) {
  const std::vector<float> a = {1 + 0x3p-8F, 0, 0, 0x1p-127F, 0, 0, 0, 0, kInf};
  const Stored b(std::vector<float>{0x1p20F, 1, 1, 1, 1, 0}, DType::kBF16);
  on_every_unit([&](const TileUnit& unit) {
    const Poisoned c(6);
    amx_gemm(unit, {3, 2, 3, {a.data(), 3}, {b.data(), 2}, c.data(), 2},
             Poisoned::bytes(amx_gemm_scratch_bytes(3, 2, 3, DType::kF32)).data());
    EXPECT_TRUE(all_close(c.data(), {0x1.04p20, 0x1.04p0, 0, 0, kInf, kNaN}, 0, 0));
  });
}

TEST(Amx, TheEmulationFaultsAsTheProcessorDoes) {
  EXPECT_ANY_THROW(EmulatedTiles::zero<0>());
  EXPECT_ANY_THROW(EmulatedTiles::configure({.palette = 2}));
  EXPECT_ANY_THROW(EmulatedTiles::configure({.palette = 1, .reserved = {1}}));
  EXPECT_ANY_THROW(EmulatedTiles::configure({.palette = 1, .row_bytes = {68}, .rows = {16}}));
  EXPECT_ANY_THROW(EmulatedTiles::configure({.palette = 1, .row_bytes = {64}}));
  EmulatedTiles::configure({.palette = 1, .row_bytes = {64, 32, 64}, .rows = {16, 16, 16}});
  EXPECT_ANY_THROW(EmulatedTiles::zero<3>());
  EXPECT_ANY_THROW((EmulatedTiles::dot<0, 1, 2>()));
  EmulatedTiles::release();
}

}  // namespace
}  // namespace gradloom::cpu
