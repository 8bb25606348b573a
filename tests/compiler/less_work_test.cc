// The passes that leave work out, or keep it in the cache.
#include "backends/cpu/kernels/parallel.h"
#include "backends/cpu/lower/backend.h"
#include "compile/compiler.h"
#include "compiler/pass_check.h"
#include "ops/flops.h"
#include "ops/ops.h"
#include "support/tuned.h"

namespace gradloom::test {
namespace {

const std::string kProduct = "{transpose_a=0, transpose_b=0}";

TEST(PushSlices, ShrinksAProductThatOnlyASliceReads) {
  const std::string inputs = "%x: f32[4,3], %w: f32[3,5]";
  const std::string nodes =
      "%p = matmul(%x, %w) " + kProduct + " %t = tanh(%p) %y = slice(%t) {shape=[2,5], starts=[1,0], steps=[2,1]} ";
  expect_rewrite("push-slices", inputs, nodes + "return %y",
                 "%r = reshape(%x) {shape=[1,4,3]} %s = slice(%r) {shape=[1,2,3], starts=[0,1,0], steps=[1,2,1]} "
                 "%a = reshape(%s) {shape=[2,3]} %p = matmul(%a, %w) " +
                     kProduct + " %y = tanh(%p) return %y");
  expect_no_rewrite("push-slices", inputs, nodes + "return %y, %p");
}

TEST(PushSlices, StopsWhereRowsMeet) {
  expect_no_rewrite("push-slices", "%x: f32[4,3], %w: f32[3,5]",
                    "%p = matmul(%x, %w) " + kProduct +
                        " %t = softmax(%p) %y = slice(%t) {shape=[4,1], starts=[0,2], steps=[1,1]} return %y");
}

TEST(PushSlices, LeavesAWeightWhole) {
  expect_no_rewrite(
      "push-slices", "%x: f32[4,3], %w: f32[3,5]",
      "%p = matmul(%x, %w) " + kProduct + " %y = slice(%p) {shape=[4,1], starts=[0,2], steps=[1,1]} return %y");
}

TEST(RecomputeCheap, RepeatsAnActivationWhoseOperandIsSaved) {
  const std::string inputs = "%x: f32[4,4], %dy: f32[4,4]";
  const std::string forward = "%p = matmul(%x, %x) " + kProduct + " %g = gelu(%p) %y = cum_sum(%g) {axis=0} ";
  const std::string slope = "%dp = gelu_grad(%p, %dy) role=backward ";
  expect_rewrite("recompute-cheap", inputs, forward + slope + "%dw = mul(%g, %dy) role=backward return %y, %dp, %dw",
                 forward + slope + "%h = gelu(%p) role=backward %dw = mul(%h, %dy) role=backward return %y, %dp, %dw");
  expect_no_rewrite("recompute-cheap", inputs, forward + "%dw = mul(%g, %dy) role=backward return %y, %dw");
}

TEST(SumPool, LeavesOutTheTapsThatMeetOnlyPadding) {
  for (const Window& window : {Window{{100}, {100}, {1}, {0}, {93}}, Window{{9}, {2}, {3}, {2}, {21}}}) {
    Builder builder;
    const Value x = builder.input({DType::kF32, {2, 7, 3}});
    const Value taps = sum_pool(x, window);
    EXPECT_LE(taps.attributes()[attr::kSize][0], 7);
    const Value all = conv(x, full(builder, {DType::kF32, {3, 1, window.size[0]}}, 1), window, 3);
    const Graph graph = builder.finish({taps, all});
    std::mt19937 random(1);
    const Tensors sums = exact_outputs(graph, random_inputs(graph, random));
    EXPECT_TRUE(all_close(sums[0], sums[1], 0, 0));
  }
}

int kernels_named(const std::vector<std::string>& kernels, const std::string& start) {
  return static_cast<int>(std::ranges::count_if(kernels, [&](const auto& name) { return name.starts_with(start); }));
}

void expect_references_numbers(const Graph& graph, const Tensors& inputs, std::mt19937& random) {
  const Tensors outputs = exact_outputs(graph, inputs);
  const Tensors seeded = chain(inputs, random_cotangents(outputs, random));
  const Flags wrt = float_inputs(graph);
  EXPECT_TRUE(all_close(run_tuned(graph, inputs), outputs, 0, 1e-4, 1e-5));
  EXPECT_TRUE(all_close(run_tuned_gradients(graph, wrt, seeded), exact_outputs(gradient_graph(graph, wrt), seeded), 0,
                        1e-4, 1e-4));
}

// Pointwise and depthwise convolutions, each with a batch norm and an activation, and then a pooling.
Graph inverted_residual(int64_t samples) {
  Builder builder;
  const auto input = [&](const Shape& shape) { return builder.input({DType::kF32, shape}); };
  const auto window = [](int64_t size, int64_t stride, int64_t pad) {
    return Window{{size, size}, {stride, stride}, {1, 1}, {pad, pad}, {pad, pad}};
  };
  const auto layer = [&](Value x, int64_t channels, int64_t size, int64_t groups) {
    const Value y = conv(x, input({channels, x.dim(-1) / groups, size, size}), window(size, 1, size / 2), groups);
    const Value scale = input({channels});
    return tanh(batch_norm(y + 30, scale, input({channels}), 1e-3)[0]);
  };
  const Value x = input({samples, 12, 10, 2});
  const Value y = x + layer(layer(layer(x, 6, 1, 1), 6, 3, 6), 2, 1, 1);
  return builder.finish({max_pool(y, window(2, 2, 0))[0]});
}

TEST(Bands, KeepTheNumbersOfANetworkWithBatchNorms) {
  for (const auto& [samples, threads, cache] : {std::array{4, 1, 4096}, {6, 3, 8192}, {7, 2, 2048}, {1, 2, 2048}}) {
    SCOPED_TRACE(strf("{} samples on {} threads", samples, threads));
    const cpu::ThreadScope scope(threads);
    const SmallCache small(cache);
    const Graph graph = inverted_residual(samples);
    std::mt19937 random(samples);
    expect_references_numbers(graph, random_inputs(graph, random), random);
    EXPECT_GE(kernels_named(tuned_gradient_kernels(graph, float_inputs(graph)), "bands("), 2);
  }
}

TEST(Bands, PassOnAKernelsFailure) {
  const cpu::ThreadScope scope(2);
  const SmallCache small(256);
  const Graph graph = parse(
      R"(graph(%x: f32[32,8], %i: i64[32]) { %e = exp(%x) %y = cross_entropy(%e, %i) {ignore_index=-100} return %y })");
  Ints labels(32);
  labels.back() = 8;
  EXPECT_THAT([&] { run_tuned(graph, {zeros(graph.type(0)), from_ints(graph.type(1), labels)}); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("the label 8 is out of range")));
}

enum class Head : std::uint8_t { kFirstToken, kChosenToken, kMean, kLabels, kTwoGathers, kAllTokens, kUnitRows };
constexpr int64_t kSamples = 3, kTokens = 7, kWidth = 4;

// Two layers. It takes the mask, an index for each sample and a label for each token, and then floats.
Graph encoder(Head head, double hidden, Masking masking = {}) {
  Builder builder;
  const auto input = [&](const Shape& shape) { return builder.input({DType::kF32, shape}); };
  const Value mask = builder.input({DType::kI64, {kSamples, kTokens}});
  const Value chosen = builder.input({DType::kI64, {kSamples}});
  const Value labels = builder.input({DType::kI64, {kSamples, kTokens}});
  const Value flags = convert(mask, DType::kF32);
  const Value bias = reshape(select(flags > 0, zeros_like(flags), hidden), {kSamples, 1, 1, kTokens});
  const auto dense = [&](Value x) {
    const Value y = matmul(x, input({kWidth, kWidth}));
    return y + input({kWidth});
  };
  Value x = input({kSamples, kTokens, kWidth});
  for (int layer = 0; layer < 2; ++layer) {
    Values heads;
    for (int i = 0; i < 3; ++i) {
      Value y = head == Head::kUnitRows ? matmul(x, input({kWidth, kWidth})) : dense(x);
      if (head == Head::kUnitRows) y = y / spread_last(sqrt(reduce_sum(square(y), {-1})), y);
      heads.push_back(reshape(y, {kSamples, kTokens, 2, 2}));
    }
    x = layer_norm(x + dense(reshape(attention(heads[0], heads[1], heads[2], bias, 0.5, masking), x.shape())), {}, {},
                   1e-2);
    x = x + dense(elementwise(ScalarOp::kGelu, {dense(x)}));
  }
  if (head == Head::kTwoGathers) {
    const Value indices = abs(slice(chosen, 0, 0, 1)) % kSamples;
    return builder.finish({gather(x, indices, 0), gather(x, indices, 1)});
  }
  if (head == Head::kChosenToken) x = gather(reshape(x, {kSamples * kTokens, kWidth}), chosen, 0);
  if (head == Head::kFirstToken || head == Head::kUnitRows) x = slice(x, 1, 0, 1);
  if (head == Head::kMean) x = reduce_sum(x * spread_last(flags, x), {1});
  return builder.finish({head == Head::kLabels ? cross_entropy(dense(x), labels, -1) : x});
}

TEST(Padding, IsLeftOutWithTheSameNumbers) {
  std::mt19937 random(1);
  for (const int64_t kind : iota(0, 7)) {
    for (const double hidden : {-3e38, -double{INFINITY}, -2.0}) {
      SCOPED_TRACE(strf("head {}, hidden by {}", kind, hidden));
      const auto head = static_cast<Head>(kind);
      const Graph graph = encoder(head, hidden);
      for (int trial = 0; trial < 4; ++trial) {
        Tensors inputs = random_inputs(graph, random);
        // The token that is read may itself be padding, and a sample may be nothing else.
        inputs[0] = random_tensor(graph.type(0), random, 0, trial == 0 ? 1.15 : 2);
        inputs[1] = random_tensor(graph.type(1), random, -kSamples * kTokens, kSamples * kTokens);
        inputs[2] = random_tensor(graph.type(2), random, -1, 2);
        expect_references_numbers(graph, inputs, random);
      }
      // Where every token is read, or a row of zeros would be divided by its length, hardly a product is masked.
      const int masked = kernels_named(tuned_gradient_kernels(graph, float_inputs(graph)), "masked_matmul");
      EXPECT_EQ(masked > 18, head != Head::kAllTokens && head != Head::kUnitRows) << masked;
    }
  }
}

TEST(Padding, DoesNotHideTheNanOfASampleThatIsAllPadding) {
  const Graph graph = encoder(Head::kMean, -INFINITY, {.guard = Masking::Guard::kNone});
  std::mt19937 random(1);
  Tensors inputs = random_inputs(graph, random);
  inputs[0] = zeros(graph.type(0));
  EXPECT_TRUE(std::ranges::all_of(to_doubles(run_tuned(graph, inputs)[0]), [](double x) { return std::isnan(x); }));
}

TEST(MemoryLimit, IsMetWhereverThePlainStepMeetsIt) {
  const cpu::ThreadScope scope(2);
  const Graph forward = parse(R"(graph(%x: f32[4096,128], %w: f32[128,128]) {
      %a = matmul(%x, %w) {transpose_a=0, transpose_b=0}  %b = gelu(%a)
      %c = matmul(%b, %w) {transpose_a=0, transpose_b=0}  %d = gelu(%c)
      %e = matmul(%d, %w) {transpose_a=0, transpose_b=0}  %f = gelu(%e)
      %g = matmul(%f, %w) {transpose_a=0, transpose_b=0}  %h = softmax(%g)
      %y = reduce_max(%h) {axes=[0]} return %y })");
  const auto least = [&](const PassNames& disabled) {
    Compiler compiler(cpu::backend(), {.disabled_passes = disabled});
    compiler.limit_arena(0);
    return compiler.compile(compiler.unfused(gradient_graph(forward, {false, true})), {}).plan.task.arena_bytes();
  };
  EXPECT_LE(least({}), least({"band", "recompute-cheap"}));
}

TEST(PushSlices, LeavesAClassifiersLastLayerItsKeysAndValues) {
  const Graph graph = encoder(Head::kFirstToken, -INFINITY);
  const double for_each_token = 2 * kSamples * kWidth * (4 * kWidth + 2 * kTokens);
  EXPECT_EQ(count_flops(graph) - count_flops(push_slices(graph)), (kTokens - 1) * for_each_token);
}

}  // namespace
}  // namespace gradloom::test
