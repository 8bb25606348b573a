#pragma once

#include "ir/text.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "support/checks.h"

namespace gradloom::test {

// Runs a pass on the graph of these inputs and nodes. It must give the nodes `after`, and the same values.
inline void expect_rewrite(const char* pass, const std::string& inputs, const std::string& before,
                           const std::string& after) {
  SCOPED_TRACE(before);
  const auto graph_of = [&](const std::string& nodes) { return parse(strf("graph({}) {{ {} }}", inputs, nodes)); };
  const Graph graph = graph_of(before);
  const Graph result = run_pass(find_pass(pass), graph);
  verify(result);
  EXPECT_EQ(to_text(result), to_text(graph_of(after)));
  std::mt19937 random(1);
  const Tensors point = random_inputs(graph, random);
  EXPECT_TRUE(all_close(exact_outputs(result, point), exact_outputs(graph, point), 1e-5, 1e-6));
}

inline void expect_no_rewrite(const char* pass, const std::string& inputs, const std::string& nodes) {
  expect_rewrite(pass, inputs, nodes, nodes);
}

}  // namespace gradloom::test
