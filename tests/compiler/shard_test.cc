// Whatever is split, and however unevenly, the ranks together must give the reference's values.
#include <cstdlib>

#include "compiler/operator_cases.h"
#include "compiler/random_graph.h"
#include "ir/text.h"
#include "ops/collective.h"
#include "program/workspace.h"
#include "ranks/shares.h"
#include "shard/partition.h"
#include "support/tuned.h"

namespace gradloom::test {
namespace {

GlobalStep step_of(const Graph& graph, const std::vector<Sharding>& inputs) {
  Workspace workspace({});
  GlobalStep step = {prepare_for_splitting(workspace.compiler().tidy(graph))};
  for (const Sharding& sharding : inputs) step.inputs.push_back({{sharding}, true});
  step.outputs.resize(graph.outputs.size());
  return step;
}

void expect_same(const Graph& graph, const Tensors& inputs, const Tensors& expected,
                 const std::vector<Sharding>& shardings, const Parallel& layout) {
  const GlobalStep step = step_of(graph, shardings);
  run_ranks(layout, [&](Rank& rank) {
    rank.connect();
    const std::shared_ptr<const Backend> backend = open_backend({}, &rank);
    Compiler compiler(*backend, {});
    Compiled compiled = compiler.plan(compiler.lower(partition(step, rank.position()).graph), {});
    Tensors shares;
    for (size_t i = 0; i < inputs.size(); ++i) {
      shares.push_back(share_of(inputs[i], step.inputs[i].holding, rank.position()));
      EXPECT_TRUE(identical(join_shares(shares[i], type_of(inputs[i]), step.inputs[i].holding, rank), inputs[i]));
    }
    shares.push_back(zeros(token_type()));
    const Tensors found = run_planned(compiled.graph, {}, compiled.plan.task, shares);
    EXPECT_TRUE(all_close(sublist(found, 0, std::ssize(expected)), expected, 1e-4, 1e-4, 1e-4))
        << to_text(compiled.graph);
  });
}

TEST(Sharding, EveryOperatorCanBeSplitAlongEveryAxisOfEveryOperand) {
  std::mt19937 random(0);
  for (const OperatorCase& c : operator_cases()) {
    const std::optional<Graph> graph = c.is_generic() ? c.graph(DType::kF32) : std::nullopt;
    if (!graph) continue;
    SCOPED_TRACE(c.text(DType::kF32));
    const Tensors inputs = c.inputs(*graph, random);
    const Tensors expected = exact_outputs(*graph, inputs);
    const bool is_elementwise = graph->nodes[0].op->kind == OpKind::kElementwise;
    for (size_t input = 0; input < (is_elementwise ? 1 : inputs.size()); ++input) {
      for (const int64_t axis : iota(0, std::ssize(inputs[input].shape()))) {
        const int64_t length = inputs[input].shape()[axis];
        if (inputs[input].size() == 0) continue;
        SCOPED_TRACE(strf("axis {} of operand {}", axis, input));
        std::vector<Sharding> shardings(inputs.size());
        shardings[input][kDataAxis] = Layout::split(axis, length);
        expect_same(*graph, inputs, expected, shardings, {.data = 3});
        if (length % 2 != 0 || length == 2 || is_elementwise) continue;
        for (const Layout& split : {Layout::split(axis, 2), Layout::split(axis, length / 2, 2)}) {
          shardings[input][kDataAxis] = split;
          expect_same(*graph, inputs, expected, shardings, {.data = 2});
        }
      }
    }
  }
}

TEST(Sharding, RandomGraphsAndTheirGradientsCanBeSplitOnTwoAxes) {
  const char* asked = std::getenv("GRADLOOM_SEEDS");
  for (unsigned seed = 0; seed < (asked == nullptr ? 150 : std::stoul(asked)); ++seed) {
    SCOPED_TRACE(strf("seed {}", seed));
    std::mt19937 random(seed);
    const Graph forward = random_graph(seed, 200);
    Tensors inputs = random_inputs(forward, random);
    const Graph graph = gradient_graph(forward, Flags(inputs.size(), true));
    inputs = chain(inputs, random_cotangents(exact_outputs(forward, inputs), random));
    std::vector<Sharding> shardings(inputs.size());
    for (size_t i = 0; i < inputs.size(); ++i) {
      Ints axes = iota(0, inputs[i].size() > 0 ? std::ssize(inputs[i].shape()) : 0);
      std::ranges::shuffle(axes, random);
      for (size_t axis = 0; axis < std::min<size_t>(2, axes.size()); ++axis) {
        const int64_t length = inputs[i].shape()[axes[axis]];
        const int64_t runs = length % 2 == 0 && random() % 3 == 0 ? 2 : 1;
        if (random() % 3 > 0) shardings[i][(axis + seed) % 2] = Layout::split(axes[axis], length / runs, runs);
      }
    }
    const Parallel layout = {.data = static_cast<int>(2 + seed % 2), .tensor = 2};
    EXPECT_NO_THROW(expect_same(graph, inputs, exact_outputs(graph, inputs), shardings, layout)) << to_text(graph);
  }
}

}  // namespace
}  // namespace gradloom::test
