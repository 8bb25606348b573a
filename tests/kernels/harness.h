// What the tests of the Highway kernels share.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <limits>
#include <vector>

#include "backends/cpu/kernels/float_ptr.h"
#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/kernels/simd.h"
#include "base/random.h"
#include "base/tensor.h"

namespace gradloom::cpu {

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();

// Runs `test` with each instruction set that the machine has, on one thread and on three.
inline void on_every_target(const std::function<void()>& test) {
  const int original_threads = thread_count();
  const int64_t supported = hwy::SupportedTargets() & (HWY_TARGETS | GRADLOOM_BF16_TARGETS);
  // The lowest bit is the best target. Those after it serve the kernels that are not compiled for it.
  for (int64_t targets = supported; targets != 0; targets &= targets - 1) {
    const int64_t target = targets & -targets;
    hwy::SetSupportedTargetsForTest(targets);
    for (const int threads : {1, 3}) {
      SCOPED_TRACE(strf("{} on {} threads", hwy::TargetName(target), threads));
      set_thread_count(threads);
      test();
    }
  }
  hwy::SetSupportedTargetsForTest(0);
  set_thread_count(original_threads);
}

// Uniform in [-bound, bound).
inline std::vector<float> uniform_floats(int64_t count, std::uint64_t seed, float bound = 1) {
  std::vector<float> values(count);
  for (int64_t i = 0; i < count; ++i) values[i] = (2 * random_uniform(seed, i) - 1) * bound;
  return values;
}

// Memory that starts as NaN, and whose surroundings must stay so.
class Poisoned {
 public:
  explicit Poisoned(int64_t count) : count_(count), memory_(allocate((count + 2 * kGuard) * int64_t{sizeof(float)})) {
    std::fill_n(data() - kGuard, count + 2 * kGuard, kNaN);
  }
  static Poisoned bytes(int64_t bytes) { return Poisoned(ceil_div(bytes, sizeof(float))); }
  Poisoned(const Poisoned&) = delete;
  Poisoned& operator=(const Poisoned&) = delete;
  ~Poisoned() {
    const auto is_nan = [](float value) { return std::isnan(value); };
    EXPECT_TRUE(std::all_of(data() - kGuard, data(), is_nan)) << "written before the start";
    EXPECT_TRUE(std::all_of(data() + count_, data() + count_ + kGuard, is_nan)) << "written past the end";
  }

  float* data() const { return static_cast<float*>(memory_.get()) + kGuard; }
  std::vector<float> values() const { return {data(), data() + count_}; }

 private:
  static constexpr int64_t kGuard = 64;

  int64_t count_;
  std::shared_ptr<void> memory_;
};

constexpr DType kHalfTypes[] = {DType::kBF16, DType::kF16};

// Floats that are stored as one of the three types, between NaNs that must stay so.
class Stored {
 public:
  Stored(int64_t count, DType dtype) : count_(count), dtype_(dtype), memory_(count + 2 * kGuard) {
    const std::vector<float> nans(count + 2 * kGuard, kNaN);
    copy_floats(nans.data(), data() + -kGuard, std::ssize(nans));
  }
  template <class T>
  Stored(const std::vector<T>& values, DType dtype) : Stored(std::ssize(values), dtype) {
    copy_floats(std::vector<float>(values.data(), values.data() + count_).data(), data(), count_);
  }
  Stored(const Stored&) = delete;
  Stored& operator=(const Stored&) = delete;
  ~Stored() {
    for (const int64_t begin : {-kGuard, count_}) {
      for (const float value : read(begin, kGuard)) EXPECT_TRUE(std::isnan(value)) << "written outside the array";
    }
  }

  // Not aligned to a vector.
  FloatPtr data() const { return FloatPtr(memory_.data(), dtype_) + kGuard; }
  std::vector<float> values() const { return read(0, count_); }

 private:
  static constexpr int64_t kGuard = 34;

  std::vector<float> read(int64_t begin, int64_t count) const {
    std::vector<float> values(count);
    copy_floats(data() + begin, values.data(), count);
    return values;
  }

  int64_t count_;
  DType dtype_;
  Poisoned memory_;
};

// The nearest values that the type holds.
template <class T>
std::vector<T> rounded(const std::vector<T>& values, DType dtype) {
  const std::vector<float> floats = Stored(values, dtype).values();
  return std::vector<T>(floats.data(), floats.data() + floats.size());
}

// The most that rounding to a 16-bit type changes a normal number, as a part of it.
constexpr double rounding_error(DType dtype) {
  return dtype == DType::kBF16 ? 0x1p-8 : dtype == DType::kF16 ? 0x1p-11 : 0;
}

// Each element is within `relative` times its size plus `absolute`. NaN and the infinities must match.
inline testing::AssertionResult all_close(const float* actual, const std::vector<double>& expected, double relative,
                                          double absolute) {
  const double* wanted = expected.data();
  for (size_t i = 0, count = expected.size(); i < count; ++i) {
    if (actual[i] == wanted[i] || (std::isnan(actual[i]) && std::isnan(wanted[i]))) continue;
    const double allowed = relative * std::abs(wanted[i]) + absolute;
    if (std::isfinite(wanted[i]) && std::abs(actual[i] - wanted[i]) <= allowed) continue;
    return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not " << wanted[i];
  }
  return testing::AssertionSuccess();
}

}  // namespace gradloom::cpu
