#include "base/half.h"

#include <algorithm>
#include <cmath>

namespace gradloom {
namespace {

constexpr int kInfinity = 0x7c00;
constexpr int kFractionBits = 10;
constexpr int kLeastExponent = -14;

int magnitude_bits(float magnitude) {
  if (std::isnan(magnitude)) return kInfinity | 0x200;
  if (std::isinf(magnitude)) return kInfinity;
  const int exponent = std::max(std::ilogb(magnitude), kLeastExponent);
  // The significand includes the leading one, so one that rounds up to 2 carries into the exponent by itself.
  const auto significand = static_cast<int>(std::nearbyint(std::ldexp(magnitude, kFractionBits - exponent)));
  return std::min(((exponent - kLeastExponent) << kFractionBits) + significand, kInfinity);
}

}  // namespace

Float16::Float16(float value)
    : bits(static_cast<std::uint16_t>(magnitude_bits(std::fabs(value)) | (std::signbit(value) ? 0x8000 : 0))) {}

Float16::operator float() const {
  const int exponent = (bits & kInfinity) >> kFractionBits;
  const int fraction = bits & 0x3ff;
  float magnitude = fraction == 0 ? INFINITY : NAN;
  if (exponent != 0x1f) {
    const int significand = exponent == 0 ? fraction : fraction | 0x400;
    magnitude = std::ldexp(static_cast<float>(significand), std::max(exponent - 1, 0) + kLeastExponent - kFractionBits);
  }
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

}  // namespace gradloom
