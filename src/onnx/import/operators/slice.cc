// Operators that cut tensors apart and join them.
#include "base/affordable.h"
#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// Each element of a sequence is a node of the graph.
constexpr int64_t kMaxParts = 1 << 16;

Results slice_node(Context& n) {
  const Value x = n[0];
  const bool has_attributes = n.opset() < 10 && n.node().is("Slice");
  const Ints begins = has_attributes ? n.ints("starts") : n.input_ints(1);
  const Ints ends = has_attributes ? n.ints("ends") : n.input_ints(2);
  const Ints strides = n.has(4) ? n.input_ints(4) : Ints(begins.size(), 1);
  check(ends.size() == begins.size() && strides.size() == begins.size(), "its starts, ends and steps differ in number");
  const Ints axes = listed_axes(n.moved_ints("axes", 3), std::ssize(begins), x.rank());

  Shape shape = x.shape();
  Ints starts(x.rank(), 0);
  Ints steps(x.rank(), 1);
  for (size_t i = 0; i < axes.size(); ++i) {
    check(strides[i] != 0, "its step is 0");
    const int64_t length = x.dim(axes[i]);
    if (length == 0) continue;
    const int64_t step = std::clamp(strides[i], -length, length);
    const auto bound = [&](int64_t index, int64_t lowest) {
      return std::clamp(index < 0 ? index + length : index, lowest, step > 0 ? length : length - 1);
    };
    const int64_t begin = bound(begins[i], 0);
    const int64_t span = step > 0 ? bound(ends[i], 0) - begin : begin - bound(ends[i], -1);
    shape[axes[i]] = ceil_div(std::max<int64_t>(span, 0), std::abs(step));
    starts[axes[i]] = begin;
    steps[axes[i]] = step;
  }
  return slice(x, shape, starts, steps);
}

Values split(Value x, int64_t axis, const Ints& lengths) {
  Values parts;
  int64_t begin = 0;
  for (const int64_t length : lengths) {
    if (length < 0 || length > x.dim(axis) - begin) break;
    parts.push_back(slice(x, axis, begin, begin + length));
    begin += length;
  }
  check(parts.size() == lengths.size() && begin == x.dim(axis), "the lengths {} do not add up to axis {} of {}",
        to_string(lengths), axis, x.type());
  return parts;
}

// `count` lengths of `chunk`, cut short where `total` runs out.
Ints chunks(int64_t total, int64_t chunk, int64_t count) {
  check(count <= affordable(kMaxParts), "its {} parts are past the limit of {}", count, kMaxParts);
  Ints lengths;
  for (int64_t i = 0; i < count; ++i) lengths.push_back(std::clamp<int64_t>(total - i * chunk, 0, chunk));
  return lengths;
}

Results split_node(Context& n) {
  const int64_t axis = n.axis(n[0].rank(), 0);
  const int64_t total = n[0].dim(axis);
  const int64_t count = n.output_count();
  const Ints lengths = n.moved_ints("split", 1).value_or(Ints());
  for (const int64_t asked : {n.integer("num_outputs", count), lengths.empty() ? count : std::ssize(lengths)}) {
    check(count > 0 && asked == count, "it has {} outputs for {} parts", count, asked);
  }
  if (!lengths.empty()) return split(n[0], axis, lengths);
  check(n.opset() >= 18 || total % count == 0, "a length of {} does not divide into {} equal parts", total, count);
  return split(n[0], axis, chunks(total, ceil_div(total, count), count));
}

Results split_to_sequence(Context& n) {
  const int64_t axis = n.axis(n[0].rank(), 0);
  const bool drops_axis = !n.flag("keepdims", true) && !n.has(1);
  if (n.has(1) && n[1].rank() > 0) return {Item::sequence(split(n[0], axis, n.input_ints(1)))};
  const int64_t total = n[0].dim(axis);
  const int64_t chunk = n.has(1) ? std::min(n.input_int(1), kMaxElements) : 1;
  check(chunk > 0, "its split is {}", chunk);
  Values parts = split(n[0], axis, chunks(total, chunk, ceil_div(total, chunk)));
  if (drops_axis) {
    for (Value& part : parts) part = squeeze(part, {axis});
  }
  return {Item::sequence(parts)};
}

Results concat_from_sequence(Context& n) {
  Values parts = n.sequence(0);
  check(!parts.empty(), "its sequence is empty");
  const bool stacks = n.flag("new_axis");
  const int64_t axis = n.axis(parts[0].rank() + (stacks ? 1 : 0));
  if (stacks) {
    for (Value& part : parts) part = unsqueeze(part, {axis});
  }
  return concat(parts, axis);
}

}  // namespace

Operators slice_operators() {
  return {
      {"Concat", [](Context& n) -> Results { return concat(n.inputs(), n.axis(n[0].rank())); }},
      {"ConcatFromSequence", concat_from_sequence},
      {"DynamicSlice", slice_node, {1, 2, 3}},
      {"Slice", slice_node, {1, 2, 3, 4}},
      {"Split", split_node, {1}},
      {"SplitToSequence", split_to_sequence, {1}, "more than 65,536 parts"},
  };
}

}  // namespace gradloom::onnx
