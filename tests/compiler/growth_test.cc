// The work of compiling and of differentiating loops grows about as the size does. It is counted, and never timed.
#include <cmath>

#include "backends/cpu/lower/backend.h"
#include "compile/compiler.h"
#include "compiler/random_graph.h"
#include "ops/ops.h"
#include "passes/dropping.h"
#include "support/tuned.h"

namespace gradloom::test {
namespace {

// Counts the runs of kernels that take a sine, and the bytes that are copied between kernels.
class CountingBackend final : public WrappingBackend {
 public:
  CountingBackend() : WrappingBackend(cpu::backend()) {}

  PreparedKernel prepare(const KernelSpec& spec) const override {
    PreparedKernel prepared = inner().prepare(spec);
    if (spec.name().find("sin") == std::string::npos) return prepared;
    prepared.kernel = [this, kernel = prepared.kernel](const Buffers& buffers) {
      ++sines;
      kernel(buffers);
    };
    return prepared;
  }
  void copy(void* destination, const void* source, int64_t bytes) const override {
    copied_bytes += bytes;
    inner().copy(destination, source, bytes);
  }

  mutable int64_t sines = 0;
  mutable int64_t copied_bytes = 0;
};

// Repeats x += rate * sin(x), and checks the gradients by x and by the rate. Returns the arena's bytes.
int64_t check_loop_gradient(const Backend& backend, int64_t size, int64_t trips) {
  SCOPED_TRACE(strf("{} trips of {} numbers", trips, size));
  const Graph loop = parse(strf(R"(graph(%x: f64[{0}], %rate: f64[{0}], %trips: i64[]) {{
    %zero = constant() {{value=i64[]{{0}}}} %go = less(%zero, %trips)
    %left, %y = while(%go, %trips, %x, %rate) graph(%left: i64[], %x: f64[{0}], %rate: f64[{0}]) {{
      %one = constant() {{value=i64[]{{1}}}} %go = less(%one, %left) %fewer = sub(%left, %one)
      %s = sin(%x) %change = mul(%rate, %s) %next = add(%x, %change) return %go, %fewer, %next }}
    return %y }})",
                                size));
  const double rate = 1 / static_cast<double>(trips + 1);
  double x = 0.5;
  double by_x = 1;
  double by_rate = 0;
  for (int64_t i = 0; i < trips; ++i) {
    const double slope = 1 + rate * std::cos(x);
    by_x *= slope;
    by_rate = by_rate * slope + std::sin(x);
    x += rate * std::sin(x);
  }
  const Graph graph = gradient_graph(loop, {true, true, false});
  Compiler compiler(backend, {});
  Plan plan = compiler.plan(compiler.lower(graph), {}).plan;
  const Type type = {DType::kF64, {size}};
  const Tensors inputs = {filled(type, 0.5), filled(type, rate), from_ints({DType::kI64, {}}, {trips}),
                          filled(type, 1)};
  EXPECT_TRUE(
      all_close(run_planned(graph, {}, plan.task, inputs), {filled(type, by_x), filled(type, by_rate)}, 1e-9, 0));
  return plan.task.arena_bytes();
}

TEST(Growth, ALoopsGradientIsRightForAnyNumberOfTrips) {
  for (const int64_t trips : {0, 1, 2, 3, 62, 63, 64, 65, 66, 2080, 2081})
    check_loop_gradient(cpu::backend(), 2, trips);
}

TEST(Growth, ALoopsGradientRunsEachIterationAFewTimes) {
  constexpr int64_t kTrips = 20000;
  constexpr int64_t kSize = 16;
  const CountingBackend backend;
  check_loop_gradient(backend, kSize, kTrips);
  // Once forward, at most three times between checkpoints, and once in the way back.
  EXPECT_THAT(backend.sines, testing::AllOf(testing::Ge(2 * kTrips), testing::Le(5 * kTrips)));
  EXPECT_LE(backend.copied_bytes, 4 * kTrips * kSize * 8);
}

TEST(Growth, ALargeStateHasFewCheckpoints) {
  constexpr int64_t kSize = 1 << 18;
  EXPECT_LE(check_loop_gradient(cpu::backend(), kSize, 20), 16 * kSize * 8);
}

std::vector<Work> plain_order(const Graph& graph) {
  const std::vector<View> views = find_views(graph);
  std::vector<Work> order;
  for (int node = 0; node < std::ssize(graph.nodes); ++node) {
    if (needs_kernel(graph.nodes[node], views)) order.push_back({node});
  }
  return order;
}

TEST(Growth, AFootprintDependsOnlyOnWhatIsDropped) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(strf("seed {}", seed));
    std::mt19937 random(seed);
    const Graph forward = random_graph(seed, 40);
    const Graph graph = gradient_graph(forward, float_inputs(forward));
    const Recipes recipes(graph, plain_order(graph));
    Footprint stepwise(recipes);
    for (size_t i = 0; i < 3 * recipes.saved.size(); ++i) {
      const int64_t before = stepwise.peak();
      const ValueId value = recipes.saved[random() % recipes.saved.size()];
      const bool harms = stepwise.toggle({&value, 1}, before).harms;
      ASSERT_EQ(harms, stepwise.peak() > before);
      ValueIds dropped = recipes.saved;
      std::erase_if(dropped, [&](ValueId saved) { return !stepwise.is_dropped(saved); });
      Footprint at_once(recipes);
      at_once.toggle(dropped, 0);
      ASSERT_EQ(stepwise.peak(), at_once.peak());
      ASSERT_EQ(stepwise.cost(), at_once.cost());
    }
  }
}

constexpr int64_t kLayerBytes = 1024;

Graph gradient_of_residual_stack(int layers) {
  Builder builder;
  Value x = builder.input({DType::kF32, {16, 16}});
  for (int i = 0; i < layers; ++i) x = x + tanh(product(x, false, builder.input(x.type()), false));
  const Graph forward = builder.finish({x});
  return Compiler(cpu::backend(), {}).lower(gradient_graph(forward, float_inputs(forward)));
}

TEST(Growth, FittingALimitSimulatesEachLayerABoundedNumberOfTimes) {
  for (const int layers : {150, 1500}) {
    const Graph graph = gradient_of_residual_stack(layers);
    const Recipes recipes(graph, plain_order(graph));
    for (const int64_t fraction : {2, 6}) {
      const int64_t limit = Footprint(recipes).peak() / fraction;
      const Footprint fitted = drop_to_fit(recipes, limit).value_or(Footprint(recipes));
      EXPECT_THAT(fitted.peak(), testing::AllOf(testing::Le(limit), testing::Ge(limit - 2 * kLayerBytes)));
      EXPECT_LE(fitted.effort(), 200 * layers);
    }
  }
}

TEST(Growth, TheLeastMemoryIsOfTheOrderOfTheRootOfTheDepth) {
  const Graph graph = gradient_of_residual_stack(900);
  const Recipes recipes(graph, plain_order(graph));
  EXPECT_LE(drop_most(recipes).peak(), 30 * 3 * kLayerBytes);
}

}  // namespace
}  // namespace gradloom::test
