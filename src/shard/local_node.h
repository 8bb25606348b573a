#pragma once

#include "shard/assignment.h"
#include "shard/exchange.h"

namespace gradloom {

// Adds one rank's part of a node of `graph`. `slots` is its signature along both axes, which the operands are in.
// `inside` is the data axis's assignment of its region, if that is split.
Values add_local_node(Builder& builder, const Graph& graph, const Node& node, const std::vector<Sharding>& slots,
                      const Assignment* inside, const Values& operands, Exchange& exchange);

}  // namespace gradloom
