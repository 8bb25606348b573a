// Every operator, and the functions that add them to a graph.
#pragma once

#include "ops/attention.h"
#include "ops/constant.h"
#include "ops/control.h"
#include "ops/elementwise.h"
#include "ops/indexing.h"
#include "ops/matmul.h"
#include "ops/movement.h"
#include "ops/norm.h"
#include "ops/random.h"
#include "ops/reduce.h"
#include "ops/softmax.h"
#include "ops/window.h"

namespace gradloom {

// The operator table.
const std::vector<const Op*>& all_ops();

// The graph that a composite node of `graph` stands for. It takes the node's operands.
Graph decomposition_of(const Graph& graph, const Node& node);

// A matrix product, or a pass of a convolution.
bool sums_products(const Node& node);

}  // namespace gradloom
