#include "ops/control.h"

#include "reference/evaluate.h"
#include "support/onnx_cases.h"

namespace gradloom::test {
namespace {

bool has_op(const Graph& graph, const Op& op) {
  return std::ranges::any_of(graph.nodes, [&](const Node& node) { return node.is(op); });
}

TEST(ControlImport, ABranchOnDataStaysARegion) {
  const ImportedCase imported = import_text(17, R"(g (bool c, float[1] x, float[1] w) => (float[1] y) {
    y = If(c) <then_branch = t () => (float[1] a) { a = Dropout(x) }, else_branch = e () => (float[1] b) { b = Dropout(w) }>
  })",
                                            {filled({DType::kBool, {}}, 0), floats({1}, {2}), floats({1}, {3})});
  EXPECT_TRUE(has_op(imported.graph, op::kIf));
  EXPECT_EQ(to_doubles(reference::evaluate(imported.graph, imported.inputs)[0])[0], 3);
  EXPECT_TRUE(gradients_match_differences(imported.graph, imported.inputs, imported.wrt));
}

}  // namespace
}  // namespace gradloom::test
