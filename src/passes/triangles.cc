#include "passes/triangles.h"

#include "ir/rewrite.h"
#include "ops/ops.h"

namespace gradloom {
namespace {

// The reference evaluator takes about a second for so many.
constexpr int64_t kMostEvaluated = int64_t{1} << 24;

using Number = std::optional<double>;

Flags inputs_of(const Graph& graph) {
  Flags is_input(graph.values.size());
  for (const ValueId input : graph.inputs) is_input[input] = true;
  return is_input;
}

Shape matrix_of(const Type& type) { return type.rank() < 2 ? Shape() : sublist(type.shape, type.rank() - 2); }

Triangles triangles_in(const Tensor& tensor) {
  const std::vector<double> values = to_doubles(tensor);
  if (is_uniform(tensor)) return {values[0], values[0]};
  const Shape matrix = matrix_of(type_of(tensor));
  if (values.empty() || matrix.empty() || matrix[0] != matrix[1] || matrix[0] < 2) return {};
  Triangles found = {values[0], values[1]};
  for (int64_t i = 0; i < tensor.size(); ++i) {
    Number& side = i % matrix[1] <= i / matrix[1] % matrix[0] ? found.lower : found.upper;
    if (side != values[i]) side.reset();
  }
  return found;
}

// What the result is where the operands are these.
Number outcome(const Graph& graph, const Node& node, const std::vector<Number>& x) {
  using enum ScalarOp;
  const ScalarOp op = node.op->scalar;
  if (op == kSelect) return x[0] ? x[*x[0] != 0 ? 1 : 2] : x[1] == x[2] ? x[1] : Number();
  const bool is_bool = graph.type(node.results[0]).dtype == DType::kBool;
  std::vector<Tensor> operands;
  Builder builder;
  Values inputs;
  for (size_t i = 0; i < x.size(); ++i) {
    if (!x[i]) continue;
    const bool decides = op == kAnd  ? *x[i] == 0
                         : op == kOr ? is_bool && *x[i] != 0
                                     : (op == kAdd || op == kMin) && *x[i] <= kHidingScore;
    if (decides) return x[i];
    const Type type = {graph.type(node.operands[i]).dtype, {}};
    if (!is_float(type.dtype) && std::abs(*x[i]) > INT32_MAX) return {};  // which a double may not hold
    operands.push_back(filled(type, *x[i]));
    inputs.push_back(builder.input(type));
  }
  if (operands.size() < x.size()) return {};
  return to_doubles(reference::evaluate(builder.finish(builder.copy(node, inputs)), operands)[0])[0];
}

}  // namespace

TriangleReader::TriangleReader(const Graph& graph)
    : graph_(graph), varies_(followers_of(graph, inputs_of(graph))), evaluator_(graph) {}

Triangles TriangleReader::of(ValueId value) {
  if (!known_.contains(value)) known_[value] = read(value);
  return known_[value];
}

Triangles TriangleReader::read(ValueId value) {
  const Node* node = graph_.producer(value);
  if (node == nullptr) return {};
  Triangles found;
  if (is_view(*node)) found = of_view(*node);
  if (node->op->kind == OpKind::kElementwise) found = of_arithmetic(*node);
  const bool can_evaluate = !varies_[value] && graph_.type(value).size() <= kMostEvaluated && !node->is(op::kBroadcast);
  return (!found.lower || !found.upper) && can_evaluate ? triangles_in(evaluator_.get(value)) : found;
}

Triangles TriangleReader::of_view(const Node& view) {
  const Triangles source = of(view.operands[0]);
  const Type& type = graph_.type(view.results[0]);
  const bool keeps_matrices =
      view.is(op::kBroadcast)
          ? std::ranges::all_of(view.attributes[attr::kAxes], [&](int64_t axis) { return axis < type.rank() - 2; })
          : view.is(op::kReshape) && matrix_of(type) == matrix_of(graph_.type(view.operands[0]));
  return keeps_matrices || source.lower == source.upper ? source : Triangles();
}

Triangles TriangleReader::of_arithmetic(const Node& node) {
  std::vector<Number> lower, upper;
  for (const ValueId operand : node.operands) {
    lower.push_back(of(operand).lower);
    upper.push_back(of(operand).upper);
  }
  return {outcome(graph_, node, lower), outcome(graph_, node, upper)};
}

}  // namespace gradloom
