#include "onnx/edit/layers.h"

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
  return shape.size() == 2 &&
         (use.is({"MatMul", "Gemm"}) ? use.input < 2 : use.is({"MatMulInteger"}) && use.input == 1);
}

// Whether a reader's output is still the weight. What the reader changes is noted in `layer`.
bool passes_on(const GraphDef& graph, Layer& layer, const Shape& shape) {
  const NodeDef& node = *layer.use.node;
  if (node.is("Transpose") && shape.size() == 2) {
    if (attribute_or(node, "perm", Ints()) != Ints{0, 1}) layer.is_transposed = !layer.is_transposed;
    return true;
  }
  if (node.is("Cast")) layer.dtype = dtype_from_code(attribute_or<int64_t>(node, "to", 0));
  if (node.is("DequantizeLinear")) {
    const auto scale = graph.initializers.find(input_of(node, 1));
    layer.dtype = scale == graph.initializers.end() ? DType::kF32 : scale->second.value.dtype();
  }
  return layer.use.is({"Identity", "Cast"}) || quantizes(layer.use);
}

// Finds a product's operand and result as floats, if it has those.
bool find_float_tensors(const Uses& uses, Layer& layer) {
  const NodeDef& node = *layer.use.node;
  const char* flag = layer.use.input == 0 ? "transA" : "transB";
  if (attribute_or<int64_t>(node, flag, 0) != 0) layer.is_transposed = !layer.is_transposed;
  layer.data = node.inputs[1 - layer.use.input];
  layer.result = node.outputs[0];
  if (!layer.use.is({"MatMulInteger", "ConvInteger"})) return is_float(layer.dtype);

  // The integer sums are cast, and multiplied by the scales of both operands, together or in turn.
  const NodeDef* quantizer = uses.producer(layer.use, 0);
  UseList next = uses.readers(layer.use);
  const auto is_next = [&](std::string_view op) {
    return next.size() == 1 && next[0].node->is(op) && !next[0].node->outputs.empty();
  };
  if (!is_any(quantizer, {"DynamicQuantizeLinear"}) || !is_next("Cast")) return false;
  layer.data = input_of(*quantizer, 0);
  layer.dtype = DType::kF32;
  for (int scales = 0; scales < 2;) {
    next = uses.readers(next[0]);
    if (!is_next("Mul")) return false;
    const NodeDef* factor = uses.producer(next[0], 1 - next[0].input);
    scales += is_any(factor, {"Mul"}) ? 2 : 1;
    layer.result = next[0].node->outputs[0];
  }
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

LayerWeight follow_weight(const GraphDef& graph, const Uses& uses, const std::string& name, const Tensor& value) {
  LayerWeight weight = {.name = name, .shape = value.shape(), .is_quantized = !is_float(value.dtype())};
  // Each is a reader, with what the weight has become on the way there.
  std::vector<Layer> pending;
  for (const Use& use : uses.direct(name)) pending.push_back({.use = use, .dtype = value.dtype()});
  for (size_t i = 0; i < pending.size(); ++i) {
    Layer layer = pending[i];
    const Use use = layer.use;
    if (applies_weight(use, weight.shape) && find_float_tensors(uses, layer)) {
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
    if (initializer.value.shape().size() < 2 || initializer.value.size() == 0) continue;
    LayerWeight weight = follow_weight(model.graph, uses, name, initializer.value);
    if (weight.layers.empty()) continue;
    weight.module = module_of(weight);
    if (const int count = ++namesakes[weight.module]; count > 1) weight.module += strf(":{}", count);
    weights.push_back(std::move(weight));
  }
  return weights;
}

}  // namespace gradloom::onnx
