#include "backends/cpu/kernels/quantized_matmul.h"
#include "kernels/harness.h"

namespace gradloom::cpu {
namespace {

enum class Zeros : std::uint8_t { kNone, kCodes, kFloats };

// Its numbers are small and whole, so that every sum is exact.
class RandomMatrix {
 public:
  RandomMatrix(const QuantizedFormat& format, Zeros kind, DType floats = DType::kF32)
      : format_(format),
        kind_(kind),
        blocks_(ceil_div(format.columns, format.block_columns)),
        block_rows_(ceil_div(format.rows, format.block_rows)),
        scales_(whole_numbers(block_rows_ * blocks_, 1), floats),
        zeros_(whole_numbers(block_rows_ * blocks_, 2), floats) {
    format_.row_bytes = bytes_for(format.columns);
    format_.zero = 2;
    std::ranges::copy(whole_numbers(16, 3, 9), format_.levels.begin());
    codes_ = random_bytes(format.rows * format_.row_bytes, 4);
    zero_codes_ = random_bytes(block_rows_ * bytes_for(blocks_), 5);
  }

  static std::vector<float> whole_numbers(int64_t count, std::uint64_t seed, float bound = 3) {
    std::vector<float> values = uniform_floats(count, seed, bound);
    for (float& value : values) value = std::trunc(value);
    return values;
  }

  QuantizedMatrix packed() const {
    return {format_, codes_.data(), scales_.data(), kind_ == Zeros::kFloats ? zeros_.data() : FloatPtr(),
            kind_ == Zeros::kCodes ? zero_codes_.data() : nullptr};
  }

  std::vector<double> values() const {
    const std::vector<float> scales = scales_.values(), zeros = zeros_.values();
    std::vector<double> all;
    for (int64_t i = 0; i < format_.rows; ++i) {
      for (int64_t j = 0; j < format_.columns; ++j) {
        const int64_t row = i / format_.block_rows, column = j / format_.block_columns;
        const double zero = kind_ == Zeros::kCodes    ? level(&zero_codes_[row * bytes_for(blocks_)], column)
                            : kind_ == Zeros::kFloats ? zeros[row * blocks_ + column]
                                                      : format_.zero;
        all.push_back((level(&codes_[i * format_.row_bytes], j) - zero) * scales[row * blocks_ + column]);
      }
    }
    return all;
  }

 private:
  static std::vector<std::uint8_t> random_bytes(int64_t count, std::uint64_t seed) {
    std::vector<std::uint8_t> bytes(count);
    for (int64_t i = 0; i < count; ++i) bytes[i] = static_cast<std::uint8_t>(256 * random_uniform(seed, i));
    return bytes;
  }

  int64_t bytes_for(int64_t codes) const { return ceil_div(codes * format_.bits, 8); }

  double level(const std::uint8_t* row, int64_t index) const {
    if (format_.bits == 8) return format_.is_signed ? static_cast<std::int8_t>(row[index]) : row[index];
    const int64_t per_byte = 8 / format_.bits, place = index % per_byte;
    const int64_t shift = format_.bits * (format_.high_first ? per_byte - 1 - place : place);
    return format_.levels[(row[index / per_byte] >> shift) % (1 << format_.bits)];
  }

  QuantizedFormat format_;
  Zeros kind_;
  int64_t blocks_, block_rows_;
  Stored scales_, zeros_;
  std::vector<std::uint8_t> codes_, zero_codes_;
};

TEST(Dequantize, EveryWidthBlockAndKindOfZero) {
  int turn = 0;
  for (const int bits : {2, 4, 8}) {
    for (const int64_t columns : {1, 21, 1061}) {
      for (const auto& [down, across] : {std::pair(1, 32), {1, 48}, {3, 1}, {1, 6}, {2, 8}, {5, 1061}}) {
        for (const Zeros zeros : {Zeros::kNone, Zeros::kCodes, Zeros::kFloats}) {
          SCOPED_TRACE(strf("{} bits, {} columns, blocks of {}x{}", bits, columns, down, across));
          const bool is_odd = ++turn % 2 == 1;
          const RandomMatrix matrix({5, columns, 0, down, across, bits, is_odd, is_odd}, zeros,
                                    turn % 5 == 0 ? DType::kF16 : DType::kF32);
          const std::vector<double> expected = matrix.values();
          on_every_target([&] {
            const Poisoned found(5 * columns);
            dequantize(matrix.packed(), found.data());
            EXPECT_TRUE(all_close(found.data(), expected, 0, 0));
          });
        }
      }
    }
  }
}

// The addend is c itself if the shape adds a matrix, and otherwise a row.
void check_quantized_product(const MatmulShape& shape, DType type = DType::kF32) {
  const int64_t m = shape.m, n = shape.n, k = shape.k;
  const bool turned = shape.transpose_b;
  SCOPED_TRACE(strf("{}x{}x{} in {}, transposed {}", m, n, k, type, turned));
  const RandomMatrix b({turned ? n : k, turned ? k : n, 0, 1, 32, 4}, Zeros::kCodes);
  const std::vector<double> weights = b.values();
  const auto a = RandomMatrix::whole_numbers(m * k, 6), addend = RandomMatrix::whole_numbers(m * n, 7);
  std::vector<double> expected(m * n);
  for (int64_t i = 0; i < m * n; ++i) {
    expected[i] = addend[shape.adds_matrix ? i : i % n];
    for (int64_t p = 0; p < k; ++p) expected[i] += a[i / n * k + p] * weights[turned ? i % n * k + p : p * n + i % n];
  }
  on_every_target([&] {
    const QuantizedMatmul product(shape, type);
    const Stored left(a, type), c(addend, type);
    const Poisoned scratch = Poisoned::bytes(product.scratch_bytes());
    product.run(left.data(), b.packed(), c.data(), scratch.data(),
                shape.adds_matrix ? ConstFloatPtr(c.data()) : addend.data());
    EXPECT_TRUE(all_close(c.values().data(), rounded(expected, type), 0, 0));
  });
}

TEST(QuantizedMatmul, CrossesEveryTileAndPiece) {
  const std::vector<Ints> sizes = {{1, 1, 1},     {1, 1100, 37}, {1, 37, 2100}, {3, 301, 277},
                                   {13, 531, 70}, {50, 67, 531}, {1031, 19, 21}};
  for (const Ints& size : sizes) {
    for (const bool turned : {false, true}) {
      check_quantized_product(
          {.m = size[0], .n = size[1], .k = size[2], .transpose_b = turned, .adds_matrix = size[0] % 2 == 1});
    }
  }
}

TEST(QuantizedMatmul, RoundsA16BitResultOnce) {
  for (const DType type : kHalfTypes) {
    check_quantized_product({.m = 20, .n = 70, .k = 801, .transpose_b = true, .adds_matrix = true}, type);
    check_quantized_product({.m = 2, .n = 70, .k = 90}, type);
  }
}

}  // namespace
}  // namespace gradloom::cpu
