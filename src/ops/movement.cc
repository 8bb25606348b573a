#include "ops/movement.h"

#include <algorithm>
#include <numeric>

#include "ops/constant.h"
#include "ops/elementwise.h"
#include "ops/reduce.h"

namespace gradloom {
namespace {

// The elements starts + i * steps, for each index i of `part`, must lie in `whole`.
void check_lattice(const Shape& whole, const Shape& part, const Attributes& attributes) {
  const Ints& starts = attributes[attr::kStarts];
  const Ints& steps = attributes[attr::kSteps];
  bool fits = part.size() == whole.size() && starts.size() == whole.size() && steps.size() == whole.size();
  const bool empty = element_count(part) == 0;
  for (size_t axis = 0; fits && axis < whole.size(); ++axis) {
    const int64_t start = starts[axis];
    const int64_t step = steps[axis];
    const int64_t reach = std::max<int64_t>(whole[axis], 1);
    fits = step != 0 && step >= -reach && step <= reach && start >= 0 && start <= whole[axis];
    if (!fits || empty) continue;
    fits = start < whole[axis] && part[axis] - 1 <= (step > 0 ? whole[axis] - 1 - start : start) / std::abs(step);
  }
  if (!fits) {
    fail("{} elements from {} in steps of {} do not lie in {}", to_string(part), to_string(starts), to_string(steps),
         to_string(whole));
  }
}

// A step that is never taken is 1, so that equal slices are spelled alike.
Attributes lattice(const Shape& shape, const Shape& part, Ints starts, Ints steps) {
  for (size_t axis = 0; axis < std::min({part.size(), starts.size(), steps.size()}); ++axis) {
    if (part[axis] <= 1) steps[axis] = 1;
    if (part[axis] == 0) starts[axis] = 0;
  }
  return {{attr::kShape, shape}, {attr::kStarts, std::move(starts)}, {attr::kSteps, std::move(steps)}};
}

bool is_whole(Value x, const Shape& shape, const Ints& starts, const Ints& steps) {
  return shape == x.shape() && starts == Ints(shape.size(), 0) && steps == Ints(shape.size(), 1);
}

int64_t from_start(Value x, int64_t axis) {
  x.dim(axis);  // refuses an axis out of range
  return axis < 0 ? axis + x.rank() : axis;
}

Ints replaced(Ints values, int64_t position, int64_t value) {
  values.at(position) = value;
  return values;
}

AxisLoops transpose_loops(const NodeSlots& n) {
  AxisLoops loops;
  for (const int64_t axis : iota(0, n.rank(0))) loops.push_back({{n.attributes[attr::kPermutation][axis], axis}});
  return loops;
}

AxisLoops broadcast_loops(const NodeSlots& n) {
  AxisLoops loops;
  int64_t kept = 0;
  for (const int64_t axis : iota(0, n.rank(1))) {
    loops.push_back({{contains(n.attributes[attr::kAxes], axis) ? AxisLoop::kWhole : kept++, axis}});
  }
  return loops;
}

// Of a slice, a pad or a concatenation. An axis that it changes can be split if whole runs are taken or added.
AxisLoops window_loops(const NodeSlots& n) {
  AxisLoops loops;
  for (const int64_t axis : iota(0, n.rank(0))) {
    AxisLoop loop = n.everywhere(axis);
    if (n.is(op::kPad)) loop.axes[1] = AxisLoop::kWhole;
    if (!n.is(op::kConcat)) {
      if (n.attributes[attr::kSteps][axis] != 1) continue;
      loop.alignment = n.attributes[attr::kStarts][axis];
    }
    for (size_t slot = 0; slot < n.types.size(); ++slot) {
      if (loop.axes[slot] != AxisLoop::kWhole) loop.alignment = std::gcd(loop.alignment, n.shape(slot)[axis]);
    }
    loops.push_back(loop);
  }
  return loops;
}

}  // namespace

void check_axis(const Type& type, int64_t axis) {
  check(axis >= 0 && axis < type.rank(), "{} has no axis {}", type, axis);
}

void check_ascending_axes(const Ints& axes, int64_t rank) {
  const bool ascends = std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end();
  if (!ascends || (!axes.empty() && (axes.front() < 0 || axes.back() >= rank))) {
    fail("expected distinct ascending axes below {}, found {}", rank, to_string(axes));
  }
}

const Op op::kReshape = {
    .name = "reshape",
    .operands = {1},
    .infer = [](const Signature& n) -> Types {
      const Shape& shape = n.attributes[attr::kShape];
      if (element_count(shape) != n[0].size()) fail("the shape {} holds another number of elements", to_string(shape));
      return {{n[0].dtype, shape}};
    },
    .gradient = [](const Backward& n) -> Values { return {reshape(n.dy, n.x.shape())}; },
    .axes = {.order = AxisOrder::kLeading},
};

const Op op::kTranspose = {
    .name = "transpose",
    .operands = {1},
    .infer = [](const Signature& n) -> Types {
      const Ints& permutation = n.attributes[attr::kPermutation];
      if (!std::ranges::is_permutation(permutation, iota(0, n[0].rank()))) {
        fail("{} is no permutation of its axes", to_string(permutation));
      }
      return {{n[0].dtype, pick(n[0].shape, permutation)}};
    },
    .gradient = [](const Backward& n) -> Values {
      return {transpose(n.dy, inverse_permutation(n.attributes[attr::kPermutation]))};
    },
    .kind = OpKind::kStrided,
    .axes = {transpose_loops, AxisOrder::kLeading},
};

const Op op::kBroadcast = {
    .name = "broadcast",
    .operands = {1},
    .infer = [](const Signature& n) -> Types {
      const Shape& shape = n.attributes[attr::kShape];
      const Ints& axes = n.attributes[attr::kAxes];
      check_ascending_axes(axes, std::ssize(shape));
      if (without(shape, axes) != n[0].shape) fail("it is not {} without axes {}", to_string(shape), to_string(axes));
      return {{n[0].dtype, shape}};
    },
    .gradient = [](const Backward& n) -> Values { return {reduce_sum(n.dy, n.attributes[attr::kAxes])}; },
    .kind = OpKind::kStrided,
    .axes = {broadcast_loops, AxisOrder::kAny},
};

const Op op::kSlice = {
    .name = "slice",
    .operands = {1},
    .infer = [](const Signature& n) -> Types {
      const Shape& shape = n.attributes[attr::kShape];
      check_lattice(n[0].shape, shape, n.attributes);
      return {{n[0].dtype, shape}};
    },
    .gradient = [](const Backward& n) -> Values {
      const Value zero = scalar(n.dy.builder(), n.dy.dtype(), 0);
      return {pad(n.dy, zero, n.x.shape(), n.attributes[attr::kStarts], n.attributes[attr::kSteps])};
    },
    .kind = OpKind::kStrided,
    .axes = {window_loops, AxisOrder::kAny},
};

const Op op::kPad = {
    .name = "pad",
    .operands = {2},
    .infer = [](const Signature& n) -> Types {
      const Shape& shape = n.attributes[attr::kShape];
      check(n[1] == Type{n[0].dtype, {}}, "expected a scalar of the same type to fill with");
      check_lattice(shape, n[0].shape, n.attributes);
      return {{n[0].dtype, shape}};
    },
    .gradient = [](const Backward& n) -> Values {
      const Ints& starts = n.attributes[attr::kStarts];
      const Ints& steps = n.attributes[attr::kSteps];
      const Value is_filled = pad(zeros_like(n.x), full_like(n[1], 1), n.y.shape(), starts, steps);
      return {slice(n.dy, n.x.shape(), starts, steps), sum_all(n.dy * is_filled)};
    },
    .axes = {window_loops, AxisOrder::kAny},
};

const Op op::kConcat = {
    .name = "concat",
    .operands = {1, Arity::kAny},
    .infer = [](const Signature& n) -> Types {
      const int64_t axis = n.attributes[attr::kAxis];
      int64_t length = 0;
      for (const Type& part : n.operands) {
        check_axis(part, axis);
        check(part.dtype == n[0].dtype && without(part.shape, {axis}) == without(n[0].shape, {axis}),
              "the parts may differ only on axis {}", axis);
        length += part.shape[axis];
      }
      return {{n[0].dtype, replaced(n[0].shape, axis, length)}};
    },
    .gradient =
        [](const Backward& n) {
          const int64_t axis = n.attributes[attr::kAxis];
          Values gradients;
          int64_t begin = 0;
          for (const Value part : n.operands) {
            gradients.push_back(slice(n.dy, axis, begin, begin + part.dim(axis)));
            begin += part.dim(axis);
          }
          return gradients;
        },
    .axes = {window_loops, AxisOrder::kAny},
};

Value reshape(Value x, const Shape& shape) {
  return shape == x.shape() ? x : x.builder().add(op::kReshape, {x}, {{attr::kShape, shape}});
}

Value unsqueeze(Value x, Ints axes) {
  std::ranges::sort(axes);
  check_ascending_axes(axes, x.rank() + std::ssize(axes));
  Shape shape = x.shape();
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshape(x, shape);
}

Value squeeze(Value x, const Ints& axes) { return reshape(x, without(x.shape(), axes)); }

Value transpose(Value x, const Ints& permutation) {
  return permutation == iota(0, x.rank()) ? x
                                          : x.builder().add(op::kTranspose, {x}, {{attr::kPermutation, permutation}});
}

Value move_axis(Value x, int64_t from, int64_t to) {
  Ints permutation = without(iota(0, x.rank()), {from_start(x, from)});
  permutation.insert(permutation.begin() + from_start(x, to), from_start(x, from));
  return transpose(x, permutation);
}

Value broadcast(Value x, const Shape& shape, const Ints& new_axes) {
  if (new_axes.empty() && shape == x.shape()) return x;
  return x.builder().add(op::kBroadcast, {x}, {{attr::kShape, shape}, {attr::kAxes, new_axes}});
}

Value broadcast_to(Value x, const Shape& shape) {
  if (broadcast_shapes(x.shape(), shape) != shape) fail("{} cannot be broadcast to {}", x.type(), to_string(shape));
  const int64_t added = std::ssize(shape) - x.rank();
  Ints new_axes = iota(0, added);
  for (int64_t axis = added; axis < std::ssize(shape); ++axis) {
    if (x.dim(axis - added) != shape[axis]) new_axes.push_back(axis);
  }
  return broadcast(reshape(x, without(shape, new_axes)), shape, new_axes);
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a.size() < b.size()) return broadcast_shapes(b, a);
  Shape shape = a;
  for (size_t axis = 0; axis < b.size(); ++axis) {
    int64_t& length = shape[a.size() - b.size() + axis];
    if (length == 1) length = b[axis];
    if (b[axis] != length && b[axis] != 1) fail("the shapes {} and {} do not broadcast", to_string(a), to_string(b));
  }
  return shape;
}

Value broadcast_along(Value vector, const Shape& shape, int64_t axis) {
  return broadcast(vector, shape, without(iota(0, std::ssize(shape)), {axis}));
}

Value slice(Value x, const Shape& shape, const Ints& starts, const Ints& steps) {
  return is_whole(x, shape, starts, steps) ? x : x.builder().add(op::kSlice, {x}, lattice(shape, shape, starts, steps));
}

Value slice(Value x, int64_t axis, int64_t begin, int64_t end) {
  axis = from_start(x, axis);
  return slice(x, replaced(x.shape(), axis, end - begin), replaced(Ints(x.rank(), 0), axis, begin), Ints(x.rank(), 1));
}

Value reverse(Value x, int64_t axis) {
  axis = from_start(x, axis);
  return slice(x, x.shape(), replaced(Ints(x.rank(), 0), axis, x.dim(axis) - 1), replaced(Ints(x.rank(), 1), axis, -1));
}

Value pad(Value x, Value fill, const Shape& shape, const Ints& starts, const Ints& steps) {
  if (is_whole(x, shape, starts, steps)) return x;
  return x.builder().add(op::kPad, {x, fill}, lattice(shape, x.shape(), starts, steps));
}

Value pad(Value x, int64_t axis, int64_t before, int64_t after, double fill) {
  axis = from_start(x, axis);
  return pad(x, scalar(x.builder(), x.dtype(), fill), replaced(x.shape(), axis, before + x.dim(axis) + after),
             replaced(Ints(x.rank(), 0), axis, before), Ints(x.rank(), 1));
}

Value concat(const Values& parts, int64_t axis) {
  check(!parts.empty(), "there is nothing to concatenate");
  if (parts.size() == 1) return parts[0];
  const Value whole = parts[0].builder().add(op::kConcat, parts, {{attr::kAxis, from_start(parts[0], axis)}});
  // The others are then empty, as a cache is before its first token.
  const auto alone = std::ranges::find(parts, whole.type(), &Value::type);
  return alone != parts.end() ? *alone : whole;
}

}  // namespace gradloom
