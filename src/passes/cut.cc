#include "passes/cut.h"

#include "ops/movement.h"

namespace gradloom {
namespace {

// The axes that hold a cut. The first may begin with a part of `outer`, and the last may end with a part of the rest.
struct Span {
  Ints axes;  // but those of length 1
  int64_t before = 1;
  int64_t after = 1;
};

std::optional<Span> span_of(const Shape& shape, Cut cut) {
  if (contains(shape, 0)) return {};
  Span span = {.before = cut.outer};
  int64_t axis = 0;
  while (axis < std::ssize(shape) && span.before % shape[axis] == 0) span.before /= shape[axis++];
  for (int64_t unspent = span.before * cut.length; axis < std::ssize(shape); unspent /= shape[axis++]) {
    if (shape[axis] > 1) span.axes.push_back(axis);
    if (shape[axis] % unspent == 0) {
      span.after = shape[axis] / unspent;
      return span.axes.empty() ? std::nullopt : std::optional(span);
    }
    if (unspent % shape[axis] != 0 || shape[span.axes.empty() ? axis : span.axes[0]] % span.before != 0) break;
  }
  return {};
}

}  // namespace

std::optional<Shape> with_length(const Shape& shape, Cut cut, int64_t count) {
  if (cut.is_whole()) return shape;
  const std::optional<Span> span = span_of(shape, cut);
  if (!span) return {};
  Shape changed = shape;
  for (const int64_t axis : span->axes) changed[axis] = 1;
  changed[span->axes.front()] *= span->before;
  changed[span->axes.back()] *= count * span->after;
  return changed;
}

std::optional<Cuts> follow_cut(const NodeSlots& slots, size_t slot, Cut cut) {
  const std::optional<Span> span = span_of(slots.shape(slot), cut);
  if (!span) return {};
  if (slots.is(op::kReshape)) return span_of(slots.shape(1 - slot), cut) ? std::optional(Cuts(2, cut)) : std::nullopt;

  const AxisLoops loops = slots.loops();
  std::vector<Ints> axes(slots.types.size());
  for (const int64_t axis : span->axes) {
    const auto loop = std::ranges::find(loops, axis, [&](const AxisLoop& each) { return each.axes[slot]; });
    if (loop == loops.end() || loop->length != 0 || loop->is_one_run) return {};
    for (size_t i = 0; i < axes.size(); ++i) axes[i].push_back(loop->axes[i]);
  }
  Cuts cuts;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i] == Ints(axes[i].size(), i < slots.result ? AxisLoop::kWhole : AxisLoop::kSummed)) {
      cuts.emplace_back();
      continue;
    }
    const Shape& shape = slots.shape(i);
    if (std::ranges::min(axes[i]) < 0 || pick(shape, axes[i]) != pick(slots.shape(slot), span->axes)) return {};
    // Its axes must be neighbours too, in the same order.
    const std::optional<Span> own =
        span_of(shape, cuts.emplace_back(element_count(shape, 0, axes[i][0]) * span->before, cut.length));
    if (!own || own->axes != axes[i]) return {};
  }
  return cuts;
}

Values copy_with_shape(const Node& node, const Values& operands, const Shape& shape) {
  const Attributes& own = node.attributes;
  return operands[0].builder().add_multiple(*node.op, operands,
                                            own.has(attr::kShape) ? own.with(attr::kShape, shape) : own, node.regions);
}

}  // namespace gradloom
