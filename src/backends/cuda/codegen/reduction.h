// Kernels that fold the middle axis of [outer, length, inner] away, in an order that depends on the sizes alone.
#pragma once

#include "backends/cuda/codegen/code.h"
#include "base/scalar_op.h"
#include "base/shape.h"

namespace gradloom::cuda {

struct Total {
  std::string type;
  int64_t bytes;
  std::string identity;
  std::string combine;  // an expression in `a` and `b`
  std::string finish;   // statements that store `total` at the position `at` of [outer, inner]

  static Total of(ScalarOp op, DType dtype, std::string finish);
};

// Runs the body once for each pack, whose first position is `i`, at (`outer`, `along`, `inner`). The body gives a
// lane's term to the first total by `add0(lane, term)`, and so on. Packs lie along the inner axis, where the body may
// also update `totals0[lane]` itself, or along the length if that axis has one element.
void launch_reduction(Sequence& sequence, Code code, const Fold& fold, const std::vector<Total>& totals);

}  // namespace gradloom::cuda
