// Replaces each call by its region, so that fusion and the memory plan see through it.
#include "ir/rewrite.h"
#include "ops/control.h"
#include "passes/passes.h"

namespace gradloom {

Graph inline_calls(const Graph& graph) {
  return rewrite(graph, [](Builder& builder, const Node& node, const Values& operands) {
    return node.is(op::kCall) ? replay(builder, *node.regions[0], operands) : builder.copy(node, operands);
  });
}

}  // namespace gradloom
