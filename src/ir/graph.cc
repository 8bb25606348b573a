#include "ir/graph.h"

namespace gradloom {

Types Graph::types(const ValueIds& ids) const {
  Types found;
  found.reserve(ids.size());
  for (const ValueId id : ids) found.push_back(type(id));
  return found;
}

const Node* Graph::producer(ValueId value) const {
  const int index = values[value].producer;
  return index == kNoProducer ? nullptr : &nodes[index];
}

std::vector<int> Graph::use_counts() const {
  std::vector<int> counts(values.size());
  for (const Node& node : nodes) {
    for (const ValueId operand : node.operands) ++counts[operand];
  }
  for (const ValueId output : outputs) ++counts[output];
  return counts;
}

}  // namespace gradloom
