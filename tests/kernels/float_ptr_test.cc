#include "backends/cpu/kernels/float_ptr.h"

#include <bit>

#include "backends/cpu/kernels/vector_loops.h"
#include "harness.h"

namespace gradloom::cpu {
namespace {

// Every value of the type, the midpoints between them, and the floats on either side of those.
template <class Half>
std::vector<float> hard_to_round() {
  std::vector<float> values = {kInf, -kInf, kNaN, std::bit_cast<float>(0x7f800001U), 65519.996F, 65520, 1e30F, 3.4e38F};
  for (int bits = 0; bits < 0xffff; ++bits) {
    const auto low = static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits)));
    const auto high = static_cast<float>(std::bit_cast<Half>(static_cast<std::uint16_t>(bits + 1)));
    const float middle = low + (high - low) / 2;
    values.insert(values.end(), {low, middle, std::nextafter(middle, low), std::nextafter(middle, high)});
  }
  values.push_back(1);  // so that the last vector is partial
  return values;
}

template <class Half>
void check_conversions(DType dtype) {
  const std::vector<float> x = hard_to_round<Half>();
  const int64_t count = std::ssize(x);
  std::vector<double> expected;
  for (const float value : x) expected.push_back(static_cast<float>(Half(value)));
  on_every_target([&] {
    std::vector<Half> halves(count);
    const Poisoned copied(count), looped(count);
    copy_floats(x.data(), {halves.data(), dtype}, count);
    copy_floats({halves.data(), dtype}, copied.data(), count);
    EXPECT_TRUE(all_close(copied.data(), expected, 0, 0));
    vector_loop(ScalarOp::kConvert, DType::kF32, dtype)(halves.data(), x.data(), nullptr, nullptr, count);
    vector_loop(ScalarOp::kConvert, dtype, DType::kF32)(looped.data(), halves.data(), nullptr, nullptr, count);
    EXPECT_TRUE(all_close(looped.data(), expected, 0, 0));
  });
}

TEST(FloatPtr, RoundsBFloat16ToNearestEven) { check_conversions<BFloat16>(DType::kBF16); }
TEST(FloatPtr, RoundsFloat16ToNearestEven) { check_conversions<Float16>(DType::kF16); }

}  // namespace
}  // namespace gradloom::cpu
