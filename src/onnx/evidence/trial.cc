#include "onnx/evidence/trial.h"

#include "onnx/import/import.h"
#include "passes/rebatch.h"

namespace gradloom::onnx {
namespace {

constexpr int64_t kAssumedLength = 32;
// An array with more on its first axis is tried with the assumed number.
constexpr int64_t kMostSamples = 1024;
// Nothing can be followed along an axis of length one.
constexpr int64_t kLengthForOne = 3;
constexpr size_t kMostTerms = 8;

Shape trial_shape(const Port& port, const ArrayView* array, int64_t samples) {
  const Shape given = array != nullptr ? array->shape : Shape();
  check(port.shape || array != nullptr, "the input declares no shape");
  Shape shape = port.shape.value_or(Shape(given.size(), Port::kDynamic));
  // An array may lack the input's axes of length one.
  const bool is_squeezed = given.size() != shape.size();
  auto next = given.begin();
  for (int64_t& length : shape) {
    if (is_squeezed && length == 1) continue;
    const int64_t found = next != given.end() ? *next++ : kAssumedLength;
    if (length != Port::kDynamic) continue;
    length = found == samples && samples > kMostSamples ? kAssumedLength : found == 1 ? kLengthForOne : found;
  }
  return shape;
}

void add_terms(Value number, std::set<ValueId>& seen, Values& terms) {
  for (Values pending = {number}; !pending.empty() && terms.size() < kMostTerms;) {
    const Value value = pending.back();
    pending.pop_back();
    if (value.producer() == nullptr || !seen.insert(value.id()).second) continue;
    if (value.size() > 1) terms.push_back(value);
    for (size_t i = 0; value.size() == 1 && i < value.producer()->operands.size(); ++i)
      pending.push_back(value.operand(i));
  }
}

Trial trace(const Model& model, const Names& tensors, const ArrayViews& arrays) {
  Trial trial;
  Builder builder;
  ImportRequest request = {.outputs = tensors, .batch_norm = Form::kInference, .dropout = Form::kInference};
  const std::set<std::string> needed = needed_names(model.graph, tensors);
  int64_t samples = 0;
  for (const auto& [name, array] : arrays) samples = std::max(samples, array.shape.empty() ? 0 : array.shape[0]);
  for (const Port& port : model.graph.inputs) {
    if (!needed.contains(port.name)) continue;
    const ArrayView* array = arrays.contains(port.name) ? &arrays.at(port.name) : nullptr;
    request.values[port.name] =
        builder.input({port.dtype.value_or(DType::kF32), trial_shape(port, array, samples)}, port.name);
    trial.ports.push_back(port);
  }
  for (const auto& [name, initializer] : model.graph.initializers) {
    if (is_float(initializer.value.dtype()) && initializer.value.size() > 1) {
      request.values[name] = builder.input(type_of(initializer.value), name);
    }
  }
  request.key = builder.input({DType::kU64, {}});
  request.specialize = [&](Value input) {
    const std::string& name = builder.graph().input_names.at(input.id());
    if (model.graph.initializers.contains(name)) return model.graph.initializers.at(name).value;
    const std::optional<Tensor> contents = arrays.contains(name) ? arrays.at(name).contents : std::nullopt;
    if (contents && contents->size() == input.size())
      return converted(*contents, input.dtype()).reshaped(input.shape());
    check(!name.empty() && input.rank() <= 1, "a shape depends on the data");
    return filled(input.type(), 1);
  };
  Values outputs = import_model(builder, model, request).outputs;
  std::set<ValueId> seen;
  Values terms;
  for (const Value output : outputs) {
    if (output.size() == 1) add_terms(output, seen, terms);
  }
  trial.graph = builder.finish(chain(outputs, terms));
  Flags inputs(trial.ports.size(), true);
  inputs.resize(trial.graph.inputs.size());
  trial.is_data = dependents_of(trial.graph, inputs);
  return trial;
}

}  // namespace

std::optional<Trial> trace_trial(const Model& model, const Names& tensors, const ArrayViews& arrays) {
  try {
    return trace(model, tensors, arrays);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace gradloom::onnx
