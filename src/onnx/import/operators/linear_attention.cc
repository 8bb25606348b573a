// Attention whose memory is one matrix for each head, which every token decays and then writes to.
#include <cmath>

#include "onnx/import/operators/expansion.h"
#include "onnx/import/operators/heads.h"

namespace gradloom::onnx {
namespace {

enum LinearAttentionInput : std::uint8_t { kQuery, kKey, kValue, kPastState, kDecay, kBeta };

// From [batch, tokens, heads, depth] to [tokens, batch, states, rows, depth]. Either a run of heads makes one state's
// rows, or each head serves a run of states.
Value for_states(Value x, int64_t states) {
  const int64_t heads = x.dim(2);
  check(heads % states == 0 || states % heads == 0, "{} heads do not fit {} states", heads, states);
  const Value repeated = broadcast(x, {x.dim(0), x.dim(1), heads, ceil_div(states, heads), x.dim(3)}, {3});
  return move_axis(reshape(repeated, {x.dim(0), x.dim(1), states, ceil_div(heads, states), x.dim(3)}), 1, 0);
}

// What the rule needs of each token: its queries, key and value, then any decay and any rate.
Values token_inputs(const Context& n) {
  const std::string rule = n.choice("update_rule", "gated_delta", {"linear", "gated", "delta", "gated_delta"});
  check(n.has(kDecay) == rule.starts_with("gated") && n.has(kBeta) == rule.ends_with("delta"),
        "its inputs decay and beta do not fit its update_rule '{}'", rule);
  const int64_t query_heads = n.integer("q_num_heads");
  const int64_t key_heads = n.integer("kv_num_heads");
  const int64_t value_heads = n.integer("v_num_heads", 0);
  const int64_t states = value_heads == 0 ? key_heads : value_heads;
  check(
      key_heads > 0 && states >= key_heads && (value_heads == 0 ? query_heads >= key_heads : query_heads == key_heads),
      "its counts of heads do not fit each other");
  const auto input = [&](size_t i, int64_t heads) {
    return for_states(split_heads(at_least_f32(n[i]), heads), states);
  };
  Values inputs = {input(kQuery, query_heads), input(kKey, key_heads), input(kValue, states)};
  if (n.has(kDecay)) inputs.push_back(matrix_transpose(exp(input(kDecay, states))));
  if (n.has(kBeta)) inputs.push_back(input(kBeta, n[kBeta].dim(-1) == 1 ? 1 : states));
  return inputs;
}

// (state, a token's inputs) -> state, outputs, and the state again if each token's is wanted.
Region token_step(const Context& n, const Type& state_type, const Values& inputs) {
  Builder builder(n.builder().origin());
  Value state = builder.input(state_type);
  Values token;
  for (const Value input : inputs) token.push_back(builder.input(row_type(input.type())));
  if (n.has(kDecay)) state = state * token[3];
  const Value written = n.has(kBeta) ? token.back() * (token[2] - matmul(token[1], state)) : token[2];
  state = state + matrix_transpose(token[1]) * written;
  const Values results = {state, matmul(token[0], state)};
  return make_region(builder.finish(n.wants(2) ? chain(results, Values{state}) : results));
}

Results linear_attention(Context& n) {
  n.disregard({"chunk_size"});  // a hint
  const Values inputs = token_inputs(n);
  const Value keys = inputs[1];
  const Type state = {keys.dtype(), {keys.dim(1), keys.dim(2), keys.dim(4), inputs[2].dim(4)}};
  const Value first = n.has(kPastState) ? convert(n[kPastState], state.dtype) : full(n.builder(), state, 0);
  const ScanLayout layout = {.carried = 1, .scanned = std::ssize(inputs), .length = keys.dim(0)};
  const Values results = n.builder().add_multiple(op::kScan, chain(Values{first}, inputs), layout.attributes(),
                                                  {token_step(n, state, inputs)});
  const double scale = n.number("scale", 0);
  const Value y = move_axis(results[1], 0, 1) * (scale != 0 ? scale : 1 / std::sqrt(static_cast<double>(keys.dim(4))));
  const DType state_dtype = n[n.has(kPastState) ? kPastState : kQuery].dtype();
  Values outputs = {convert(reshape(y, {y.dim(0), y.dim(1), element_count(y.shape(), 2, 5)}), n[kQuery].dtype()),
                    convert(results[0], state_dtype)};
  if (n.wants(2)) outputs.push_back(convert(move_axis(results[2], 0, 1), state_dtype));
  return outputs;
}

}  // namespace

Operators linear_attention_operators() { return {{"LinearAttention", linear_attention, {kPastState}}}; }

}  // namespace gradloom::onnx
