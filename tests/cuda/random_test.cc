// Seeded random graphs. Set GRADLOOM_SEEDS to run more of them.
#include <cstdlib>

#include "compiler/random_graph.h"
#include "cuda/harness.h"
#include "reference/evaluate.h"

namespace gradloom::test {
namespace {

class RandomGraphs : public OnBackend {
 protected:
  // Half of the seeds go to the device without libraries.
  void for_each_graph(const std::function<void(unsigned seed, const Graph&, const Tensors& inputs)>& visit) {
    const char* asked = std::getenv("GRADLOOM_SEEDS");
    const unsigned seeds = asked == nullptr ? 48 : std::stoul(asked);
    for (unsigned seed = GetParam() == Target::kHostWithoutLibraries ? 1 : 0; seed < seeds; seed += 2) {
      std::mt19937 random(seed);
      const Graph graph = random_graph(seed, seed % 3 == 0 ? 120 : 4096);
      const Tensors inputs = random_inputs(graph, random);
      const Graph forward = Compiler(*backend_, {}).prepare_forward(graph);
      visit(seed, forward, inputs);
      visit(seed, gradient_graph(forward, float_inputs(graph)),
            chain(inputs, random_cotangents(exact_outputs(graph, inputs), random)));
    }
    check_all();
  }
};

TEST_P(RandomGraphs, GiveTheReferencesValuesAndGradients) {
  for_each_graph([&](unsigned seed, const Graph& graph, const Tensors& inputs) {
    const RunOptions options = {.disabled_passes = std::vector<std::string>(seed % 11 == 0 ? 1 : 0, "fuse")};
    expect(strf("seed {}", seed), compile(graph, options), inputs, exact_outputs(graph, inputs), 1e-4);
  });
}

// The reference runs the lowered graph, so that it rounds the same values and takes the same side of a kink.
TEST_P(RandomGraphs, GiveThemInSixteenBits) {
  for_each_graph([&](unsigned seed, const Graph& graph, const Tensors& inputs) {
    const bool is_bf16 = seed / 2 % 2 == 0;
    Compiled compiled = compile(graph, {.precision = is_bf16 ? Precision::kBf16 : Precision::kFp16});
    Tensors outputs = reference::evaluate(compiled.graph, inputs);
    expect(strf("seed {}", seed), std::move(compiled), inputs, std::move(outputs),
           rounding_of(is_bf16 ? DType::kBF16 : DType::kF16));
  });
}

INSTANTIATE_TEST_SUITE_P(On, RandomGraphs, testing::Values(Target::kHost, Target::kHostWithoutLibraries, Target::kGpu),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace gradloom::test
