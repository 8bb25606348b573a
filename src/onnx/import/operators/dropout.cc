#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

// The share of elements to drop, or nothing if this node is known to drop none.
Value ratio_of(const Context& n) {
  const Form form = n.request().dropout;
  if (form == Form::kInference || (form != Form::kTraining && !n.has(2))) return {};
  Value ratio =
      n.has(1) ? convert(reshape(n[1], {}), DType::kF32) : scalar(n.builder(), DType::kF32, n.number("ratio", 0.5));
  if (form != Form::kTraining) ratio = select(reshape(n[2], {}), ratio, 0);
  if (!n.is_constant(ratio)) return ratio;
  const double known = to_doubles(n.evaluate(ratio))[0];
  check(known >= 0 && known <= 1, "its ratio is {}, expected 0 to 1", known);
  return known == 0 ? Value() : ratio;
}

Results dropout(Context& n) {
  const Value x = n[0];
  const DType mask_type = n.opset() < 10 ? x.dtype() : DType::kBool;
  const Value ratio = ratio_of(n);
  n.disregard({"ratio", "seed"});  // if it drops nothing
  if (!ratio) return {x, full(n.builder(), {mask_type, x.shape()}, 1)};
  const Value key =
      n.has_attribute("seed") ? derive_key(n.random_key(), strf("{}", n.integer("seed"))) : n.random_key();
  const Value is_kept = random_uniform(key, x.shape()) >= ratio;
  const Value gain = convert(select(ratio < 1, 1 / (1 - ratio), 0), x.dtype());
  return {select(is_kept, x * gain, 0), convert(is_kept, mask_type)};
}

}  // namespace

Operators dropout_operators() { return {{"Dropout", dropout, {1}}}; }

}  // namespace gradloom::onnx
