#pragma once

#include "ir/graph.h"

namespace gradloom {

// The multiplications and additions in a graph's matrix products, convolutions and attention. A branch counts as its
// dearer side, and a loop of unknown length as one round.
double count_flops(const Graph& graph);
double count_flops(const Graph& graph, const Node& node);

// The bytes that its kernel reads and writes. Of a table it touches only the rows that are indexed.
double count_traffic(const Graph& graph, const Node& node);

// Only for comparing: the time of the work, counted in bytes of memory traffic.
double estimate_time(double flops, double traffic);
double estimate_time(const Graph& graph, const Node& node);

}  // namespace gradloom
