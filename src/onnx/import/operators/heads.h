// What the attention operators share. Their tensors are [batch, positions, heads, depth] in between, as in the IR.
#pragma once

#include "base/masking.h"
#include "onnx/import/context.h"

namespace gradloom::onnx {

// From and to [batch, positions, heads * depth].
Value split_heads(Value x, int64_t heads);
Value merge_heads(Value x);

// Keys or values after those of a cache, which is [batch, heads, positions, depth] and may be empty.
Value after_cache(Value cache, Value x);

// Turns the leading pairs of each head. The tables broadcast to [batch, positions, pairs]. The two of a pair are
// neighbours if interleaved, and otherwise lie in the two halves of what is turned.
Value rotated(Value x, Value cosines, Value sines, bool is_interleaved);

// One attention, with the masks that are added to its scores. Those broadcast to [batch, heads, queries, keys].
class Attention {
 public:
  // The stages that the scores go through, in the order of qk_matmul_output_mode.
  enum Stage : std::uint8_t { kScaled, kCapped, kMasked, kProbabilities };

  // Reads the attributes scale, softcap and softmax_precision. It computes in at least f32.
  Attention(const Context& n, Value q, Value k, Value v);

  // Each query's and each key's position, in shapes that broadcast to the scores.
  Value query_positions() const;
  Value key_positions() const;

  void add_bias(Value bias);
  // Adds `penalty` to the other scores.
  void keep_only(Value is_visible, double penalty = -std::numeric_limits<double>::infinity());
  // Makes a bias of -inf replace a key's score, so that not even a NaN there counts.
  void leave_hidden_keys_unread() { masking_.hides = true; }
  // Hides from each query the keys after its own, when `past` keys come before the first query's.
  void make_causal(int64_t past);

  Value scores(Stage stage) const;
  Value result() const;
  // The result, from probabilities that the caller made of the scores.
  Value result(Value probabilities) const;

 private:
  Value for_each_head(Value x) const;

  DType dtype_;
  Value q_;
  Value k_;
  Value v_;
  Value bias_;
  Masking masking_;
  double scale_;
  double softcap_;
};

}  // namespace gradloom::onnx
