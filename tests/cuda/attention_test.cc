// Attention in 16 bits means what the reference means, also where the library alone would not.
#include <cmath>

#include "cuda/harness.h"
#include "ops/flash_attention.h"
#include "ops/ops.h"

namespace gradloom::test {
namespace {

using testing::Contains;
using enum DType;

constexpr int64_t kLength = 11, kDepth = 8;
constexpr double kLeast = std::numeric_limits<float>::lowest();
const Shape kQueries = {2, kLength, 4, kDepth}, kKeys = {2, kLength, 2, kDepth}, kMask = {2, 1, kLength, kLength};

using MaskEntry = std::function<double(int64_t sample, int64_t query, int64_t key)>;

Tensor mask_of(const MaskEntry& entry) {
  std::vector<double> values;
  for (int64_t i = 0; i < element_count(kMask); ++i)
    values.push_back(entry(i / kLength / kLength, i / kLength % kLength, i % kLength));
  return from_doubles({kF32, kMask}, values);
}

// (q, k, v, given, dy) -> y, dq, dk, dv
Graph step_of(const std::function<Value(Value given)>& make_mask, Masking masking = {}) {
  Builder builder;
  const Values x = builder.inputs({{kF32, kQueries}, {kF32, kKeys}, {kF32, kKeys}, {kF32, kMask}, {kF32, kQueries}});
  const Value mask = make_mask(x[3]), y = attention(x[0], x[1], x[2], mask, 0.5, masking);
  return builder.finish(
      chain(Values{y}, builder.add_multiple(op::kAttentionGrad, {x[0], x[1], x[2], x[4], mask}, y.attributes())));
}

Value hiding_later_keys(Value mask, double fill) {
  return select(coordinates(mask.builder(), kMask, 3) <= coordinates(mask.builder(), kMask, 2), mask, fill);
}

class Attention : public OnBackend {
 protected:
  // The last key is `last` in every element.
  void add(const std::string& label, const Graph& step, const MaskEntry& entry, double last = 0.5) {
    Tensors inputs = random_inputs(step, random_);
    std::vector<double> keys = to_doubles(inputs[1]);
    for (int64_t i = 0; i < std::ssize(keys); ++i)
      keys[i] = i / kDepth / kKeys[2] % kLength == kLength - 1 ? last : keys[i];
    inputs[1] = from_doubles({kF32, kKeys}, keys);
    inputs[3] = mask_of(entry);
    expect(label, compile(step, {.precision = Precision::kBf16}), inputs, exact_outputs(step, inputs),
           rounding_of(kBF16));
  }

  // Whether it is said to be causal, and whether it still has a mask.
  std::pair<bool, bool> form_of(const Graph& step) {
    const Compiled compiled = compile(step, {.precision = Precision::kBf16});
    EXPECT_THAT(kernel_names(compiled), Contains("flash_attention").Times(1)) << "the forward pass must run once";
    const auto kernel = std::ranges::find(compiled.plan.kernels, &op::kFlashAttentionGrad, &KernelSpec::op);
    EXPECT_EQ(kernel->slow_path, "");
    EXPECT_EQ(kernel->operands[1], Type(kBF16, kKeys)) << "shared heads must not be copied";
    return {kernel->attributes.has(attr::kCausal), std::ssize(kernel->operands) == kernel->op->operands.most};
  }

  std::mt19937 random_{1};
};

TEST_P(Attention, NeverShowsAHiddenKey) {
  for (const double fill : {kLeast, double{-INFINITY}}) {
    const MaskEntry hole = [=](int64_t, int64_t, int64_t key) { return key == kLength - 1 ? fill : 0.25; };
    add(strf("a score of 1e30 under {}", fill), step_of(std::identity()), hole, 1e30);
  }
  // The other sample's keys end earlier, so that its last ones are padding.
  const MaskEntry padding = [](int64_t sample, int64_t, int64_t key) { return key >= 10 - 6 * sample ? -INFINITY : 0; };
  const Graph step = step_of(std::identity(), {.hides = true});
  Graph forward = step;
  forward.outputs.resize(1);
  for (const double last : {double{NAN}, double{INFINITY}, 3e38})
    add(strf("a key of {}", last), forward, padding, last);
  add("padding", step, padding);
  check_all();
}

TEST_P(Attention, AgreesOnARowThatIsWhollyMasked) {
  for (const auto guard : {Masking::Guard::kBlind, Masking::Guard::kNone, Masking::Guard::kAll}) {
    for (const double fill : {kLeast, double{-INFINITY}, -1000.0, double{NAN}}) {
      add(strf("{} under the guard {}", fill, static_cast<int>(guard)), step_of(std::identity(), {.guard = guard}),
          [=](int64_t sample, int64_t query, int64_t) { return sample == 1 && query == 3 ? fill : 0; });
    }
  }
  check_all();
}

TEST_P(Attention, ReachesTheLibraryAsCausalOrPadded) {
  const Graph causal = step_of([](Value given) { return hiding_later_keys(zeros_like(given), kLeast); });
  const Graph both = step_of([](Value given) { return hiding_later_keys(given, -INFINITY); });
  EXPECT_EQ(form_of(causal), std::pair(true, false));
  EXPECT_EQ(form_of(both), std::pair(true, true));
  EXPECT_EQ(form_of(step_of(std::identity())), std::pair(false, true));
  EXPECT_EQ(form_of(step_of([](Value given) { return hiding_later_keys(zeros_like(given), -5); })),
            std::pair(false, true));

  const MaskEntry left = [](int64_t sample, int64_t, int64_t key) { return key < 3 * sample ? kLeast : 0; };
  add("causal", causal, left);
  add("padded on the left", both, left);
  // It is expected to be causal, but the first queries of the second sample see later keys as well as their own.
  add("a sum",
      step_of([](Value given) { return maximum(given + hiding_later_keys(zeros_like(given), kLeast), kLeast); }), left);
  check_all();
}

INSTANTIATE_TEST_SUITE_P(On, Attention, testing::Values(Target::kHost, Target::kGpu),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace gradloom::test
