#include "onnx/emit/lowering.h"

#include <cmath>

#include "ir/rewrite.h"
#include "ops/ops.h"

namespace gradloom::onnx {
namespace {

using enum ScalarOp;

// ONNX cannot stop a gradient, but rounding has none, and leaves a whole number as it is. Every float is whole once it
// is multiplied by a large enough power of two, which is exact. For doubles, no one power serves them all.
Value without_gradient(Value x) {
  if (!is_float(x.dtype())) return x;
  if (x.dtype() != DType::kF64) return convert(round(convert(x, DType::kF64) * 0x1p149) * 0x1p-149, x.dtype());
  const Value tiny = round(x * 0x1p600 * 0x1p600) * 0x1p-600 * 0x1p-600;
  const Value moderate = round(x * 0x1p900) * 0x1p-900;
  const Value magnitude = abs(x);
  const Value fractional = select(magnitude < 0x1p-800, tiny, moderate);
  const Value whole = round(x);
  return select(magnitude < 0x1p60, fractional, whole);
}

// The second term restores what rounding 1 + x lost.
Value log_of_one_plus(Value x) {
  const Value sum = 1 + x;
  const Value is_pole = equal(sum, 0);
  const Value regular = select(is_pole | equal(abs(sum), INFINITY), 0, x);
  const Value rounded = 1 + regular;
  const Value correction = (rounded - 1 - regular) / rounded;
  return log(sum) - correction;
}

// Near zero, where the subtraction would cancel, by the half-angle formula.
Value exp_less_one(Value x) {
  const Value is_small = abs(x) < 0.5;
  const Value half = tanh(0.5 * select(is_small, x, 0));
  const Value denominator = 1 - half;
  const Value small = 2 * half / denominator;
  return select(is_small, small, exp(x) - 1);
}

// random_bits, step by step.
Value hash(Value key, Value counter) {
  const auto word = [&](std::uint64_t bits) {
    return constant(key.builder(), from_ints({DType::kU64, {}}, {static_cast<int64_t>(bits)}));
  };
  const auto mixed = [](Value z, double shift) { return elementwise(kXor, {z, elementwise(kShiftRight, {z, shift})}); };
  const auto times = [&](Value z, std::uint64_t factor) { return z * word(factor); };
  const Value offset = times(convert(counter, DType::kU64) + 1, 0x9e3779b97f4a7c15U);
  const Value z = times(mixed(convert(key, DType::kU64) + offset, 30), 0xbf58476d1ce4e5b9U);
  return convert(mixed(times(mixed(z, 27), 0x94d049bb133111ebU), 31), key.dtype());
}

// ONNX Runtime takes the truncated remainder of integers through doubles, which round the large ones.
Value integer_remainder(Value a, Value b) {
  const Value divisor = select(equal(b, 0), 1, b);
  return a - a / divisor * divisor;
}

Value expand_elementwise(ScalarOp op, const Values& x) {
  const DType dtype = x.back().dtype();
  const bool shifts = op == kShiftLeft || op == kShiftRight;
  check(!shifts || is_unsigned(dtype), "ONNX shifts only unsigned integers, found {}", dtype);
  if (op == kLog1p) return log_of_one_plus(x[0]);
  if (op == kExpm1) return exp_less_one(x[0]);
  // Schedules need this one, and ONNX Runtime has only the sine for doubles.
  if (op == kCos && dtype == DType::kF64) return 1 - 2 * square(sin(0.5 * x[0]));
  if (op == kHash) return hash(x[0], x[1]);
  if (op == kRem && is_integer(dtype)) return integer_remainder(x[0], x[1]);
  return op == kRelu && is_integer(dtype) ? maximum(x[0], 0) : Value();
}

// The type that a node's work on `dtype` is done in. ONNX and its runtimes have few operators for bools, 16-bit floats,
// and narrow or unsigned integers. Converting back wraps round, as the arithmetic would have.
DType working_type(const Node& node, DType dtype) {
  const Op& op = *node.op;
  const auto is_one_of = [&](auto... ops) { return op.kind == OpKind::kElementwise && ((op.scalar == ops) || ...); };
  const bool folds = op.kind == OpKind::kReduction || (is_scatter(op) && !node.is(op::kScatter));
  const bool sums = node.is(op::kCumSum) || node.is(op::kMatmul) || (folds && op.scalar != kMax && op.scalar != kMin);
  if (dtype == DType::kBF16 && (node.is(op::kBroadcast) || node.is(op::kPad))) return DType::kF32;
  if (op.kind != OpKind::kElementwise && !folds && !sums && !node.is(op::kArgSort)) return dtype;
  if (is_one_of(kConvert, kNot, kAnd, kOr, kXor, kShiftLeft, kShiftRight, kHash)) return dtype;
  if (is_half(dtype)) return DType::kF32;
  if (size_of(dtype) < 4) return DType::kI32;
  const bool ignores_sign = sums || is_one_of(kNeg, kPow, kSelect, kEqual);
  return dtype == DType::kU32 || (dtype == DType::kU64 && ignores_sign) ? DType::kI64 : dtype;
}

Values in_type(DType working, const Node& node, Values operands, DType result) {
  const DType dtype = operands.back().dtype();
  for (size_t i = node.op == &elementwise_op(kSelect) ? 1 : 0; i < operands.size(); ++i) {
    if (operands[i].dtype() == dtype) operands[i] = convert(operands[i], working);
  }
  return {convert(operands[0].builder().copy(node, operands)[0], result)};
}

// Puts `step - 1` fills between the neighbours on one axis.
Value spaced(Value x, Value fill, int64_t axis, int64_t step) {
  const Value column = unsqueeze(x, {axis + 1});
  Shape runs = column.shape();
  runs[axis + 1] = step;
  Shape joined = x.shape();
  joined[axis] *= step;
  const Value padded = pad(column, fill, runs, Ints(runs.size(), 0), Ints(runs.size(), 1));
  return slice(reshape(padded, joined), axis, 0, joined[axis] - step + 1);
}

// ONNX pads only at the ends.
Value expand_pad(Value x, Value fill, const Attributes& attributes) {
  const Shape& shape = attributes[attr::kShape];
  const Ints& steps = attributes[attr::kSteps];
  const Ints ones(x.rank(), 1);
  if (x.size() == 0) return broadcast_to(fill, shape);
  if (steps == ones) return x.rank() == 0 ? x : Value();
  Ints starts = attributes[attr::kStarts];
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (steps[axis] < 0) {
      starts[axis] += (x.dim(axis) - 1) * steps[axis];
      x = reverse(x, axis);
    }
    if (std::abs(steps[axis]) > 1) x = spaced(x, fill, axis, std::abs(steps[axis]));
  }
  return pad(x, fill, shape, starts, ones);
}

// A convolution of x by dy, in which the batch and each group's channels change places, and so do the strides and the
// dilations.
Value weight_gradient(Value x, Value dy, const Attributes& attributes) {
  const Shape& shape = attributes[attr::kShape];
  const int64_t groups = attributes[attr::kGroups];
  const int64_t last = x.rank() - 1;
  const Shape space = spatial_shape(x.shape());
  const Value grouped = reshape(x, chain(Shape{x.dim(0)}, space, Shape{groups, shape[1]}));
  const Value swapped = transpose(grouped, chain(Ints{last + 1}, iota(1, last + 1), Ints{0}));
  const Value images = reshape(swapped, chain(Shape{shape[1]}, space, Shape{groups * x.dim(0)}));
  Window window = window_of(attributes);
  window.size = spatial_shape(dy.shape());
  std::swap(window.strides, window.dilations);
  const Value taps = move_axis(conv(images, move_axis(dy, -1, 0), window, groups), -1, 0);
  // Input that the last window left over makes taps past the end of the weights.
  return slice(taps, shape, Ints(shape.size(), 0), Ints(shape.size(), 1));
}

// ONNX takes a scan's length from its scanned inputs, so there must be one, with rows.
Values expand_scan(Builder& builder, const Node& node, const Values& operands, const Types& results) {
  ScanLayout layout = ScanLayout::of(node.attributes);
  Values carried = sublist(operands, 0, layout.carried);
  if (layout.length == 0) {
    for (const Type& stack : sublist(results, layout.carried)) carried.push_back(constant(builder, zeros(stack)));
    return carried;
  }
  if (layout.scanned > 0) return {};
  const Values captured = sublist(operands, layout.carried);
  Builder body;
  const Values state = body.inputs(types_of(carried));
  body.input({DType::kI64, {}});
  const Values arguments = chain(state, body.inputs(types_of(captured)));
  layout.scanned = 1;
  return builder.add_multiple(op::kScan, chain(carried, Values{positions(builder, {layout.length})}, captured),
                              layout.attributes(),
                              {make_region(body.finish(replay(body, *node.regions[0], arguments)))});
}

// Whether one ONNX operator means exactly this composite. Those for a norm and a GELU compute in f32.
bool has_operator(const Node& node, DType dtype) {
  if (node.is(op::kSoftmax) || node.is(op::kLogSoftmax)) return true;
  if (dtype != DType::kF32) return false;
  if (node.is(op::kLayerNorm)) {
    const double epsilon = node.attributes[attr::kEpsilon];
    return epsilon == static_cast<float>(epsilon);
  }
  return node.is(elementwise_op(kGelu)) || node.is(elementwise_op(kGeluTanh));
}

bool is_empty(const Type& type) { return type.size() == 0; }

// Runtimes disagree about tensors without elements, so arithmetic on them is done here.
Values expand_empty(Builder& builder, const Node& node, const Values& x, const Types& results) {
  Values values;
  if (std::ranges::all_of(results, is_empty)) {
    for (const Type& type : results) values.push_back(constant(builder, zeros(type)));
    return values;
  }
  if (std::ranges::none_of(types_of(x), is_empty)) return {};
  const Type& result = results[0];
  if (node.op->kind == OpKind::kReduction) {
    return {broadcast_to(constant(builder, reduction_identity(node.op->scalar, result.dtype)), result.shape)};
  }
  if (is_scatter(*node.op)) return {x[0]};
  if (node.is(op::kMatmul) && x.size() == 3) return {broadcast_to(x[2], result.shape)};
  if (node.is(op::kMatmul) || node.is(op::kConv) || node.is(op::kConvInputGrad) || node.is(op::kConvWeightGrad)) {
    return {full(builder, result, 0)};
  }
  return {};
}

// The node's results by operators that are closer to ONNX's, or nothing if ONNX has this one.
Values expand(Builder& builder, const Node& node, const Values& x, const Types& results) {
  const auto if_any = [](Value value) { return value ? Values{value} : Values(); };
  if (node.is(op::kConstant)) return {};
  if (Values values = expand_empty(builder, node, x, results); !values.empty()) return values;
  if (node.is(op::kCall) || node.is(op::kFused) || node.is(op::kJoined)) return replay(builder, *node.regions[0], x);
  if (node.is(op::kScan)) return expand_scan(builder, node, x, results);
  if (x.empty() || !node.regions.empty()) return {};
  const DType dtype = x.back().dtype();
  if (const DType working = working_type(node, dtype); working != dtype) {
    return in_type(working, node, x, results[0].dtype);
  }
  if (node.is(op::kStopGradient)) return {without_gradient(x[0])};
  if (node.op->decompose != nullptr) {
    return has_operator(node, dtype) ? Values() : node.op->decompose(x, node.attributes);
  }
  if (node.is(op::kPad)) return if_any(expand_pad(x[0], x[1], node.attributes));
  if (node.is(op::kConvWeightGrad)) return {weight_gradient(x[0], x[1], node.attributes)};
  return node.op->kind == OpKind::kElementwise ? if_any(expand_elementwise(node.op->scalar, x)) : Values();
}

RewriteRule lowering(const Graph& graph) {
  return [&graph](Builder& builder, const Node& node, const Values& operands) {
    Builder expansion(node.origin);
    const Values results = with_context(strf("node '{}'", node.origin.source), [&] {
      return expand(expansion, node, expansion.inputs(types_of(operands)), graph.types(node.results));
    });
    if (!results.empty()) {
      const Graph pieces = expansion.finish(results);
      return replay(builder, pieces, operands, lowering(pieces));
    }
    Regions regions;
    for (const Region& region : node.regions) regions.push_back(make_region(lower_for_emission(*region)));
    return builder.add_multiple(*node.op, operands, node.attributes, regions);
  };
}

}  // namespace

Graph lower_for_emission(const Graph& graph) { return rewrite(graph, lowering(graph)); }

}  // namespace gradloom::onnx
