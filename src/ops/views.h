#pragma once

#include "ir/graph.h"

namespace gradloom {

// A value that is some of the bytes of another, and needs no kernel. Any other value is its own root.
struct View {
  ValueId root;
  int64_t offset = 0;
};

// For each value. Reshapes are views, and so are slices whose elements are adjacent.
std::vector<View> find_views(const Graph& graph);

// Whether a node has work to do at run time.
bool needs_kernel(const Node& node, const std::vector<View>& views);

// The view of the result of a transpose, a slice or a broadcast, given that of its operand.
StridedView view_after(const Node& node, StridedView view);

}  // namespace gradloom
