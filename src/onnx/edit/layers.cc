#include "onnx/edit/layers.h"

#include "onnx/edit/dynamic_int8.h"
#include "onnx/edit/head.h"
#include "onnx/format/torch_call.h"

namespace gradloom::onnx {
namespace {

bool quantizes(const Use& use) { return use.input == 0 && use.is({"QuantizeLinear", "DequantizeLinear"}); }

bool ignores_values(const Use& use) { return use.is({"Shape"}) || (use.is({"CastLike"}) && use.input == 1); }

bool applies_weight(const Use& use, const Shape& shape) {
  if (use.node->outputs.empty() || use.node->inputs.size() < 2) return false;
  if (use.is({"Conv", "ConvInteger"})) {
    return use.input == 1 && shape.size() > 2 && attribute_or<int64_t>(*use.node, "group", 1) == 1;
  }
  const bool takes_codes = use.is({"MatMulInteger"}) || use.is_packed_product();
  return shape.size() == 2 && (use.is({"MatMul", "Gemm"}) ? use.input < 2 : takes_codes && use.input == 1);
}

// The shape of the weight that an initializer holds, or of the matrix that its readers unpack from it.
Shape weight_shape(const UseList& readers, const Initializer& stored) {
  if (stored.nibbles) return stored.nibbles->shape;
  for (const Use& use : readers) {
    if (!use.is_packed_product() || use.input != 1) continue;
    const auto rows = attribute_or<int64_t>(*use.node, "N", 0);
    const auto columns = attribute_or<int64_t>(*use.node, "K", 0);
    const int64_t most_codes = 4 * stored.value.size();
    return rows > 0 && columns > 0 && columns <= most_codes / rows ? Shape{rows, columns} : Shape();
  }
  return stored.value.shape();
}

// A quantized layer's floats have the type of its scales.
DType scale_type(const GraphDef& graph, const NodeDef& node, size_t input) {
  const auto scale = graph.initializers.find(input_of(node, input));
  return scale == graph.initializers.end() ? DType::kF32 : scale->second.value.dtype();
}

// Whether a reader's output is still the weight. What the reader changes is noted in `layer`.
bool passes_on(const GraphDef& graph, Layer& layer, const Shape& shape) {
  const NodeDef& node = *layer.use.node;
  if (node.is("Transpose") && shape.size() == 2) {
    if (attribute_or(node, "perm", Ints()) != Ints{0, 1}) layer.is_transposed = !layer.is_transposed;
    return true;
  }
  if (node.is("Cast")) layer.dtype = dtype_from_code(attribute_or<int64_t>(node, "to", 0));
  if (node.is("DequantizeLinear")) layer.dtype = scale_type(graph, node, 1);
  return layer.use.is({"Identity", "Cast"}) || quantizes(layer.use);
}

// Finds a product's operand and result as floats, if it has those.
bool find_float_tensors(const GraphDef& graph, const Uses& uses, Layer& layer) {
  const NodeDef& node = *layer.use.node;
  const char* flag = layer.use.input == 0 ? "transA" : "transB";
  const bool is_packed = layer.use.is_packed_product();
  if (attribute_or<int64_t>(node, flag, is_packed ? 1 : 0) != 0) layer.is_transposed = !layer.is_transposed;
  if (is_packed) layer.dtype = scale_type(graph, node, 2);
  layer.data = node.inputs[1 - layer.use.input];
  layer.result = node.outputs[0];
  if (!layer.use.is({"MatMulInteger", "ConvInteger"})) return is_float(layer.dtype);

  const std::optional<DynamicLayer> dynamic = find_dynamic_layer(uses, layer.use);
  if (!dynamic) return false;
  layer.data = input_of(*dynamic->quantizer, 0);
  layer.dtype = DType::kF32;
  layer.result = dynamic->result;
  return true;
}

bool is_last_layer(const Uses& uses, const Use& use) {
  UseList pending = uses.readers(use);
  std::set<const NodeDef*> seen;
  for (size_t i = 0; i < pending.size(); ++i) {
    const Use next = pending[i];
    if (ignores_values(next) || !seen.insert(next.node).second) continue;
    if (!may_follow_head(*next.node) && !quantizes(next)) return false;
    pending = chain(std::move(pending), uses.readers(next));
  }
  return true;
}

LayerWeight follow_weight(const GraphDef& graph, const Uses& uses, const std::string& name, const Initializer& stored) {
  const Tensor& value = stored.value;
  LayerWeight weight = {
      .name = name, .shape = weight_shape(uses.direct(name), stored), .is_quantized = !is_float(value.dtype())};
  if (weight.shape.size() < 2 || value.size() == 0) return weight;
  // Each is a reader, with what the weight has become on the way there.
  std::vector<Layer> pending;
  for (const Use& use : uses.direct(name)) pending.push_back({.use = use, .dtype = value.dtype()});
  for (size_t i = 0; i < pending.size(); ++i) {
    Layer layer = pending[i];
    const Use use = layer.use;
    if (applies_weight(use, weight.shape) && find_float_tensors(graph, uses, layer)) {
      weight.layers.push_back(layer);
    } else if (passes_on(graph, layer, weight.shape)) {
      weight.is_quantized |= quantizes(use);
      for (const Use& next : uses.readers(use)) pending.push_back({next, layer.is_transposed, layer.dtype});
    } else if (!ignores_values(use)) {
      weight.has_other_uses = true;
    }
  }
  weight.is_head =
      std::ranges::any_of(weight.layers, [&](const Layer& layer) { return is_last_layer(uses, layer.use); });
  return weight;
}

std::string module_of(const LayerWeight& weight) {
  const size_t suffix = weight.name.rfind(".weight");
  const std::string path =
      suffix != std::string::npos ? weight.name.substr(0, suffix) : module_path(*weight.layers[0].use.node);
  return path.empty() ? weight.name : path;
}

}  // namespace

std::vector<LayerWeight> find_layer_weights(const Model& model) {
  const Uses uses(model);
  std::vector<LayerWeight> weights;
  std::map<std::string, int> namesakes;
  for (const auto& [name, initializer] : model.graph.initializers) {
    LayerWeight weight = follow_weight(model.graph, uses, name, initializer);
    if (weight.layers.empty()) continue;
    weight.module = module_of(weight);
    if (const int count = ++namesakes[weight.module]; count > 1) weight.module += strf(":{}", count);
    weights.push_back(std::move(weight));
  }
  return weights;
}

}  // namespace gradloom::onnx
