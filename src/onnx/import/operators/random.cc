// Random draws. They come from the run's seed; a node's own `seed` chooses another stream under it.
#include <numbers>

#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {
namespace {

Value key_of(const Context& n) {
  return n.has_attribute("seed") ? derive_key(n.random_key(), strf("{}", n.number("seed"))) : n.random_key();
}

// In [0, 1): as f64 with 48 random bits if `type` is f64, and otherwise as f32.
Value unit_draws(Value key, const Type& type) {
  const Value coarse = random_uniform(key, type.shape);
  if (type.dtype != DType::kF64) return coarse;
  const Value fine = random_uniform(derive_key(key, "fine"), type.shape);
  return convert(coarse, DType::kF64) + convert(fine, DType::kF64) * 0x1p-24;
}

// The Like forms take their shape, and by default their element type, from an input.
Type drawn_type(const Context& n) {
  const Type like = n.node().op_type.ends_with("Like") ? n[0].type() : Type{DType::kF32, n.ints("shape")};
  const DType dtype = n.dtype("dtype", like.dtype);
  check(is_float(dtype), "it draws floats, not {}", dtype);
  return {dtype, like.shape};
}

Results uniform(Context& n) {
  const Type type = drawn_type(n);
  const double low = n.number("low", 0);
  return convert(low + unit_draws(key_of(n), type) * (n.number("high", 1) - low), type.dtype);
}

// The Box-Muller transform.
Results normal(Context& n) {
  const Type type = drawn_type(n);
  const Value key = key_of(n);
  const Value radius = sqrt(-2 * log1p(-unit_draws(derive_key(key, "radius"), type)));
  const Value angle = 2 * std::numbers::pi * unit_draws(derive_key(key, "angle"), type);
  return convert(n.number("mean", 0) + n.number("scale", 1) * radius * cos(angle), type.dtype);
}

Results bernoulli(Context& n) {
  const Value draws = unit_draws(key_of(n), n[0].type());
  return convert(draws < convert(n[0], draws.dtype()), n.dtype("dtype", n[0].dtype()));
}

// A sample is the number of classes whose running total of weight a draw has passed. In f32, the rare classes of a
// large vocabulary would vanish in that total.
Results multinomial(Context& n) {
  check(n[0].rank() == 2 && n[0].dim(1) > 0, "expected a row of classes for each sample, found {}", n[0].type());
  const DType dtype = n.dtype("dtype", DType::kI32);
  check(dtype == DType::kI32 || dtype == DType::kI64, "it draws i32 or i64, not {}", dtype);
  const Value logits = convert(n[0], DType::kF64);
  const int64_t classes = logits.dim(1);
  const Value totals = cum_sum(exp(logits - spread_last(reduce_max(logits, {1}), logits)), 1);
  const Value draws = unit_draws(key_of(n), {DType::kF64, {logits.dim(0), n.integer("sample_size", 1)}}) *
                      slice(totals, 1, classes - 1, classes);
  const Value is_ahead = unsqueeze(totals, {1}) > unsqueeze(draws, {2});
  // A row that is no distribution has a NaN total, passes every class, and so fails the run.
  return convert(checked_indices(reduce_sum(convert(~is_ahead, DType::kI64), {2}), classes), dtype);
}

// The share of elements to drop, or nothing if this node is known to drop none.
Value dropout_ratio(const Context& n) {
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
  const Value ratio = dropout_ratio(n);
  n.disregard({"ratio", "seed"});  // if it drops nothing
  if (!ratio) return {x, full(n.builder(), {mask_type, x.shape()}, 1)};
  const Value key =
      n.has_attribute("seed") ? derive_key(n.random_key(), strf("{}", n.integer("seed"))) : n.random_key();
  const Value is_kept = random_uniform(key, x.shape()) >= ratio;
  const Value gain = convert(select(ratio < 1, 1 / (1 - ratio), 0), x.dtype());
  return {select(is_kept, x * gain, 0), convert(is_kept, mask_type)};
}

}  // namespace

Operators random_operators() {
  constexpr std::string_view kSeed = "a `seed` that fixes the draws across runs with other seeds";
  return {
      {"Bernoulli", bernoulli, {0}, kSeed},       {"Dropout", dropout, {1}},
      {"Multinomial", multinomial, {0}, kSeed},   {"RandomNormal", normal, {}, kSeed},
      {"RandomNormalLike", normal, {0}, kSeed},   {"RandomUniform", uniform, {}, kSeed},
      {"RandomUniformLike", uniform, {0}, kSeed},
  };
}

}  // namespace gradloom::onnx
