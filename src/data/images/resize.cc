#include "data/images/resize.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace gradloom::data {
namespace {

// Weights are fixed-point numbers, with as many bits as let a sum of bytes fit in 32.
constexpr int kFractionBits = 22;
constexpr int kHalf = 1 << (kFractionBits - 1);

std::uint8_t to_byte(int sum) { return std::min(sum >> kFractionBits, 255); }

// For each pixel that is kept, a triangle's weights on a run of the source's pixels.
class Filter {
 public:
  Filter(const Image& image, int axis, const Cut& cut) {
    const int64_t source = image.pixels.shape()[axis];
    const double step = image.extent(axis) / static_cast<double>(cut.resized);
    const double radius = std::max(step, 1.0);
    for (int64_t i = cut.offset; i < cut.offset + cut.length; ++i) {
      const double centre = image.overhang[axis] + (static_cast<double>(i) + 0.5) * step;
      const auto first = std::max<int64_t>(std::llround(centre - radius), 0);
      const auto end = std::min<int64_t>(std::llround(centre + radius), source);
      const auto height = [&](int64_t at) {
        return std::max(0.0, 1 - std::abs(static_cast<double>(at) + 0.5 - centre) / radius);
      };
      double total = 0;
      for (int64_t at = first; at < end; ++at) total += height(at);
      for (int64_t at = first; at < end; ++at) {
        weights_.push_back(static_cast<int>(std::lround(height(at) / total * (1 << kFractionBits))));
      }
      firsts_.push_back(first);
      starts_.push_back(std::ssize(weights_));
    }
  }

  int64_t length() const { return std::ssize(firsts_); }
  int64_t first(int64_t i) const { return firsts_[i]; }
  std::span<const int> weights(int64_t i) const {
    return {weights_.data() + starts_[i], weights_.data() + starts_[i + 1]};
  }

 private:
  Ints firsts_;
  Ints starts_ = {0};
  std::vector<int> weights_;
};

template <int Channels>
void filter_row(const std::uint8_t* row, const Filter& filter, std::uint8_t* out) {
  for (int64_t x = 0, length = filter.length(); x < length; ++x) {
    std::array<int, Channels> sums;
    sums.fill(kHalf);
    const std::uint8_t* pixel = row + filter.first(x) * Channels;
    for (const int weight : filter.weights(x)) {
#pragma GCC unroll 3
      for (int& sum : sums) sum += weight * *pixel++;
    }
    out = std::ranges::transform(sums, out, to_byte).out;
  }
}

}  // namespace

Tensor resize_and_crop(const Image& image, const Cut& rows, const Cut& columns) {
  const Tensor& pixels = image.pixels;
  const int64_t channels = pixels.shape()[2];
  const Filter down(image, 0, rows);
  const Filter across(image, 1, columns);
  const int64_t top = down.first(0);
  const int64_t bottom = down.first(rows.length - 1) + std::ssize(down.weights(rows.length - 1));
  const int64_t row_bytes = columns.length * channels;

  std::vector<std::uint8_t> narrowed((bottom - top) * row_bytes);
  for (int64_t y = top; y < bottom; ++y) {
    const std::uint8_t* row = pixels.data<std::uint8_t>() + y * pixels.shape()[1] * channels;
    (channels == 3 ? filter_row<3> : filter_row<1>)(row, across, &narrowed[(y - top) * row_bytes]);
  }

  Tensor result(DType::kU8, {rows.length, columns.length, channels});
  std::vector<int> sums(row_bytes);
  for (int64_t y = 0; y < rows.length; ++y) {
    std::ranges::fill(sums, kHalf);
    const std::uint8_t* row = &narrowed[(down.first(y) - top) * row_bytes];
    for (const int weight : down.weights(y)) {
      for (int64_t i = 0; i < row_bytes; ++i) sums[i] += weight * row[i];
      row += row_bytes;
    }
    std::ranges::transform(sums, result.data<std::uint8_t>() + y * row_bytes, to_byte);
  }
  return result;
}

}  // namespace gradloom::data
