#include "backends/cpu/kernels/norm.h"

#include "backends/cpu/kernels/moments.h"
#include "harness.h"

namespace gradloom::cpu {
namespace {

struct Expected {
  std::vector<double> y, dx, dscale, dbias;
};

Expected plain_norm(const NormShape& shape, const float* x, const float* scale, const float* bias, const float* dy) {
  const int64_t n = shape.columns;
  const auto count = static_cast<double>(n);
  Expected result{.dscale = std::vector<double>(n), .dbias = std::vector<double>(n)};
  for (int64_t row = 0; row < shape.rows; ++row, x += n, dy += n) {
    double mean = 0, variance = shape.epsilon, dmean = 0, dvariance = 0;
    for (int64_t j = 0; j < n && shape.centered; ++j) mean += x[j] / count;
    for (int64_t j = 0; j < n; ++j) variance += (x[j] - mean) * (x[j] - mean) / count;
    const double deviation = std::sqrt(variance);
    for (int64_t j = 0; j < n; ++j) {
      result.y.push_back((x[j] - mean) / deviation * scale[j] + (bias != nullptr ? bias[j] : 0));
      result.dscale[j] += dy[j] * (x[j] - mean) / deviation;
      result.dbias[j] += dy[j];
      dvariance -= 0.5 * dy[j] * scale[j] * (x[j] - mean) / (variance * deviation);
      if (shape.centered) dmean -= double{dy[j]} * scale[j] / deviation;
    }
    for (int64_t j = 0; j < n; ++j) {
      result.dx.push_back(double{dy[j]} * scale[j] / deviation + (dmean + 2 * dvariance * (x[j] - mean)) / count);
    }
  }
  return result;
}

// The inputs lie within 1 of `offset`.
void check_norm(const NormShape& shape, bool has_bias, float offset = 0) {
  SCOPED_TRACE(strf("{} rows of {}, centered {}", shape.rows, shape.columns, shape.centered));
  const int64_t size = shape.rows * shape.columns;
  std::vector<float> x = uniform_floats(size, 1);
  for (float& value : x) value += offset;
  const auto scale = uniform_floats(shape.columns, 2), shift = uniform_floats(shape.columns, 3);
  const auto dy = uniform_floats(size, 4);
  const float* bias = has_bias ? shift.data() : nullptr;
  const Expected expected = plain_norm(shape, x.data(), scale.data(), bias, dy.data());
  // The mean is rounded to a float, and a sum over the rows gathers the errors of each.
  const double error = 1e-6 * (1 + offset / 2), sum_error = 2 * error * std::sqrt(shape.rows);

  on_every_target([&] {
    const Poisoned y(size), dx(size), dscale(shape.columns), dbias(shape.columns);
    const Poisoned scratch = Poisoned::bytes(norm_grad_scratch_bytes(shape));
    const auto gradient = [&](const float* input, const float* incoming, float* outgoing) {
      norm_grad(shape, input, scale.data(), incoming, outgoing, dscale.data(), has_bias ? dbias.data() : nullptr,
                scratch.data());
      EXPECT_TRUE(all_close(outgoing, expected.dx, 2e-6, error));
      EXPECT_TRUE(all_close(dscale.data(), expected.dscale, 2e-6, sum_error));
      EXPECT_TRUE(!has_bias || all_close(dbias.data(), expected.dbias, 2e-6, sum_error));
    };
    norm(shape, x.data(), scale.data(), bias, y.data(), Poisoned::bytes(norm_scratch_bytes(shape)).data());
    EXPECT_TRUE(all_close(y.data(), expected.y, 2e-6, error));
    gradient(x.data(), dy.data(), dx.data());

    std::vector<float> shared = x;
    norm(shape, shared.data(), scale.data(), bias, shared.data(), Poisoned::bytes(norm_scratch_bytes(shape)).data());
    EXPECT_TRUE(all_close(shared.data(), expected.y, 2e-6, error));
    shared = x;
    gradient(shared.data(), dy.data(), shared.data());
    shared = dy;
    gradient(x.data(), shared.data(), shared.data());
  });
}

TEST(Norm, RowsOfEveryLength) {
  for (const bool centered : {true, false}) {
    for (const int64_t columns : {1, 2, 7, 16, 33, 64, 100}) check_norm({5, columns, 0.1F, centered}, columns % 2 == 0);
    check_norm({1, 771, 1e-5F, centered}, true);
    check_norm({67, 389, 1e-5F, centered}, centered);
    check_norm({3101, 9, 0.1F, centered}, true);
  }
}

void check_mix(const NormShape& shape, DType x_type, DType dy_type, DType result) {
  SCOPED_TRACE(strf("{} {} to {}", x_type, dy_type, result));
  const int64_t size = shape.rows * shape.columns;
  const auto x = rounded(uniform_floats(size, 1), x_type), dy = rounded(uniform_floats(size, 4), dy_type);
  const auto scale = uniform_floats(shape.columns, 2);
  const Expected expected = plain_norm(shape, x.data(), scale.data(), nullptr, dy.data());
  on_every_target([&] {
    const Stored input(x, x_type), y(size, result), incoming(dy, dy_type), own_dx(size, result);
    const Stored& dx = result == dy_type ? incoming : own_dx;
    const Poisoned dscale(shape.columns);
    norm(shape, input.data(), scale.data(), nullptr, y.data(), Poisoned::bytes(norm_scratch_bytes(shape)).data());
    norm_grad(shape, input.data(), scale.data(), incoming.data(), dx.data(), dscale.data(), nullptr,
              Poisoned::bytes(norm_grad_scratch_bytes(shape)).data());
    EXPECT_TRUE(all_close(y.values().data(), expected.y, 2e-6 + rounding_error(result), 1e-6));
    EXPECT_TRUE(all_close(dx.values().data(), expected.dx, 2e-6 + rounding_error(result), 1e-6));
    EXPECT_TRUE(all_close(dscale.data(), expected.dscale, 2e-6, 2e-6 * std::sqrt(shape.rows)));
  });
}

TEST(Norm, SixteenBitRows) {
  for (const DType half : kHalfTypes) {
    check_mix({301, 389, 1e-5F, true}, half, half, half);
    check_mix({5, 7, 1e-5F, false}, DType::kF32, half, DType::kF32);
    check_mix({5, 33, 1e-5F, true}, half, DType::kF32, half);
  }
}

TEST(Moments, OfEachStoredType) {
  constexpr int64_t kRows = 3001, kColumns = 71;
  for (const DType dtype : {DType::kF32, DType::kBF16, DType::kF16}) {
    const std::vector<float> x = rounded(uniform_floats(kRows * kColumns, 1), dtype);
    std::vector<double> mean(kColumns), variance(kColumns);
    for (int64_t i = 0; i < std::ssize(x); ++i) mean[i % kColumns] += double{x[i]} / kRows;
    for (int64_t i = 0; i < std::ssize(x); ++i)
      variance[i % kColumns] += std::pow(x[i] - mean[i % kColumns], 2) / kRows;
    on_every_target([&] {
      const Poisoned means(kColumns), variances(kColumns);
      moments(Stored(x, dtype).data(), kRows, kColumns, means.data(), variances.data(),
              Poisoned::bytes(moments_scratch_bytes(kColumns)).data());
      EXPECT_TRUE(all_close(means.data(), mean, 0, 1e-6));
      EXPECT_TRUE(all_close(variances.data(), variance, 2e-6, 0));
    });
  }
}

TEST(Norm, ALargeMeanDoesNotCancelTheVariance) { check_norm({4, 200, 1e-5F, true}, true, 1000); }

TEST(Norm, AConstantRowGivesZeros) {
  const std::vector<float> x(771, 1000.1F), scale(771, 1);
  on_every_target([&] {
    const Poisoned y(771);
    const NormShape shape = {1, 771, 1e-12F, true};
    norm(shape, x.data(), scale.data(), nullptr, y.data(), Poisoned::bytes(norm_scratch_bytes(shape)).data());
    EXPECT_TRUE(all_close(y.data(), std::vector<double>(771), 0, 0));
  });
}

}  // namespace
}  // namespace gradloom::cpu
