#include "preprocess/resize.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>
#include <ranges>

namespace gradloom::data {
namespace {

// Weights are fixed-point numbers, with as many bits as let a sum of bytes fit in 32.
constexpr int kFractionBits = 22;
constexpr int kHalf = 1 << (kFractionBits - 1);

double sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }
double box(double x) { return x > -0.5 && x <= 0.5 ? 1 : 0; }
double triangle(double x) { return std::max(0.0, 1 - std::abs(x)); }
double hamming(double x) { return std::abs(x) < 1 ? sinc(x) * (0.54F + 0.46F * std::cos(x * std::numbers::pi)) : 0; }
double lanczos(double x) { return x >= -3 && x < 3 ? sinc(x) * sinc(x / 3) : 0; }
double cubic(double x) {
  x = std::abs(x);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

constexpr std::array<ResampleKernel, 6> kKernels = {{{"nearest", 0, nullptr},
                                                     {"box", 0.5, box},
                                                     {"bilinear", 1, triangle},
                                                     {"hamming", 1, hamming},
                                                     {"bicubic", 2, cubic},
                                                     {"lanczos", 3, lanczos}}};

// For each pixel that is kept, the kernel's weights on a run of the source's pixels.
class Filter {
 public:
  Filter(const Image& image, int axis, const Cut& cut, const ResampleKernel& kernel) {
    const int64_t source = image.pixels.shape()[axis];
    const double step = image.extent(axis) / static_cast<double>(cut.resized);
    if (kernel.radius == 0) {
      pick_nearest(source, step, cut);
      return;
    }
    const double width = std::max(step, 1.0);
    std::vector<double> heights;
    for (int64_t i = cut.offset; i < cut.offset + cut.length; ++i) {
      const double centre = image.overhang[axis] + (static_cast<double>(i) + 0.5) * step;
      const auto first = std::max<int64_t>(std::llround(centre - kernel.radius * width), 0);
      const auto end = std::min<int64_t>(std::llround(centre + kernel.radius * width), source);
      heights.clear();
      double total = 0;
      for (int64_t at = first; at < end; ++at) {
        total += heights.emplace_back(kernel.height((static_cast<double>(at) - centre + 0.5) * (1 / width)));
      }
      for (const double height : heights) {
        weights_.push_back(total == 0 ? 0 : static_cast<int>(std::lround(height / total * (1 << kFractionBits))));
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
  // Pillow adds the steps up, and their rounding decides a centre that lies between two pixels.
  void pick_nearest(int64_t source, double step, const Cut& cut) {
    double centre = step / 2;
    for (int64_t i = 0; i < cut.offset + cut.length; ++i, centre += step) {
      if (i < cut.offset) continue;
      weights_.push_back(1 << kFractionBits);
      firsts_.push_back(std::min(static_cast<int64_t>(centre), source - 1));
      starts_.push_back(std::ssize(weights_));
    }
  }

  Ints firsts_;
  Ints starts_ = {0};
  std::vector<int> weights_;
};

template <class T>
using Sum = std::conditional_t<sizeof(T) == 1, int, int64_t>;

template <class T>
T to_level(Sum<T> sum) {
  return std::clamp<Sum<T>>(sum >> kFractionBits, 0, std::numeric_limits<T>::max());
}

template <class T, int Channels>
void filter_row(const T* row, const Filter& filter, T* out) {
  for (int64_t x = 0, length = filter.length(); x < length; ++x) {
    std::array<Sum<T>, Channels> sums;
    sums.fill(kHalf);
    const T* pixel = row + filter.first(x) * Channels;
    for (const Sum<T> weight : filter.weights(x)) {
#pragma GCC unroll 3
      for (Sum<T>& sum : sums) sum += weight * *pixel++;
    }
    out = std::ranges::transform(sums, out, to_level<T>).out;
  }
}

template <class T>
Tensor filter_image(const Tensor& pixels, const Filter& down, const Filter& across) {
  const int64_t channels = pixels.shape()[2];
  const int64_t height = down.length();
  const int64_t top = down.first(0);
  const int64_t bottom = down.first(height - 1) + std::ssize(down.weights(height - 1));
  const int64_t row_size = across.length() * channels;

  std::vector<T> narrowed((bottom - top) * row_size);
  for (int64_t y = top; y < bottom; ++y) {
    const T* row = pixels.data<T>() + y * pixels.shape()[1] * channels;
    (channels == 3 ? filter_row<T, 3> : filter_row<T, 1>)(row, across, &narrowed[(y - top) * row_size]);
  }

  Tensor result(pixels.dtype(), {height, across.length(), channels});
  std::vector<Sum<T>> sums(row_size);
  for (int64_t y = 0; y < height; ++y) {
    std::ranges::fill(sums, kHalf);
    const T* row = &narrowed[(down.first(y) - top) * row_size];
    for (const Sum<T> weight : down.weights(y)) {
      for (int64_t i = 0; i < row_size; ++i) sums[i] += weight * row[i];
      row += row_size;
    }
    std::ranges::transform(sums, result.data<T>() + y * row_size, to_level<T>);
  }
  return result;
}

}  // namespace

const ResampleKernel& kernel_named(const std::string& name) {
  const std::span kernels = kKernels;
  const auto kernel = std::ranges::find(kernels, name, &ResampleKernel::name);
  require(kernel != kernels.end(), "--resample is '{}', expected {}", name,
          join(kKernels | std::views::transform(&ResampleKernel::name)));
  return *kernel;
}

Tensor resize_and_crop(const Image& image, const Cut& rows, const Cut& columns, const ResampleKernel& kernel) {
  const auto filter = image.pixels.dtype() == DType::kU8 ? filter_image<std::uint8_t> : filter_image<std::uint16_t>;
  return filter(image.pixels, Filter(image, 0, rows, kernel), Filter(image, 1, columns, kernel));
}

}  // namespace gradloom::data
