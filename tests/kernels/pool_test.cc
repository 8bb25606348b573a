#include "backends/cpu/kernels/pool.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "harness.h"
#include "windows.h"

namespace gradloom::cpu {
namespace {

template <class T>
bool same_bits(const std::vector<T>& a, const std::vector<T>& b) {
  return a.size() == b.size() && std::memcmp(a.data(), b.data(), a.size() * sizeof(T)) == 0;
}

// Few distinct values, so that ties are common.
template <class T>
std::vector<T> awkward_values(Dice& dice, int64_t count) {
  std::vector<T> values(count);
  for (T& value : values) {
    const int64_t roll = dice.roll(-10, 10);
    value = static_cast<T>(roll) - 9;
    if (roll < -2) value = -std::numeric_limits<T>::infinity();
    if (roll == 10) value = std::numeric_limits<T>::quiet_NaN();
  }
  return values;
}

template <class T>
void check_pooling(Dice& dice, const PoolShape& shape) {
  SCOPED_TRACE(strf("batch {} channels {} {}", shape.batch, shape.channels, describe(shape.input, shape.window)));
  const int64_t channels = shape.channels;
  const int64_t inputs = element_count(shape.input);
  const int64_t outputs = element_count(shape.window.positions(shape.input));
  const std::vector<T> x = awkward_values<T>(dice, shape.batch * inputs * channels);

  std::vector<T> y(shape.batch * outputs * channels, -std::numeric_limits<T>::infinity());
  std::vector<std::int32_t> where(y.size());
  int64_t previous = -1;
  for (const Contact& contact : contacts(shape.input, shape.window)) {
    for (int64_t n = 0; n < shape.batch; ++n) {
      for (int64_t c = 0; c < channels; ++c) {
        const T value = x[(n * inputs + contact.source) * channels + c];
        const int64_t i = (n * outputs + contact.position) * channels + c;
        if (contact.position != previous || value > y[i] || std::isnan(value)) {
          y[i] = value;
          where[i] = static_cast<std::int32_t>(contact.source);
        }
      }
    }
    previous = contact.position;
  }
  std::vector<T> dy(y.size());
  std::vector<T> dx(x.size());
  for (int64_t i = 0; i < std::ssize(dy); ++i) {
    dy[i] = static_cast<T>(dice.roll(-255, 255)) / 8;  // exact in 16 bits, as their sums are not
    dx[(i / (outputs * channels) * inputs + where[i]) * channels + i % channels] += dy[i];
  }

  on_every_target([&] {
    std::vector<T> actual(y.size(), 1);
    std::vector<std::int32_t> actual_where(y.size(), -1);
    max_pool(shape, x.data(), actual.data(), actual_where.data());
    EXPECT_TRUE(same_bits(actual, y));
    EXPECT_TRUE(same_bits(actual_where, where));

    actual.assign(y.size(), 1);
    max_pool(shape, x.data(), actual.data(), nullptr);
    EXPECT_TRUE(same_bits(actual, y));
  });
  if constexpr (std::is_same_v<T, float>) {
    for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16}) {
      const Stored stored_x(x, dtype), stored_dy(dy, dtype);
      const UnpoolShape back = {shape.batch, outputs, inputs, channels};
      on_every_target([&] {
        const Stored actual_y(std::ssize(y), dtype), actual_dx(std::ssize(dx), dtype);
        std::vector<std::int32_t> actual_where(y.size(), -1);
        max_pool(shape, stored_x.data(), actual_y.data(), actual_where.data());
        EXPECT_TRUE(all_close(actual_y.values().data(), {y.begin(), y.end()}, 0, 0));
        EXPECT_TRUE(same_bits(actual_where, where));
        max_unpool(back, stored_dy.data(), where.data(), actual_dx.data(),
                   Poisoned::bytes(max_unpool_scratch_bytes(back, dtype)).data());
        EXPECT_TRUE(same_bits(actual_dx.values(), rounded(dx, dtype)));
      });
    }
  }
}

TEST(Pool, RandomWindows) {
  Dice dice(1);
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t rank = 1 + trial % 3;
    const auto [input, window] = random_window(dice, rank, 12 / rank);
    const PoolShape shape{dice.roll(1, 2), dice.roll(1, rank == 3 ? 9 : 70), input, window};
    check_pooling<float>(dice, shape);
    if (trial < 9) check_pooling<double>(dice, shape);
  }
}

TEST(Pool, ThreadsShareOneImage) {
  Dice dice(2);
  check_pooling<float>(dice, {1, 83, {24, 23}, {{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}});
}

}  // namespace
}  // namespace gradloom::cpu
