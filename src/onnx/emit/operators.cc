#include "onnx/emit/operators.h"

#include "ops/ops.h"

namespace gradloom::onnx {
namespace {

using enum ScalarOp;
using Name = std::string;
using Results = std::vector<Emitted>;

// One node being emitted.
struct Site : NodeWriter {
  const Node& node;
  const std::vector<Emitted>& operands;
  Types types;  // the operands'
  Type result;

  const Name& operator[](size_t operand) const { return operands[operand].name; }

  Name constant(const Tensor& value) const { return add("Constant", {}, {{"value", value}}); }
  Name number(int64_t value) const { return constant(from_ints({DType::kI64, {}}, {value})); }
  Name list(const Ints& values) const { return constant(int_list(values)); }
  Name reshape(const Name& x, const Shape& shape) const {
    return add("Reshape", {x, list(shape)}, contains(shape, 0) ? AttributeDefs{{"allowzero", 1}} : AttributeDefs());
  }
  Name transpose(const Name& x, const Ints& permutation) const {
    return add("Transpose", {x}, {{"perm", permutation}});
  }
  Name cast(const Name& x, DType dtype) const { return add("Cast", {x}, {{"to", code_of(dtype)}}); }
  Name channels_first(const Name& x) const {
    return transpose(x, chain(Ints{0, result.rank() - 1}, iota(1, result.rank() - 1)));
  }
  Name channels_last(const Name& x) const { return transpose(x, chain(Ints{0}, iota(2, result.rank()), Ints{1})); }
};

// Most are the IR's name with a capital.
Name elementwise_name(const Op& op, DType dtype) {
  Name name(op.name);
  name[0] = static_cast<char>(name[0] - 'a' + 'A');
  switch (op.scalar) {
    case kNot:
    case kAnd:
    case kOr:
    case kXor: return dtype == DType::kBool ? name : "Bitwise" + name;
    case kLessEqual: return "LessOrEqual";
    case kSelect: return "Where";
    default: return name;
  }
}

// Clip's bounds are scalars. Max and Min would share the gradient at a bound, where it should all go to the bound.
Name clamp(const Site& n) {
  if (n.operands[1].is_scalar && n.operands[2].is_scalar) {
    return n.add("Clip", {n[0], n.operands[1].compact(), n.operands[2].compact()});
  }
  const auto bounded = [&](const Name& x, const char* is_beyond, const Name& bound) {
    Name replaces = n.add(is_beyond, {x, bound});
    if (is_float(n.result.dtype)) replaces = n.add("Or", {replaces, n.add("IsNaN", {bound})});
    return n.add("Where", {replaces, bound, x});
  };
  return bounded(bounded(n[0], "LessOrEqual", n.operands[1].compact()), "GreaterOrEqual", n.operands[2].compact());
}

Name elementwise(const Site& n) {
  // Either branch can then stand for the result, which extraction relies on.
  if (n.node.op->scalar == kSelect && n.operands[0].is_scalar) {
    return n.add("Where", {n.operands[0].compact(), n[1], n[2]});
  }
  Names x;
  for (const Emitted& operand : n.operands) x.push_back(operand.compact());
  // One operand must have the result's shape.
  if (std::ranges::none_of(n.operands, &Name::empty, &Emitted::unexpanded)) x[0] = n[0];
  switch (n.node.op->scalar) {
    case kGelu: return n.add("Gelu", x);
    case kGeluTanh: return n.add("Gelu", x, {{"approximate", "tanh"}});
    case kRem: return n.add("Mod", x, {{"fmod", 1}});
    case kShiftLeft: return n.add("BitShift", x, {{"direction", "LEFT"}});
    case kShiftRight: return n.add("BitShift", x, {{"direction", "RIGHT"}});
    case kConvert: return n.cast(x[0], n.result.dtype);
    case kClamp: return clamp(n);
    default: return n.add(elementwise_name(*n.node.op, n.result.dtype), x);
  }
}

Name reduction(const Site& n) {
  const ScalarOp op = n.node.op->scalar;
  const char* name = op == kAdd ? "ReduceSum" : op == kMul ? "ReduceProd" : op == kMax ? "ReduceMax" : "ReduceMin";
  return n.node.attributes[attr::kAxes].empty()
             ? n[0]
             : n.add(name, {n[0], n.list(n.node.attributes[attr::kAxes])}, {{"keepdims", 0}});
}

Emitted broadcast(const Site& n) {
  const Ints& axes = n.node.attributes[attr::kAxes];
  Shape aligned = n.result.shape;
  for (const int64_t axis : axes) aligned[axis] = 1;
  const Name source = axes == iota(0, std::ssize(axes)) ? n[0] : n.reshape(n[0], aligned);
  return {n.add("Expand", {source, n.list(n.result.shape)}), source, n.types[0].rank() == 0};
}

Name slice(const Site& n) {
  const Ints& starts = n.node.attributes[attr::kStarts];
  const Ints& steps = n.node.attributes[attr::kSteps];
  Ints ends;
  for (int64_t axis = 0; axis < n.result.rank(); ++axis) {
    const int64_t end = starts[axis] + n.result.shape[axis] * steps[axis];
    ends.push_back(end < 0 ? INT64_MIN : end);  // a small negative number would count from the end
  }
  if (ends.empty()) return n[0];
  return n.add("Slice", {n[0], n.list(starts), n.list(ends), n.list(iota(0, n.result.rank())), n.list(steps)});
}

Name pad(const Site& n) {
  const Ints& before = n.node.attributes[attr::kStarts];
  Ints after;
  for (int64_t axis = 0; axis < n.result.rank(); ++axis) {
    after.push_back(n.result.shape[axis] - n.types[0].shape[axis] - before[axis]);
  }
  return n.add("Pad", {n[0], n.list(chain(before, after)), n[1]});
}

// ScatterND would need fewer indices, but ONNX Runtime shares it among threads that race where an index repeats.
Name scatter(const Site& n) {
  const int64_t axis = n.node.attributes[attr::kAxis];
  Shape along(n.result.rank(), 1);
  Shape shape = n.result.shape;
  along[axis] = shape[axis] = n.types[1].size();
  const Name indices = n.add("Expand", {n.reshape(n[1], along), n.list(shape)});
  const ScalarOp op = n.node.op->scalar;
  const Name combine = op == kConvert ? Name("none") : Name(elementwise_op(op).name);
  return n.add("ScatterElements", {n[0], indices, n.reshape(n[2], shape)}, {{"axis", axis}, {"reduction", combine}});
}

Name matmul(const Site& n) {
  const int64_t rank = n.result.rank();
  const auto factor = [&](size_t operand, AttributeKey<bool> is_transposed) {
    if (!n.node.attributes[is_transposed]) return n[operand];
    return n.transpose(n[operand], chain(iota(0, rank - 2), Ints{rank - 1, rank - 2}));
  };
  const Name product = n.add("MatMul", {factor(0, attr::kTransposeA), factor(1, attr::kTransposeB)});
  return n.operands.size() == 3 ? n.add("Add", {product, n[2]}) : product;
}

AttributeDefs window_attributes(const Window& window) {
  return {{"kernel_shape", window.size},
          {"strides", window.strides},
          {"dilations", window.dilations},
          {"pads", chain(window.pads_begin, window.pads_end)}};
}

Name conv(const Site& n) {
  AttributeDefs attributes = window_attributes(window_of(n.node.attributes));
  attributes["group"] = n.node.attributes[attr::kGroups];
  return n.channels_last(n.add("Conv", {n.channels_first(n[0]), n[1]}, attributes));
}

Name conv_transpose(const Site& n) {
  Window window = window_of(n.node.attributes);
  Ints unreached;
  for (int64_t axis = 0; axis < window.rank(); ++axis) {
    const int64_t reach = (n.types[0].shape[axis + 1] - 1) * window.strides[axis] +
                          (window.size[axis] - 1) * window.dilations[axis] + 1 - window.pads_begin[axis];
    const int64_t excess = reach - n.result.shape[axis + 1];
    window.pads_end[axis] = std::max<int64_t>(excess, 0);
    unreached.push_back(std::max<int64_t>(-excess, 0));
  }
  AttributeDefs attributes = window_attributes(window);
  attributes["group"] = n.node.attributes[attr::kGroups];
  attributes["output_padding"] = unreached;
  return n.channels_last(n.add("ConvTranspose", {n.channels_first(n[0]), n[1]}, attributes));
}

// ONNX counts positions through the whole tensor, and the IR within one channel of one sample.
Results max_pool(const Site& n) {
  const Names pooled =
      n.add_multiple("MaxPool", {n.channels_first(n[0])}, 2, window_attributes(window_of(n.node.attributes)));
  const Name where = n.add("Mod", {pooled[1], n.number(element_count(spatial_shape(n.types[0].shape)))});
  return {{n.channels_last(pooled[0])}, {n.channels_last(n.cast(where, DType::kI32))}};
}

Name one_result(const Site& n) {
  const Node& node = n.node;
  if (node.op->kind == OpKind::kElementwise) return elementwise(n);
  if (node.op->kind == OpKind::kReduction) return reduction(n);
  if (is_scatter(*node.op)) return scatter(n);
  if (node.is(op::kConstant)) return n.constant(node.attributes[attr::kValue]);
  if (node.is(op::kIota)) {
    return n.reshape(n.add("Range", {n.number(0), n.number(n.result.size()), n.number(1)}), n.result.shape);
  }
  if (node.is(op::kReshape)) return n.reshape(n[0], n.result.shape);
  if (node.is(op::kTranspose))
    return n.result.rank() == 0 ? n[0] : n.transpose(n[0], n.node.attributes[attr::kPermutation]);
  if (node.is(op::kSlice)) return slice(n);
  if (node.is(op::kPad)) return pad(n);
  if (node.is(op::kConcat)) {
    Names parts;
    for (const Emitted& part : n.operands) parts.push_back(part.name);
    return n.add("Concat", parts, {{"axis", n.node.attributes[attr::kAxis]}});
  }
  if (node.is(op::kCumSum)) return n.add("CumSum", {n[0], n.number(n.node.attributes[attr::kAxis])});
  if (node.is(op::kGather)) return n.add("Gather", {n[0], n[1]}, {{"axis", n.node.attributes[attr::kAxis]}});
  if (node.is(op::kArgSort)) {
    const int64_t largest = node.attributes[attr::kDescending] ? 1 : 0;
    return n.add_multiple("TopK", {n[0], n.list({n.result.shape.back()})}, 2, {{"largest", largest}})[1];
  }
  if (node.is(op::kMatmul)) return matmul(n);
  if (node.is(op::kConv)) return conv(n);
  if (node.is(op::kConvInputGrad)) return conv_transpose(n);
  if (node.is(op::kSoftmax)) return n.add("Softmax", {n[0]});
  if (node.is(op::kLogSoftmax)) return n.add("LogSoftmax", {n[0]});
  if (node.is(op::kLayerNorm)) {
    return n.add("LayerNormalization", {n[0], n[1], n[2]}, {{"epsilon", node.attributes[attr::kEpsilon]}});
  }
  fail("node '{}': ONNX has no counterpart of the operator '{}'", node.origin.source, node.op->name);
}

}  // namespace

Results emit_operator(const NodeWriter& out, const Graph& graph, const Node& node, const Results& operands) {
  const Site site = {out, node, operands, graph.types(node.operands), graph.type(node.results[0])};
  if (node.is(op::kBroadcast)) return {broadcast(site)};
  if (node.is(op::kMaxPool)) return max_pool(site);
  return {{.name = one_result(site), .is_scalar = site.result.rank() == 0}};
}

}  // namespace gradloom::onnx
