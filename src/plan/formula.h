// A fused region as straight-line code for one element, from which each back end makes its own kernel.
#pragma once

#include "base/shape.h"
#include "ops/ops.h"

namespace gradloom {

struct Formula {
  struct Step {
    enum class Kind : std::uint8_t { kLoad, kPosition, kCompute };

    Kind kind = Kind::kCompute;
    DType dtype = DType::kF32;
    // A load reads this view of one of the region's operands.
    int operand = -1;
    StridedView view;
    // A computation applies this to the values of earlier steps.
    ScalarOp op = ScalarOp::kConvert;
    std::vector<int> arguments;
  };

  struct Result {
    int step = 0;
    std::optional<ScalarOp> reduction;  // that folds the step's values, unless they are stored as they are
  };

  std::vector<Step> steps;
  std::vector<Result> results;
  int64_t size = 0;          // the elements that it is applied to
  std::optional<Fold> fold;  // which all the reductions share
};

// Reshapes, slices, transposes and broadcasts become the views of loads.
Formula formula_of(const Graph& region);

}  // namespace gradloom
