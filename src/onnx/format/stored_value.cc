#include "onnx/format/stored_value.h"

#include <utility>

#include "onnx/format/editor.h"

namespace gradloom::onnx {
namespace {

Tensor joined(const Tensor& first, const Tensor& second, int64_t axis) {
  if (axis == 1) return transposed(joined(transposed(first), transposed(second), 0));
  Tensor whole(first.dtype(), {first.shape()[0] + second.shape()[0], first.shape()[1]});
  std::copy_n(second.data(), second.bytes(), std::copy_n(first.data(), first.bytes(), whole.data()));
  return whole;
}

}  // namespace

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
  if (node->is("Concat")) {
    return joined(*original, stored_value(model, model.graph, node->inputs[1]).value(),
                  attribute_or<int64_t>(*node, "axis", 0));
  }
  const Shape shape = to_ints(top.at(node->inputs[1]).value);
  Tensor whole = original->reshaped(chain(Shape(shape.size() - original->shape().size(), 1), original->shape()));
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (whole.shape()[axis] != shape[axis]) whole = repeat_first(whole, axis, shape[axis]);
  }
  return whole;
}

}  // namespace gradloom::onnx
