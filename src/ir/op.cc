#include "ir/op.h"

namespace gradloom {

Values no_gradient(const Backward& /*node*/) { return {Value()}; }

Types infer_types(const Graph& graph, const Node& node) {
  const Op& op = *node.op;
  const Signature signature = {op, graph.types(node.operands), node.attributes, node.regions};
  try {
    const int64_t count = std::ssize(node.operands);
    check(count >= op.operands.least, "expected at least {} operands", op.operands.least);
    check(count <= op.operands.most, "expected at most {} operands", op.operands.most);
    check(std::ssize(node.regions) == op.regions, "expected {} regions, found {}", op.regions, node.regions.size());
    return op.infer(signature);
  } catch (const Error& error) {
    fail("{}({}): {}", op.name, join(signature.operands), error.what());
  }
}

}  // namespace gradloom
