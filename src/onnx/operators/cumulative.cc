#include "onnx/operators.h"
#include "onnx/operators/precision.h"
#include "ops/ops.h"

namespace gradloom::onnx {
namespace {

// Moves x `distance` places along the axis, and fills the places that it leaves.
Value delayed(Value x, int64_t axis, int64_t distance, double fill) {
  distance = std::min(distance, x.dim(axis));
  return pad(slice(x, axis, 0, x.dim(axis) - distance), axis, distance, 0, fill);
}

template <Value (*Accumulate)(Value x, int64_t axis), int Identity>
Results cumulative(Context& n) {
  const int64_t axis = normalize_axis(n.input_int(1), n[0].rank());
  const auto directed = [&](Value x) { return n.flag("reverse") ? reverse(x, axis) : x; };
  Value x = directed(at_least_f32(n[0]));
  if (n.flag("exclusive")) x = delayed(x, axis, 1, Identity);
  return convert(directed(Accumulate(x, axis)), n[0].dtype());
}

}  // namespace

Operators cumulative_operators() { return {{"CumSum", cumulative<cum_sum, 0>}}; }

}  // namespace gradloom::onnx
