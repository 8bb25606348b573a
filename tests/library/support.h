// These tests see only the public headers and the shared library.
#pragma once

#include <gmock/gmock.h>

#include <cmath>

#include "gradloom/gradloom.h"

namespace gradloom::test {

using Floats = std::vector<float>;

inline Tensor floats(Shape shape, Floats values) { return Tensor::of(std::move(shape), std::move(values)); }
inline Floats values_of(const Tensor& tensor) { return {tensor.data<float>(), tensor.data<float>() + tensor.size()}; }
inline auto near(const Floats& expected, float tolerance = 1e-5F) {
  return testing::Pointwise(testing::FloatNear(tolerance), expected);
}

template <class Exception = UsageError, class Work>
void expect_refusal(const Work& work, const std::string& words) {
  EXPECT_THAT(work, testing::ThrowsMessage<Exception>(testing::HasSubstr(words)));
}

// Points of the plane, by their quadrant.
inline Arrays quadrants(std::int64_t samples) {
  Floats x;
  std::vector<std::int64_t> labels;
  for (std::int64_t i = 0; i < samples; ++i) {
    const float angle = 2.4F * static_cast<float>(i) + 0.3F;
    x.insert(x.end(), {std::cos(angle), std::sin(angle)});
    labels.push_back((std::cos(angle) > 0 ? 0 : 1) + (std::sin(angle) > 0 ? 0 : 2));
  }
  return {{"x", floats({samples, 2}, x)}, {"target", Tensor::of({samples}, labels)}};
}

inline Model classifier() {
  ModelBuilder b(1);
  const Symbol hidden = b.batch_norm("norm", b.linear("first", b.input("x", {DType::kF32, {kDynamic, 2}}), 16));
  return b.build({{"logits", b.linear("second", b.dropout(b.op("Relu", {hidden}), 0.1), 4)}});
}

inline void expect_same(const Arrays& found, const Arrays& expected) {
  ASSERT_EQ(found.size(), expected.size());
  for (const auto& [name, tensor] : expected) EXPECT_EQ(values_of(found.at(name)), values_of(tensor)) << name;
}

}  // namespace gradloom::test
