#include "onnx/import/operators.h"

namespace gradloom::onnx {

const std::vector<OperatorFamily>& operator_families() {
  static const std::vector<OperatorFamily> families = {
      {"", activation_operators()},
      {"com.microsoft", activation_microsoft_operators()},
      {"", arithmetic_operators()},
      {"", attention_operators()},
      {"com.microsoft", attention_microsoft_operators()},
      {"ai.onnx.preview", attention_preview_operators()},
      {"", batch_norm_operators()},
      {"ai.onnx.ml", classical_ml_operators()},
      {"", constant_operators()},
      {"", control_operators()},
      {"", conv_operators()},
      {"com.microsoft", conv_microsoft_operators()},
      {"", determinant_operators()},
      {"", einsum_operators()},
      {"", experimental_operators()},
      {"", gather_operators()},
      {"", grid_operators()},
      {"", linear_attention_operators()},
      {"", loss_operators()},
      {"", matmul_operators()},
      {"com.microsoft", matmul_microsoft_operators()},
      {"", norm_operators()},
      {"com.microsoft", norm_microsoft_operators()},
      {"", packing_operators()},
      {"", pad_operators()},
      {"", patches_operators()},
      {"", pool_operators()},
      {"", quantization_operators()},
      {"", random_operators()},
      {"", recurrent_operators()},
      {"", reduction_operators()},
      {"", reshape_operators()},
      {"", resize_operators()},
      {"", roi_operators()},
      {"", selection_operators()},
      {"", sequence_operators()},
      {"", signal_operators()},
      {"", slice_operators()},
  };
  return families;
}

const Operator* find_operator(const std::string& domain, const std::string& name) {
  for (const OperatorFamily& family : operator_families()) {
    if (family.domain != domain) continue;
    const auto found = std::ranges::find(family.operators, name, &Operator::name);
    if (found != family.operators.end()) return &*found;
  }
  return nullptr;
}

}  // namespace gradloom::onnx
