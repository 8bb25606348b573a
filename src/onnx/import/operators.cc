#include "onnx/import/operators.h"

namespace gradloom::onnx {

Operators in_domain(std::string_view domain, Operators rows) {
  for (Operator& row : rows) row.domain = domain;
  return rows;
}

const Operators& all_operators() {
  static const Operators table = chain(
      activation_operators(), arithmetic_operators(), attention_operators(), attention_microsoft_operators(),
      batch_norm_operators(), classical_ml_operators(), constant_operators(), control_operators(), conv_operators(),
      determinant_operators(), einsum_operators(), experimental_operators(), gather_operators(), grid_operators(),
      linear_attention_operators(), loss_operators(), matmul_operators(), norm_operators(), packed_weights_operators(),
      packing_operators(), pad_operators(), patches_operators(), pool_operators(), quantization_operators(),
      random_operators(), recurrent_operators(), reduction_operators(), reshape_operators(), resize_operators(),
      roi_operators(), selection_operators(), sequence_operators(), signal_operators(), slice_operators());
  return table;
}

const Operator* find_operator(const std::string& domain, const std::string& name) {
  const Operators& table = all_operators();
  const auto found =
      std::ranges::find_if(table, [&](const Operator& row) { return row.name == name && row.domain == domain; });
  return found != table.end() ? &*found : nullptr;
}

}  // namespace gradloom::onnx
