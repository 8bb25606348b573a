#pragma once

#include <limits>

#include "ir/graph.h"

namespace gradloom::reference {

// The work that an evaluation may still do, in elements. A few nodes can describe any amount of it.
class Budget {
 public:
  // Has no end.
  Budget() = default;
  // For computing from stored tensors of this many elements. It grows with them, since a real network may have to run.
  explicit Budget(int64_t stored);

  // These fail before the work is done.
  void spend_on(const Graph& graph, const Node& node);
  void spend_on_entering(const Graph& region);

 private:
  void spend(double elements);

  double limit_ = std::numeric_limits<double>::infinity();
  double spent_ = 0;
};

}  // namespace gradloom::reference
