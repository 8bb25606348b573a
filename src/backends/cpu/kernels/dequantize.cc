#include "backends/cpu/kernels/dequantize.h"

#include <hwy/cache_control.h>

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

  explicit ByteDecoder(const QuantizedFormat& /*format*/) {}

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
  return decoder.levels(row + static_cast<std::uint64_t>(at.begin) / (8 / Decoder::kBits));
}

constexpr int64_t kRowsAhead = 16;

HWY_INLINE void prefetch_bytes(const void* first, int64_t bytes) {
  constexpr int64_t kLineBytes = 64;
  for (int64_t i = 0; i < bytes + kLineBytes - 1; i += kLineBytes) hwy::Prefetch(static_cast<const char*>(first) + i);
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

  HWY_INLINE void prefetch(int64_t block_row) const {
    prefetch_bytes((matrix_.scales + (block_row * stride_ + first_)).as<void>(), count_ * matrix_.scales.width());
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

// One row of a tile. Its first block begins `lead` columns before it.
struct Row {
  const std::uint8_t* codes;
  const float* scales;
  const float* zeros;
  float* to;
  int64_t columns, width, lead;
};

template <class Decoder, class At>
HWY_INLINE void decode_vector(const Decoder& decoder, const Row& row, At at, Vec zero, Vec scale) {
  at.store(hn::Mul(hn::Sub(load_levels(decoder, row.codes, at), zero), scale), row.to);
}

// Each column has a scale of its own.
template <class Decoder>
HWY_INLINE void decode_by_columns(const Decoder& decoder, const Row& row) {
  for_each_vector(row.columns,
                  [&](auto at) HWY_ATTR { decode_vector(decoder, row, at, at.load(row.zeros), at.load(row.scales)); });
}

// Each vector lies in one block.
template <class Decoder>
HWY_INLINE void decode_by_blocks(const Decoder& decoder, const Row& row) {
  int64_t j = 0, block = 0;
  // The usual block is so short that a loop over its vectors would cost more than they do.
  constexpr int64_t kUsual = 32;
  for (; row.width == kUsual && row.lead == 0 && j + kUsual <= row.columns; j += kUsual, ++block) {
    const Vec zero = splat(row.zeros[block]), scale = splat(row.scales[block]);
    for (int64_t v = 0; v < kUsual; v += kLanes) decode_vector(decoder, row, WholeVector{j + v}, zero, scale);
  }
  for (; j < row.columns; ++block) {
    const Vec zero = splat(row.zeros[block]), scale = splat(row.scales[block]);
    const int64_t end = std::min(row.columns, (block + 1) * row.width - row.lead);
    for (; j + kLanes <= end; j += kLanes) decode_vector(decoder, row, WholeVector{j}, zero, scale);
    if (j < end) return decode_vector(decoder, row, PartialVector{j, static_cast<size_t>(end - j)}, zero, scale);
  }
}

template <class Decoder>
HWY_INLINE void decode_one_by_one(const Decoder& decoder, const Row& row) {
  for (int64_t j = 0, block = 0; j < row.columns; ++block) {
    for (const int64_t end = std::min(row.columns, (block + 1) * row.width - row.lead); j < end; ++j)
      row.to[j] = (decoder.level(row.codes, j) - row.zeros[block]) * row.scales[block];
  }
}

// The decoder and the sizes are local, or else every store would force them to be loaded again.
template <class Decoder>
HWY_NOINLINE HWY_FLATTEN void decode_tile(const QuantizedMatrix& matrix, const QuantizedTile& tile, float* to,
                                          int64_t stride) {
  const Decoder decoder(matrix.format);
  const int64_t block_rows = matrix.format.block_rows, row_bytes = matrix.format.row_bytes;
  const int64_t columns = tile.columns, width = matrix.format.block_columns, lead = tile.column % width;
  const std::uint8_t* codes = matrix.codes + tile.row * row_bytes + tile.column * Decoder::kBits / 8;
  constexpr bool kFillsBytes = kLanes * Decoder::kBits >= 8;
  // The processor's own prefetcher follows a few long rows, but not many short ones.
  const bool looks_ahead = tile.rows > kRowsAhead;
  BlockRow blocks(matrix, tile);
  for (int64_t i = 0, block = tile.row / block_rows; i < tile.rows; ++block) {
    if (looks_ahead) blocks.prefetch(block + kRowsAhead);
    blocks.load(decoder, block);
    for (const int64_t end = std::min(tile.rows, (block + 1) * block_rows - tile.row); i < end; ++i) {
      if (looks_ahead) prefetch_bytes(codes + (i + kRowsAhead) * row_bytes, columns * Decoder::kBits / 8);
      const Row row = {codes + i * row_bytes, blocks.scales(), blocks.zeros(), to + i * stride, columns, width, lead};
      if (kFillsBytes && width == 1) {
        decode_by_columns(decoder, row);
      } else if (kFillsBytes && (width % kLanes == 0 || lead + columns <= width)) {
        decode_by_blocks(decoder, row);
      } else {
        decode_one_by_one(decoder, row);
      }
    }
  }
}

void decode_any_tile(const QuantizedMatrix& matrix, const QuantizedTile& tile, float* to, int64_t stride) {
  const QuantizedFormat& format = matrix.format;
  if (format.bits == 2) return decode_tile<TableDecoder<2>>(matrix, tile, to, stride);
  if (format.bits == 4) return decode_tile<TableDecoder<4>>(matrix, tile, to, stride);
  if (format.is_signed) return decode_tile<ByteDecoder<std::int8_t>>(matrix, tile, to, stride);
  decode_tile<ByteDecoder<std::uint8_t>>(matrix, tile, to, stride);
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
