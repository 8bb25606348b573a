#include "support/checks.h"

#include <cmath>

#include "autodiff/stitch.h"
#include "ir/rewrite.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "ops/ops.h"
#include "reference/evaluate.h"

namespace gradloom::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

DType widened(DType dtype) { return is_float(dtype) ? DType::kF64 : dtype; }

// Over the elements where `a` is finite, so that an output masked with -inf can be checked too.
double dot(const Tensor& a, const Tensor& b) {
  double sum = 0;
  for (int64_t i = 0; i < a.size(); ++i) {
    sum += std::isfinite(a.data<double>()[i]) ? a.data<double>()[i] * b.data<double>()[i] : 0;
  }
  return sum;
}

Tensor moved(const Tensor& x, const Tensor& direction, double distance) {
  Tensor result = x.clone();
  for (int64_t i = 0; i < x.size(); ++i) result.data<double>()[i] += distance * direction.data<double>()[i];
  return result;
}

Flags are_floats(const Types& types) {
  Flags flags;
  for (const Type& type : types) flags.push_back(is_float(type.dtype));
  return flags;
}

Flags float_outputs(const Graph& graph) { return are_floats(graph.types(graph.outputs)); }

}  // namespace

Tensor random_tensor(const Type& type, std::mt19937& random, double low, double high) {
  std::vector<double> values(type.size());
  for (double& value : values) {
    value = low + (high - low) * static_cast<double>(random()) * 0x1p-32;
    if (!is_float(type.dtype)) value = std::floor(value);
  }
  return from_doubles(type, values);
}

Tensors random_inputs(const Graph& graph, std::mt19937& random) {
  Tensors inputs;
  for (const Type& type : graph.types(graph.inputs)) inputs.push_back(random_tensor(type, random));
  return inputs;
}

Tensors random_cotangents(const Tensors& outputs, std::mt19937& random) {
  Tensors cotangents;
  for (const Tensor& output : outputs) {
    if (!is_float(output.dtype())) continue;
    const std::vector<double> values = to_doubles(output);
    std::vector<double> weights = to_doubles(random_tensor(type_of(output), random));
    for (size_t i = 0; i < values.size(); ++i) weights[i] = std::isfinite(values[i]) ? weights[i] : 0;
    cotangents.push_back(from_doubles(type_of(output), weights));
  }
  return cotangents;
}

Flags float_inputs(const Graph& graph) { return are_floats(graph.types(graph.inputs)); }

AssertionResult all_close(const Tensor& found, const Tensor& expected, double relative, double of_largest,
                          double absolute) {
  if (type_of(found) != type_of(expected)) {
    return AssertionFailure() << strf("found {}, expected {}", type_of(found), type_of(expected));
  }
  const std::vector<double> a = to_doubles(found);
  const std::vector<double> b = to_doubles(expected);
  if (!is_float(expected.dtype())) relative = of_largest = absolute = 0;
  double largest = 0;
  for (const double value : b) largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    if (std::isfinite(b[i]) && std::abs(a[i] - b[i]) <= relative * std::abs(b[i]) + of_largest * largest + absolute) {
      continue;
    }
    return AssertionFailure() << strf("element {} of {} is {}, expected {}", i, type_of(found), a[i], b[i]);
  }
  if (!is_float(expected.dtype()) && !identical(found, expected)) return AssertionFailure() << "large integers differ";
  return AssertionSuccess();
}

AssertionResult all_close(const Tensors& found, const Tensors& expected, double relative, double of_largest,
                          double absolute) {
  if (found.size() != expected.size()) return AssertionFailure() << "the numbers of outputs differ";
  for (size_t i = 0; i < found.size(); ++i) {
    if (AssertionResult result = all_close(found[i], expected[i], relative, of_largest, absolute); !result) {
      return result << " in output " << i;
    }
  }
  return AssertionSuccess();
}

Graph in_float64(const Graph& graph) {
  Builder builder;
  Values inputs;
  for (const Type& type : graph.types(graph.inputs)) inputs.push_back(builder.input({widened(type.dtype), type.shape}));
  return builder.finish(
      replay(builder, graph, inputs, [&](Builder&, const Node& node, const Values& operands) -> Values {
        const DType result = widened(graph.type(node.results[0]).dtype);
        if (node.is(op::kConstant)) return {constant(builder, converted(node.attributes[attr::kValue], result))};
        if (node.is(elementwise_op(ScalarOp::kConvert))) return {convert(operands[0], result)};
        Regions regions;
        for (const Region& region : node.regions) regions.push_back(make_region(in_float64(*region)));
        return builder.add_multiple(*node.op, operands, node.attributes, regions);
      }));
}

Tensors exact_outputs(const Graph& graph, const Tensors& inputs) {
  Tensors wide;
  for (const Tensor& input : inputs) wide.push_back(converted(input, widened(input.dtype())));
  Tensors outputs = reference::evaluate(in_float64(graph), wide);
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = converted(outputs[i], graph.type(graph.outputs[i]).dtype);
  return outputs;
}

Graph gradient_graph(const Graph& graph, const Flags& wrt) {
  Builder builder({.role = Role::kBackward});
  const Values inputs = builder.inputs_like(graph);
  const Flags seeded = float_outputs(graph);
  const Values cotangents = builder.inputs(flagged(graph.types(graph.outputs), seeded));
  const Values gradients = Tape(builder, graph, inputs, wrt, seeded).backward(unflagged(cotangents, seeded));
  return remove_dead_nodes(builder.finish(or_zeros(flagged(gradients, wrt), flagged(inputs, wrt))));
}

AssertionResult gradients_match_differences(const Graph& graph, const Tensors& inputs, const Flags& wrt) {
  constexpr double kOffKinks = 1e-3;
  constexpr double kStep = 1e-8;
  std::mt19937 random(1);
  const Graph wide = in_float64(graph);
  Tensors point;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Tensor x = converted(inputs[i], widened(inputs[i].dtype()));
    // Upwards, since zero is the edge of the domain of a root or a power.
    point.push_back(wrt[i] && is_float(x.dtype()) ? moved(x, random_tensor(type_of(x), random, 0, 1), kOffKinks) : x);
  }
  const Flags seeded = float_outputs(wide);
  const Tensors cotangents = random_cotangents(reference::evaluate(wide, point), random);
  const Graph backward = gradient_graph(wide, wrt);
  verify(backward);
  const Tensors gradients = reference::evaluate(backward, chain(point, cotangents));

  auto gradient = gradients.begin();
  for (size_t i = 0; i < point.size(); ++i) {
    if (!wrt[i]) continue;
    const Tensor& analytic = *gradient++;
    if (!is_float(point[i].dtype())) continue;
    const Tensor direction = random_tensor(type_of(point[i]), random);
    const auto outputs_at = [&](double distance) {
      Tensors there = point;
      there[i] = moved(point[i], direction, distance);
      return flagged(reference::evaluate(wide, there), seeded);
    };
    const Tensors ahead = outputs_at(kStep);
    const Tensors behind = outputs_at(-kStep);
    double expected = 0;
    double magnitude = 0;
    for (size_t k = 0; k < ahead.size(); ++k) {
      expected += dot(moved(ahead[k], behind[k], -1), cotangents[k]) / (2 * kStep);
      magnitude += std::sqrt(dot(ahead[k], ahead[k]));
    }
    // The step as it was taken: at a large input, rounding changes it.
    const Tensor step = moved(moved(point[i], direction, kStep), moved(point[i], direction, -kStep), -1);
    const double found = dot(step, analytic) / (2 * kStep);
    const double rounding = 1e-14 * (magnitude + 1) / kStep;
    if (!(std::abs(found - expected) <= 1e-5 * std::abs(expected) + rounding)) {
      return AssertionFailure() << strf("input {}: autodiff gives the slope {}, differences {}", i, found, expected);
    }
  }
  return AssertionSuccess();
}

Graph parse(std::string_view text) { return parse_text(text, all_ops()); }

}  // namespace gradloom::test
