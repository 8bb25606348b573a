// One table of single nodes, which serves the tests of kernels, gradients, decompositions and the text form.
#pragma once

#include <optional>

#include "support/checks.h"

namespace gradloom::test {

// In a case's text, the element type T stands for each one that the operator takes.
struct OperatorCase {
  struct Input {
    std::string type;
    double low = -2;
    double high = 2;
  };

  std::string op;
  std::vector<Input> operands;
  std::string rest;  // attributes and regions
  int results = 1;

  // A case without T is large, to reach threads and long loops. It is too slow for finite differences.
  bool is_generic() const;
  std::string text(DType t) const;
  // Nothing if the type rule refuses this T.
  std::optional<Graph> graph(DType t) const;
  Tensors inputs(const Graph& graph, std::mt19937& random) const;
};

const std::vector<OperatorCase>& operator_cases();

}  // namespace gradloom::test
