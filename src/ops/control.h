// Operators that hold regions. Their gradients transform those regions, so they are in autodiff/.
#pragma once

#include "ir/op.h"

namespace gradloom {

namespace op {
// (arguments...) {recompute}: whether its backward pass computes the region's values again, or has them saved.
extern const Op kCall;
extern const Op kIf;  // (condition, arguments...), with a region for true and one for false
// (carried..., scanned..., captured...) {carried, scanned, length, reverse} -> carried..., stacked...
// The region sees one row of each scanned operand, and gives the next carried values and one row of each stacked
// result. In reverse, rows are read and written from the last. If it has the attribute `independent`, the region
// only adds to the carried values, so the iterations may run in any order.
extern const Op kScan;
// (condition, carried..., captured...) -> carried...
// The region maps (carried..., captured...) to (condition, carried...), and runs while the condition holds.
extern const Op kWhile;
// (arguments...): a call that a back end runs as one kernel. passes/fuse.cc says what its region may hold.
extern const Op kFused;
// (arguments...): a call of several kernels that a back end runs as one. They are a matrix product with a fused kernel
// on its result or on a factor, or else the updates of many weights.
extern const Op kJoined;

extern const Op kStopGradient;  // (x): x, as a constant for autodiff
inline constexpr std::array kControlOps = {&kCall, &kIf, &kScan, &kWhile, &kFused, &kJoined, &kStopGradient};
}  // namespace op

struct ScanLayout {
  int64_t carried = 0;
  int64_t scanned = 0;
  int64_t length = 0;
  bool reverse = false;

  static ScanLayout of(const Attributes& attributes);
  Attributes attributes() const;
};

// The type of one row of a scanned operand, and of `length` stacked rows.
Type row_type(const Type& type);
Type stacked_type(const Type& row, int64_t length);

Value stop_gradient(Value x);

}  // namespace gradloom
