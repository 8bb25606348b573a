#include "onnx/edit/head.h"

#include <ranges>

#include "onnx/edit/reinitialize.h"
#include "onnx/edit/uses.h"
#include "onnx/format/file.h"

namespace gradloom::onnx {
namespace {

bool is_arithmetic(const NodeDef& node) { return is_any(node, {"Add", "Sub", "Mul", "Div"}); }

// A tensor in the file, and the way from there to a node that reads it.
struct Stored {
  Tensor value;
  Names way;  // the tensor that the node reads comes first
  Type seen;  // by the node
  bool is_transposed = false;
};

class Replacer {
 public:
  Replacer(Model& model, int64_t classes)
      : graph_(model.graph), producers_(model.graph), uses_(model), fresh_(model), classes_(classes) {}

  void replace_before(const std::string& output) {
    NodeDef& layer = editable(layer_before(output));
    const Stored weight = stored_input(layer, 1);
    const Shape& shape = weight.seen.shape;
    check(layer.is("Conv") ? shape.size() > 2 && attribute_or<int64_t>(layer, "group", 1) == 1 : shape.size() == 2,
          "its last layer '{}' is neither a plain matrix product nor a convolution of one group", layer.label());
    const int64_t axis = layer.is("Conv") || attribute_or<int64_t>(layer, "transB", 0) != 0 ? 0 : 1;
    old_classes_ = shape[axis];
    axes_after_classes_ = std::ssize(shape) - 2;
    renew(layer, 1, weight, axis);
    if (!input_of(layer, 2).empty()) renew_bias(layer, 2);
    follow(layer);
  }

  const Names& parameters() const { return parameters_; }
  const std::set<std::string>& changed() const { return changed_; }

 private:
  NodeDef& editable(const NodeDef& node) { return graph_.nodes[&node - graph_.nodes.data()]; }

  std::optional<Stored> stored_behind(const std::string& name) const {
    Stored stored = {.way = {name}};
    int64_t cast = 0;
    for (const NodeDef* node = producers_.of(name); is_any(node, {"Identity", "Cast", "Transpose"});
         node = producers_.of(stored.way.back())) {
      if (node->is("Transpose")) stored.is_transposed = !stored.is_transposed;
      if (cast == 0) cast = attribute_or<int64_t>(*node, "to", 0);
      stored.way.push_back(input_of(*node, 0));
    }
    const std::optional<Tensor> value = producers_.known_value(stored.way.back());
    if (!value || (stored.is_transposed && value->shape().size() != 2)) return std::nullopt;
    stored.value = *value;
    stored.seen = {cast == 0 ? value->dtype() : dtype_from_code(cast), value->shape()};
    if (stored.is_transposed) std::ranges::reverse(stored.seen.shape);
    return stored;
  }

  Stored stored_input(const NodeDef& node, size_t input) const {
    const std::optional<Stored> stored = stored_behind(input_of(node, input));
    if (!stored || !is_float(stored->value.dtype())) {
      fail("the {} '{}' reads '{}', which is computed or quantized; expected a float weight", node.op_type,
           node.label(), input_of(node, input));
    }
    return *stored;
  }

  const NodeDef& layer_before(std::string name) const {
    for (;;) {
      const NodeDef* node = producers_.of(name);
      check(node != nullptr, "no layer computes '{}'", name);
      if (is_any(*node, {"Gemm", "MatMul", "Conv"})) return *node;
      check(may_follow_head(*node),
            "'{}' comes from the {} '{}'; expected a Gemm, a MatMul or a Conv, and after it only activations, pooling "
            "and changes of shape",
            name, node->op_type, node->label());
      name = input_of(*node, is_arithmetic(*node) && stored_behind(input_of(*node, 0)) ? 1 : 0);
    }
  }

  // Where a shape holds the old classes: where the layer puts them, or else last.
  std::optional<int64_t> class_axis(const Shape& shape) const {
    const int64_t usual = std::ssize(shape) - 1 - axes_after_classes_;
    if (usual >= 0 && shape[usual] == old_classes_) return usual;
    const int64_t after_last = shape.rend() - std::ranges::find(shape | std::views::reverse, old_classes_);
    return after_last > 0 ? std::optional(after_last - 1) : std::nullopt;
  }

  bool is_private(const Stored& stored) const {
    return graph_.initializers.contains(stored.way.back()) &&
           std::ranges::all_of(stored.way, [&](const std::string& name) { return uses_.direct(name).size() == 1; });
  }

  // Gives the node an initializer of its own, since other nodes read the old one too.
  std::string give_own(NodeDef& node, size_t input, Tensor value) {
    node.inputs[input] = fresh_.take(node.inputs[input] + "_head");
    graph_.initializers[node.inputs[input]] = {std::move(value)};
    return node.inputs[input];
  }

  void renew(NodeDef& node, size_t input, const Stored& stored, int64_t axis) {
    Type type = stored.seen;
    type.shape[axis] = classes_;
    if (!is_private(stored)) return parameters_.push_back(give_own(node, input, zeros(type)));
    if (stored.is_transposed) std::ranges::reverse(type.shape);
    graph_.initializers.at(stored.way.back()).value = zeros({stored.value.dtype(), type.shape});
    parameters_.push_back(stored.way.back());
    changed_.insert(stored.way.begin(), stored.way.end());
  }

  void renew_bias(NodeDef& node, size_t input) {
    const Stored bias = stored_input(node, input);
    if (const std::optional<int64_t> axis = class_axis(bias.seen.shape)) renew(node, input, bias, *axis);
  }

  // An input that lists a result's lengths, whole or in pieces. Returns whether it held the classes.
  bool renew_lengths(NodeDef& node, size_t input) {
    if (const std::optional<Stored> stored = stored_behind(input_of(node, input))) {
      Ints lengths = to_ints(stored->value);
      const std::optional<int64_t> axis = class_axis(lengths);
      if (!axis) return false;
      lengths[*axis] = classes_;
      if (is_private(*stored)) {
        graph_.initializers.at(stored->way.back()).value = from_ints(type_of(stored->value), lengths);
      } else {
        give_own(node, input, from_ints(stored->seen, lengths));
      }
      return true;
    }
    const NodeDef* pieces = producers_.of(input_of(node, input));
    if (!is_any(pieces, {"Concat"})) return false;
    Ints order = iota(0, std::ssize(pieces->inputs));
    if (axes_after_classes_ == 0) std::ranges::reverse(order);
    return std::ranges::any_of(order, [&](int64_t piece) { return renew_lengths(editable(*pieces), piece); });
  }

  void adjust(NodeDef& node, const std::set<std::string>& scores) {
    if (node.is("Reshape")) renew_lengths(node, 1);
    if (node.is("Resize")) renew_lengths(node, 3);
    for (size_t input = 0; is_arithmetic(node) && input < node.inputs.size(); ++input) {
      if (scores.contains(node.inputs[input])) continue;
      if (node.is("Add") || stored_input(node, input).value.size() > 1) renew_bias(node, input);
    }
  }

  void follow(const NodeDef& layer) {
    std::set<std::string> scores(layer.outputs.begin(), layer.outputs.end());
    std::set<std::string> choices;  // of a class, by its position
    for (NodeDef& node : graph_.nodes) {
      if (node.is("Shape") || !(node.reads_any(scores) || node.reads_any(choices))) continue;
      check(may_follow_head(node), "the {} '{}' comes after its last layer, and may need the old {} classes",
            node.op_type, node.label(), old_classes_);
      if (node.is("ArgMax") || !node.reads_any(scores)) {
        choices.insert(node.outputs.begin(), node.outputs.end());
        continue;
      }
      adjust(node, scores);
      scores.insert(node.outputs.begin(), node.outputs.end());
    }
    changed_.insert(scores.begin(), scores.end());
    for (Port& output : graph_.outputs) {
      if (!scores.contains(output.name) || !output.shape) continue;
      if (const std::optional<int64_t> axis = class_axis(*output.shape)) (*output.shape)[*axis] = classes_;
    }
  }

  GraphDef& graph_;
  Producers producers_;
  Uses uses_;
  FreshNames fresh_;
  int64_t classes_;
  int64_t old_classes_ = 0;
  int64_t axes_after_classes_ = 0;  // in the layer's result
  Names parameters_;
  std::set<std::string> changed_;
};

}  // namespace

bool may_follow_head(const NodeDef& node) {
  return is_arithmetic(node) || is_any(node, {"Softmax", "LogSoftmax", "Sigmoid", "Relu", "Tanh", "ArgMax"}) ||
         is_any(node, {"AveragePool", "GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "Resize", "Upsample"}) ||
         is_any(node, {"Identity", "Cast", "Dropout", "Flatten", "Reshape", "Squeeze", "Unsqueeze", "Transpose"});
}

Names replace_head(Model& model, const std::string& output, int64_t classes, std::uint64_t seed) {
  Replacer replacer(model, classes);
  replacer.replace_before(output);
  reinitialize(model, replacer.parameters(), seed);
  redeclare(model, replacer.changed());
  return replacer.parameters();
}

}  // namespace gradloom::onnx
