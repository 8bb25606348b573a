// Along one axis, y = Aᵀ (G w · Bᵀ x), and so dw = Gᵀ (A dy · Bᵀ x). A and G evaluate a polynomial at 0, ±a, ±b and
// infinity, and B interpolates one through those points.
#include "backends/cpu/kernels/winograd.h"

#include <hwy/cache_control.h>

#include <array>

#define HWY_TARGET_INCLUDE "backends/cpu/kernels/winograd.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

// Points that are nearly reciprocal lose less to rounding than the usual 1 and 2.
constexpr float kA = 0.625F;
constexpr float kB = 1.5F;

template <size_t N>
using Line = std::array<Vec, N>;

HWY_INLINE Vec mul_add(float factor, Vec value, Vec addend) { return hn::MulAdd(splat(factor), value, addend); }
HWY_INLINE Vec mul(float factor, Vec value) { return hn::Mul(splat(factor), value); }

// G if N is 3, and A if it is 4.
template <size_t N>
HWY_INLINE Line<6> evaluate(const Line<N>& c) {
  const Vec even_a = mul_add(kA * kA, c[2], c[0]);
  const Vec even_b = mul_add(kB * kB, c[2], c[0]);
  const Vec odd_a = N == 4 ? mul_add(kA * kA, c[N - 1], c[1]) : c[1];
  const Vec odd_b = N == 4 ? mul_add(kB * kB, c[N - 1], c[1]) : c[1];
  return {c[0],
          mul_add(kA, odd_a, even_a),
          mul_add(-kA, odd_a, even_a),
          mul_add(kB, odd_b, even_b),
          mul_add(-kB, odd_b, even_b),
          c[N - 1]};
}

template <size_t N>
HWY_INLINE Line<N> evaluate_transposed(const Line<6>& v) {
  const Vec even_a = hn::Add(v[1], v[2]);
  const Vec even_b = hn::Add(v[3], v[4]);
  const Vec odd_a = hn::Sub(v[1], v[2]);
  const Vec odd_b = hn::Sub(v[3], v[4]);
  const Vec constant = hn::Add(v[0], hn::Add(even_a, even_b));
  const Vec linear = mul_add(kA, odd_a, mul(kB, odd_b));
  if constexpr (N == 3) {
    return {constant, linear, mul_add(kA * kA, even_a, mul_add(kB * kB, even_b, v[5]))};
  } else {
    return {constant, linear, mul_add(kA * kA, even_a, mul(kB * kB, even_b)),
            mul_add(kA * kA * kA, odd_a, mul_add(kB * kB * kB, odd_b, v[5]))};
  }
}

// Each row of Bᵀ holds the coefficients of one point's Lagrange polynomial.
HWY_INLINE Line<6> interpolate_transposed(const Line<6>& x) {
  constexpr float kAA = kA * kA;
  constexpr float kBB = kB * kB;
  constexpr float kScaleA = 1 / (2 * kAA * (kAA - kBB));
  constexpr float kScaleB = 1 / (2 * kBB * (kBB - kAA));
  const Vec even_a = mul(kScaleA, mul_add(-kBB, x[2], x[4]));
  const Vec even_b = mul(kScaleB, mul_add(-kAA, x[2], x[4]));
  const Vec odd_a = mul_add(-kBB, x[1], x[3]);
  const Vec odd_b = mul_add(-kAA, x[1], x[3]);
  return {mul_add(1 / (kAA * kBB), mul_add(-(kAA + kBB), x[2], x[4]), x[0]),
          mul_add(kScaleA * kA, odd_a, even_a),
          mul_add(-kScaleA * kA, odd_a, even_a),
          mul_add(kScaleB * kB, odd_b, even_b),
          mul_add(-kScaleB * kB, odd_b, even_b),
          mul_add(kAA * kBB, x[1], mul_add(-(kAA + kBB), x[3], x[5]))};
}

// Applies kTransform down and then across a square. `load(i)` and `store(i, value)` take row-major indices.
template <size_t kFrom, size_t kTo, Line<kTo> (*kTransform)(const Line<kFrom>&), class Load, class Store>
HWY_INLINE void transform_square(const Load& load, const Store& store) {
  std::array<Line<kFrom>, kTo> rows;
  HWY_UNROLL(6)
  for (size_t j = 0; j < kFrom; ++j) {
    Line<kFrom> column;
    for (size_t i = 0; i < kFrom; ++i) column[i] = load(i * kFrom + j);
    const Line<kTo> transformed = kTransform(column);
    for (size_t i = 0; i < kTo; ++i) rows[i][j] = transformed[i];
  }
  HWY_UNROLL(6)
  for (size_t i = 0; i < kTo; ++i) {
    const Line<kTo> transformed = kTransform(rows[i]);
    for (size_t j = 0; j < kTo; ++j) store(i * kTo + j, transformed[j]);
  }
}

// The N by N pixels from a tile's corner. `outside` stands in for those beyond the image.
template <int64_t N, class Float>
HWY_INLINE std::array<Float*, N * N> patch_of(const TiledImages& images, Float* pixels, int64_t tile, Float* outside) {
  const int64_t tile_row = tile / images.tiles_across;
  const int64_t top = tile_row % images.tiles_down * kWinogradTile - images.pad_top;
  const int64_t left = tile % images.tiles_across * kWinogradTile - images.pad_left;
  const int64_t corner = (tile_row / images.tiles_down * images.height + top) * images.width + left;
  std::array<Float*, N * N> patch;
  for (int64_t i = 0; i < N; ++i) {
    for (int64_t j = 0; j < N; ++j) {
      const bool inside = top + i >= 0 && top + i < images.height && left + j >= 0 && left + j < images.width;
      patch[i * N + j] = inside ? pixels + (corner + i * images.width + j) * images.channels : outside;
    }
  }
  return patch;
}

// The pixels of the tile to the right that this patch lacks.
template <int64_t N, class T>
HWY_INLINE void prefetch_next_tile(const TiledImages& images, const std::array<T*, N * N>& patch, int64_t channel) {
  if (channel * sizeof(T) % 64 != 0) return;
  for (int64_t i = 0; i < N; ++i) {
    for (int64_t j = N - kWinogradTile; j < N; ++j)
      hwy::Prefetch(patch[i * N + j] + kWinogradTile * images.channels + channel);
  }
}

template <size_t N, Line<6> (*kTransform)(const Line<N>&), class T>
HWY_INLINE void transform_tiles(const TiledImages& images, const T* pixels, int64_t first_tile, Planes planes) {
  static constexpr std::array<T, kWinogradBlock> kZeros{};
  for (int64_t row = 0; row < planes.rows; ++row) {
    const auto patch = patch_of<N>(images, pixels, first_tile + row, kZeros.data());
    for (int64_t column = 0; column < planes.columns; column += kLanes) {
      const WholeVector element{row * planes.columns + column};
      prefetch_next_tile<N>(images, patch, column);
      transform_square<N, 6, kTransform>([&](size_t i) HWY_ATTR { return WholeVector{column}.load(patch[i]); },
                                         [&](size_t i, Vec value) HWY_ATTR { element.store(value, planes.plane(i)); });
    }
  }
}

HWY_FLATTEN void transform_inputs(const TiledImages& images, ConstFloatPtr pixels, int64_t first_tile, Planes planes) {
  with_type(pixels, [&](const auto* first)
                        HWY_ATTR { transform_tiles<6, interpolate_transposed>(images, first, first_tile, planes); });
}

HWY_FLATTEN void transform_output_grads(const TiledImages& images, ConstFloatPtr pixels, int64_t first_tile,
                                        Planes planes) {
  with_type(pixels,
            [&](const auto* first) HWY_ATTR { transform_tiles<4, evaluate<4>>(images, first, first_tile, planes); });
}

template <class T>
HWY_INLINE bool restore_tiles(const TiledImages& images, T* pixels, int64_t first_tile, Planes planes) {
  std::array<T, kWinogradBlock> discarded;
  Vec nans = splat(0);
  for (int64_t row = 0; row < planes.rows; ++row) {
    const auto patch = patch_of<4>(images, pixels, first_tile + row, discarded.data());
    for (int64_t column = 0; column < planes.columns; column += kLanes) {
      const WholeVector element{row * planes.columns + column};
      prefetch_next_tile<4>(images, patch, column);
      const auto store = [&](size_t i, Vec value) HWY_ATTR {
        WholeVector{column}.store(value, patch[i]);
        // Every point reaches one of the corners, and zero times a number is NaN unless the number is finite.
        if (i == 0 || i == 3 || i == 12 || i == 15) nans = mul_add(0, value, nans);
      };
      transform_square<6, 4, evaluate_transposed<4>>([&](size_t i) HWY_ATTR { return element.load(planes.plane(i)); },
                                                     store);
    }
  }
  return hn::AllFalse(Floats(), hn::IsNaN(nans));
}

HWY_FLATTEN bool restore_outputs(const TiledImages& images, FloatPtr pixels, int64_t first_tile, Planes planes) {
  bool is_finite = true;
  with_type(pixels, [&](auto* first) HWY_ATTR { is_finite = restore_tiles(images, first, first_tile, planes); });
  return is_finite;
}

// A filter's taps are adjacent in memory, and a vector needs one tap of many filters. Gathers are slow, so taps move
// four at a time, and are transposed within each 128-bit block.
HWY_INLINE Line<4> transpose_blocks(const Line<4>& v) {
  const Floats d;
  const Vec low_02 = hn::InterleaveLower(d, v[0], v[2]);
  const Vec low_13 = hn::InterleaveLower(d, v[1], v[3]);
  const Vec high_02 = hn::InterleaveUpper(d, v[0], v[2]);
  const Vec high_13 = hn::InterleaveUpper(d, v[1], v[3]);
  return {hn::InterleaveLower(d, low_02, low_13), hn::InterleaveUpper(d, low_02, low_13),
          hn::InterleaveLower(d, high_02, high_13), hn::InterleaveUpper(d, high_02, high_13)};
}

// A vector whose blocks are `stride` apart in memory.
template <class D>
HWY_INLINE hn::Vec<D> load_blocks(D d, const float* first, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) <= 4) {
    return hn::LoadU(d, first);
  } else {
    constexpr int64_t kHalfOfBlocks = hn::MaxLanes(D()) / 8;
    const hn::Half<D> half;
    return hn::Combine(d, load_blocks(half, first + kHalfOfBlocks * stride, stride), load_blocks(half, first, stride));
  }
}

template <class D>
HWY_INLINE void store_blocks(hn::Vec<D> value, D d, float* first, int64_t stride) {
  if constexpr (hn::MaxLanes(D()) <= 4) {
    hn::StoreU(value, d, first);
  } else {
    constexpr int64_t kHalfOfBlocks = hn::MaxLanes(D()) / 8;
    const hn::Half<D> half;
    store_blocks(hn::LowerHalf(half, value), half, first, stride);
    store_blocks(hn::UpperHalf(half, value), half, first + kHalfOfBlocks * stride, stride);
  }
}

// Runs of four that cover nine taps.
constexpr std::array<size_t, 3> kRuns = {5, 4, 0};

HWY_INLINE Line<9> load_taps(const float* filters, int64_t stride) {
  Line<9> taps;
  HWY_UNROLL(3)
  for (const size_t run : kRuns) {
    Line<4> four;
    for (int64_t i = 0; i < 4; ++i) four[i] = load_blocks(Floats(), filters + i * stride + run, 4 * stride);
    four = transpose_blocks(four);
    for (int64_t i = 0; i < 4; ++i) taps[run + i] = four[i];
  }
  return taps;
}

HWY_INLINE void store_taps(const Line<9>& taps, float* filters, int64_t stride) {
  HWY_UNROLL(3)
  for (const size_t run : kRuns) {
    const Line<4> four = transpose_blocks({taps[run], taps[run + 1], taps[run + 2], taps[run + 3]});
    for (int64_t i = 0; i < 4; ++i) store_blocks(four[i], Floats(), filters + i * stride + run, 4 * stride);
  }
}

// A block of filters is many short runs of memory, each over before a hardware prefetcher has noticed it.
HWY_INLINE void prefetch_later_row(const float* filters, int64_t row_stride, int64_t column_stride) {
  constexpr int64_t kRowsAhead = 4;
  for (int64_t i = 0; i < kLanes; ++i) hwy::Prefetch(filters + kRowsAhead * row_stride + i * column_stride);
}

HWY_FLATTEN void transform_filters(FilterLayout layout, const float* filters, Planes planes) {
  for (int64_t row = 0; row < planes.rows; ++row) {
    for (int64_t column = 0; column < planes.columns; column += kLanes) {
      const WholeVector element{row * planes.columns + column};
      const float* first = filters + row * layout.row_stride + column * layout.column_stride;
      prefetch_later_row(first, layout.row_stride, layout.column_stride);
      const Line<9> taps = load_taps(first, layout.column_stride);
      transform_square<3, 6, evaluate<3>>([&](size_t i) HWY_ATTR { return layout.flipped ? taps[8 - i] : taps[i]; },
                                          [&](size_t i, Vec value) HWY_ATTR { element.store(value, planes.plane(i)); });
    }
  }
}

HWY_FLATTEN void restore_filter_grads(int64_t row_stride, float* filters, Planes planes) {
  for (int64_t row = 0; row < planes.rows; ++row) {
    for (int64_t column = 0; column < planes.columns; column += kLanes) {
      const WholeVector element{row * planes.columns + column};
      Line<9> taps;
      transform_square<6, 3, evaluate_transposed<3>>([&](size_t i) HWY_ATTR { return element.load(planes.plane(i)); },
                                                     [&](size_t i, Vec value) HWY_ATTR { taps[i] = value; });
      float* first = filters + row * row_stride + column * 9;
      prefetch_later_row(first, row_stride, 9);
      store_taps(taps, first, 9);
    }
  }
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace gradloom::cpu {

HWY_EXPORT(transform_inputs);
HWY_EXPORT(transform_output_grads);
HWY_EXPORT(restore_outputs);
HWY_EXPORT(transform_filters);
HWY_EXPORT(restore_filter_grads);

void transform_inputs(const TiledImages& images, ConstFloatPtr pixels, int64_t first_tile, Planes planes) {
  HWY_DYNAMIC_DISPATCH(transform_inputs)(images, pixels, first_tile, planes);
}

void transform_output_grads(const TiledImages& images, ConstFloatPtr pixels, int64_t first_tile, Planes planes) {
  HWY_DYNAMIC_DISPATCH(transform_output_grads)(images, pixels, first_tile, planes);
}

bool restore_outputs(const TiledImages& images, FloatPtr pixels, int64_t first_tile, Planes planes) {
  return HWY_DYNAMIC_DISPATCH(restore_outputs)(images, pixels, first_tile, planes);
}

void transform_filters(FilterLayout layout, const float* filters, Planes planes) {
  HWY_DYNAMIC_DISPATCH(transform_filters)(layout, filters, planes);
}

void restore_filter_grads(int64_t row_stride, float* filters, Planes planes) {
  HWY_DYNAMIC_DISPATCH(restore_filter_grads)(row_stride, filters, planes);
}

}  // namespace gradloom::cpu
#endif
