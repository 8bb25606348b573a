#include <cmath>

#include "onnx/runs.h"

namespace gradloom::test {
namespace {

TEST(ArithmeticImport, ClipPassesNoGradientAtABound) {
  const Snippet clip = {"(x) => (y) { y = Clip<min=0.0, max=6.0>(x) }", {floats({4}, {-1, 0, 3, 6})}, 10};
  EXPECT_TRUE(holds(clip.output(), {0, 0, 3, 6}));
  EXPECT_TRUE(holds(clip.gradient(), {0, 0, 1, 0}));
}

TEST(ArithmeticImport, AMissingBoundKeepsLargeIntegers) {
  const Snippet clip = {"(x, low) => (y) { y = Clip(x, low) }",
                        {integers({2}, {-5, INT64_MAX - 1}), integers({}, {0})}};
  EXPECT_EQ(to_ints(clip.output()), (Ints{0, INT64_MAX - 1}));
}

TEST(ArithmeticImport, PowTakesAnExponentOfAnotherType) {
  const std::string text = "(x, p) => (y) { y = Pow(x, p) }";
  EXPECT_TRUE(holds(Snippet{text, {integers({2}, {9, 10}), floats({}, {0.5})}}.output(), {3, 3}));
  EXPECT_TRUE(holds(Snippet{text, {floats({2}, {-2, 0}), integers({}, {3})}}.gradient(), {12, 0}));
}

TEST(ArithmeticImport, AMeanOfHalvesDoesNotOverflow) {
  EXPECT_TRUE(holds(Snippet{"(x) => (y) { y = Mean(x, x) }", {vector_of(DType::kF16, {60000})}}.output(), {60000}));
}

TEST(ArithmeticImport, BitCastIsExactForEveryHalf) {
  Ints patterns = iota(0, 1 << 16);
  std::erase_if(patterns, [](int64_t bits) { return (bits & 0x7fff) > 0x7c00; });  // NaNs
  const Tensor bits = from_ints({DType::kU16, {std::ssize(patterns)}}, patterns);
  Tensor halves(DType::kF16, bits.shape());
  std::copy_n(bits.data(), bits.bytes(), halves.data());
  EXPECT_TRUE(identical(Snippet{"(x) => (y) { y = BitCast<to=10>(x) }", {bits}, 26}.output(), halves));
  EXPECT_TRUE(identical(Snippet{"(x) => (y) { y = BitCast<to=4>(x) }", {halves}, 26}.output(), bits));
}

TEST(ArithmeticImport, BitCastDoesNotGuessANaNsBits) {
  EXPECT_TRUE((Snippet{"(x) => (y) { y = BitCast<to=6>(x) }", {floats({}, {NAN})}, 26}.fails_with("out of range")));
}

}  // namespace
}  // namespace gradloom::test
