// The ways in which ranks can share one node's work, with no exchange but for what local_node.cc adds.
#pragma once

#include <optional>

#include "ir/graph.h"
#include "shard/layout.h"

namespace gradloom {

// A node's slots are its operands, and then its results.
inline ValueIds slots_of(const Node& node) { return chain(node.operands, node.results); }
// A layout for each slot, along one axis of the mesh.
using Layouts = std::vector<Layout>;

// The signature in which this slot is split in this way, if the operator has one.
std::optional<Layouts> split_signature(const Graph& graph, const Node& node, size_t slot, const Layout& split);
// The signature that passes partial sums on, if the operator is linear.
std::optional<Layouts> partial_signature(const Graph& graph, const Node& node);

}  // namespace gradloom
