// Replaces each call by its region, so that fusion and the memory plan see through it.
#include "ir/rewrite.h"
#include "ops/control.h"
#include "passes/passes.h"

namespace gradloom {

Graph inline_calls(const Graph& graph) {
  return rewrite(graph, [](Builder& builder, const Node& node, const Values& operands) {
    if (!node.is(op::kCall) && !node.is(op::kJoined)) return builder.copy(node, operands);
    // Call sites share a region, so it cannot know that this one is part of the loss, or is recomputed.
    return replay(builder, *node.regions[0], operands,
                  [&](Builder& /*builder*/, const Node& inner, const Values& arguments) {
                    Origin origin = inner.origin;
                    origin.role = std::max(origin.role, node.origin.role);
                    const Builder::Scope scope(builder, origin);
                    return builder.copy(inner, arguments);
                  });
  });
}

}  // namespace gradloom
