// Seeded random graphs. Set GRADLOOM_SEEDS to run more of them.
#include <cstdlib>

#include "backends/cpu/kernels/parallel.h"
#include "compiler/random_graph.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "support/tuned.h"

namespace gradloom::test {
namespace {

// None; all; and one, which changes with the seed.
std::vector<PassNames> passes_to_disable(unsigned seed) {
  PassNames optional;
  for (const Pass& pass : all_passes()) {
    if (pass.name != "legalize") optional.emplace_back(pass.name);
  }
  return {{}, optional, {optional[seed % optional.size()]}};
}

testing::AssertionResult agrees(const Tensors& found, const Tensors& expected) {
  return all_close(found, expected, 0, 1e-4, 1e-4);
}

void check_graph(const Graph& graph, unsigned seed) {
  std::mt19937 random(seed);
  const Tensors inputs = random_inputs(graph, random);
  const Tensors outputs = exact_outputs(graph, inputs);
  const Tensors seeded = chain(inputs, random_cotangents(outputs, random));
  Flags wrt = {true};
  while (wrt.size() < inputs.size()) wrt.push_back(random() % 4 != 0);
  const Tensors gradients = exact_outputs(gradient_graph(graph, wrt), seeded);
  for (const PassNames& disabled : passes_to_disable(seed)) {
    SCOPED_TRACE(strf("without the passes [{}]", join(disabled)));
    ASSERT_TRUE(agrees(run_tuned(graph, inputs, disabled), outputs));
    ASSERT_TRUE(agrees(run_tuned_gradients(graph, wrt, seeded, disabled), gradients)) << "in the gradients";
  }
}

TEST(RandomGraphs, GiveTheReferencesValuesAndGradientsWithPassesOnAndOff) {
  const char* asked = std::getenv("GRADLOOM_SEEDS");
  const unsigned seeds = asked == nullptr ? 200 : std::stoul(asked);
  const int original_threads = cpu::thread_count();
  for (unsigned seed = 0; seed < seeds; ++seed) {
    SCOPED_TRACE(strf("seed {}", seed));
    cpu::set_thread_count(seed % 3 == 0 ? 1 : 3);
    const Graph graph = random_graph(seed, seed % 64 == 1 ? 70000 : seed % 8 == 2 ? 3000 : 120);
    const SmallCache cache(seed % 64 == 1 ? 1 << 16 : seed % 8 == 2 ? 4096 : 128);
    EXPECT_NO_THROW(check_graph(graph, seed));
  }
  cpu::set_thread_count(original_threads);
}

TEST(RandomGraphs, HaveGradientsThatMatchDifferences) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    const Graph graph = random_graph(seed, 24);
    std::mt19937 random(seed);
    EXPECT_TRUE(gradients_match_differences(graph, random_inputs(graph, random), float_inputs(graph)))
        << "seed " << seed;
  }
}

TEST(RandomGraphs, ReadBackFromText) {
  for (unsigned seed = 0; seed < 50; ++seed) {
    const Graph graph = random_graph(seed, 24);
    const Graph written = gradient_graph(graph, float_inputs(graph));
    // A pass numbers the values afresh, inputs first, as reading does.
    const Pass renumber = {"renumber", [](const Graph& old) { return rewrite(old, nullptr); }};
    EXPECT_EQ(to_text(run_pass(renumber, parse(to_text(written)))), to_text(run_pass(renumber, written)));
  }
}

}  // namespace
}  // namespace gradloom::test
