#include "onnx/import/operators/heads.h"

#include <cmath>

#include "onnx/import/operators/expansion.h"

namespace gradloom::onnx {

Value split_heads(Value x, int64_t heads) {
  check(x.rank() == 3 && heads > 0 && x.dim(2) % heads == 0, "{} does not split into {} heads", x.type(), heads);
  return reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads});
}

Value merge_heads(Value x) { return reshape(x, {x.dim(0), x.dim(1), x.dim(2) * x.dim(3)}); }

Value after_cache(Value cache, Value x) {
  if (!cache) return x;
  const Value past = swap_heads(cache);
  return past.dim(1) == 0 ? x : concat({past, x}, 1);
}

Value rotated(Value x, Value cosines, Value sines, bool is_interleaved) {
  const int64_t pairs = cosines.dim(-1);
  check(2 * pairs <= x.dim(3) && sines.shape() == cosines.shape(), "the tables {} and {} do not fit heads of {}",
        cosines.type(), sines.type(), x.dim(3));
  const auto for_heads = [&](Value table) {
    return unsqueeze(broadcast_to(at_least_f32(table), {x.dim(0), x.dim(1), pairs}), {2});
  };
  const Value c = for_heads(cosines);
  const Value s = for_heads(sines);
  const Value turning = at_least_f32(slice(x, 3, 0, 2 * pairs));
  const int64_t pair_axis = is_interleaved ? 4 : 3;
  const Value paired =
      reshape(turning, chain(sublist(x.shape(), 0, 3), is_interleaved ? Shape{pairs, 2} : Shape{2, pairs}));
  const Value a = slice_at(paired, pair_axis, 0);
  const Value b = slice_at(paired, pair_axis, 1);
  const Value turned =
      concat({unsqueeze(a * c - b * s, {pair_axis}), unsqueeze(a * s + b * c, {pair_axis})}, pair_axis);
  const Value y = convert(reshape(turned, turning.shape()), x.dtype());
  return 2 * pairs == x.dim(3) ? y : concat({y, slice(x, 3, 2 * pairs, x.dim(3))}, 3);
}

Attention::Attention(const Context& n, Value q, Value k, Value v)
    : dtype_(q.dtype()), scale_(n.number("scale", 0)), softcap_(n.number("softcap", 0)) {
  check(k.dim(0) == q.dim(0) && k.dim(3) == q.dim(3) && k.dim(2) > 0 && q.dim(2) % k.dim(2) == 0 &&
            sublist(v.shape(), 0, 3) == sublist(k.shape(), 0, 3),
        "its queries {}, keys {} and values {} do not fit", q.type(), k.type(), v.type());
  check(softcap_ >= 0, "its softcap is {}, expected 0 or more", softcap_);
  q_ = at_least_as_named(n, "softmax_precision", q);
  k_ = convert(k, q_.dtype());
  v_ = convert(v, q_.dtype());
  // For ONNX Runtime's operators, a scale of 0 asks for the default too.
  const bool is_given = n.node().domain == "com.microsoft" ? scale_ != 0 : n.has_attribute("scale");
  if (!is_given) scale_ = 1 / std::sqrt(static_cast<double>(q.dim(3)));
}

Value Attention::query_positions() const { return positions(q_.builder(), {q_.dim(1), 1}); }
Value Attention::key_positions() const { return positions(q_.builder(), {k_.dim(1)}); }

void Attention::add_bias(Value bias) {
  const Shape scores = {q_.dim(0), q_.dim(2), q_.dim(1), k_.dim(1)};
  check(broadcast_shapes(bias.shape(), scores) == scores, "its mask {} does not fit scores of {}", bias.type(),
        to_string(scores));
  bias = broadcast_to(convert(bias, q_.dtype()), broadcast_shapes(bias.shape(), {1, 1, 1, k_.dim(1)}));
  bias_ = bias_ ? bias_ + bias : bias;
}

void Attention::keep_only(Value is_visible, double penalty) {
  add_bias(select(is_visible, 0, scalar(q_.builder(), q_.dtype(), penalty)));
}

void Attention::make_causal(int64_t past) {
  const Value last_visible = query_positions() + static_cast<double>(past);
  keep_only(key_positions() <= last_visible);
}

// As [batch, query heads, positions, depth].
Value Attention::for_each_head(Value x) const {
  const Value repeated = broadcast(x, {x.dim(0), x.dim(1), x.dim(2), q_.dim(2) / x.dim(2), x.dim(3)}, {3});
  return swap_heads(reshape(repeated, {x.dim(0), x.dim(1), q_.dim(2), x.dim(3)}));
}

Value Attention::scores(Stage stage) const {
  const Value keys = for_each_head(k_);
  Value x = product(swap_heads(q_), false, keys, true) * scale_;
  if (stage >= kCapped && softcap_ > 0) x = tanh(x / softcap_) * softcap_;
  if (stage == kProbabilities) return masked_softmax(x, bias_, masking_);
  return stage == kMasked && bias_ ? x + bias_ : x;
}

Value Attention::result() const {
  return softcap_ > 0 ? result(scores(kProbabilities))
                      : convert(attention(q_, k_, v_, bias_, scale_, masking_), dtype_);
}

Value Attention::result(Value probabilities) const {
  return convert(swap_heads(matmul(probabilities, for_each_head(v_))), dtype_);
}

}  // namespace gradloom::onnx
