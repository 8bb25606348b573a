#include "backends/cpu/kernels/dequantize.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/parallel.h"

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/dequantize.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

static_assert(QuantizedTile::kColumnGrain % kLanes == 0);

using Words = hn::RebindToUnsigned<Floats>;

// A decoder gives the levels of a vector's worth of codes, or that of one code in a row.
template <class Byte>
struct ByteDecoder {
  static constexpr int kBits = 8;

  HWY_INLINE Vec levels(const std::uint8_t* bytes) const {
    const auto codes = hn::LoadU(hn::Rebind<Byte, Floats>(), reinterpret_cast<const Byte*>(bytes));
    return hn::ConvertTo(Floats(), hn::PromoteTo(hn::RebindToSigned<Floats>(), codes));
  }
  HWY_INLINE float level(const std::uint8_t* row, int64_t index) const { return static_cast<Byte>(row[index]); }
};

template <int Bits>
class TableDecoder {
 public:
  static constexpr int kBits = Bits;

  explicit TableDecoder(const QuantizedFormat& format)
      : table_(format.levels.data()),
        reversal_(format.high_first ? 8 - Bits : 0),
        shifts_(hn::Xor(hn::And(hn::Mul(hn::Iota(Words(), 0), word(Bits)), word(31)), word(reversal_))),
        low_(hn::LoadU(Floats(), table_)),
        high_(hn::LoadU(Floats(), table_ + 16 - kLanes)) {}

  // Each lane gets the 32 bits that hold its code, and shifts them by its own distance.
  HWY_INLINE Vec levels(const std::uint8_t* bytes) const {
    constexpr int64_t kBytes = kLanes * Bits / 8;
    std::uint32_t first = 0;
    std::memcpy(&first, bytes, std::min<int64_t>(kBytes, 4));
    auto words = word(first);
    if constexpr (kBytes > 4) {
      std::uint32_t second = 0;
      std::memcpy(&second, bytes + 4, 4);
      words = hn::IfThenElse(hn::FirstN(Words(), kLanes / 2), words, word(second));
    }
    const auto codes = hn::BitCast(hn::RebindToSigned<Floats>(), hn::And(hn::Shr(words, shifts_), word(kCodes - 1)));
    if constexpr (kCodes <= kLanes) {
      return hn::TableLookupLanes(low_, hn::IndicesFromVec(Floats(), codes));
    } else if constexpr (kCodes == 2 * kLanes) {
      return hn::TwoTablesLookupLanes(Floats(), low_, high_, hn::IndicesFromVec(Floats(), codes));
    } else {
      return hn::GatherIndex(Floats(), table_, codes);
    }
  }
  HWY_INLINE float level(const std::uint8_t* row, int64_t index) const {
    const auto bit = static_cast<std::uint64_t>(index) * Bits;
    return table_[row[bit / 8] >> (bit % 8 ^ reversal_) & (kCodes - 1)];
  }

 private:
  static constexpr int kCodes = 1 << Bits;

  HWY_INLINE static hn::Vec<Words> word(std::uint32_t value) { return hn::Set(Words(), value); }

  const float* table_;
  std::uint32_t reversal_;  // turns the position of a code in its byte end for end
  hn::Vec<Words> shifts_;
  Vec low_, high_;
};

// The last codes of a row may be the last bytes of a mapped file, so a vector must not read past them.
template <class Decoder>
HWY_INLINE Vec load_levels(const Decoder& decoder, const std::uint8_t* row, PartialVector at) {
  std::array<std::uint8_t, kLanes> bytes = {};
  std::memcpy(bytes.data(), row + at.begin * Decoder::kBits / 8, (at.count * Decoder::kBits + 7) / 8);
  return decoder.levels(bytes.data());
}

template <class Decoder>
HWY_INLINE Vec load_levels(const Decoder& decoder, const std::uint8_t* row, WholeVector at) {
  return decoder.levels(row + static_cast<std::uint64_t>(at.begin) * Decoder::kBits / 8);
}

// The scales and the zeros, as f32, of the blocks that one row of a tile crosses.
class BlockRow {
 public:
  BlockRow(const QuantizedMatrix& matrix, const QuantizedTile& tile)
      : matrix_(matrix),
        stride_(ceil_div(matrix.format.columns, matrix.format.block_columns)),
        first_(tile.column / matrix.format.block_columns),
        count_(ceil_div(tile.column + tile.columns, matrix.format.block_columns) - first_) {
    std::fill_n(zero_buffer_.begin(), count_, matrix.format.zero);
  }

  template <class Decoder>
  HWY_INLINE void load(const Decoder& decoder, int64_t block_row) {
    const int64_t start = block_row * stride_ + first_;
    scales_ = read_f32(matrix_.scales + start, count_, scale_buffer_.data());
    zeros_ = matrix_.zeros ? read_f32(matrix_.zeros + start, count_, zero_buffer_.data()) : zero_buffer_.data();
    if (matrix_.zero_codes == nullptr) return;
    const std::uint8_t* codes = matrix_.zero_codes + block_row * ceil_div(stride_ * Decoder::kBits, 8);
    for (int64_t i = 0; i < count_; ++i) zero_buffer_[i] = decoder.level(codes, first_ + i);
  }

  const float* scales() const { return scales_; }
  const float* zeros() const { return zeros_; }

 private:
  const QuantizedMatrix& matrix_;
  int64_t stride_, first_, count_;
  const float* scales_ = nullptr;
  const float* zeros_ = nullptr;
  std::array<float, QuantizedTile::kMaxColumns> scale_buffer_, zero_buffer_;
};

// Calls `decode(codes, scales, zeros, to)` for each row of a tile.
template <class Decoder, class Decode>
HWY_INLINE void for_each_row(const Decoder& decoder, const QuantizedMatrix& matrix, const QuantizedTile& tile,
                             float* to, int64_t stride, const Decode& decode) {
  const int64_t block_rows = matrix.format.block_rows, row_bytes = matrix.format.row_bytes;
  const std::uint8_t* codes = matrix.codes + tile.row * row_bytes + tile.column * Decoder::kBits / 8;
  BlockRow blocks(matrix, tile);
  for (int64_t i = 0, block = tile.row / block_rows; i < tile.rows; ++block) {
    blocks.load(decoder, block);
    for (const int64_t end = std::min(tile.rows, (block + 1) * block_rows - tile.row); i < end; ++i) {
      decode(codes + i * row_bytes, blocks.scales(), blocks.zeros(), to + i * stride);
    }
  }
}

template <class Decoder>
HWY_NOINLINE void decode_tile(const Decoder decoder, const QuantizedMatrix& matrix, const QuantizedTile& tile,
                              float* first, int64_t stride) {
  const int64_t columns = tile.columns, width = matrix.format.block_columns, lead = tile.column % width;
  const auto each_row = [&](const auto& decode)
                            HWY_ATTR { for_each_row(decoder, matrix, tile, first, stride, decode); };
  constexpr bool kFillsBytes = kLanes * Decoder::kBits >= 8;
  if (kFillsBytes && width == 1) {
    each_row([&](const std::uint8_t* codes, const float* scales, const float* zeros, float* to) HWY_ATTR {
      for_each_vector(columns, [&](auto at) HWY_ATTR {
        at.store(hn::Mul(hn::Sub(load_levels(decoder, codes, at), at.load(zeros)), at.load(scales)), to);
      });
    });
  } else if (kFillsBytes && (width % kLanes == 0 || lead + columns <= width)) {  // each vector lies in one block
    each_row([&](const std::uint8_t* codes, const float* scales, const float* zeros, float* to) HWY_ATTR {
      int64_t block = 0, end = width - lead;
      for_each_vector(columns, [&](auto at) HWY_ATTR {
        if (at.begin == end) {
          ++block;
          end += width;
        }
        at.store(hn::Mul(hn::Sub(load_levels(decoder, codes, at), splat(zeros[block])), splat(scales[block])), to);
      });
    });
  } else {
    each_row([&](const std::uint8_t* codes, const float* scales, const float* zeros, float* to) HWY_ATTR {
      for (int64_t j = 0, block = 0; j < columns; ++block) {
        for (const int64_t end = std::min(columns, (block + 1) * width - lead); j < end; ++j)
          to[j] = (decoder.level(codes, j) - zeros[block]) * scales[block];
      }
    });
  }
}

void decode_any_tile(const QuantizedMatrix& matrix, const QuantizedTile& tile, float* to, int64_t stride) {
  const QuantizedFormat& format = matrix.format;
  if (format.bits == 2) return decode_tile(TableDecoder<2>(format), matrix, tile, to, stride);
  if (format.bits == 4) return decode_tile(TableDecoder<4>(format), matrix, tile, to, stride);
  if (format.is_signed) return decode_tile(ByteDecoder<std::int8_t>(), matrix, tile, to, stride);
  decode_tile(ByteDecoder<std::uint8_t>(), matrix, tile, to, stride);
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(decode_any_tile);

void dequantize_tile(const QuantizedMatrix& matrix, const QuantizedTile& tile, float* to, int64_t stride) {
  HWY_DYNAMIC_DISPATCH(decode_any_tile)(matrix, tile, to, stride);
}

void dequantize(const QuantizedMatrix& matrix, float* to) {
  const int64_t columns = matrix.format.columns;
  parallel_for(matrix.format.rows, columns, [&](int64_t begin, int64_t end, int /*thread*/) {
    for (int64_t j = 0; j < columns; j += QuantizedTile::kMaxColumns) {
      const QuantizedTile tile = {begin, j, end - begin, std::min(QuantizedTile::kMaxColumns, columns - j)};
      dequantize_tile(matrix, tile, to + begin * columns + j, columns);
    }
  });
}

}  // namespace gradloom::cpu
#endif
