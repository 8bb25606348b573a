// The ONNX importer, as running uses it and as training does. What it imports must verify.
#include "fuzzer.h"
#include "ir/verify.h"
#include "onnx/evidence/parameters.h"
#include "onnx/evidence/restore.h"
#include "onnx/format/file.h"
#include "onnx/import/import.h"

using namespace gradloom;

namespace {

Type declared_type(const onnx::Port& port) {
  Shape shape = port.shape.value_or(Shape());
  std::ranges::replace(shape, onnx::Port::kDynamic, 2);
  return {port.dtype.value_or(DType::kF32), shape};
}

// A user's data is as large as their file of it, so a model cannot inflate it.
Tensor small_data(Value input) {
  Shape lengths = input.shape();
  std::erase(lengths, 0);
  check(element_count(lengths) <= 1024, "there is no data that large");
  return filled(input.type(), 1);
}

void import(const onnx::Model& model, const std::vector<onnx::Parameter>& parameters, onnx::Form form) {
  Builder builder;
  onnx::ImportRequest request = {.outputs = onnx::names_of(model.graph.outputs),
                                 .key = builder.input({DType::kU64, {}}),
                                 .batch_norm = form,
                                 .dropout = form,
                                 .specialize = small_data};
  for (const onnx::Port& port : model.graph.inputs) request.values[port.name] = builder.input(declared_type(port));
  for (const onnx::Parameter& parameter : parameters) {
    if (parameter.kind == onnx::Parameter::Kind::kConstant) continue;
    request.values[parameter.name] = builder.input(type_of(model.graph.initializers.at(parameter.name).value));
  }
  const Values outputs = onnx::import_model(builder, model, request).outputs;
  fuzz::must_succeed([&] { verify(builder.finish(outputs)); });
}

}  // namespace

int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  fuzz::may_refuse([&] {
    const onnx::Model model = onnx::read_model(fuzz::as_file(bytes, size));
    fuzz::may_refuse([&] { import(model, {}, onnx::Form::kAsSpecified); });
    onnx::Inquiry inquiry(model);
    const onnx::Model restored = onnx::restore_parameters(model, {}, inquiry);
    import(restored, onnx::find_parameters(restored), onnx::Form::kTraining);
  });
  return 0;
}
