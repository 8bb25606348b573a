#include "inspect/assumed_data.h"

namespace gradloom {
namespace {

using onnx::Port;

constexpr int64_t kOpenLength = 32;

Type assumed_type(const Port& port, const Network& network) {
  if (!port.shape || !port.dtype) fail("the input '{0}' declares no shape; give --data {0}=FILE", port.name);
  Shape shape = *port.shape;
  if (!shape.empty() && shape[0] == Port::kDynamic) shape[0] = network.batch_size();
  std::ranges::replace(shape, Port::kDynamic, kOpenLength);
  return {*port.dtype, shape};
}

// Every label is the ignored one, which is valid for any number of classes.
Tensor assumed_target(const Loss& loss, const Type& output) {
  if (!has_classes(loss) || loss.kind == "bce" || output.rank() == 0) return zeros(output);
  // Images have their classes first, and sequences last.
  const int64_t axis = loss.class_axis.value_or(output.rank() > 3 ? 1 : -1);
  const Shape rows = without(output.shape, {axis < 0 ? axis + output.rank() : axis});
  return filled({DType::kI64, rows}, static_cast<double>(loss.ignore_index));
}

// The model may have been exported for another number of samples.
Tensor with_samples(const Tensor& array, int64_t samples) {
  if (array.shape().empty() || array.size() == 0) return array;
  const double element = to_doubles(rows_of(array.reshaped({array.size()}), 0, 1))[0];
  return filled({array.dtype(), chain(Shape{samples}, sublist(array.shape(), 1))}, element);
}

}  // namespace

// A label cannot be a loss, so the first output that may hold floats stands in.
Loss assumed_loss(const onnx::Model& model) {
  const std::vector<onnx::Port>& outputs = model.graph.outputs;
  auto output =
      std::ranges::find_if(outputs, [](const onnx::Port& port) { return port.dtype && is_float(*port.dtype); });
  if (output == outputs.end()) output = outputs.end() - 1;
  return {.kind = "model", .output = output->name};
}

Types assume_output_types(const Network& network) {
  const onnx::Model& model = network.model();
  Builder builder;
  onnx::ImportRequest request = {.batch_norm = onnx::Form::kInference, .dropout = onnx::Form::kInference};
  for (const Loss& loss : network.losses()) request.outputs.push_back(loss.output);
  for (const Port& port : network.ports()) {
    if (std::ranges::count(model.graph.inputs, port.name, &Port::name) > 0) {
      request.values[port.name] = builder.input(assumed_type(port, network), port.name);
    }
  }
  request.key = builder.input({DType::kU64, {}});
  request.specialize = [](Value input) { return filled(input.type(), 1); };
  return with_context(model.label(), [&] { return types_of(onnx::import_model(builder, model, request).outputs); });
}

Arrays assume_data(const Network& network) {
  const std::vector<Loss>& losses = network.losses();
  const Types outputs = std::ranges::any_of(losses, needs_target) ? assume_output_types(network) : Types();
  Arrays data;
  onnx::Names descriptions;
  for (const Port& port : network.ports()) {
    const auto loss = std::ranges::find(losses, port.name, &Loss::target);
    const Tensor array = !port.shape && loss != losses.end() && needs_target(*loss)
                             ? assumed_target(*loss, outputs[loss - losses.begin()])
                             : filled(assumed_type(port, network), 1);
    data[port.name] = network.has_samples(port.name) ? with_samples(array, network.batch_size()) : array;
    descriptions.push_back(strf("'{}' as {}", port.name, type_of(data[port.name])));
  }
  network.notify(strf("assuming {}; --data gives the real shapes", join(descriptions)));
  return data;
}

}  // namespace gradloom
