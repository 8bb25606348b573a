// ONNX Runtime's normalisations of a sum.
#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

double microsoft_epsilon(const Context& n) { return n.number("epsilon", 1e-12); }

Value vector_at(const Context& n, size_t input) { return n.has(input) ? at_least_f32(n[input]) : Value(); }

Value skip_sum(const Context& n, size_t bias) {
  check(!n.wants(1) && !n.wants(2), "the outputs mean and inv_std_var are not supported");
  const Value x = at_least_f32(n[0]);
  const Value biased = n.has(bias) ? x + vector_at(n, bias) : x;
  return biased + broadcast_to(at_least_f32(n[1]), x.shape());
}

Results with_sum(const Context& n, Value y, Value sum) {
  return {convert(y, n[0].dtype()), Item(), Item(), convert(sum, n[0].dtype())};
}

Results skip_layer_normalization(Context& n) {
  const Value sum = skip_sum(n, 4);
  const Value scale = at_least_f32(n[2]);
  return with_sum(n, layer_norm(sum, scale, vector_at(n, 3), microsoft_epsilon(n)), sum);
}

Results skip_rms_normalization(Context& n) {
  const Value sum = skip_sum(n, 3);
  return with_sum(n, rms_norm(sum, at_least_f32(n[2]), microsoft_epsilon(n)), sum);
}

Results embed_layer_normalization(Context& n) {
  n.disregard({"mask_index_type"});  // which is for shape inference
  check(n[0].rank() == 2, "its input_ids {} should have two axes", n[0].type());
  const auto embedded = [&](size_t table, Value ids) { return at_least_f32(gather(n[table], ids, 0)); };
  Value sum = embedded(2, n[0]);
  sum = sum + embedded(3, n.has(8) ? n[8] : positions(n.builder(), {n[0].dim(1)}));
  if (n.has(1)) sum = sum + embedded(4, n[1]);
  const Value scale = at_least_f32(n[5]);
  const Value y = layer_norm(sum, scale, vector_at(n, 6), microsoft_epsilon(n));
  const Value lengths = n.has(7) ? reduce_sum(convert(equal(n[7], 1), DType::kI32), {1})
                                 : full(n.builder(), {DType::kI32, {n[0].dim(0)}}, 0);
  return {convert(y, n[2].dtype()), lengths, convert(sum, n[2].dtype())};
}

}  // namespace

Operators norm_microsoft_operators() {
  constexpr std::string_view kLimits = "the outputs `mean` and `inv_std_var`";
  return {
      {"EmbedLayerNormalization", embed_layer_normalization},
      {"SkipLayerNormalization", skip_layer_normalization, {}, kLimits},
      {"SkipSimplifiedLayerNormalization", skip_rms_normalization, {}, kLimits},
  };
}

}  // namespace gradloom::onnx
