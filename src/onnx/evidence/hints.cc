#include "onnx/evidence/hints.h"

#include <cctype>
#include <cmath>
#include <unordered_set>

#include "onnx/format/torch_call.h"

namespace gradloom::onnx {
namespace {

// A pattern shows in a corner of a tensor, so a large one costs no more than a small one.
constexpr int64_t kLines = 16;
constexpr int64_t kLineLength = 32;

// The words in the last step of a name that has any: "running", "mean" for "bn.runningMean.0".
Names last_words(const std::string& name) {
  std::string spaced;
  for (size_t i = 0; i < name.size(); ++i) {
    const auto c = static_cast<unsigned char>(name[i]);
    if (i > 0 && std::isupper(c) != 0 && std::islower(static_cast<unsigned char>(name[i - 1])) != 0) spaced += ' ';
    spaced += std::isalpha(c) != 0 ? static_cast<char>(std::tolower(c)) : c == '.' || c == '/' ? '/' : ' ';
  }
  Names words;
  for (const std::string& step : words_of(spaced, "/")) {
    if (Names own = words_of(step, " "); !own.empty()) words = std::move(own);
  }
  return words;
}

// Stops at the first that fails, which for learnt values is among the first few.
template <class Test>
bool all_elements(const Tensor& tensor, const Test& test) {
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (!test(element_of(tensor, i), i)) return false;
  }
  return true;
}

// A matrix, or filters that each copy one channel, with one gain if they have one tap.
bool is_identity(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  if (shape.size() < 2) return false;
  const int64_t taps = element_count(shape, 2, std::ssize(shape));
  std::optional<double> gain;
  return all_elements(tensor, [&](double x, int64_t i) {
    if (x == 0) return true;
    if (!gain) gain = taps == 1 ? std::abs(x) : 1;
    return x == gain && i / taps % shape[1] == i / taps / shape[1] % shape[1];
  });
}

// Along a sinusoid, a ramp or a geometric series, (x[n-1] + x[n+1]) / x[n] is the same for every n.
bool has_waves(const Tensor& tensor, int64_t axis, int64_t step) {
  const int64_t length = tensor.shape()[axis];
  const int64_t stride = dense_strides(tensor.shape())[axis];
  const int64_t lines = tensor.size() / length;
  int64_t windows = 0;
  int64_t fitting = 0;
  for (int64_t line = 0; line < lines; line += (lines / kLines) | 1) {
    const int64_t first = line / stride * stride * length + line % stride;
    std::array<double, kLineLength> values{};
    for (int64_t n = 0; n < std::min(length, kLineLength); ++n) values[n] = element_of(tensor, first + n * stride);
    for (int64_t n = 0; n + 3 * step < std::min(length, kLineLength); ++n) {
      const auto x = [&](int64_t k) { return values[n + k * step]; };
      const double size =
          (std::abs(x(0)) + std::abs(x(2))) * std::abs(x(2)) + (std::abs(x(1)) + std::abs(x(3))) * std::abs(x(1));
      const double spread = std::max({x(0), x(1), x(2), x(3)}) - std::min({x(0), x(1), x(2), x(3)});
      if (size == 0 || spread == 0) continue;
      // Numbers that are all near one value fit roughly by chance, so they must fit more closely.
      const double tolerance = std::min(size, 4 * spread * spread) * (is_half(tensor.dtype()) ? 2e-2 : 1e-3);
      ++windows;
      fitting += std::abs((x(0) + x(2)) * x(2) - (x(1) + x(3)) * x(1)) <= tolerance ? 1 : 0;
    }
  }
  return windows > 0 && 2 * fitting > windows;
}

bool is_monotonic(const Tensor& tensor) {
  constexpr int64_t kUnlikelyByChance = 10;
  if (tensor.size() < kUnlikelyByChance) return false;
  const double direction = element_of(tensor, tensor.size() - 1) - element_of(tensor, 0);
  return all_elements(tensor,
                      [&](double x, int64_t i) { return i == 0 || (x - element_of(tensor, i - 1)) * direction > 0; });
}

bool is_wave(const Tensor& tensor) {
  for (int64_t axis = 0; axis < std::ssize(tensor.shape()); ++axis) {
    if (has_waves(tensor, axis, 1) || has_waves(tensor, axis, 2)) return true;  // sines and cosines may take turns
  }
  return is_monotonic(tensor);
}

// Symmetric in magnitude, or padded with zeros. A periodic window's centre is half a tap from the middle.
bool are_windows(const Tensor& filters, int64_t taps) {
  constexpr int64_t kLeastWindow = 10;
  const auto is_symmetric = [&](int64_t first, int64_t ends) {
    const auto at = [&](int64_t tap) {
      return tap < 0 || tap >= taps ? 0 : std::abs(element_of(filters, first + tap));
    };
    double largest = 0;
    double gap = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      largest = std::max(largest, at(tap));
      gap = std::max(gap, std::abs(at(tap) - at(ends - tap)));
    }
    return gap <= 1e-3 * largest;
  };
  int64_t empty = 0;
  const int64_t count = std::min(filters.size() / taps, kLineLength);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t first = filters.size() / taps / count * i * taps;
    const bool is_padded = element_of(filters, first) == 0 && element_of(filters, first + taps - 1) == 0;
    const bool is_window =
        taps >= kLeastWindow && (is_padded || is_symmetric(first, taps) || is_symmetric(first, taps - 2));
    if (!is_window && !is_symmetric(first, taps - 1)) return false;
    // Training can leave a filter with next to nothing.
    empty += is_symmetric(first, -1) ? 1 : 0;
  }
  return empty < count;
}

// Learnt numbers of 32 bits hardly ever come twice.
bool repeats(const Tensor& tensor) {
  const int64_t count = std::min(tensor.size(), kLines * kLineLength);
  std::unordered_set<double> magnitudes(count);
  for (int64_t i = 0; i < count && 2 * std::ssize(magnitudes) <= count; ++i)
    magnitudes.insert(std::abs(element_of(tensor, i)));
  return !is_half(tensor.dtype()) && 2 * std::ssize(magnitudes) <= count;
}

bool is_filter(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  if (shape.size() < 2) return false;
  const int64_t taps = element_count(shape, 2, std::ssize(shape));
  if (taps > 1 && are_windows(tensor, taps)) return true;
  int64_t zeros = 0;
  double sum = 0;
  const bool is_positive = all_elements(tensor, [&](double x, int64_t /*i*/) {
    zeros += x == 0 ? 1 : 0;
    sum += x;
    return x >= 0;
  });
  const bool averages = shape.size() > 2 && std::abs(sum / static_cast<double>(shape[0]) - 1) < 1e-3;
  return is_positive && tensor.size() > 2 && (averages || (tensor.size() > 8 && 3 * zeros >= tensor.size()));
}

}  // namespace

double element_of(const Tensor& tensor, int64_t index) {
  if (tensor.dtype() == DType::kF32) return tensor.data<float>()[index];
  double value = 0;
  convert_elements(tensor.dtype(), tensor.data() + index * size_of(tensor.dtype()), DType::kF64, &value, 1);
  return value;
}

// The last word that is known counts, so a "mask_token" is a token and a "weight_mask" is a mask.
std::optional<bool> is_parameter_name(const std::string& name) {
  static const Names kParameters = words_of(
      "w b weight weights bias biases kernel gamma beta gain lambda layerscale token tokens cls embed emb "
      "embedding embeddings query queries latents pos position positions param parameter",
      " ");
  static const Names kConstants = words_of(
      "mean std stddev deviation var variance mask anchor anchors grid stride strides freq freqs cached buffer "
      "basis window fb filterbank mel dct sobel blur adj adjacency gaussian cos sin prior pca components yuv",
      " ");
  const Names words = last_words(name);
  // A policy learns its "log_std".
  if (has(words, "log") && (has(words, "std") || has(words, "var"))) return std::nullopt;
  for (auto word = words.rbegin(); word != words.rend(); ++word) {
    if (has(kParameters, *word) || has(kConstants, *word)) return has(kParameters, *word);
  }
  return std::nullopt;
}

Pattern pattern_of(const Tensor& values) {
  if (values.size() == 0) return Pattern::kStart;
  const bool is_zero_or_hidden =
      all_elements(values, [](double x, int64_t /*i*/) { return x == 0 || x <= kHiddenScore; });
  if (is_uniform(values)) return is_zero_or_hidden && element_of(values, 0) != 0 ? Pattern::kMask : Pattern::kStart;
  if (is_identity(values)) return Pattern::kStart;
  if (is_zero_or_hidden) return Pattern::kMask;
  if (is_wave(values)) return Pattern::kWave;
  if (is_filter(values)) return Pattern::kFilter;
  const bool is_round = all_elements(values, [](double x, int64_t /*i*/) { return 2 * x == std::round(2 * x); });
  return is_round ? Pattern::kRound : repeats(values) ? Pattern::kRepeating : Pattern::kIrregular;
}

const char* describe(Pattern pattern) {
  switch (pattern) {
    case Pattern::kIrregular: return "its values look learnt";
    case Pattern::kStart: return "its values are all alike";
    case Pattern::kMask: return "its values are those of a mask";
    case Pattern::kWave: return "its values are a ramp or a sinusoid";
    case Pattern::kFilter: return "its values are those of a designed filter";
    case Pattern::kRepeating: return "its values repeat";
    case Pattern::kRound: return "its values are round numbers";
  }
  return "";
}

}  // namespace gradloom::onnx
