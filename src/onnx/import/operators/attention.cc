#include <cmath>

#include "onnx/import/operators/expansion.h"
#include "onnx/import/operators/heads.h"

namespace gradloom::onnx {
namespace {

// An input has four axes with the heads second, or three, and then an attribute counts the heads.
Value heads_of(const Context& n, size_t input, const std::string& count) {
  if (n[input].rank() != 4) return split_heads(n[input], n.integer(count));
  const int64_t heads = n.integer(count, 0);
  check(heads == 0 || heads == n[input].dim(1), "its {} of {} does not fit {}", count, heads, n[input].type());
  return swap_heads(n[input]);
}
Value as_first_input(const Context& n, Value y) { return n[0].rank() == 4 ? swap_heads(y) : merge_heads(y); }

void apply_mask(const Context& n, Value mask, int64_t keys, Attention& attention) {
  const bool is_additive = mask.dtype() != DType::kBool;
  if (n.opset() >= 24 && mask.rank() > 0 && mask.dim(-1) < keys) {
    mask =
        pad(is_additive ? convert(mask, n[0].dtype()) : mask, -1, 0, keys - mask.dim(-1), is_additive ? -INFINITY : 0);
  }
  if (is_additive) {
    attention.add_bias(mask);
  } else {
    attention.keep_only(mask);
  }
}

// Leaves each query the keys within reach of its own, when `past` keys come before the first query's.
void apply_window(const Context& n, Value past, Attention& attention) {
  const int64_t left = n.integer("left_window_size", -1);
  int64_t right = n.integer("right_window_size", -1);
  check(left >= -1 && right >= -1, "its window sizes are {} and {}, expected -1 or more", left, right);
  if (n.flag("is_causal")) right = 0;
  const Value own = attention.query_positions() + past;
  const Value lead = attention.key_positions() - own;
  if (left >= 0) attention.keep_only(lead >= -static_cast<double>(left));
  if (right >= 0) attention.keep_only(lead <= static_cast<double>(right));
}

Results scaled_dot_product_attention(Context& n) {
  check(n.has(4) == n.has(5), "it needs both past_key and past_value, or neither");
  const Value q = heads_of(n, 0, "q_num_heads");
  const Value k = after_cache(n.optional(4), heads_of(n, 1, "kv_num_heads"));
  const Value v = after_cache(n.optional(5), heads_of(n, 2, "kv_num_heads"));
  Attention attention(n, q, k, v);
  if (n.has(3)) apply_mask(n, n[3], k.dim(1), attention);
  Value past = scalar(n.builder(), DType::kI64, n.has(4) ? static_cast<double>(n[4].dim(2)) : 0);
  if (n.has(6)) {
    const Value lengths = reshape(n[6], {q.dim(0), 1, 1, 1});
    attention.keep_only(attention.key_positions() < lengths);
    if (!n.has(4)) past = lengths - static_cast<double>(q.dim(1));
  }
  apply_window(n, past, attention);
  Values outputs = {as_first_input(n, attention.result()), swap_heads(k), swap_heads(v)};
  const int64_t stage = n.integer("qk_matmul_output_mode", 0);
  if (!n.wants(3)) return outputs;
  check(stage >= 0 && stage <= Attention::kProbabilities, "its qk_matmul_output_mode {} is unknown", stage);
  outputs.push_back(convert(attention.scores(static_cast<Attention::Stage>(stage)), q.dtype()));
  return outputs;
}

Results flex_attention(Context& n) {
  const Value q = swap_heads(n[0]);
  const Value k = swap_heads(n[1]);
  const Attention attention(n, q, k, swap_heads(n[2]));
  if (!n.has_attribute("score_mod") && !n.has_attribute("prob_mod")) return swap_heads(attention.result());
  const auto modified = [&](const std::string& name, Value x) {
    if (!n.has_attribute(name)) return x;
    const Items outputs = n.import_subgraph(n.graph(name), n.frame(), {x});
    check(outputs.size() == 1 && outputs[0].tensor().type() == x.type(), "its {} should give one {}", name, x.type());
    return outputs[0].tensor();
  };
  const Value scores = modified("score_mod", attention.scores(Attention::kScaled));
  const Value probabilities = masked_softmax(scores, scalar(n.builder(), scores.dtype(), 0));
  return swap_heads(attention.result(modified("prob_mod", probabilities)));
}

Results rotary_embedding(Context& n) {
  const Value x = heads_of(n, 0, "num_heads");
  const int64_t given = n.integer("rotary_embedding_dim", 0);
  const int64_t turned = given == 0 ? x.dim(3) : given;
  check(2 * n[1].dim(-1) == turned, "its table {} does not fit {} turned elements", n[1].type(), turned);
  const auto table = [&](size_t input) { return n.has(3) ? gather(n[input], n[3], 0) : n[input]; };
  const Value cosines = table(1);
  return as_first_input(n, rotated(x, cosines, table(2), n.flag("interleaved")));
}

}  // namespace

Operators attention_operators() {
  const Operators standard = {
      {"Attention", scaled_dot_product_attention, {3, 4, 5}},
      {"RotaryEmbedding", rotary_embedding, {1, 2}},
  };
  const Operators preview = {{"FlexAttention", flex_attention, {}, "subgraphs of 16-bit floats"}};
  return chain(standard, in_domain("ai.onnx.preview", preview));
}

}  // namespace gradloom::onnx
