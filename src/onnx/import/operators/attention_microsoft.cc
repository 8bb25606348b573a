// ONNX Runtime's fused attentions.
#include "onnx/import/operators/expansion.h"
#include "onnx/import/operators/heads.h"

namespace gradloom::onnx {
namespace {

void refuse_flags(const Context& n, const Names& names) {
  for (const std::string& name : names) check(!n.flag(name), "{} is not supported", name);
}

// The last axis, cut into the queries', the keys' and the values' parts.
Values split_projections(Value x, const Ints& widths) {
  check(widths.size() == 3 && std::ranges::all_of(widths, [&](int64_t w) { return w >= 0 && w <= x.dim(-1); }) &&
            widths[0] + widths[1] + widths[2] == x.dim(-1),
        "{} does not hold three projections of {}", x.type(), to_string(widths));
  return {slice(x, -1, 0, widths[0]), slice(x, -1, widths[0], widths[0] + widths[1]),
          slice(x, -1, widths[0] + widths[1], x.dim(-1))};
}

// A mask is a flag for each key, or for each query and key. A vector is each sample's end, and then perhaps each one's
// start.
Value visible_keys(Value mask, int64_t batch, Value key) {
  if (mask.rank() == 2) return unsqueeze(mask > 0, {1, 2});
  if (mask.rank() == 3) return unsqueeze(mask > 0, {1});
  check(mask.shape() == Shape{batch} || mask.shape() == Shape{2 * batch}, "a mask of {} is not supported", mask.type());
  const auto bound = [&](int64_t first) {
    return convert(unsqueeze(slice(mask, 0, first, first + batch), {1, 2, 3}), DType::kI64);
  };
  const Value is_before_end = key < bound(0);
  return mask.size() == batch ? is_before_end : is_before_end & (key >= bound(batch));
}

// Both operators that use this have their attention bias as input 5.
Value masked_attention(const Context& n, Value q, Value k, Value v, Value mask, int64_t past) {
  Attention attention(n, q, k, v);
  const double penalty = n.number("mask_filter_value", -10000);
  if (mask) attention.keep_only(visible_keys(mask, q.dim(0), attention.key_positions()), penalty);
  if (n.has(5)) attention.add_bias(n[5]);
  if (n.flag("unidirectional") && q.dim(1) > 1) {
    check(k.dim(1) == past + q.dim(1), "unidirectional cross attention is not supported");
    attention.make_causal(past);
  }
  return merge_heads(attention.result());
}

Results self_attention(Context& n) {
  refuse_flags(n, {"do_rotary", "past_present_share_buffer"});
  n.disregard({"rotary_embedding_dim"});  // which is for do_rotary
  Value projected = matmul(n[0], n[1]);
  if (n.has(2)) projected = projected + n[2];
  const Values parts = split_projections(projected, n.ints("qkv_hidden_sizes", Ints(3, projected.dim(-1) / 3)));
  const int64_t heads = n.integer("num_heads");
  const auto cache = [&](int64_t i) { return n.has(4) ? slice_at(n[4], 0, i) : Value(); };
  const Value q = split_heads(parts[0], heads);
  const Value new_keys = split_heads(parts[1], heads);
  const Value new_values = split_heads(parts[2], heads);
  const Value k = after_cache(cache(0), new_keys);
  const Value v = after_cache(cache(1), new_values);
  const Value y = masked_attention(n, q, k, v, n.optional(3), k.dim(1) - q.dim(1));
  if (!n.wants(1)) return y;
  return {y, concat({unsqueeze(swap_heads(k), {0}), unsqueeze(swap_heads(v), {0})}, 0)};
}

Results multi_head_attention(Context& n) {
  check(n[0].rank() == 3 && n.has(1) && n.has(2), "packed queries, keys and values are not supported");
  check(!n.has(8) && !n.has(9), "past_sequence_length and cache_indirection are not supported");
  check(!n.wants(3), "the output qk is not supported");
  const int64_t width = n[0].dim(2);
  const Values biases = n.has(3) ? split_projections(n[3], {width, width, n[3].dim(0) - 2 * width}) : Values(3);
  // Keys and values with four axes are a cross attention's cache, which has had its bias.
  const auto heads = [&](size_t input) {
    if (n[input].rank() == 4) return swap_heads(n[input]);
    return split_heads(biases[input] ? n[input] + biases[input] : n[input], n.integer("num_heads"));
  };
  const Value k = after_cache(n.optional(6), heads(1));
  const Value v = after_cache(n.optional(7), heads(2));
  return {masked_attention(n, heads(0), k, v, n.optional(4), n.has(6) ? n[6].dim(2) : 0), swap_heads(k), swap_heads(v)};
}

Value rotated_at(Value x, Value position, Value cosines, Value sines, bool is_interleaved) {
  const Value chosen_cosines = gather(cosines, position, 0);
  return rotated(x, chosen_cosines, gather(sines, position, 0), is_interleaved);
}

Results microsoft_rotary_embedding(Context& n) {
  refuse_flags(n, {"is_packed_batching"});
  check(n.number("scale", 1) == 1, "a scale other than 1 is not supported");
  const int64_t turned = n.integer("rotary_embedding_dim", 0);
  check(n[2].rank() == 2 && n[2].dim(1) > 0 && turned >= 0 && turned % 2 == 0, "its table {} does not fit",
        n[2].type());
  const int64_t pairs = turned > 0 ? turned / 2 : n[2].dim(1);
  const int64_t heads = n.integer("num_heads", 0);
  const bool is_split = n[0].rank() == 4;
  const Value x = is_split ? swap_heads(n[0]) : split_heads(n[0], heads > 0 ? heads : n[0].dim(-1) / (2 * n[2].dim(1)));
  // A single position is that of the first token.
  const Value position = n[1].rank() < 2 ? positions(n.builder(), {x.dim(1)}) + reshape(n[1], {}) : n[1];
  const Value cosines = slice(n[2], 1, 0, pairs);
  const Value y = rotated_at(x, position, cosines, slice(n[3], 1, 0, pairs), n.flag("interleaved"));
  return is_split ? swap_heads(y) : merge_heads(y);
}

// A cache of `length` positions: each sample's first `past` of the old one, then the new ones, then zeros.
Value written_to_cache(Value cache, Value x, Value past, int64_t length) {
  const Value both = after_cache(cache, x);
  const Value position = positions(x.builder(), {length});
  const Value offset = position - past;
  const Value is_filled = offset < static_cast<double>(x.dim(1));
  const Value source = select(offset < 0, position, offset + static_cast<double>(both.dim(1) - x.dim(1)));
  const Value rows = reshape(both, {x.dim(0) * both.dim(1), x.dim(2), x.dim(3)});
  const Value row = positions_along({x.dim(0), both.dim(1)}, select(is_filled, source, 0), 1);
  return select(unsqueeze(is_filled, {2, 3}), gather(rows, row, 0), 0);
}

// The queries, keys and values of GroupQueryAttention, which may be packed into the first input.
Values grouped_heads(const Context& n) {
  const int64_t heads = n.integer("num_heads");
  const int64_t shared = n.integer("kv_num_heads");
  if (n.has(1)) return {split_heads(n[0], heads), split_heads(n[1], shared), split_heads(n[2], shared)};
  check(shared > 0 && shared <= heads && heads <= n[0].dim(-1), "its counts of heads do not fit {}", n[0].type());
  const Value all = split_heads(n[0], heads + 2 * shared);
  return {slice(all, 2, 0, heads), slice(all, 2, heads, heads + shared), slice(all, 2, heads + shared, all.dim(2))};
}

void check_group_query_features(const Context& n) {
  refuse_flags(n, {"qk_output", "sliding_window_cache"});
  check(n.integer("smooth_softmax", 0) != 1 && !n.has(11), "smooth_softmax and head_sink are not supported");
  for (const char* name : {"k_quant_type", "v_quant_type"}) {
    check(n.text(name, "NONE") == "NONE", "a {} other than NONE is not supported", name);
  }
  for (size_t i = 12; i < n.items().size(); ++i) check(!n.has(i), "its input {} is not supported", i);
  // These go with those inputs.
  n.disregard({"kv_cache_bit_width", "k_norm_epsilon", "q_norm_epsilon", "qk_norm_epsilon"});
}

Results group_query_attention(Context& n) {
  check_group_query_features(n);
  Values x = grouped_heads(n);
  const int64_t queries = x[0].dim(1);
  const int64_t total = n.input_int(6);
  check(total >= queries, "its total_sequence_length {} is less than its {} queries", total, queries);
  const int64_t length = std::max(total, n.has(3) ? n[3].dim(2) : 0);
  const Value ends = convert(reshape(n[5], {x[0].dim(0), 1}), DType::kI64) + 1;
  // A first prompt has no past, and is padded on the right.
  const bool is_first = total == queries;
  const Value past = is_first ? zeros_like(ends) : ends - static_cast<double>(queries);
  const Value position = past + positions(n.builder(), {queries});
  const bool is_interleaved = n.flag("rotary_interleaved");
  for (size_t i = 0; i < 2 && n.flag("do_rotary"); ++i) {
    x[i] = rotated_at(x[i], n.has(9) ? n[9] : position, n[7], n[8], is_interleaved);
  }
  for (size_t i = 1; i < 3; ++i) {
    x[i] = is_first ? pad(x[i], 1, 0, length - queries) : written_to_cache(n.optional(2 + i), x[i], past, length);
  }
  const Value keys = slice(x[1], 1, 0, total);
  Attention attention(n, x[0], keys, slice(x[2], 1, 0, total));
  const Value key = attention.key_positions();
  const Value age = unsqueeze(position, {1, 3}) - key;
  const Value is_filled = key < unsqueeze(ends, {2, 3});
  const bool is_causal = n.flag("causal", true);
  attention.leave_hidden_keys_unread();
  attention.keep_only(is_causal ? is_filled & (age >= 0) : is_filled);
  if (const int64_t window = n.integer("local_window_size", -1); window >= 0) {
    check(is_causal, "a local_window_size needs causal=1");
    attention.keep_only(age < static_cast<double>(window));
  }
  if (n.has(10)) attention.add_bias(n[10]);
  return {merge_heads(attention.result()), swap_heads(x[1]), swap_heads(x[2])};
}

}  // namespace

Operators attention_microsoft_operators() {
  const Operators rows = {
      {"Attention", self_attention, {4}, "`do_rotary`, `past_present_share_buffer`, packed and 4D masks"},
      {"GroupQueryAttention",
       group_query_attention,
       {3, 4, 7, 8, 10},
       "`smooth_softmax`, `head_sink`, `qk_output`, `sliding_window_cache`, quantised caches, norms of queries and "
       "keys"},
      {"MultiHeadAttention",
       multi_head_attention,
       {6, 7},
       "packed inputs and masks, unidirectional cross attention, `past_sequence_length`, `cache_indirection`, the "
       "output `qk`"},
      {"RotaryEmbedding", microsoft_rotary_embedding, {2, 3}, "`is_packed_batching`, `scale`"},
  };
  return in_domain("com.microsoft", rows);
}

}  // namespace gradloom::onnx
