#include "backends/cpu/kernels/conv.h"

#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numeric>

#include "backends/cpu/kernels/parallel.h"
#include "base/tensor.h"
#include "windows.h"

namespace gradloom::cpu {
namespace {

constexpr std::array kPasses = {ConvPass::kForward, ConvPass::kInputGrad, ConvPass::kWeightGrad};

std::string describe(const ConvShape& shape) {
  return strf("batch {} channels {} to {} groups {} {}", shape.batch, shape.in_channels, shape.out_channels,
              shape.groups, cpu::describe(shape.input, shape.window));
}

// Random operands for one pass. They are small integers, so a sum of products is exact in any order.
struct Problem {
  std::vector<double> a;
  std::vector<double> b;
  std::vector<double> result;

  Problem(Dice& dice, const ConvShape& shape, ConvPass pass) {
    const int64_t x = shape.batch * element_count(shape.input) * shape.in_channels;
    const int64_t w = shape.out_channels * shape.in_channels / shape.groups * element_count(shape.window.size);
    const int64_t y = shape.batch * element_count(shape.window.positions(shape.input)) * shape.out_channels;
    a.resize(pass == ConvPass::kInputGrad ? y : x);
    b.resize(pass == ConvPass::kWeightGrad ? y : w);
    result.assign(std::array{y, x, w}[static_cast<int>(pass)], NAN);
    for (double& value : a) value = static_cast<double>(dice.roll(-8, 8));
    for (double& value : b) value = static_cast<double>(dice.roll(-8, 8));
    conv_direct(shape, pass, a.data(), b.data(), result.data());
  }
};

// Unaligned floats between NaNs, which spoil the result if they are read and show if they are overwritten.
class Fenced {
 public:
  explicit Fenced(size_t count) : values_(count + 2 * kFence, NAN) {}
  explicit Fenced(const std::vector<double>& values) : Fenced(values.size()) {
    std::copy(values.begin(), values.end(), data());
  }
  float* data() { return values_.data() + kFence; }
  bool intact() const {
    const auto is_nan = [](float value) { return std::isnan(value); };
    return std::all_of(values_.begin(), values_.begin() + kFence, is_nan) &&
           std::all_of(values_.end() - kFence, values_.end(), is_nan);
  }

 private:
  static constexpr int64_t kFence = 33;
  std::vector<float> values_;
};

void check_run(const Conv& conv, const float* a, const float* b, const std::vector<double>& expected) {
  const int64_t bytes = conv.scratch_bytes();
  const std::shared_ptr<void> scratch = allocate(bytes + kAlignment);
  std::memset(scratch.get(), 0xff, bytes + kAlignment);
  Fenced result(expected.size());
  conv.run(a, b, result.data(), scratch.get());

  EXPECT_TRUE(result.intact());
  EXPECT_EQ(std::count(static_cast<char*>(scratch.get()) + bytes,
                       static_cast<char*>(scratch.get()) + bytes + kAlignment, static_cast<char>(0xff)),
            kAlignment);
  const auto [want, got] = std::mismatch(expected.data(), expected.data() + expected.size(), result.data());
  EXPECT_EQ(want, expected.data() + expected.size()) << *got << " is not " << *want << " at " << got - result.data();
}

void check_convolution(Dice& dice, const ConvShape& shape) {
  const int usual_threads = thread_count();
  for (const ConvPass pass : kPasses) {
    const Problem problem(dice, shape, pass);
    Fenced a(problem.a);
    Fenced b(problem.b);
    for (const int threads : {1, 3}) {
      set_thread_count(threads);
      for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
        SCOPED_TRACE(strf("pass {} of {}, {}, {} threads", static_cast<int>(pass), describe(shape),
                          hwy::TargetName(target), threads));
        hwy::SetSupportedTargetsForTest(target);
        check_run(*make_conv(shape, pass), a.data(), b.data(), problem.result);
      }
      hwy::SetSupportedTargetsForTest(0);
    }
  }
  set_thread_count(usual_threads);
}

ConvShape random_shape(Dice& dice, int64_t groups, int64_t group_in, int64_t group_out) {
  const int64_t rank = dice.roll(1, 3);
  const auto [input, window] = random_window(dice, rank, std::array{40, 10, 3}[rank - 1]);
  return {dice.roll(1, 3), groups * group_in, groups * group_out, groups, input, window};
}

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// The other tests rely on conv_direct. Its gradients are right if <y, dy> = <x, dx> = <w, dw>.
TEST(Conv, DirectMatchesTheDefinition) {
  Dice dice(1);
  for (int trial = 0; trial < 30; ++trial) {
    const int64_t group_in = dice.roll(1, 3);
    const int64_t group_out = dice.roll(1, 3);
    const ConvShape shape = random_shape(dice, dice.roll(1, 2), group_in, group_out);
    SCOPED_TRACE(describe(shape));
    const auto [x, w, y] = Problem(dice, shape, ConvPass::kForward);
    const int64_t inputs = element_count(shape.input);
    const int64_t outputs = element_count(shape.window.positions(shape.input));
    const int64_t taps = element_count(shape.window.size);
    std::vector<double> expected(y.size());
    for (const auto [position, tap, source] : contacts(shape.input, shape.window)) {
      for (int64_t n = 0; n < shape.batch; ++n) {
        for (int64_t out = 0; out < shape.out_channels; ++out) {
          for (int64_t in = 0; in < group_in; ++in) {
            expected[(n * outputs + position) * shape.out_channels + out] +=
                x[(n * inputs + source) * shape.in_channels + out / group_out * group_in + in] *
                w[(out * group_in + in) * taps + tap];
          }
        }
      }
    }
    EXPECT_EQ(y, expected);

    std::vector<double> dy(y.size());
    for (double& value : dy) value = static_cast<double>(dice.roll(-8, 8));
    std::vector<double> dx(x.size(), NAN);
    std::vector<double> dw(w.size(), NAN);
    conv_direct(shape, ConvPass::kInputGrad, dy.data(), w.data(), dx.data());
    conv_direct(shape, ConvPass::kWeightGrad, x.data(), dy.data(), dw.data());
    EXPECT_EQ(dot(x, dx), dot(y, dy));
    EXPECT_EQ(dot(w, dw), dot(y, dy));
  }
}

TEST(Conv, Dense) {
  Dice dice(2);
  for (int trial = 0; trial < 12; ++trial) {
    check_convolution(dice, random_shape(dice, 1, dice.roll(1, 20), dice.roll(1, 40)));
  }
}

TEST(Conv, Grouped) {
  Dice dice(3);
  for (int trial = 0; trial < 12; ++trial) {
    check_convolution(dice, random_shape(dice, dice.roll(2, 4), dice.roll(1, 9), dice.roll(1, 9)));
  }
}

TEST(Conv, Depthwise) {
  Dice dice(4);
  for (int trial = 0; trial < 12; ++trial) check_convolution(dice, random_shape(dice, dice.roll(1, 70), 1, 1));
}

TEST(Conv, StridedPointwiseOnFewChannels) {
  Dice dice(5);
  check_convolution(dice, {2, 3, 16, 1, {8, 8}, {{1, 1}, {2, 2}, {1, 1}, {0, 0}, {0, 0}}});
}

TEST(Conv, RejectsBadShapes) {
  const Window window{{3}, {1}, {1}, {0}, {0}};
  EXPECT_THROW(make_conv({1, 4, 4, 3, {8}, window}, ConvPass::kForward), Error);
  EXPECT_THROW(make_conv({1, 4, 4, 1, {2}, window}, ConvPass::kForward), Error);
  EXPECT_THROW(make_conv({1, 4, 4, 1, {}, {}}, ConvPass::kForward), Error);
}

}  // namespace
}  // namespace gradloom::cpu
