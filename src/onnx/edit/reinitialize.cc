#include "onnx/edit/reinitialize.h"

#include <cmath>
#include <numbers>

#include "base/random.h"
#include "onnx/format/editor.h"

namespace gradloom::onnx {
namespace {

// Works out what each parameter is from the nodes that use it.
class Layers {
 public:
  explicit Layers(const GraphDef& graph) : graph_(graph), nodes_(all_nodes(graph)) {
    for (const NodeDef* node : nodes_) {
      for (const std::string& output : node->outputs) producers_[output] = node;
    }
    producers_.erase("");
  }

  // Each initializer's distribution, from the first of its uses that shows what it is.
  std::map<std::string, Distribution> distributions() const {
    std::map<std::string, Distribution> found;
    for (const NodeDef* node : nodes_) {
      for (size_t input = 0; input < node->inputs.size(); ++input) {
        const Operand weight = operand(*node, input);
        if (weight.name.empty()) continue;
        if (const std::optional<Distribution> known = distribution(*node, input)) found.emplace(weight.name, *known);
      }
    }
    return found;
  }

 private:
  // The initializer behind an input, if there is one, and its shape as the node sees it if it is a matrix.
  struct Operand {
    std::string name;
    Shape shape;

    int64_t length(int64_t axis) const {
      const int64_t rank = std::ssize(shape);
      return rank == 0 ? 1 : shape[std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank - 1)];
    }
  };

  Operand operand(const NodeDef& node, size_t input) const {
    std::string name = input_of(node, input);
    bool is_transposed = false;
    // Subgraphs may reuse each other's names, so the steps are bounded.
    for (int step = 0; step < kMaxNesting && producers_.contains(name); ++step) {
      const NodeDef& before = *producers_.at(name);
      if (!is_any(before, {"Identity", "Cast", "Transpose", "Reshape", "Unsqueeze"})) break;
      if (before.is("Transpose")) is_transposed = !is_transposed;
      name = input_of(before, 0);
    }
    if (!graph_.initializers.contains(name)) return {};
    Shape shape = graph_.initializers.at(name).value.shape();
    if (is_transposed && shape.size() == 2) std::ranges::reverse(shape);
    return {name, shape};
  }

  // How many inputs each of a layer's outputs sums, as PyTorch counts them.
  std::optional<int64_t> fan_in(const NodeDef& node) const {
    const Operand left = operand(node, 0);
    const Operand right = operand(node, 1);
    const auto flag = [&](const char* name) { return attribute_or<int64_t>(node, name, 0) != 0; };
    if (is_any(node, {"MatMul", "Gemm"}) && !right.name.empty()) return right.length(flag("transB") ? -1 : -2);
    if (is_any(node, {"MatMul", "Gemm"}) && !left.name.empty()) return left.length(flag("transA") ? -2 : -1);
    if (is_any(node, {"RNN", "GRU", "LSTM"}) && !operand(node, 2).name.empty()) return operand(node, 2).length(-1);
    if (right.shape.empty()) return std::nullopt;
    if (is_any(node, {"Conv", "ConvTranspose"})) return element_count(sublist(right.shape, 1));
    if (!is_ml(node, "LinearClassifier") && !is_ml(node, "LinearRegressor")) return std::nullopt;
    const int64_t classes = std::ssize(attribute_or(node, "classlabels_ints", Ints())) +
                            std::ssize(attribute_or(node, "classlabels_strings", Names()));
    return element_count(right.shape) / std::max<int64_t>({classes, attribute_or<int64_t>(node, "targets", 1), 1});
  }

  // What is added to a product is its bias, and what is added to a scaled tensor is a normalisation's.
  std::optional<Distribution> added_to(const std::string& other) const {
    if (!producers_.contains(other)) return std::nullopt;
    const NodeDef& before = *producers_.at(other);
    if (const std::optional<int64_t> fan = fan_in(before)) return Distribution::for_fan_in(*fan);
    return before.is("Mul") ? std::optional(Distribution::constant(0)) : std::nullopt;
  }

  std::optional<Distribution> distribution(const NodeDef& node, size_t input) const {
    if (const std::optional<int64_t> fan = fan_in(node)) return Distribution::for_fan_in(*fan);
    if (node.is("Gather") && input == 0) return Distribution{Distribution::Kind::kNormal, 1};
    if (node.is("PRelu") && input == 1) return Distribution::constant(0.25);
    if (node.is("Mul")) return Distribution::constant(1);
    if (node.is("Add") && input < 2) return added_to(input_of(node, 1 - input));
    if (!node.op_type.ends_with("Normalization") || node.op_type.starts_with("Embed") || input == 0)
      return std::nullopt;
    const size_t scale = node.op_type.starts_with("Skip") ? 2 : 1;
    const bool is_variance = node.is("BatchNormalization") && input == 4;
    return Distribution::constant(input == scale || is_variance ? 1 : 0);
  }

  const GraphDef& graph_;
  std::vector<const NodeDef*> nodes_;
  std::map<std::string, const NodeDef*> producers_;
};

}  // namespace

Distribution Distribution::for_fan_in(int64_t fan_in) {
  return {Kind::kUniform, 1 / std::sqrt(std::max<int64_t>(fan_in, 1))};
}

Tensor Distribution::draw(const Type& type, std::uint64_t seed, const std::string& name) const {
  if (kind == Kind::kConstant) return filled(type, scale);
  std::uint64_t key = seed;
  for (const unsigned char letter : name) key = random_bits(key, letter);
  const auto number = [&](std::uint64_t index) {
    const double first = random_uniform(key, 2 * index);
    if (kind == Kind::kUniform) return scale * (2 * first - 1);
    const double angle = 2 * std::numbers::pi * random_uniform(key, 2 * index + 1);
    return scale * std::sqrt(-2 * std::log(1 - first)) * std::cos(angle);  // Box and Muller's transform
  };
  Tensor tensor = uninitialized(type);
  visit_dtype(type.dtype, [&]<class T>() {
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.data<T>()[i] = convert_element<T>(number(i));
  });
  return tensor;
}

Names reinitialize(Model& model, const Names& names, std::uint64_t seed) {
  const std::map<std::string, Distribution> distributions = Layers(model.graph).distributions();
  const Distribution fallback = {Distribution::Kind::kNormal, kFallbackDeviation};
  Names unknown;
  for (const std::string& name : names) {
    const bool is_known = distributions.contains(name);
    if (!is_known) unknown.push_back(name);
    Tensor& value = model.graph.initializers.at(name).value;
    value = (is_known ? distributions.at(name) : fallback).draw(type_of(value), seed, name);
  }
  return unknown;
}

}  // namespace gradloom::onnx
