// The table of ONNX operators. Each is a small expansion into the IR's operators, and so has its gradient, on every
// back end, for free.
#pragma once

#include <string_view>

#include "onnx/import/context.h"

namespace gradloom::onnx {

struct Operator {
  std::string_view name;
  Results (*expand)(Context& n);
  // The inputs that configure the operator, such as bounds, scales and masks. A float initializer that only feeds
  // these is no parameter.
  Ints settings;
  // What is not supported, for docs/operators.md.
  std::string_view limits;
  std::string_view domain;
};
using Operators = std::vector<Operator>;

// The same rows, in another domain than the standard one.
Operators in_domain(std::string_view domain, Operators rows);

const Operators& all_operators();
// Null if there is none.
const Operator* find_operator(const std::string& domain, const std::string& name);

// One for each file under operators/, in alphabetical order.
Operators activation_operators();

Operators arithmetic_operators();

Operators attention_operators();

Operators attention_microsoft_operators();

Operators batch_norm_operators();

Operators classical_ml_operators();

Operators constant_operators();

Operators control_operators();

Operators conv_operators();

Operators determinant_operators();

Operators einsum_operators();

Operators experimental_operators();
Operators gather_operators();

Operators grid_operators();

Operators linear_attention_operators();

Operators loss_operators();

Operators matmul_operators();

Operators norm_operators();

Operators packed_weights_operators();

Operators packing_operators();

Operators pad_operators();

Operators patches_operators();

Operators pool_operators();

Operators quantization_operators();

Operators random_operators();

Operators recurrent_operators();

Operators reduction_operators();

Operators reshape_operators();

Operators resize_operators();

Operators roi_operators();

Operators selection_operators();

Operators sequence_operators();

Operators signal_operators();

Operators slice_operators();

}  // namespace gradloom::onnx
