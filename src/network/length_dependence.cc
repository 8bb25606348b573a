// Running the model at its greatest length would be slow. But the length can reach the tokens only through values that
// do not depend on them, such as angles and masks. So the model is imported at both lengths, and those values are
// compared at the first few positions.

#include "network/length_dependence.h"

#include <cmath>

#include "base/lists.h"
#include "ir/rewrite.h"
#include "onnx/import/import.h"
#include "ops/ops.h"
#include "passes/pack_sequences.h"
#include "reference/evaluate.h"

namespace gradloom {
namespace {

constexpr int64_t kComparedPositions = 4;
// A value of more elements, whose shape is the same at both lengths, is a weight.
constexpr int64_t kLargestFactor = 256;

// The operands that do not depend on the tokens, of the nodes that do, in order.
Values import_terms(Builder& builder, const onnx::Model& model, const onnx::Names& outputs,
                    const std::map<std::string, text::Field>& fields, bool is_masked, int64_t length) {
  onnx::ImportRequest request = {
      .outputs = outputs, .key = scalar(builder, DType::kU64, 0), .dropout = onnx::Form::kInference};
  request.specialize = [](Value /*input*/) -> Tensor { fail("a shape depends on the tokens"); };
  const std::optional<Shape>& declared = token_input(model.graph)->shape;
  for (const onnx::Port& port : model.graph.inputs) {
    if (!fields.contains(port.name)) continue;
    const Type type = {port.dtype.value_or(DType::kI64), {declared ? std::max<int64_t>((*declared)[0], 1) : 1, length}};
    const text::Field field = fields.at(port.name);
    request.values[port.name] = field == text::Field::kIds || is_masked
                                    ? builder.input(type)
                                    : full(builder, type, field == text::Field::kMask ? 1 : 0);
  }
  onnx::import_model(builder, model, request);
  const Graph& graph = builder.graph();
  Flags has_tokens(graph.values.size());
  for (const ValueId input : graph.inputs) has_tokens[input] = true;
  has_tokens = followers_of(graph, has_tokens);
  Values terms;
  for (const Node& node : graph.nodes) {
    for (const ValueId operand : node.operands) {
      if (has_tokens[node.results[0]] && !has_tokens[operand]) terms.emplace_back(builder, operand);
    }
  }
  return terms;
}

std::vector<double> corner_of(Value x, const Ints& axes, int64_t count, reference::LazyEvaluator& evaluator) {
  const Value first = positions(x.builder(), {count});
  for (const int64_t axis : axes) x = take_positions(x, axis, first, [](const Node& /*node*/) { return true; });
  return to_doubles(evaluator.get(x.id()));
}

}  // namespace

bool depends_on_length(const onnx::Model& model, const onnx::Names& outputs,
                       const std::map<std::string, text::Field>& fields, bool is_masked, int64_t shorter,
                       int64_t longer) try {
  std::array<Builder, 2> builders = {Builder(), Builder()};
  const Values of_short = import_terms(builders[0], model, outputs, fields, is_masked, shorter);
  const Values of_long = import_terms(builders[1], model, outputs, fields, is_masked, longer);
  if (of_short.size() != of_long.size()) return true;
  std::array evaluators = {reference::LazyEvaluator(builders[0].graph()),
                           reference::LazyEvaluator(builders[1].graph())};
  std::set<std::pair<ValueId, ValueId>> seen;
  for (size_t i = 0; i < of_short.size(); ++i) {
    const Value a = of_short[i];
    const Value b = of_long[i];
    if (a.rank() != b.rank()) return true;
    Ints axes = iota(0, a.rank());
    std::erase_if(axes, [&](int64_t axis) { return a.dim(axis) == b.dim(axis); });
    // Integers that differ are mostly positions in a flattened array.
    if (!is_float(a.dtype()) || (axes.empty() && a.size() > kLargestFactor) || !seen.emplace(a.id(), b.id()).second)
      continue;
    const int64_t count = std::min(shorter, kComparedPositions);
    const auto is_same = [](double x, double y) { return x == y || !(std::abs(x - y) > 1e-6 * std::abs(x)); };
    if (!std::ranges::equal(corner_of(a, axes, count, evaluators[0]), corner_of(b, axes, count, evaluators[1]),
                            is_same))
      return true;
  }
  return false;
} catch (const Error&) {
  return false;
}

}  // namespace gradloom
