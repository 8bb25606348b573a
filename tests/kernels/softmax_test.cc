#include "backends/cpu/kernels/softmax.h"

#include <cstring>

#include "harness.h"

namespace gradloom::cpu {
namespace {

constexpr int64_t kIgnored = -100;

std::vector<double> plain_log_softmax(const std::vector<float>& x, int64_t columns) {
  std::vector<double> y(x.size());
  for (int64_t begin = 0; begin < std::ssize(x); begin += columns) {
    const double max = *std::max_element(&x[begin], &x[begin] + columns);
    double sum = 0;
    for (int64_t i = begin; i < begin + columns; ++i) sum += std::exp(x[i] - max);
    for (int64_t i = begin; i < begin + columns; ++i) y[i] = x[i] - max - std::log(sum);
  }
  return y;
}

void check_all_four(const std::vector<float>& logits, int64_t columns, DType dtype = DType::kF32) {
  const std::vector<float> x = rounded(logits, dtype);
  const int64_t size = std::ssize(x), rows = size / columns;
  SCOPED_TRACE(strf("{} rows of {}", rows, columns));
  const std::vector<double> logs = plain_log_softmax(x, columns);
  const std::vector<float> dlosses = uniform_floats(rows, 2);
  std::vector<double> probabilities(size), losses(rows), dlogits(size);
  std::ranges::transform(logs, probabilities.begin(), [](double log) { return std::exp(log); });
  Ints labels(rows, kIgnored);
  for (int64_t row = 0; row < rows; ++row) {
    if (row % 7 == 6) continue;
    labels[row] = row * 5 % columns;
    losses[row] = -logs[row * columns + labels[row]];
    for (int64_t j = 0; j < columns; ++j) {
      dlogits[row * columns + j] = (probabilities[row * columns + j] - (j == labels[row] ? 1 : 0)) * dlosses[row];
    }
  }

  // `kernel(x, y)` gives the same whether or not y is x.
  const auto check = [&](const auto& kernel, const std::vector<double>& expected, double absolute) {
    const Stored apart(size, dtype), in_place(x, dtype);
    kernel(in_place.data(), apart.data());
    const double underflow = dtype == DType::kF16 ? 0x1p-25 : 0;
    EXPECT_TRUE(all_close(apart.values().data(), expected, 3e-6 + rounding_error(dtype), absolute + underflow));
    kernel(in_place.data(), in_place.data());
    EXPECT_EQ(std::memcmp(apart.values().data(), in_place.values().data(), size * sizeof(float)), 0);
  };
  on_every_target([&] {
    const Poisoned scratch = Poisoned::bytes(softmax_scratch_bytes(rows, columns));
    check([&](ConstFloatPtr in, FloatPtr out) { softmax(in, out, rows, columns, scratch.data()); }, probabilities, 0);
    check([&](ConstFloatPtr in, FloatPtr out) { log_softmax(in, out, rows, columns, scratch.data()); }, logs, 3e-7);
    const auto gradient = [&](ConstFloatPtr in, FloatPtr out) {
      cross_entropy_grad(in, labels.data(), dlosses.data(), out, rows, columns, kIgnored, scratch.data());
    };
    check(gradient, dlogits, 3e-7);
    const Poisoned actual(rows);
    cross_entropy(Stored(x, dtype).data(), labels.data(), actual.data(), rows, columns, kIgnored, scratch.data());
    EXPECT_TRUE(all_close(actual.data(), losses, 3e-6, 3e-7));
  });
}

TEST(Softmax, RowsOfEveryLength) {
  for (const int64_t columns : {1, 2, 3, 8, 10, 16, 17, 64, 65, 127, 1000}) {
    check_all_four(uniform_floats(15 * columns, 1, 8), columns);
  }
  check_all_four(uniform_floats(1400, 1, 8), 2);
  check_all_four(uniform_floats(100514, 1, 8), 50257);
}

TEST(Softmax, SixteenBitRows) {
  for (const DType half : kHalfTypes) {
    for (const int64_t columns : {1, 10, 65, 5001}) check_all_four(uniform_floats(15 * columns, 1, 8), columns, half);
  }
}

TEST(Softmax, LogitsFarFromZero) {
  for (const float offset : {-1e6F, 1e6F}) {
    std::vector<float> x = uniform_floats(63, 1, 4);
    for (float& logit : x) logit += offset;
    check_all_four(x, 21);
  }
}

TEST(Softmax, LogitsThatAreNotFinite) {
  constexpr int64_t kColumns = 71;
  for (const float special : {-kInf, -3.4e38F, kInf, kNaN}) {
    std::vector<float> x = uniform_floats((kColumns + 1) * kColumns, 1);
    for (int64_t i = 0; i < kColumns; ++i) x[i * kColumns + i] = x[kColumns * kColumns + i] = special;
    check_all_four(x, kColumns);
  }
}

}  // namespace
}  // namespace gradloom::cpu
