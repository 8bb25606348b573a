// How graphs are transformed: by building a new one, node by node. Nothing edits an edge.
#pragma once

#include <functional>

#include "ir/builder.h"

namespace gradloom {

// Given an old node and its operands' new values, adds what replaces it and returns the new results. The builder's
// scope is the old node's origin.
using RewriteRule = std::function<Values(Builder&, const Node&, const Values& operands)>;

// Replays `graph` in `builder` on these inputs, through `rule` if there is one. Returns the outputs.
Values replay(Builder& builder, const Graph& graph, const Values& inputs, const RewriteRule& rule = nullptr);

// A graph of the same signature made by `rule`, less whatever it left unused.
Graph rewrite(const Graph& graph, const RewriteRule& rule);

// Drops the nodes that no output depends on. Inputs stay.
Graph remove_dead_nodes(Graph graph);

// For each value, whether an output depends on it.
Flags live_values(const Graph& graph);
// For each value, whether it is one of the flagged values or follows from one.
Flags followers_of(const Graph& graph, Flags values);

}  // namespace gradloom
