#include "onnx/edit/dynamic_int8.h"

#include <utility>

namespace gradloom::onnx {
namespace {

std::string name_of(const Use& use) { return input_of(*use.node, use.input); }

// The nodes that give the same result from floats. There are none unless the layer is proved to be what it seems.
std::vector<NodeDef> float_layer(const Uses& uses, const Use& product, const DynamicLayer& layer,
                                 bool rounds_activations, Patch patch) {
  const Names& quantized = layer.quantizer->outputs;
  if (layer.dtype != DType::kF32 || quantized.size() != 3) return {};
  if (name_of(product.at(0)) != quantized[0] || name_of(product.at(2)) != quantized[2]) return {};
  const size_t data_scale = name_of(layer.scales[0]) == quantized[1] ? 0 : 1;
  if (name_of(layer.scales[data_scale]) != quantized[1]) return {};

  const auto stored = [&](const Use& use) -> std::optional<Type> {
    const std::string name = name_of(use);
    if (name.empty() || uses.stored(use) != name) return std::nullopt;
    return type_of(patch.model.graph.initializers.at(name).value);
  };
  const std::optional<Type> weight = stored(product.at(1));
  if (!weight || weight->rank() != 2) return {};
  const auto fits_columns = [&](const std::optional<Type>& type) {
    return type && type->rank() <= 1 && (type->size() == 1 || type->size() == weight->shape[1]);
  };
  const Use& scale = layer.scales[1 - data_scale];
  const std::string zero_point = name_of(product.at(3));
  if (!fits_columns(stored(scale)) || (!zero_point.empty() && !fits_columns(stored(product.at(3))))) return {};

  const std::string x = rounds_activations ? patch.add("DequantizeLinear", quantized) : input_of(*layer.quantizer, 0);
  patch.add("MatMul", {x, patch.add("DequantizeLinear", {name_of(product.at(1)), name_of(scale), zero_point})});
  patch.nodes.back().name = product.node->name;
  patch.nodes.back().outputs = {layer.result};
  return patch.nodes;
}

}  // namespace

std::optional<DynamicLayer> find_dynamic_layer(const Uses& uses, const Use& product) {
  DynamicLayer layer = {.quantizer = uses.producer(product, 0)};
  UseList next = uses.readers(product);
  const auto is_next = [&](std::string_view op) {
    return next.size() == 1 && next[0].node->is(op) && !next[0].node->outputs.empty();
  };
  if (!is_any(layer.quantizer, {"DynamicQuantizeLinear"}) || !is_next("Cast")) return std::nullopt;
  layer.dtype = dtype_from_code(attribute_or<int64_t>(*next[0].node, "to", 0));
  while (layer.scales.size() < 2) {
    next = uses.readers(next[0]);
    if (!is_next("Mul")) return std::nullopt;
    const Use factor = next[0].other();
    const NodeDef* source = uses.producer(factor, factor.input);
    if (layer.scales.empty() && is_any(source, {"Mul"})) {
      layer.scales = {{factor.graph, source, 0}, {factor.graph, source, 1}};
    } else {
      layer.scales.push_back(factor);
    }
    layer.result = next[0].node->outputs[0];
  }
  return layer;
}

void multiply_in_floats(Model& model, bool rounds_activations) {
  const auto is_integer_product = [](const NodeDef* node) { return node->is("MatMulInteger"); };
  if (std::ranges::none_of(all_nodes(model.graph), is_integer_product)) return;
  const Uses uses(model);
  FreshNames fresh(model);
  // The key is a graph, and the tensor there that the nodes give.
  std::map<std::pair<const GraphDef*, std::string>, std::vector<NodeDef>> replacements;
  for (const auto& [name, initializer] : model.graph.initializers) {
    for (const Use& use : uses.direct(name)) {
      if (use.input != 1 || !is_integer_product(use.node)) continue;
      const std::optional<DynamicLayer> layer = find_dynamic_layer(uses, use);
      if (!layer) continue;
      std::vector<NodeDef> nodes = float_layer(uses, use, *layer, rounds_activations, {model, fresh, layer->result});
      if (!nodes.empty()) replacements[{use.graph, layer->result}] = std::move(nodes);
    }
  }
  // The integer nodes stay, since the importer skips what no output needs.
  edit_graphs(model.graph, [&](GraphDef& graph, const GraphDef& original) {
    for (NodeDef& node : std::exchange(graph.nodes, {})) {
      const auto found = replacements.find({&original, node.outputs.empty() ? "" : node.outputs[0]});
      if (found == replacements.end()) {
        graph.nodes.push_back(std::move(node));
      } else {
        graph.nodes = chain(std::move(graph.nodes), found->second);
      }
    }
  });
}

}  // namespace gradloom::onnx
