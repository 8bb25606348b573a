#include "onnx/runs.h"

namespace gradloom::test {
namespace {

Snippet dft(const std::string& attributes, const Tensor& x, int64_t length) {
  return {"(x, length) => (y) { y = DFT<" + attributes + ">(x, length) }", {x, integers({}, {length})}};
}

TEST(SignalImport, ALengthPadsOrCutsTheSignal) {
  const Tensor x = floats({3, 1}, {1, 2, 3});
  EXPECT_TRUE(holds(dft("onesided=1", x, 4).output(), {6, 0, -2, -2, 2, 0}));
  EXPECT_TRUE(holds(dft("onesided=1", x, 2).output(), {3, 0, -1, 0}));
}

TEST(SignalImport, InvertsAOneSidedSpectrumOfOddLength) {
  const Tensor spectrum = floats({2, 2}, {6, 0, -1.5, 0.8660254});
  EXPECT_TRUE(holds(dft("onesided=1, inverse=1", spectrum, 3).output(), {1, 2, 3}));
}

TEST(SignalImport, StftTakesASignalWithoutItsLastAxis) {
  const Snippet stft = {"(x, step, window) => (y) { y = STFT(x, step, window) }",
                        {floats({1, 5}, {1, 2, 3, 4, 5}), integers({}, {2}), floats({2}, {1, 10})}};
  EXPECT_TRUE(holds(stft.output(), {21, 0, -19, 0, 43, 0, -37, 0}));
}

TEST(SignalImport, RefusesLengthsThatMakeNoSense) {
  const Tensor x = floats({1, 2, 1}, {1, 2});
  EXPECT_TRUE(dft("inverse=0", x, 0).fails_with("its length is 0"));
  EXPECT_TRUE(dft("inverse=0", x, INT64_MAX).fails_with("expected 1 to 8192"));
  EXPECT_TRUE(
      (Snippet{"(x, step) => (y) { y = STFT(x, step) }", {x, integers({}, {0})}}.fails_with("frame step is 0")));
}

}  // namespace
}  // namespace gradloom::test
