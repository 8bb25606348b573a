// What the author's name for a tensor, and its values, hint at. Neither decides anything alone.
#pragma once

#include <optional>

#include "base/tensor.h"

namespace gradloom::onnx {

// What is added to a score to hide it is at most this. Minus 10,000 in bfloat16 is -9,984.
constexpr double kHiddenScore = -9000;

// Whether a name is one that authors give to parameters, or one that they give to constants. None if it is neither.
std::optional<bool> is_parameter_name(const std::string& name);

enum class Pattern : std::uint8_t {
  kIrregular,  // as drawn or learnt values are
  kStart,      // one value throughout, or an identity, as parameters often start
  kMask,       // zeros, and numbers that hide a score
  kWave,       // ramps and sinusoids
  kFilter,     // symmetric or averaging filters, or a bank of filters that are zero outside their bands
  kRepeating,  // as in a table that was put together from a few numbers
  kRound,      // whole numbers and halves
};
Pattern pattern_of(const Tensor& values);
// Such as "its values are a ramp or a sinusoid".
const char* describe(Pattern pattern);

double element_of(const Tensor& tensor, int64_t index);

}  // namespace gradloom::onnx
