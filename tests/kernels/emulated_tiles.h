// AMX's instructions in plain C++, as Intel's Software Developer's Manual describes them. Where the processor would
// fault, these throw.
#pragma once

#include <bit>
#include <cmath>
#include <cstring>
#include <utility>

#include "backends/cpu/kernels/amx_tiles.h"
#include "base/error.h"

namespace gradloom::cpu {

class EmulatedTiles {
 public:
  static bool is_configured() { return state().config.palette != 0; }

  static void configure(const TileConfig& config) {
    check(config.palette <= 1, "there is no such palette");
    if (config.palette == 0) return release();
    check(config.reserved == TileConfig().reserved, "the reserved bytes are not zero");
    for (size_t tile = 0; tile < config.rows.size(); ++tile) {
      const int rows = config.rows[tile], bytes = config.row_bytes[tile];
      check(rows <= kRows && bytes <= kRowBytes, "tile {} is too large", tile);
      check((rows == 0) == (bytes == 0), "tile {} has only one of its sizes", tile);
      check(tile < kTiles || rows == 0, "there is no tile {}", tile);
    }
    state() = {config};
  }

  static void release() { state() = {}; }

  template <int kTile>
  static void zero() {
    check_tile(kTile);
    state().tiles[kTile] = {};
    state().config.start_row = 0;
  }

  template <int kTile>
  static void load(const void* from, int64_t stride) {
    for (int row = take_start_row(kTile); row < kRows; ++row) {
      std::uint32_t* to = state().tiles[kTile].words[row];
      std::memset(to, 0, kRowBytes);
      if (row < rows(kTile)) std::memcpy(to, static_cast<const char*>(from) + row * stride, bytes(kTile));
    }
  }

  template <int kTile>
  static void store(void* to, int64_t stride) {
    for (int row = take_start_row(kTile); row < rows(kTile); ++row) {
      std::memcpy(static_cast<char*>(to) + row * stride, state().tiles[kTile].words[row], bytes(kTile));
    }
  }

  // The even and the odd terms are summed apart, and only then added to the tile.
  template <int kSums, int kA, int kB>
  static void dot() {
    for (const int tile : {kSums, kA, kB}) check_tile(tile);
    check(kSums != kA && kSums != kB && kA != kB, "a product needs three different tiles");
    check(rows(kSums) == rows(kA) && bytes(kSums) == bytes(kB) && bytes(kA) / 4 == rows(kB), "the sizes do not agree");
    const Tile &a = state().tiles[kA], &b = state().tiles[kB];
    const int height = rows(kSums), width = bytes(kSums) / 4, depth = rows(kB);
    for (int i = 0; i < height; ++i) {
      for (int j = 0; j < width; ++j) {
        float even = 0, odd = 0;
        for (int p = 0; p < depth; ++p) {
          even = multiply_add(a.words[i][p] << 16, b.words[p][j] << 16, even);
          odd = multiply_add(a.words[i][p] & 0xffff0000, b.words[p][j] & 0xffff0000, odd);
        }
        std::uint32_t& sum = state().tiles[kSums].words[i][j];
        sum = std::bit_cast<std::uint32_t>(flushed(value_of(sum) + flushed(even + odd)));
      }
    }
    state().config.start_row = 0;
  }

 private:
  static constexpr int kTiles = 8, kRows = 16, kRowBytes = 64;

  struct Tile {
    std::uint32_t words[kRows][kRowBytes / 4];
  };
  struct State {
    TileConfig config;
    Tile tiles[kTiles];
  };

  static State& state() {
    thread_local State registers{};
    return registers;
  }
  static int rows(int tile) { return state().config.rows[tile]; }
  static int bytes(int tile) { return state().config.row_bytes[tile]; }

  static void check_tile(int tile) {
    check(is_configured() && tile < kTiles && rows(tile) > 0, "tile {} is not configured", tile);
    check(bytes(tile) % 4 == 0, "the rows of tile {} are not whole words", tile);
  }

  static int take_start_row(int tile) {
    check_tile(tile);
    check(state().config.start_row < rows(tile), "the start row is outside tile {}", tile);
    return std::exchange(state().config.start_row, 0);
  }

  static float flushed(float x) { return x > -0x1p-126F && x < 0x1p-126F ? x * 0 : x; }
  static float value_of(std::uint32_t bits) { return flushed(std::bit_cast<float>(bits)); }
  static float multiply_add(std::uint32_t a, std::uint32_t b, float sum) {
    return flushed(std::fma(value_of(a), value_of(b), sum));
  }
};

}  // namespace gradloom::cpu
