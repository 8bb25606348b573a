// Turns codes of 2, 4 or 8 bits into the floats that they stand for: (level - zero) * scale.
#pragma once

#include <array>
#include <cstdint>

#include "backends/cpu/kernels/float_ptr.h"

namespace gradloom::cpu {

struct QuantizedFormat {
  int64_t rows, columns;
  int64_t row_bytes;                  // of codes
  int64_t block_rows, block_columns;  // that share a scale and a zero
  int bits;
  bool is_signed = false;        // for 8 bits
  bool high_first = false;       // whether the first code in a byte has its highest bits
  std::array<float, 16> levels;  // for fewer than 8 bits
  float zero = 0;                // where the matrix has no zeros
};

// The scales and the zeros are row-major, with one for each block. The zeros are floats, or rows of codes, or absent.
struct QuantizedMatrix {
  const QuantizedFormat& format;
  const std::uint8_t* codes;
  ConstFloatPtr scales;
  ConstFloatPtr zeros;
  const std::uint8_t* zero_codes = nullptr;
};

// A part of a matrix. It starts at a multiple of kColumnGrain, and is at most kMaxColumns wide.
struct QuantizedTile {
  static constexpr int64_t kColumnGrain = 16;
  static constexpr int64_t kMaxColumns = 1024;

  int64_t row, column;
  int64_t rows, columns;
};

// On one thread. The rows of `to` are `stride` apart.
void dequantize_tile(const QuantizedMatrix& matrix, const QuantizedTile& tile, float* to, int64_t stride);
void dequantize(const QuantizedMatrix& matrix, float* to);

}  // namespace gradloom::cpu
