#include <tuple>
#include <utility>

#include "onnx/editor.h"
#include "onnx/pytorch.h"
#include "onnx/restore.h"
#include "onnx/restore_steps.h"

namespace gradloom::onnx {
namespace {

// `tensor` with an axis of another length, each slice of which is the first one.
Tensor repeat_first(const Tensor& tensor, int64_t axis, int64_t length) {
  Shape shape = tensor.shape();
  const int64_t old_length = std::exchange(shape[axis], length);
  Tensor result(tensor.dtype(), shape);
  const int64_t bytes = element_count(shape, axis + 1, std::ssize(shape)) * size_of(tensor.dtype());
  for (int64_t i = 0; i < element_count(shape, 0, axis + 1); ++i) {
    std::copy_n(tensor.data() + i / length * old_length * bytes, bytes, result.data() + i * bytes);
  }
  return result;
}

Tensor transposed(const Tensor& matrix) {
  const int64_t rows = matrix.shape()[0];
  const int64_t columns = matrix.shape()[1];
  Tensor result(matrix.dtype(), {columns, rows});
  visit_dtype(matrix.dtype(), [&]<class T>() {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) result.data<T>()[j * rows + i] = matrix.data<T>()[i * columns + j];
    }
  });
  return result;
}

bool is_transpose(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape().size() == 2 && b.shape() == Shape{a.shape()[1], a.shape()[0]} &&
         std::equal(a.data(), a.data() + size_of(a.dtype()), b.data()) && identical(transposed(a), b);
}

std::string ends_of(const Tensor& tensor) {
  const std::string_view bytes(tensor.data<char>(), tensor.bytes());
  const size_t width = size_of(tensor.dtype());
  return std::string(bytes.substr(0, width)).append(bytes.substr(bytes.size() - width));
}

// The nodes compute an initializer, whose place they take.
void replace_initializers(GraphDef& graph, const std::vector<NodeDef>& nodes) {
  for (const NodeDef& node : nodes) graph.initializers.erase(node.outputs[0]);
  graph.nodes = chain(nodes, graph.nodes);
}

}  // namespace

Names tie_copies(Model& model) {
  struct Weight {
    std::string name;
    Tensor value;
    Provenance source;
    bool is_embedding = false;
    bool is_projection = false;
    bool is_folded = false;  // the older PyTorch exporter computed it from some parameter
  };
  const Uses uses(model);
  const PyTorchRecord pytorch(model);
  std::vector<Weight> weights;
  for (const auto& [name, initializer] : model.graph.initializers) {
    const Tensor& value = initializer.value;
    if (!is_float(value.dtype()) || value.size() == 0 || is_uniform(value)) continue;
    Weight& weight = weights.emplace_back(Weight{name, value, pytorch.of(name, initializer.metadata)});
    weight.is_folded = name.starts_with("onnx::");
    for (const Use& use : uses.of(name)) {
      weight.is_embedding |= use.is({"Gather"}) && use.input == 0;
      weight.is_projection |= use.is({"MatMul", "Gemm"}) && use.input == 1;
    }
  }
  // Of two copies, the one that comes first stays.
  std::ranges::stable_sort(
      weights, {}, [&](const Weight& w) { return std::tuple(!pytorch.lists(w.name), !w.is_embedding, w.is_folded); });

  std::vector<NodeDef> nodes;
  // By their first and last elements, which a transpose leaves in place.
  std::map<std::string, std::vector<const Weight*>> alike;
  Names tied;
  for (const Weight& copy : weights) {
    const auto operator_from = [&](const Weight* original) -> std::string {
      const bool is_same_parameter =
          copy.source.kind == Provenance::Kind::kParameter && copy.source == original->source;
      if (is_same_parameter && identical(original->value, copy.value)) return "Identity";
      // Symmetric matrices, such as two layers that start as the identity, are each other's transpose by chance.
      const bool may_be_tied = is_same_parameter || (original->is_embedding && copy.is_projection) ||
                               (copy.is_folded && !identical(original->value, copy.value));
      return may_be_tied && is_transpose(original->value, copy.value) ? "Transpose" : "";
    };
    std::vector<const Weight*>& originals = alike[ends_of(copy.value)];
    std::string op_type;
    const auto original =
        std::ranges::find_if(originals, [&](const Weight* one) { return !(op_type = operator_from(one)).empty(); });
    if (original == originals.end()) {
      originals.push_back(&copy);
    } else {
      nodes.push_back({.op_type = op_type, .inputs = {(*original)->name}, .outputs = {copy.name}});
      tied.push_back((*original)->name);
    }
  }
  replace_initializers(model.graph, nodes);
  return tied;
}

// At a fixed batch size, the newer exporter folds `class_token.expand(batch, -1, -1)` into one tensor.
Names tie_batch_copies(Model& model) {
  const std::vector<Port>& inputs = model.graph.inputs;
  const Shape first_input = inputs.empty() ? Shape() : inputs[0].shape.value_or(Shape());
  if (first_input.empty() || first_input[0] < 2) return {};
  const int64_t batch = first_input[0];
  const PyTorchRecord pytorch(model);
  FreshNames fresh(model);
  std::vector<NodeDef> nodes;
  std::map<std::string, Initializer> originals;
  Names tied;
  for (const auto& [name, initializer] : model.graph.initializers) {
    const Provenance source = pytorch.of(name, initializer.metadata);
    if (source.kind != Provenance::Kind::kParameter || !was_expanded(name, initializer.metadata)) continue;
    const Shape& shape = initializer.value.shape();
    const int64_t axis = std::ranges::find(shape, batch) - shape.begin();
    if (axis == std::ssize(shape) || !identical(repeat_first(initializer.value, axis, batch), initializer.value)) {
      continue;
    }
    const std::string original = fresh.take(source.name);
    const std::string lengths = fresh.take(name + "_shape");
    originals[original] = {repeat_first(initializer.value, axis, 1), to_metadata(source)};
    originals[lengths] = {from_ints({DType::kI64, {std::ssize(shape)}}, shape)};
    nodes.push_back({.op_type = "Expand", .inputs = {original, lengths}, .outputs = {name}});
    tied.push_back(original);
  }
  replace_initializers(model.graph, nodes);
  model.graph.initializers.merge(originals);
  return tied;
}

std::optional<Tensor> stored_value(const Model& model, const GraphDef& graph, const std::string& name) {
  const std::map<std::string, Initializer>& top = model.graph.initializers;
  if (graph.initializers.contains(name)) return graph.initializers.at(name).value;
  if (graph.unreadable_initializers.contains(name)) return std::nullopt;
  const NodeDef* node = producer_of(graph, name);
  if (node == nullptr) return &graph == &model.graph ? std::nullopt : stored_value(model, model.graph, name);
  if (node->inputs.empty()) return std::nullopt;
  std::optional<Tensor> original = stored_value(model, model.graph, node->inputs[0]);
  if (!original || node->is("Identity")) return original;
  if (node->is("Transpose")) return transposed(*original);
  const Shape shape = to_ints(top.at(node->inputs[1]).value);
  const int64_t axis = std::ranges::mismatch(shape, original->shape()).in1 - shape.begin();
  return repeat_first(*original, axis, shape[axis]);
}

}  // namespace gradloom::onnx
