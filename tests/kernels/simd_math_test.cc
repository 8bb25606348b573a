#include <vector>

#define HWY_TARGET_INCLUDE "kernels/simd_math_test.cc"
#include "backends/cpu/kernels/simd_math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace gradloom::cpu::HWY_NAMESPACE {
namespace {

std::vector<float> exponentials(std::vector<float> x, bool nonpositive) {
  for_each_vector(std::ssize(x), [&](auto at) HWY_ATTR {
    const Vec exponent = at.load(x.data());
    at.store(nonpositive ? exp_nonpositive(exponent) : exp(exponent), x.data());
  });
  return x;
}

}  // namespace
}  // namespace gradloom::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "harness.h"

namespace gradloom::cpu {
namespace {

using Limits = std::numeric_limits<float>;

HWY_EXPORT(exponentials);

void check_exp(const std::vector<float>& x, bool nonpositive, double absolute) {
  std::vector<double> expected(x.begin(), x.end());
  for (double& value : expected) value = std::exp(value) > Limits::max() ? kInf : std::exp(value);
  on_every_target([&] {
    const std::vector<float> actual = HWY_DYNAMIC_DISPATCH(exponentials)(x, nonpositive);
    EXPECT_TRUE(all_close(actual.data(), expected, Limits::epsilon(), absolute));
  });
}

TEST(VectorExp, FromUnderflowToOverflow) {
  check_exp(uniform_floats(10001, 1, 110), false, Limits::denorm_min());
  check_exp({0, 1e-30F, 88.72283F, 88.72284F, 1e30F, kInf, -1e30F, -kInf, kNaN}, false, 0);
}

TEST(VectorExp, OfNonpositiveValues) {
  std::vector<float> x = uniform_floats(10001, 1, 87.3F);
  for (float& exponent : x) exponent = -std::abs(exponent);
  check_exp(x, true, 0);
  check_exp({0, -1e4F, Limits::lowest(), -kInf, kNaN}, true, 0);
  check_exp({-87.3365F, -87.3366F, -87.7F, -88.1F, -100, -200}, true, Limits::min());
}

}  // namespace
}  // namespace gradloom::cpu
#endif
