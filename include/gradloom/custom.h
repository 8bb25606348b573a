/// Extending gradloom with operators and passes.
#pragma once

#include <functional>
#include <variant>

#include "gradloom/tensor.h"

namespace gradloom {

/// An ONNX node's attributes, by name.
using NodeAttribute = std::variant<std::int64_t, double, std::string, Tensor, std::vector<std::int64_t>,
                                   std::vector<double>, std::vector<std::string>>;
using NodeAttributes = std::map<std::string, NodeAttribute>;

/// An operator that the caller computes, on the thread that runs the step. Its functions must give the same results for
/// the same arguments, since a memory budget may have them called again. The tensors are good only during the call.
struct CustomOperator {
  struct Call {
    const NodeAttributes& attributes;
    std::vector<Tensor> inputs;
    std::vector<Tensor> outputs;
    /// For `backward`: one for each output, and one for each input. The latter start as zeros.
    std::vector<Tensor> output_gradients;
    std::vector<Tensor> input_gradients;
  };

  /// Of the nodes that it stands for. It takes the place of a function of that name in the model.
  std::string domain;
  std::string name;
  /// The outputs' types. By default there is one output, of the first input's type.
  std::function<std::vector<TensorType>(const std::vector<TensorType>& inputs, const NodeAttributes&)> infer;
  /// Fills in `outputs`.
  std::function<void(Call&)> forward;
  /// Fills in `input_gradients`. Without it, asking for a gradient through the operator is an error.
  std::function<void(Call&)> backward;
};

/// Rewrites the forward graph, with its losses, before it is differentiated. The graph comes and goes in the IR's text
/// form, which docs/ir.md defines. Its inputs and the types of its outputs must stay as they are.
struct CustomPass {
  std::string name;
  std::function<std::string(const std::string&)> rewrite;
};

}  // namespace gradloom
