// What a graph shows of a stack of square matrices, such as an attention's mask, on each side of their diagonals.
#pragma once

#include <map>
#include <optional>

#include "reference/evaluate.h"

namespace gradloom {

// The one number that fills each, where that is known.
struct Triangles {
  std::optional<double> lower;  // with the diagonal
  std::optional<double> upper;
};

class TriangleReader {
 public:
  explicit TriangleReader(const Graph& graph);

  // A sum with a hiding score is taken to hide too, so it is only expected to be that number.
  Triangles of(ValueId value);

 private:
  Triangles read(ValueId value);
  Triangles of_view(const Node& view);
  Triangles of_arithmetic(const Node& node);

  const Graph& graph_;
  Flags varies_;  // by value: it follows from an input
  reference::LazyEvaluator evaluator_;
  std::map<ValueId, Triangles> known_;
};

}  // namespace gradloom
