#include "onnx/edit/adapter.h"

#include <utility>

#include "onnx/edit/layers.h"
#include "onnx/edit/reinitialize.h"
#include "onnx/format/editor.h"
#include "onnx/format/stored_value.h"

namespace gradloom::onnx {
namespace {

// The nodes that add the factors' share to one layer's result.
std::vector<NodeDef> branch_beside(const Layer& layer, const Factors& factors, Model& model, FreshNames& fresh) {
  const NodeDef& node = *layer.use.node;
  Patch patch = {model, fresh, layer.result + "_lora", {{kBranchOf, layer.result}}};
  const auto in_layers_type = [&](const std::string& name) {
    return layer.dtype == DType::kF32 ? name : patch.add("Cast", {name}, {{"to", int64_t{code_of(layer.dtype)}}});
  };
  const auto scaled = [&](const std::string& x, double factor) {
    return factor == 1 ? x : patch.add("Mul", {x, patch.add_initializer("_scale", filled({layer.dtype, {}}, factor))});
  };
  const std::string a = in_layers_type(factors.a);
  const std::string b = in_layers_type(factors.b);

  std::string change;
  if (layer.use.is({"Conv", "ConvInteger"})) {
    change = patch.add("Conv", {scaled(patch.add("Conv", {layer.data, a}, node.attributes), factors.scale), b});
  } else {
    // The change to the matrix that multiplies is B A, or its transpose. The data meets the nearer factor first.
    const bool is_transposed = factors.is_transposed != layer.is_transposed;
    const std::string left = is_transposed ? patch.add("Transpose", {a}) : b;
    const std::string right = is_transposed ? patch.add("Transpose", {b}) : a;
    const bool is_data_first = layer.use.input == 1;
    const bool transposes_data = attribute_or<int64_t>(node, is_data_first ? "transA" : "transB", 0) != 0;
    const std::string x = transposes_data ? patch.add("Transpose", {layer.data}) : layer.data;
    const std::string narrow = scaled(patch.add("MatMul", is_data_first ? Names{x, left} : Names{right, x}),
                                      factors.scale * attribute_or(node, "alpha", 1.0));
    change = patch.add("MatMul", is_data_first ? Names{narrow, right} : Names{left, narrow});
  }
  patch.add("Add", {fresh.take(layer.result + "_base"), change});
  patch.nodes.back().outputs = {layer.result};
  return patch.nodes;
}

// A tensor's first axis against the others, or the transpose of that.
std::vector<double> as_matrix(const Tensor& tensor, bool is_transposed) {
  const int64_t rows = tensor.shape()[0];
  return to_doubles(is_transposed ? transposed(tensor.reshaped({rows, tensor.size() / rows})) : tensor);
}

void merge(Tensor& weight, const Tensor& a, const Tensor& b, bool is_transposed, double scale) {
  const std::vector<double> left = as_matrix(is_transposed ? a : b, is_transposed);
  const std::vector<double> right = as_matrix(is_transposed ? b : a, is_transposed);
  const int64_t rank = a.shape()[0];
  const int64_t columns = weight.size() / weight.shape()[0];
  for (int64_t i = 0; i < weight.shape()[0]; ++i) {
    std::vector<double> row = to_doubles(rows_of(weight, i, i + 1));
    for (int64_t k = 0; k < rank; ++k) {
      const double factor = scale * left[i * rank + k];
      for (int64_t j = 0; j < columns; ++j) row[j] += factor * right[k * columns + j];
    }
    convert_elements(DType::kF64, row.data(), weight.dtype(), rows_of(weight, i, i + 1).data(), columns);
  }
}

}  // namespace

std::string factor_name(const LayerWeight& weight, char letter) {
  return strf("{}.lora_{}.weight", weight.module, letter);
}

std::map<std::string, Factors> add_factors(Model& model, const std::vector<LayerWeight>& weights, int64_t rank,
                                           std::uint64_t seed) {
  FreshNames fresh(model);
  std::map<std::string, Factors> added;
  for (const LayerWeight& weight : weights) {
    const Layer& first = weight.layers[0];
    const Factors& factors = added[weight.name] = {
        .a = fresh.take(factor_name(weight, 'A')),
        .b = fresh.take(factor_name(weight, 'B')),
        .is_transposed = weight.shape.size() == 2 && (first.use.input == 1) != first.is_transposed,
        .is_mergeable = !weight.is_quantized && !weight.has_other_uses};
    const int64_t outputs = weight.shape[factors.is_transposed ? 1 : 0];
    const Shape inputs = without(weight.shape, {factors.is_transposed ? 1 : 0});
    const Distribution start = Distribution::for_fan_in(element_count(inputs));
    model.graph.initializers[factors.a] = {start.draw({DType::kF32, chain(Shape{rank}, inputs)}, seed, factors.a)};
    model.graph.initializers[factors.b] = {
        zeros({DType::kF32, chain(Shape{outputs, rank}, Shape(inputs.size() - 1, 1))})};
  }
  return added;
}

void add_branches(Model& model, const Adapter& adapter) {
  if (adapter.factors.empty()) return;
  FreshNames fresh(model);
  // The key is a graph, and the tensor there that the nodes add to.
  std::map<std::pair<const GraphDef*, std::string>, std::vector<NodeDef>> branches;
  for (const LayerWeight& weight : find_layer_weights(model)) {
    if (!adapter.factors.contains(weight.name)) continue;
    for (const Layer& layer : weight.layers) {
      std::vector<NodeDef>& nodes = branches[{layer.use.graph, layer.result}];
      check(nodes.empty(), "both operands of '{}' are weights; choose one with --lora-target", layer.use.node->label());
      nodes = branch_beside(layer, adapter.factors.at(weight.name), model, fresh);
    }
  }
  edit_graphs(model.graph, [&](GraphDef& graph, const GraphDef& original) {
    for (NodeDef& node : std::exchange(graph.nodes, {})) {
      const auto branch = node.outputs.empty() ? branches.end() : branches.find({&original, node.outputs[0]});
      graph.nodes.push_back(std::move(node));
      if (branch == branches.end()) continue;
      graph.nodes.back().outputs[0] = branch->second.back().inputs[0];
      graph.nodes = chain(std::move(graph.nodes), branch->second);
    }
  });
}

void merge_adapter(Model& model, Adapter adapter) {
  std::map<std::string, Initializer>& initializers = model.graph.initializers;
  for (const auto& [name, factors] : std::exchange(adapter.factors, {})) {
    if (!factors.is_mergeable) {
      adapter.factors[name] = factors;
      continue;
    }
    merge(initializers.at(name).value, initializers.at(factors.a).value, initializers.at(factors.b).value,
          factors.is_transposed, factors.scale);
    initializers.erase(factors.a);
    initializers.erase(factors.b);
  }
  add_branches(model, adapter);
}

}  // namespace gradloom::onnx
