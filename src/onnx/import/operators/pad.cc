// Operators that crop a tensor, extend it, or blank a part of it.
#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// How many elements each axis gains at either end. A negative number removes some.
struct Margins {
  explicit Margins(int64_t rank) : before(rank, 0), after(rank, 0) {}

  Ints before;
  Ints after;
};

// What is left of a tensor after cropping, and where that starts in the result.
struct Placement {
  Value kept;
  Shape shape;
  Ints starts;
};

Placement place(Value x, const Margins& margins) {
  Placement placement = {x};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t before = margins.before[axis];
    const int64_t after = margins.after[axis];
    check(std::min(before, after) >= -kMaxElements && std::max(before, after) <= kMaxElements &&
              before + x.dim(axis) + after >= 0,
          "axis {} of {} cannot be padded by {} and {}", axis, x.type(), before, after);
    const int64_t begin = std::clamp<int64_t>(-before, 0, x.dim(axis));
    placement.kept = slice(placement.kept, axis, begin, std::clamp(x.dim(axis) + after, begin, x.dim(axis)));
    placement.shape.push_back(before + x.dim(axis) + after);
    placement.starts.push_back(std::max<int64_t>(before, 0));
  }
  return placement;
}

Value pad_with(const Placement& placement, Value fill) {
  return pad(placement.kept, fill, placement.shape, placement.starts, Ints(placement.shape.size(), 1));
}

// The index in [0, length) that each of `offsets` reads. The remainders of negative offsets count from the end.
Value source_indices(const std::string& mode, Value offsets, int64_t length) {
  const auto last = static_cast<double>(length - 1);
  if (mode == "edge" || length == 1) return minimum(maximum(offsets, 0), last);
  if (mode == "wrap") return offsets % (last + 1);
  return last - abs(abs(offsets) % (2 * last) - last);
}

Value pad_from_itself(const Placement& placement, const std::string& mode) {
  Value x = placement.kept;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.dim(axis) == placement.shape[axis]) continue;
    check(x.dim(axis) > 0, "its axis {} has no elements to repeat", axis);
    const Value offsets = positions(x.builder(), {placement.shape[axis]}) - static_cast<double>(placement.starts[axis]);
    x = gather(x, source_indices(mode, offsets, x.dim(axis)), axis);
  }
  return x;
}

Results pad_node(Context& n) {
  const Value x = n[0];
  const Ints pads = n.opset() < 11 ? n.ints("pads") : n.input_ints(1);
  const std::optional<Ints> listed = n.moved_ints("axes", 3);
  const int64_t count = listed ? std::ssize(*listed) : x.rank();
  check(std::ssize(pads) == 2 * count, "it has {} pads for {} axes", pads.size(), count);
  const Ints axes = listed_axes(listed, count, x.rank());
  Margins margins(x.rank());
  for (int64_t i = 0; i < count; ++i) {
    margins.before[axes[i]] = pads[i];
    margins.after[axes[i]] = pads[count + i];
  }
  const Placement placement = place(x, margins);
  if (const std::string mode = n.choice("mode", "constant", {"constant", "edge", "reflect", "wrap"});
      mode != "constant") {
    n.disregard({"value"});
    return pad_from_itself(placement, mode);
  }
  return pad_with(placement, n.has(2) ? reshape(n[2], {}) : scalar(n.builder(), x.dtype(), n.number("value", 0)));
}

Results center_crop_pad(Context& n) {
  const Value x = n[0];
  const Ints lengths = n.input_ints(1);
  const Ints axes = listed_axes(n.ints("axes", iota(0, x.rank())), std::ssize(lengths), x.rank());
  Margins margins(x.rank());
  for (size_t i = 0; i < axes.size(); ++i) {
    check(lengths[i] >= 0, "its shape {} has a negative length", to_string(lengths));
    const int64_t gain = lengths[i] - x.dim(axes[i]);
    margins.before[axes[i]] = gain / 2;
    margins.after[axes[i]] = gain - gain / 2;
  }
  return pad_with(place(x, margins), scalar(n.builder(), x.dtype(), 0));
}

Results trilu(Context& n) {
  const Shape matrix = {n[0].dim(-2), n[0].dim(-1)};
  const Value diagonal = coordinates(n.builder(), matrix, 1) - coordinates(n.builder(), matrix, 0);
  const Value k = n.has(1) ? reshape(n[1], {}) : scalar(n.builder(), DType::kI64, 0);
  return select(n.flag("upper", true) ? diagonal >= k : diagonal <= k, n[0], 0);
}

}  // namespace

Operators pad_operators() {
  return {
      {"CenterCropPad", center_crop_pad, {1}},
      {"Pad", pad_node, {1, 2, 3}},
      {"Trilu", trilu, {1}},
  };
}

}  // namespace gradloom::onnx
