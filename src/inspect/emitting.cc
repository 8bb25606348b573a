#include "inspect/emitting.h"

#include "ops/ops.h"

namespace gradloom {
namespace {

// ONNX has no assertion, but an index out of range fails a run, and runtimes then name the node. This makes each of the
// outputs wait for a gather whose index is in range only while `array` has these contents.
void require_contents(const std::string& name, Value array, const Tensor& contents, Values& outputs) {
  Builder& builder = array.builder();
  const Builder::Scope scope(builder, {.source = strf("'{}' must be as it was when this model was written", name)});
  const Value expected = constant(builder, contents);
  Value is_same = equal(array, expected);
  if (is_float(array.dtype())) {
    const Value expects_nan = is_nan(expected);
    is_same = is_same | (is_nan(array) & expects_nan);
  }
  const Value differences = sum_all(convert(~is_same, DType::kI64));
  const Value one = gather(constant(builder, filled({DType::kF32, {1}}, 1)), differences, 0);
  for (Value& output : outputs) {
    const Node* producer = output.producer();
    const Builder::Scope own(builder, producer != nullptr ? producer->origin : Origin());
    const Value factor = convert(one, output.dtype());
    output = output.dtype() == DType::kBool ? output & factor : output * factor;
  }
}

}  // namespace

bool stays_a_weight(const Weight& weight, const onnx::Names& specialized) {
  return weight.is_trainable || (weight.kind == Weight::Kind::kWeight && !onnx::has(specialized, weight.name));
}

void require_specialized(const Network& network, const onnx::Names& specialized, const LoadedBatch& loaded,
                         const Values& arrays, Values& outputs) {
  const onnx::Names names = onnx::names_of(network.ports());
  for (size_t i = 0; i < names.size(); ++i) {
    if (network.array_axis(names[i]) > 0)
      network.notify(strf("the written model takes '{}' with its samples on axis 0", names[i]));
    if (!onnx::has(specialized, names[i])) continue;
    network.notify(strf("a shape depends on the contents of '{}', so the written model fails on any others", names[i]));
    require_contents(names[i], arrays[i], loaded.buffers[i], outputs);
  }
}

onnx::Names renumbered_arrays(const Network& network, const Feed& feed, const Dataset& data) {
  onnx::Names names;
  for (size_t i = 0; i < network.ports().size(); ++i) {
    const std::string& name = network.ports()[i].name;
    if (onnx::has(onnx::names_of(network.model().graph.inputs), name)) continue;  // it has no labels, and may be large
    const Tensor& fed = feed.array(i);
    const Tensor given = converted(network.arranged(data).at(name), fed.dtype()).reshaped(fed.shape());
    if (!identical(given, fed)) names.push_back(name);
  }
  return names;
}

}  // namespace gradloom
