// A model imported for one set of shapes, only so that its graph can be examined.
#pragma once

#include "ir/graph.h"
#include "onnx/format/model.h"

namespace gradloom::onnx {

// What is known of one of the user's arrays.
struct ArrayView {
  Shape shape;
  std::optional<Tensor> contents;  // of a small one, since a shape may depend on those
  bool has_samples_first = false;  // for certain, as a table, a folder or a file of tokens has
};
using ArrayViews = std::map<std::string, ArrayView>;

struct Trial {
  // Its inputs are the model's, in the order of `ports`, and then its float initializers and a key.
  Graph graph;
  std::vector<Port> ports;
  Flags is_data;  // for each value: whether it depends on the model's inputs

  const Shape& input_shape(size_t port) const { return graph.type(graph.inputs[port]).shape; }
  const Type& output_type(size_t output) const { return graph.type(graph.outputs[output]); }
};

// Open axes get the arrays' lengths, or assumed ones. None if the model cannot be imported so, which the step that is
// built later reports. The graph's outputs are those tensors, and then the last arrays behind each that is one number.
std::optional<Trial> trace_trial(const Model& model, const Names& tensors, const ArrayViews& arrays);

}  // namespace gradloom::onnx
