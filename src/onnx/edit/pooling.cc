#include "onnx/edit/pooling.h"

#include "base/lists.h"
#include "onnx/edit/reinitialize.h"
#include "onnx/format/editor.h"
#include "onnx/format/keys.h"

namespace gradloom::onnx {
namespace {

std::string as_f32(const std::string& x, Patch& patch) {
  return patch.add("Cast", {x}, {{"to", int64_t{code_of(DType::kF32)}}});
}

// The last node's result gets this name, and is a matrix with a row for each sample.
Port append(Patch& patch, const char* name, int64_t width) {
  GraphDef& graph = patch.model.graph;
  patch.nodes.back().outputs = {patch.fresh.take(name)};
  graph.nodes = chain(std::move(graph.nodes), patch.nodes);
  const Port& like = graph.outputs[0];
  const bool has_axes = like.shape && !like.shape->empty();
  return {graph.nodes.back().outputs[0], DType::kF32, Shape{has_axes ? (*like.shape)[0] : Port::kDynamic, width},
          Names{has_axes ? like.axis_names[0] : "", ""}};
}

}  // namespace

// These operators have one form in every opset.
void add_pooling(Model& model, const std::string& tokens, int64_t width, const std::string& mask, bool takes_first) {
  FreshNames fresh(model);
  Patch patch = {model, fresh, "pooling", {{kAppendedKey, ""}}};
  const std::string x = as_f32(tokens, patch);
  const auto swapped = [&](const std::string& y) { return patch.add("Transpose", {y}, {{"perm", Ints{0, 2, 1}}}); };
  if (takes_first) {
    patch.add("Gather", {x, patch.add_initializer("_first", from_ints({DType::kI64, {}}, {0}))},
              {{"axis", int64_t{1}}});
  } else if (mask.empty()) {
    patch.add("Flatten", {patch.add("GlobalAveragePool", {swapped(x)})});
  } else {
    const std::string shape = patch.add_initializer("_shape", int_list({0, 1, -1}));
    const std::string row = patch.add("Reshape", {as_f32(mask, patch), shape});
    const std::string sum = patch.add("MatMul", {row, x});
    patch.add("Flatten", {patch.add("Div", {sum, patch.add("MatMul", {row, swapped(row)})})});
  }
  const Port output = append(patch, kEmbeddingName, width);
  model.graph.outputs.insert(model.graph.outputs.begin(), output);
}

Names append_head(Model& model, const std::string& vector, int64_t width, int64_t classes, std::uint64_t seed) {
  FreshNames fresh(model);
  Names parameters;
  for (const auto& [wanted, shape] :
       {std::pair("classifier.weight", Shape{classes, width}), std::pair("classifier.bias", Shape{classes})}) {
    const std::string& name = parameters.emplace_back(fresh.take(wanted));
    model.graph.initializers[name] = {Distribution::for_fan_in(width).draw({DType::kF32, shape}, seed, name)};
  }
  Patch patch = {model, fresh, "classifier", {{kAppendedKey, ""}}};
  patch.add("Gemm", {as_f32(vector, patch), parameters[0], parameters[1]}, {{"transB", int64_t{1}}});
  model.graph.outputs = {append(patch, "logits", classes)};
  return parameters;
}

}  // namespace gradloom::onnx
