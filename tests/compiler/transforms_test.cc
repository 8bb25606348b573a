// The passes that change how a step uses memory, as text in and text out.
#include "backends/cpu/lower/backend.h"
#include "compile/compiler.h"
#include "compiler/pass_check.h"
#include "compiler/random_graph.h"
#include "passes/loss_scale.h"
#include "support/tuned.h"

namespace gradloom::test {
namespace {

constexpr const char* kPlain = "{transpose_a=0, transpose_b=0}";

Graph graph_of(const std::string& inputs, const std::string& nodes) {
  return parse(strf("graph({}) {{ {} }}", inputs, nodes));
}

// As expect_rewrite, for a pass that rounds.
void expect_text(const char* pass, const std::string& inputs, const std::string& before, const std::string& after) {
  const Graph result = run_pass(find_pass(pass), graph_of(inputs, before));
  verify(result);
  verify_loss_scale(result);
  EXPECT_EQ(to_text(result), to_text(graph_of(inputs, after)));
}

TEST(Narrow, RoundsFactorsAndWhatIsStoredWithTheirRoleAndPlacement) {
  expect_text("bf16", "%x: f32[2,2]",
              strf("%e = exp(%x) %p = matmul(%e, %e) {0} placement=1 %t = tanh(%p) placement=1 "
                   "%g = matmul(%t, %e) {0} role=backward return %g",
                   kPlain),
              strf("%e = exp(%x) %h = convert(%e) {{to=bf16}} placement=1 "
                   "%a = convert(%h) {{to=f32}} placement=1 %b = convert(%h) {{to=f32}} placement=1 "
                   "%p = matmul(%a, %b) {0} placement=1 %q = convert(%p) {{to=bf16}} placement=1 "
                   "%r = convert(%q) {{to=f32}} placement=1 %t = tanh(%r) placement=1 "
                   "%u = convert(%t) {{to=bf16}} placement=1 "
                   "%c = convert(%u) {{to=f32}} role=backward %d = convert(%h) {{to=f32}} role=backward "
                   "%g = matmul(%c, %d) {0} role=backward return %g",
                   kPlain));
}

TEST(Narrow, LeavesWhatAFunctionOfWideRangeReads) {
  const std::string rest = "%s = sigmoid(%p) %l = log(%s) %y = reduce_sum(%l) {axes=[0,1]} return %y";
  expect_text("fp16", "%x: f16[2,2]", strf("%w = convert(%x) {{to=f32}} %p = matmul(%w, %w) {} {}", kPlain, rest),
              strf("%a = convert(%x) {{to=f32}} %b = convert(%x) {{to=f32}} %p = matmul(%a, %b) {} {}", kPlain, rest));
}

constexpr const char* kScaled = "%x: f32[2,2], %s \"loss_scale\": f32[]";
constexpr const char* kSpread =
    "%c = constant() {value=f32[]{0.25}} %m = mul(%s, %c) %b = broadcast(%m) {shape=[2,2], axes=[0,1]}";

TEST(Narrow, MixesTheLossScaleWithDataInF32AndRoundsTheResult) {
  expect_text("fp16", kScaled,
              strf("{} %p = matmul(%x, %b) {} %y = reduce_sum(%p) {{axes=[0]}} return %y", kSpread, kPlain),
              strf("{} %p = matmul(%x, %b) {} %h = convert(%p) {{to=f16}} %w = convert(%h) {{to=f32}} "
                   "%y = reduce_sum(%w) {{axes=[0]}} return %y",
                   kSpread, kPlain));
}

TEST(LossScale, MayNotBeNarrowedBeforeItMeetsData) {
  const Graph early = graph_of(kScaled, strf("{} %h = convert(%b) {{to=f16}} return %h", kSpread));
  EXPECT_THAT([&] { verify_loss_scale(early); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("loss scale as f16")));
  const Graph inside = graph_of(
      kScaled, "%y = call(%s) {recompute=0} graph(%t: f32[]) { %h = convert(%t) {to=f16} return %h } return %y");
  EXPECT_THROW(verify_loss_scale(inside), Error);
  verify_loss_scale(graph_of(kScaled, strf("{} %d = mul(%b, %x) %h = convert(%d) {{to=f16}} return %h", kSpread)));
}

TEST(FuseConverts, LetsAProductReadItsWeightInPlace) {
  expect_text("fuse-converts", "%x: bf16[2,2], %w: f32[2,2]",
              strf("%a = convert(%x) {{to=f32}} %h = convert(%w) {{to=bf16}} %b = convert(%h) {{to=f32}} "
                   "%p = matmul(%a, %b) {} %y = convert(%p) {{to=bf16}} return %y",
                   kPlain),
              strf("%y = fused(%x, %w) graph(%i: bf16[2,2], %j: f32[2,2]) {{ %a = convert(%i) {{to=f32}} "
                   "%p = matmul(%a, %j) {} %r = convert(%p) {{to=bf16}} return %r }} return %y",
                   kPlain));
}

TEST(FuseConverts, NeverRoundsAnF32FactorThatMeetsAWeightStoredInBf16) {
  expect_no_rewrite("fuse-converts", "%x: f32[2,2], %w: bf16[2,2]",
                    strf("%b = convert(%w) {{to=f32}} %y = matmul(%x, %b) {} return %y", kPlain));
}

TEST(JoinUpdates, GivesSmallParametersOfOneSizeAKernelInCommon) {
  const auto update = [](const char* result, const char* weight, const char* type) {
    return strf("%{0} = fused(%{1}) role=optimize graph(%i: {2}) {{ %n = neg(%i) return %n }} ", result, weight, type);
  };
  const std::string updates =
      update("x", "a", "f32[4]") + update("y", "b", "f32[2,2]") + update("z", "c", "f32[3]") + "return %x, %y, %z";
  expect_rewrite("join-updates", "%a: f32[4], %b: f32[2,2], %c: f32[3]", updates,
                 "%x, %y, %z = joined(%a, %b, %c) role=optimize graph(%a: f32[4], %b: f32[2,2], %c: f32[3]) { " +
                     updates + "} return %x, %y, %z");
}

TEST(FuseAddends, AddsAMatrixThatIsInMemory) {
  const char* inputs = "%x: f32[2,2], %z: f32[2,2]";
  expect_rewrite("fuse-addends", inputs, strf("%p = matmul(%x, %x) {} %y = add(%z, %p) return %y", kPlain),
                 strf("%y = matmul(%x, %x, %z) {} return %y", kPlain));
  expect_no_rewrite("fuse-addends", inputs,
                    strf("%p = matmul(%x, %x) {} %e = exp(%z) %y = add(%e, %p) return %y", kPlain));
}

TEST(Recompute, ComputesASavedValueAgainJustBeforeItIsRead) {
  const std::string middle = "%b = sin(%x) %c = cos(%b) %d = reduce_sum(%c) {axes=[0]} role=backward ";
  expect_rewrite(
      "recompute", "%x: f32[64]",
      "%a = exp(%x) %s = reduce_sum(%a) {axes=[0]} " + middle + "%g = neg(%a) role=backward return %s, %d, %g",
      "%a = exp(%x) %s = reduce_sum(%a) {axes=[0]} " + middle +
          "%r = exp(%x) role=recompute %g = neg(%r) role=backward return %s, %d, %g");
}

struct Outcome {
  Tensors outputs;
  int64_t arena_bytes;
};

Outcome run_with(const RunOptions& options, const Graph& graph, const Tensors& inputs, int64_t limit = INT64_MAX) {
  Compiler compiler(cpu::backend(), options);
  compiler.limit_arena(limit);
  Plan plan = compiler.plan(compiler.lower(graph), {}).plan;
  return {run_planned(graph, {}, plan.task, inputs), plan.task.arena_bytes()};
}

TEST(RandomGraphs, GiveTheSameBitsInTheLeastMemoryInEachPrecision) {
  int smaller = 0;
  for (unsigned seed = 0; seed < 150; ++seed) {
    SCOPED_TRACE(strf("seed {}", seed));
    const Graph forward = random_graph(seed, 3000);
    const Graph graph = gradient_graph(forward, float_inputs(forward));
    std::mt19937 random(seed);
    const Tensors inputs = random_inputs(graph, random);
    const RunOptions options = {.precision = static_cast<Precision>(seed % 3)};
    const Outcome whole = run_with(options, graph, inputs);
    const Outcome least = run_with(options, graph, inputs, 0);
    EXPECT_TRUE(all_close(least.outputs, whole.outputs, 0, 0));
    smaller += least.arena_bytes < whole.arena_bytes ? 1 : 0;
  }
  EXPECT_GT(smaller, 0);
}

TEST(ChunkLogits, NeverHoldsThemWhole) {
  for (const int64_t transposed : {0, 1}) {
    const Graph forward =
        graph_of(strf("%h: f32[2,1000,4], %w: f32[{}], %b: f32[8192], %labels: i64[2000]",
                      transposed == 1 ? "8192,4" : "4,8192"),
                 strf("%r = reshape(%h) {{shape=[2000,4]}} %p = matmul(%r, %w) {{transpose_a=0, transpose_b={}}} "
                      "%q = reshape(%p) {{shape=[2,1000,8192]}} %c = broadcast(%b) {{shape=[2,1000,8192], axes=[0,1]}} "
                      "%s = add(%q, %c) %z = reshape(%s) {{shape=[2000,8192]}} "
                      "%l = cross_entropy(%z, %labels) {{ignore_index=-1}} return %l",
                      transposed));
    const Graph graph = gradient_graph(forward, float_inputs(forward));
    std::mt19937 random(1);
    Tensors inputs = random_inputs(graph, random);
    inputs[3] = random_tensor(type_of(inputs[3]), random, -1, 8192);
    const Outcome whole = run_with({.disabled_passes = {"chunk-logits"}}, graph, inputs);
    const Outcome chunked = run_with({}, graph, inputs);
    EXPECT_TRUE(all_close(chunked.outputs, whole.outputs, 0, 1e-5));
    EXPECT_LT(chunked.arena_bytes, whole.arena_bytes * 2 / 5);
  }
}

}  // namespace
}  // namespace gradloom::test
