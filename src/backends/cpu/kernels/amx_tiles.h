// The innermost loop of a product on Intel's AMX, over a handful of operations on its tile registers. A test can put an
// emulation in the place of the instructions.
#pragma once

#include <array>
#include <cstdint>

namespace gradloom::cpu {

// The operand of LDTILECFG. Palette 1 has eight tiles, of at most 16 rows of 64 bytes.
struct alignas(64) TileConfig {
  std::uint8_t palette = 0;
  std::uint8_t start_row = 0;
  std::array<std::uint8_t, 14> reserved{};
  std::array<std::uint16_t, 16> row_bytes{};
  std::array<std::uint8_t, 16> rows{};
};
static_assert(sizeof(TileConfig) == 64);

// Every tile has this many rows, of this many 32-bit words. A word of a factor is two consecutive bf16 terms.
constexpr int64_t kAmxSide = 16;
// Four tiles of sums make a square, so each tile of a factor that is loaded is used twice.
constexpr int64_t kSquareSide = 2 * kAmxSide;

// sums[kSquareSide,kSquareSide] = a[kSquareSide,depth] b[depth,kSquareSide], in words. `depth` is whole tiles.
struct SquareProduct {
  int64_t depth;
  const float* a;  // dense
  const float* b;
  int64_t b_stride;
  float* sums;
};

// A thread multiplies between `begin` and `end`.
struct TileUnit {
  void (*begin)();
  void (*multiply)(const SquareProduct& product);
  void (*end)();
};

// Tiles has these static functions, whose strides count bytes:
//   configure(const TileConfig&), release(), zero<tile>(), load<tile>(from, stride), store<tile>(to, stride)
//   dot<sums, a, b>()
template <class Tiles>
constexpr TileUnit kTileUnit = {
    .begin =
        [] {
          TileConfig config{.palette = 1};
          for (int tile = 0; tile < 8; ++tile) {
            config.row_bytes[tile] = kAmxSide * sizeof(float);
            config.rows[tile] = kAmxSide;
          }
          Tiles::configure(config);
        },
    .multiply =
        [](const SquareProduct& product) {
          constexpr int kUpperA = 4, kLowerA = 5, kLeftB = 6, kRightB = 7;
          constexpr int64_t kWord = sizeof(float), kSumsStride = kSquareSide * kWord;
          const auto [depth, a, b, b_stride, sums] = product;
          Tiles::template zero<0>();
          Tiles::template zero<1>();
          Tiles::template zero<2>();
          Tiles::template zero<3>();
          // Tiles are not renamed, so each load comes as long as it can after the last use of its tile.
          for (int64_t p = 0; p < depth; p += kAmxSide) {
            Tiles::template load<kUpperA>(a + p, depth * kWord);
            Tiles::template load<kLeftB>(b + p * b_stride, b_stride * kWord);
            Tiles::template dot<0, kUpperA, kLeftB>();
            Tiles::template load<kRightB>(b + p * b_stride + kAmxSide, b_stride * kWord);
            Tiles::template dot<1, kUpperA, kRightB>();
            Tiles::template load<kLowerA>(a + kAmxSide * depth + p, depth * kWord);
            Tiles::template dot<2, kLowerA, kLeftB>();
            Tiles::template dot<3, kLowerA, kRightB>();
          }
          Tiles::template store<0>(sums, kSumsStride);
          Tiles::template store<1>(sums + kAmxSide, kSumsStride);
          Tiles::template store<2>(sums + kAmxSide * kSquareSide, kSumsStride);
          Tiles::template store<3>(sums + kAmxSide * kSquareSide + kAmxSide, kSumsStride);
        },
    .end = Tiles::release,
};

// Whether the processor has AMX with products of bf16.
bool has_amx();
// Its instructions. Null if it has none, or if the operating system refuses their use.
const TileUnit* amx_unit();

}  // namespace gradloom::cpu
