#include "backends/cpu/kernels/conv.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backends/cpu/kernels/conv_methods.h"
#include "backends/cpu/kernels/generic.h"
#include "harness.h"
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

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.data(), a.data() + a.size(), b.data(), 0.0);
}

// Winograd's transforms round. Every other method must be exact.
double tolerance(const ConvShape& shape, const std::vector<double>& result) {
  const double root_mean_square = std::sqrt(dot(result, result) / static_cast<double>(result.size()));
  return suits_winograd(shape) ? 2e-5 * root_mean_square : 0;
}

// f32, each 16-bit type for both images, and one of those beside f32.
std::vector<ConvTypes> types_for(Dice& dice, ConvPass pass) {
  const auto images = [&](DType first, DType second) {
    return pass == ConvPass::kWeightGrad ? ConvTypes{first, second} : ConvTypes{.a = first, .result = second};
  };
  const DType half = kHalfTypes[dice.roll(0, 1)];
  return {{},
          images(DType::kBF16, DType::kBF16),
          images(DType::kF16, DType::kF16),
          dice.roll(0, 1) == 0 ? images(half, DType::kF32) : images(DType::kF32, half)};
}

void check_convolution(Dice& dice, const ConvShape& shape) {
  for (const ConvPass pass : kPasses) {
    const Problem problem(dice, shape, pass);
    const double allowed = tolerance(shape, problem.result);
    for (const ConvTypes& types : types_for(dice, pass)) {
      SCOPED_TRACE(
          strf("pass {} of {}, {} {} to {}", static_cast<int>(pass), describe(shape), types.a, types.b, types.result));
      const Stored a(problem.a, types.a), b(problem.b, types.b);
      const std::vector<double> expected = allowed == 0 ? rounded(problem.result, types.result) : problem.result;
      on_every_target([&] {
        const std::shared_ptr<const Conv> conv = make_conv(shape, pass, types);
        const Stored result(std::ssize(expected), types.result);
        conv->run(a.data(), b.data(), result.data(), Poisoned::bytes(conv->scratch_bytes()).data());
        EXPECT_TRUE(
            all_close(result.values().data(), expected, allowed == 0 ? 0 : rounding_error(types.result), allowed));
      });
    }
  }
}

ConvShape random_shape(Dice& dice, int64_t groups, int64_t group_in, int64_t group_out) {
  const int64_t rank = dice.roll(1, 3);
  const auto [input, window] = random_window(dice, rank, std::array{40, 10, 3}[rank - 1]);
  return {dice.roll(1, 3), groups * group_in, groups * group_out, groups, input, window};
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
  for (int trial = 0; trial < 40; ++trial) check_convolution(dice, random_shape(dice, dice.roll(1, 70), 1, 1));
  check_convolution(dice, {3, 48, 48, 48, {19, 30}, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}});
  check_convolution(dice, {1, 21, 21, 21, {9, 25}, {{7, 7}, {1, 1}, {1, 1}, {3, 3}, {3, 3}}});
  // Rows of taps that take every length of run, some of them wholly in the padding.
  for (const int64_t taps : {4, 5, 13, 38}) {
    check_convolution(dice, {2, 35, 35, 35, {3, 11}, {{2, taps}, {1, 1}, {1, 1}, {1, taps + 1}, {0, taps / 2}}});
  }
  check_convolution(dice, {3, 37, 37, 37, {20, 41}, {{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}});
}

TEST(Conv, Pointwise) {
  Dice dice(6);
  check_convolution(dice, {3, 21, 70, 1, {9, 11}, {{1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}});
}

TEST(Conv, Winograd) {
  Dice dice(7);
  const auto check_winograd = [&](int64_t batch, int64_t in, int64_t out, const Shape& input) {
    const Window window{{3, 3}, {1, 1}, {1, 1}, {dice.roll(0, 3), dice.roll(0, 3)}, {dice.roll(0, 3), dice.roll(0, 3)}};
    const ConvShape shape{batch, in, out, 1, input, window};
    ASSERT_TRUE(suits_winograd(shape)) << describe(shape);
    check_convolution(dice, shape);
  };
  for (int trial = 0; trial < 6; ++trial) {
    check_winograd(2, 16 * dice.roll(1, 3), 16 * dice.roll(1, 3), {dice.roll(9, 14), dice.roll(9, 14)});
  }
  check_winograd(5, 16, 16, {27, 30});  // several groups of tiles for each thread
  check_winograd(2, 80, 144, {8, 9});   // several blocks of channels
  check_winograd(2, 16, 80, {25, 26});  // both
}

// The value lies in the middle of a tile, and then in the corner that only part of one covers.
TEST(Conv, WinogradSpreadsWhatIsNotFiniteAsThePlainSumsDo) {
  Dice dice(13);
  const ConvShape shape = {2, 16, 80, 1, {10, 11}, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}};
  ASSERT_TRUE(suits_winograd(shape));
  for (const ConvPass pass : kPasses) {
    for (const auto& [is_first, place, value] :
         {std::tuple(true, 0.28, kNaN), {true, 1.0, kInf}, {false, 0.28, -kInf}, {false, 1.0, kNaN}}) {
      Problem problem(dice, shape, pass);
      std::vector<double>& operand = is_first ? problem.a : problem.b;
      operand[static_cast<size_t>(place * static_cast<double>(operand.size() - 1))] = value;
      conv_direct(shape, pass, problem.a.data(), problem.b.data(), problem.result.data());
      for (const DType dtype : {DType::kF32, DType::kF16}) {
        SCOPED_TRACE(
            strf("pass {} on {}, with {} in operand {}", static_cast<int>(pass), dtype, value, is_first ? 0 : 1));
        const Stored a(problem.a, dtype), b(problem.b, DType::kF32);
        on_every_target([&] {
          const std::shared_ptr<const Conv> conv = make_conv(shape, pass, {.a = dtype});
          const Stored result(std::ssize(problem.result), DType::kF32);
          conv->run(a.data(), b.data(), result.data(), Poisoned::bytes(conv->scratch_bytes()).data());
          EXPECT_TRUE(all_close(result.values().data(), problem.result, 0, 0));
        });
      }
    }
  }
}

TEST(Conv, StridedWithSeveralBlocksOfChannelsAndOfPixels) {
  Dice dice(8);
  check_convolution(dice, {3, 37, 19, 1, {33, 35}, {{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}});
  check_convolution(dice, {2, 3, 16, 1, {40, 45}, {{7, 7}, {2, 2}, {1, 1}, {3, 3}, {3, 3}}});
  check_convolution(dice, {1, 2, 5, 1, {900}, {{400}, {5}, {1}, {0}, {0}}});
}

TEST(Conv, SeveralPanelsAndBlocksOfChannels) {
  Dice dice(9);
  check_convolution(dice, {2, 70, 150, 1, {7, 6}, {{3, 3}, {2, 1}, {1, 2}, {1, 2}, {1, 0}}});
  check_convolution(dice, {1, 140, 134, 2, {9, 9}, {{4, 4}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}});
  check_convolution(dice, {2, 530, 520, 1, {5}, {{1}, {2}, {1}, {0}, {0}}});
}

TEST(Conv, WideEnoughToCopyPatches) {
  Dice dice(12);
  for (int trial = 0; trial < 6; ++trial) check_convolution(dice, random_shape(dice, 1, dice.roll(20, 30), 64));
  check_convolution(dice, {2, 3, 65, 1, {49, 47}, {{5, 5}, {2, 2}, {1, 1}, {2, 6}, {2, 2}}});
}

TEST(Conv, WindowsLongerThanABlock) {
  Dice dice(10);
  check_convolution(dice, {1, 2, 3, 1, {700}, {{600}, {1}, {1}, {20}, {3}}});
  check_convolution(dice, {2, 3, 20, 1, {48, 50}, {{24, 24}, {24, 24}, {1, 1}, {0, 0}, {0, 0}}});
}

TEST(Conv, ManyGroups) {
  Dice dice(11);
  check_convolution(dice, {2, 128, 128, 32, {12, 13}, {{3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}}});
  check_convolution(dice, {2, 20, 60, 20, {11, 9}, {{3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}});
}

TEST(Conv, StridedPointwiseOnFewChannels) {
  Dice dice(5);
  check_convolution(dice, {2, 3, 16, 1, {8, 8}, {{1, 1}, {2, 2}, {1, 1}, {0, 0}, {0, 0}}});
  check_convolution(dice, {2, 6, 16, 2, {8, 8}, {{1, 1}, {2, 2}, {1, 1}, {0, 0}, {0, 0}}});
}

TEST(Conv, RejectsBadShapes) {
  const Window window{{3}, {1}, {1}, {0}, {0}};
  EXPECT_THROW(make_conv({1, 4, 4, 3, {8}, window}, ConvPass::kForward), Error);
  EXPECT_THROW(make_conv({1, 4, 4, 1, {2}, window}, ConvPass::kForward), Error);
  EXPECT_THROW(make_conv({1, 4, 4, 1, {}, {}}, ConvPass::kForward), Error);
}

}  // namespace
}  // namespace gradloom::cpu
